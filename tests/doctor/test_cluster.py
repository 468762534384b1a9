"""`doctor` and `monitor` against an API server that is large, old or overloaded."""

import json
import re
import socket
from collections import Counter
from pathlib import Path

import pytest

from pluginwatcher.kube.objects import MIGRATED
from tests.consumers import INLINE, consumer
from tests.kube.servers import ApiServer, Reply, status
from tests.support import Service, cli_json, http_get, until

BETA = "volume.beta.kubernetes.io/storage-provisioner"
NODE = {"metadata": {"uid": "1"}}
CSINODE = {
    "metadata": {
        "annotations": {MIGRATED: "kubernetes.io/aws-ebs"},
        "ownerReferences": [{"uid": "1"}],
    }
}


@pytest.fixture
def server(stack):
    return stack.enter_context(ApiServer())


@pytest.fixture
def words(server, root, tmp_path):
    (root / "plugins_registry").mkdir(exist_ok=True)
    return ["--root-dir", root, "--node-name=n", "--kubeconfig", server.kubeconfig(tmp_path)]


def answering(pages):
    """Answers by the end of the path. A page may be a function of the query."""

    def answer(seen):
        for end, page in ({"/nodes/n": NODE, "/csinodes/n": CSINODE} | pages).items():
            if seen.path.endswith(end):
                return Reply(body=page(seen.query) if callable(page) else page)
        return None if "watch" in seen.query else status(404)

    return answer


def listing(count, make):
    def page(query):
        start = int(query.get("continue", 0))
        end = min(start + int(query["limit"]), count)
        items = [make(number) for number in range(start, end)]
        return {"metadata": {"continue": str(end) if end < count else ""}, "items": items}

    return page


@pytest.mark.slow
def test_memory_and_findings_do_not_grow_with_the_cluster(server, words):
    def peak_and_findings(count):
        def claim(number):
            torn = {BETA.replace("beta.", ""): "b"} if number == count - 1 else {}
            annotations = {BETA: "a", "padding": "x" * 1000} | torn
            return {
                "metadata": {"namespace": "a", "name": f"c{number}", "annotations": annotations}
            }

        def volume(number):
            return {"metadata": {"name": f"v{number}"}, "spec": {"awsElasticBlockStore": {}}}

        lists = {"volumeclaims": listing(count, claim), "volumes": listing(count, volume)}
        server.answer = answering(lists)
        with Service("monitor", *words, "--claims", "--http-endpoint=127.0.0.1:0") as monitor:
            until(lambda: http_get(monitor.port, "/readyz")[0], expected=200, timeout=120)
            memory = Path(f"/proc/{monitor.process.pid}/status").read_text()
            findings = json.loads(http_get(monitor.port, "/status")[1])["findings"]
        return int(re.search(r"VmHWM:\s*(\d+)", memory)[1]) / 1024, findings

    (small, _), (large, findings) = peak_and_findings(2000), peak_and_findings(20_000)
    assert large < small + 10  # to hold the 18,000 further claims would take about 30 MiB
    ours = [each for each in findings if each["subject"].startswith("PersistentVolume")]
    assert Counter((each["rule"], each["severity"]) for each in ours) == {
        ("beta-provisioner-annotation", "info"): 1,
        ("beta-provisioner-annotation", "warning"): 1,
        ("migrated-driver-missing", "warning"): 1,
    }
    rest = {each["subject"].partition(" and ")[2] for each in ours}
    assert rest == {"", "19,994 more", "19,995 more"}


def test_a_dra_driver_is_known_by_the_slices_of_an_older_version(server, words, fake):
    driver = fake("dra", name="gpu.io", shared=True)
    server.answer = answering(
        {
            "/resource.k8s.io": {"versions": [{"version": "v1beta1"}]},
            "/v1beta1": {"resources": [{"name": "resourceslices"}]},
            "/v1beta1/resourceslices": listing(1, lambda _: {"spec": {"driver": driver.name}}),
        }
    )
    plugins = cli_json("doctor", *words)[1]["plugins"]  # it sees those of other tests too
    assert [each["type"] for each in plugins if each["socket"] == str(driver.socket)] == [
        "DRAPlugin"
    ]


def test_monitor_waits_as_told_and_still_sees_the_node(server, words, root, fake):
    server.answer = lambda _: status(429, "slow down", Retry_After="300")
    flags = ["--http-endpoint=127.0.0.1:0", "--interval=0.1", "--grace=0.5"]
    with Service("monitor", *words, *flags) as monitor:
        assert "slow down" in monitor.wait_log("found", subject="Node/n")["message"]
        plugin = fake("csi")
        plugin.kill()
        monitor.wait_log("found", rule="stale-socket", subject=str(plugin.socket))
    assert len(server.seen) <= 4  # two watches and two reads may all start before the first answer


def test_findings_stand_only_while_their_own_evidence_is_missing(server, words, fake):
    fake("csi", name="a.io")  # its CSIDriver will be asked for
    node = NODE | {"spec": {"unschedulable": True}}
    usual, forbidden = answering({"/nodes/n": lambda _: node}), {"a.io", "/nodes/n"}
    server.answer = usual
    with Service(
        "monitor", *words, "--http-endpoint=127.0.0.1:0", "--interval=0.1", "--grace=0"
    ) as monitor:
        monitor.wait_log("found", rule="cordon-mismatch")
        server.answer = lambda seen: (
            status(403) if seen.path.endswith((*forbidden,)) else usual(seen)
        )
        monitor.wait_log("found", subject="Node/n", rule="unknown")
        monitor.wait_log("found", subject="CSIDrivers")
        assert not monitor.logged("resolved", rule="cordon-mismatch")
        node = NODE
        forbidden.remove("/nodes/n")
        monitor.wait_log("resolved", rule="cordon-mismatch")


@pytest.mark.parametrize(("waited", "lists_again"), [(3600, False), (5, True)])
def test_a_look_that_a_file_has_caused_lists_pods_only_if_one_has_just_begun_to_wait(
    server, words, root, waited, lists_again
):
    def lists():
        return sum(each.path.endswith("/pods") for each in server.seen)

    pod = consumer(node="n", volumes=[INLINE], age=waited)
    server.answer = answering({"/pods": listing(1, lambda _: pod), "/events": listing(0, None)})
    flags = ["--http-endpoint=127.0.0.1:0", "--interval=3600", "--grace=0"]
    with Service("monitor", *words, *flags) as monitor:
        until(lambda: http_get(monitor.port, "/readyz")[0], expected=200)
        before, path = lists(), str(root / "plugins_registry/dead-reg.sock")
        with socket.socket(socket.AF_UNIX) as dead:
            dead.bind(path)
        monitor.wait_log("found", rule="stale-socket", subject=path)
    assert before > 0 and (lists() > before) == lists_again
