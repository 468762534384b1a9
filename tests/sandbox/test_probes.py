"""A container has the time that its probes give it, although we send them more often."""

import sys

import pytest

from pluginwatcher.model.podspec import Action, Container, Probe
from tests.sandbox.pods import IDLE, eventually, host, isolated, printed, sh, skip_ahead

LOG = host("/log", "/log")


def probe(script="test -e /log/healthy", **fields):
    action = Action(kind="exec", command=("sh", "-c", f"echo >> /log/sent; {script}"))
    return Probe(action=action, **{"period": 100, "timeout": 3000} | fields)


@pytest.fixture
def healthy(node):
    node.path("/log").mkdir()
    node.path("/log/sent").touch()
    node.path("/log/healthy").touch()
    return node.path("/log/healthy")


async def probed(node, pod, times):
    """Wait until that many more probes have been sent."""
    before = len(node.path("/log/sent").read_text())
    await eventually(pod, lambda: len(node.path("/log/sent").read_text()) >= before + times)


async def test_a_failure_kills_only_once_it_has_lasted_for_the_manifests_time(node, healthy):
    pod = await node.start(isolated(sh(IDLE, LOG, liveness_probe=probe(failure_threshold=2))))
    await eventually(pod, lambda: pod.is_ready)
    for _ in range(2):  # a success begins the time anew
        healthy.touch()
        await eventually(pod, lambda: not pod.is_failing_a_probe)
        healthy.unlink()
        await eventually(pod, lambda: pod.is_failing_a_probe)
        skip_ahead(150)
        await probed(node, pod, 3)
        assert not pod.exits
    skip_ahead(100)
    await eventually(pod, lambda: pod.exits)
    assert pod.exits[0].cause == "liveness probe"


async def test_a_container_that_fails_its_probe_has_its_grace_period(node, healthy):
    script = "trap 'echo stopping; until test -e /log/go; do sleep 0.01; done; exit 7' TERM; "
    failing = probe("false", period=0.1, failure_threshold=3)
    container = sh(f"{script}sleep 600 & wait", LOG, liveness_probe=failing)
    pod = await node.start(isolated(container, grace_period=600))
    await printed(pod, "stopping")
    skip_ahead(300)
    node.path("/log/go").touch()
    await eventually(pod, lambda: pod.exits)
    assert pod.exits[0].code == 7


async def test_a_readiness_probe_never_restarts_and_may_pass_late(node, healthy):
    healthy.unlink()
    ready = probe(failure_threshold=1, success_threshold=2)
    pod = await node.start(isolated(sh(IDLE, LOG, readiness_probe=ready)))
    await probed(node, pod, 2)
    skip_ahead(200)
    await eventually(pod, lambda: pod.probes[0].is_spent)
    healthy.touch()
    await eventually(pod, lambda: pod.probes[0].is_passing)
    assert (pod.exits, pod.events, pod.probes[0].is_spent) == ([], [], False)


async def test_a_probe_comes_early_only_when_asked_and_its_failure_does_not_count(node, healthy):
    delayed = probe("touch /log/early; false", initial_delay=600, period=0.1, failure_threshold=1)
    other = sh(IDLE, LOG, name="other", readiness_probe=probe())
    pod = await node.start(isolated(sh(IDLE, LOG, liveness_probe=delayed), other))
    await probed(node, pod, 3)
    assert (pod.is_ready, node.path("/log/early").exists()) == (True, False)
    pod.pace.is_early = pod.pace.is_hurried = True
    await eventually(pod, lambda: pod.is_failing_a_probe)
    await probed(node, pod, 4)
    assert not pod.exits
    skip_ahead(600)
    await eventually(pod, lambda: pod.exits)


async def test_an_exit_that_an_early_probe_has_caused_is_not_the_pods(node, healthy):
    harmful = probe("kill 1; sleep 600", initial_delay=600)
    pod = await node.start(isolated(sh(IDLE, LOG, liveness_probe=harmful)))
    await printed(pod, "idle")
    pod.pace.is_early = True
    await printed(pod, "idle", 2)
    assert (pod.exits, len(pod.excused_exits), pod.pace.is_early) == ([], 1, False)


async def test_an_early_probe_that_nothing_has_heard_excuses_no_exit(node, healthy):
    unheard = Probe(action=Action(kind="tcpSocket", port=1), initial_delay=600, timeout=3000)
    script = "while test -e /log/healthy; do sleep 0.01; done; exit 2"
    pod = await node.start(isolated(sh(script, LOG, readiness_probe=unheard)))
    pod.pace.is_early = True
    await eventually(pod, lambda: pod.is_failing_a_probe or any(p.failure for p in pod.probes))
    healthy.unlink()
    await eventually(pod, lambda: pod.exits or pod.excused_exits)
    assert pod.excused_exits == []


async def test_one_early_success_is_not_enough(node, healthy):
    once = probe("rm /log/healthy", initial_delay=600)
    pod = await node.start(isolated(sh(IDLE, LOG, liveness_probe=once)))
    pod.pace.is_early = True
    await probed(node, pod, 3)
    assert not pod.probes[0].has_passed


async def test_a_probe_that_never_passes_twice_in_a_row_runs_out_of_time(node, healthy):
    flaps = probe("rm /log/healthy || ! touch /log/healthy", success_threshold=2)
    pod = await node.start(isolated(sh(IDLE, LOG, readiness_probe=flaps)))
    await probed(node, pod, 2)
    skip_ahead(400)
    await eventually(pod, lambda: pod.probes[0].is_spent)


REDIRECTS = """
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response({"/good": 200, "/bad": 500}.get(self.path, 301))
        self.send_header("Location", sys.argv[1])
        self.end_headers()
HTTPServer(("", 80), Handler).serve_forever()
"""


@pytest.mark.parametrize(
    ("location", "said"),
    [("good", ""), ("/bad", "500, for /bad"), ("/loop", "10 redirects"), ("http://elsewhere/", "")],
)
async def test_a_redirect_to_the_same_host_is_followed(node, location, said):
    up, get = (Probe(action=Action(kind=k, port=80), timeout=30) for k in ("tcpSocket", "httpGet"))
    command = (sys.executable, "-ISc", REDIRECTS, location)
    server = Container(name="main", command=command, startup_probe=up, readiness_probe=get)
    pod = await node.start(isolated(server))
    await eventually(pod, lambda: any(p.failure or p.has_passed for p in pod.probes[1:]))
    failure = pod.probes[1].failure
    assert said in failure.reason if said else failure is None
