"""The cause of what the first start has shown, by table."""

from dataclasses import replace

import pytest

from pluginwatcher.check.readiness import readiness
from pluginwatcher.check.suite import causes
from pluginwatcher.check.suite.causes import SocketFiles
from pluginwatcher.check.suite.deadlines import slow_calls
from pluginwatcher.check.suite.pod import pod_faults
from pluginwatcher.model.events import Call
from pluginwatcher.model.plugin import DEVICE
from tests.check.observations import (
    PANIC,
    ended,
    pending,
    plan,
    plugin,
    pod,
    refused,
    registered,
    rules,
    seen,
)

MANIFEST = plan("manifest")
DIALS = plan("manifest", {"manifest": replace(MANIFEST.subject.manifest, dialled_sockets=("/a",))})
CALLS_REGISTER = pending(plugin=plugin(DEVICE, route="kubelet.sock"))
LISTLESS = registered(is_working=False, plugin=plugin(DEVICE))
ONE = {"sockets": ("/b",)}
CSI_SOCKET = ONE | {"serves_csi": True}
MISSING = SocketFiles(missing=frozenset({"/e.sock"}))

# The plan, what was seen, the files, the rule, and words of the finding.
SILENCES = [
    (plan(), seen(), {}, "nothing-appeared", "it made no socket under ; it printed nothing"),
    (plan(), seen(), {"output": ("[a] no GPU", "[a] ")}, "nothing-appeared", "was: [a] no GPU"),
    (plan(), seen(LISTLESS), {}, "device-stream-failed", "sent no list within 15 s"),
    (plan(), seen(CALLS_REGISTER), vars(MISSING), "endpoint-missing", "and calls again"),
    (
        plan(),
        seen(),
        {"sockets": ("/d/a",), "device_plugins": "/d"},
        "nothing-appeared",
        "Register",
    ),
    (plan(), seen(), CSI_SOCKET | {"why_no_stand_in": "so"}, "nothing-appeared", "because so"),
    (MANIFEST, seen(), CSI_SOCKET, "nothing-appeared", "is a node-driver-registrar"),
    (MANIFEST, seen(pods=(pod(waiting_for="i"),)), {}, "nothing-appeared", "init container i"),
    (MANIFEST, seen(), ONE | {"false_device_plugins": "/b"}, "device-plugins-mount", "always in"),
    (DIALS, seen(), ONE | {"missing": {"/a"}}, "csi-socket-mismatch", "waits for /a"),
]


@pytest.mark.parametrize(("made", "observed", "files", "rule", "words"), SILENCES)
def test_silence(made, observed, files, rule, words):
    found = causes.silence(made, observed, readiness(observed), SocketFiles(**files))
    assert (found.rule, words in found.message) == (rule, True), found.message


@pytest.mark.parametrize("made", [plan(), MANIFEST])
def test_a_socket_that_does_not_serve_csi_gets_no_advice_for_a_csi_driver(made):
    found = causes.silence(
        made, seen(), readiness(seen()), SocketFiles(**ONE, why_no_stand_in="so")
    )
    assert "registrar" not in str(found) and "CSI" not in str(found)


@pytest.mark.parametrize(("exit_at", "expected"), [(4, "endpoint-missing"), (1.5, "")])
def test_an_exit_while_the_kubelet_dials(exit_at, expected):
    assert (
        rules(causes.abandoned_register(seen(CALLS_REGISTER, ended(exit_at)), MISSING)) == expected
    )


FAILED_ONCE = refused("nodegetinfo-failed", is_current=False)


@pytest.mark.parametrize(
    ("made", "observed", "words"),
    [
        (plan(), seen(registered(3)), None),
        (plan(), seen(FAILED_ONCE, registered(3)), "nodegetinfo-failed"),
        (plan(), seen(FAILED_ONCE, ended(1.1), registered(3)), PANIC),
        (plan(), seen(ended(1), registered(3)), PANIC),
        (plan(), seen(registered(3), ended(4)), None),
        (MANIFEST, seen(ended(1), registered(3)), None),
    ],
)
def test_a_failure_before_the_registration(made, observed, words):
    found = causes.remarks(made, observed, readiness(observed))
    assert [(f.rule, words in f.message) for f in found] == [("registered-late", True)] * bool(
        words
    )


@pytest.mark.parametrize(
    ("exits", "expected"),
    [
        ([], ""),
        ([ended(1, container="sidecar")], "registered-late"),
        ([ended(5, container="sidecar"), ended(6, container="sidecar")], "command-exited"),
        ([ended(5, cause="liveness probe")], "probe-failed"),
    ],
)
def test_a_container_that_does_not_stay_up(exits, expected):
    assert rules(pod_faults(seen(registered(2), *exits), settled=3)) == expected


@pytest.mark.parametrize(
    ("seconds", "code", "expected"),
    [(0.5, "OK", ""), (0.6, "OK", "slow-call"), (1, "DEADLINE_EXCEEDED", "")],
)
def test_a_call_that_takes_over_half_of_its_deadline(seconds, code, expected):
    assert rules(slow_calls("a", [Call("GetInfo", seconds, 1, code)])) == expected
