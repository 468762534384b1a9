"""What `doctor --all-nodes` takes from monitors. tests/e2e/all_nodes has a real one."""

import json

import pytest

from pluginwatcher.doctor.collect.monitor_status import MAX_FINDINGS, report_in
from pluginwatcher.doctor.collect.monitors import MAX_STATUS, read_monitors
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.consumers import Consumer, Consumers
from pluginwatcher.doctor.evidence.monitors import MonitorReports
from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.evidence.pods import Revision, SeenPod
from pluginwatcher.doctor.rules.cluster.monitors import (
    MAX_FINDINGS_OF_A_RULE,
    broken_plugins,
    with_monitor_problems,
)
from pluginwatcher.doctor.rules.problems import NodeProblem, join
from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.kube.kinds import NODES
from pluginwatcher.model import timings
from pluginwatcher.model.rules import finding
from tests.kube.servers import ApiServer, Reply, status

DISK, WORKLOAD = "disk.io", "DaemonSet/ns/disk"


def said(rule="endpoint-dead", subject=DISK, message="it is frozen", severity="error"):
    return {"rule": rule, "severity": severity, "subject": subject, "message": message, "fix": "F."}


def page(node, *found, **more):
    row = {"name": DISK, "pod": f"ns/disk-{node}", "socket": "/r/disk.sock", "endpoint": None}
    usual = {"schema": 1, "node_name": node, "findings": found, "plugins": [row]}
    return usual | {"last_look": {"seconds_ago": 4, "interval": 10}} | more


def cluster_of(names, **ready):
    nodes = {name: NodeSummary(name, "uid", ready.get(name, "True")) for name in names}
    pods = tuple(SeenPod("ns", f"disk-{name}", node=name, phase="Running") for name in names)
    return ClusterObjects(nodes=nodes, revisions=(Revision(WORKLOAD, {}, pods),))


def evidence_of(pages, **ready):
    reports = (report_in(json.dumps(each).encode(), each["node_name"])[0] for each in pages)
    cluster = cluster_of([each["node_name"] for each in pages], **ready)
    return Evidence(cluster, monitors=MonitorReports(tuple(reports)))


def judged(pages, *others, **ready):
    return list(join(with_monitor_problems(evidence_of(pages, **ready), others)))


@pytest.mark.parametrize(
    ("body", "outcome", "count"),
    [
        (page("a", said(), said(severity="info")), "answered", 1),
        (page("a", *[said()] * 500), "answered", MAX_FINDINGS),
        (page("a", said(), said("unknown", severity="warning")), "partial", 1),
        (page("a", said("unknown", severity="info")), "answered", 0),
        ({k: v for k, v in page("a", said()).items() if k != "last_look"}, "undated", 1),
        (page("a", said(), last_look={"seconds_ago": 900, "interval": 10}), "stale", 0),
        (page("a", said(), last_look={"seconds_ago": 900, "interval": 3600}), "answered", 1),
        (page("b", said()), "other node", 0),
        ({"schema": 1, "findings": [], "plugins": []}, "starting", 0),
        (page("a", said(), schema=2), "malformed", 0),
        (page("a", said(), last_look={"seconds_ago": float("nan")}), "malformed", 0),
        (page("a", said(severity=["fatal"])), "malformed", 0),
        (page("a", said("\x1b[2J")), "malformed", 0),
        (page("a", said(message={"a": 1})), "malformed", 0),
        (page("a", said(), plugins=[{"name": [], "pod": DISK}, 1]), "malformed", 0),
        (page("a", findings=None), "malformed", 0),
        ([], "malformed", 0),
        pytest.param(b"[" * 100_000, "malformed", 0, id="deep"),
        (b"\xff<html>", "malformed", 0),
    ],
)
def test_what_is_taken_from_a_reply(body, outcome, count):
    report, _ = report_in(body if isinstance(body, bytes) else json.dumps(body).encode(), "a")
    assert (report.outcome, len(report.findings)) == (outcome, count)


def test_a_monitors_text_is_escaped_masked_and_cut():
    text = "\x1b[2J\n\ud800 password=hunter2hunter2 " + "x " * 50_000
    [found] = judged([page("a", said(subject=text, message=text) | {"fix": text})])
    shown = f"{found.subject} {found}"
    assert shown.isprintable() and "hunter2" not in shown and len(shown) < 3000


@pytest.mark.parametrize(
    ("of_monitor", "of_api", "expected"),
    [
        (said(), None, ["endpoint-dead"]),
        (said("not-published"), ("not-published", DISK), ["not-published"]),
        (said("not-published"), ("expected-missing", DISK), ["expected-missing"]),
        (said("socket-unlinked", "/r/disk.sock"), ("not-published", DISK), ["socket-unlinked"]),
        (said("socket-unlinked"), ("not-published", "x.io"), ["not-published", "socket-unlinked"]),
        (said(), ("mount-failing", DISK), ["endpoint-dead"]),
        (said("stale-socket", "/r/disk.sock"), ("mount-failing", DISK), ["stale-socket"]),
        (said("crash-looping", "ns/disk-a"), None, ["crash-looping"]),
        (said("crash-looping", "ns/disk-old"), ("crash-looping", WORKLOAD), ["crash-looping"]),
        (said("mount-failing"), ("mount-failing", DISK), ["mount-failing"]),
        (said("stale-socket", "/r/disk.sock"), ("crash-looping", WORKLOAD), ["crash-looping"]),
        (said("crash-looping", "ns/disk-a"), ("crash-looping", WORKLOAD), ["crash-looping"]),
        (said("runtime-down", "container runtime"), ("runtime-down", ""), ["runtime-down"]),
        (said("runtime-down", "container runtime"), ("node-not-ready", ""), ["runtime-down"]),
        (said("no-devices", "ns/disk-a"), ("no-devices", WORKLOAD, "info"), ["no-devices"]),
        (
            said("stale-socket", severity="warning"),
            ("not-published", DISK),
            ["not-published", "stale-socket"],
        ),
    ],
)
def test_one_cause_is_one_finding(of_monitor, of_api, expected):
    others = [NodeProblem(finding(*of_api[:2], "seen", *of_api[2:]), "a")] if of_api else []
    found = judged([page("a", of_monitor)], *others)
    assert [each.rule for each in found] == expected
    assert "error" in {each.severity for each in found}


def test_a_cause_keeps_the_words_of_the_effect_that_it_replaces_on_its_own_node():
    effect = finding("mount-failing", DISK, "the pod web cannot mount")
    found = judged([page("a", said()), page("b")], *(NodeProblem(effect, node) for node in "ab"))
    assert [(e.rule, e.nodes) for e in found] == [
        ("mount-failing", ("b",)),
        ("endpoint-dead", ("a",)),
    ]
    assert "it is frozen. From the API server: the pod web cannot mount" in found[1].message


def test_findings_that_differ_only_in_particulars_are_joined():
    pages = [
        page("a", said(message="pid 12 of ns/disk-xkcdp on a is frozen")),
        page("b", said(message="pid 3456 of ns/disk-7fz2q on b is frozen")),
        page("c", said(message="nothing listens")),
        page("d"),
    ]
    assert [each.nodes for each in judged(pages)] == [("a", "b"), ("c",)]
    assert broken_plugins(evidence_of(pages)) == dict.fromkeys("abc", frozenset([DISK]))


def test_the_plugins_of_a_findings_effects_are_broken_too():
    cause = said("runtime-down", "container runtime") | {"effects": [{"subject": "/r/disk.sock"}]}
    assert broken_plugins(evidence_of([page("a", cause)])) == {"a": {DISK}}


def test_findings_that_all_differ_do_not_flood():
    pages = [page(f"n{n}", said(subject="x" * n)) for n in range(1, 100)]
    found = judged(pages)
    assert len(found) == MAX_FINDINGS_OF_A_RULE + 1
    assert sum(len(each.nodes) for each in found) == len(pages)


def test_the_error_of_a_rule_that_we_lack_is_still_an_error():
    [found] = judged([page("a", said("from-the-future"))])
    assert (found.rule, found.severity, found.fix) == ("unknown", "error", "F.")
    assert "from-the-future" in found.message


def test_of_a_node_that_is_not_ready_only_its_own_fault_is_told():
    pages = [page("a", said(), said("runtime-down", "container runtime"))]
    assert [(e.rule, e.subject) for e in judged(pages, a="False")] == [("runtime-down", "Node/a")]


def pod(node, namespace="pw", phase="Running", volume="hostPath"):
    sidecar = {"ports": [{"name": "http", "containerPort": 1}]}
    monitor = {"args": ["monitor"], "ports": [{"containerPort": 7000}]}
    return {
        "metadata": {"namespace": namespace, "name": node},
        "spec": {"nodeName": node, "containers": [sidecar, monitor], "volumes": [{volume: {}}]},
        "status": {"phase": phase},
    }


@pytest.fixture
def server():
    with ApiServer() as running:
        yield running


@pytest.fixture
def ask(server, tmp_path):
    """Lists these pods, of which `answer(node)` gives the replies. Returns the findings."""

    async def ask(pods, answer, waiting=(), **ready):
        def reply(seen):
            name, is_proxied, _ = seen.path.partition(":7000/proxy/status")
            return answer(name.rpartition("/")[2]) if is_proxied else Reply(body={"items": pods})

        server.answer = reply
        cluster = cluster_of([each["spec"]["nodeName"] for each in pods], **ready)
        async with connect(server.kubeconfig(tmp_path)) as connection:
            monitors = await read_monitors(Reader(connection), cluster, Consumers(pods=waiting))
            if pods:  # no monitor's reply holds back our other requests
                await Reader(connection).get(NODES, "n")
        return list(join(with_monitor_problems(Evidence(cluster, monitors=monitors), [])))

    return ask


async def test_no_monitors_cost_one_request_and_no_words(ask, server):
    assert await ask([], None) == []
    assert [e.query["labelSelector"] for e in server.seen] == [
        "app.kubernetes.io/name=pluginwatcher"
    ]


async def test_all_that_went_unheard_is_one_info(ask, monkeypatch):
    monkeypatch.setattr(timings, "ASK_MONITOR", 2)
    replies = {
        "well": Reply(body=page("well")),
        "liar": Reply(body=page("well", said())),
        "huge": Reply(body=b" " * (MAX_STATUS + 1)),
        "busy": status(429, Retry_After=600),
        "rude": status(401),
        "moved": Reply(302, headers={"Location": "/elsewhere"}),
        "hung": None,
    }
    pods = [*map(pod, replies), pod("pending", phase="Pending"), pod("tenant", volume="emptyDir")]
    [found] = await ask([*pods, pod("away")], replies.__getitem__, away="Unknown")
    assert (found.rule, found.severity) == ("unknown", "info")
    assert set(found.nodes) == {*replies, "pending", "tenant"} - {"well"}
    for words in ("of 9 monitors, 5 did not answer", "1 did not run", "1 spoke of", "1 mounted no"):
        assert words in found.message


async def test_a_refusal_spares_the_rest_of_its_namespace_and_no_other(ask, server):
    pods = [*(pod(f"n{n}") for n in range(200)), pod("z", "other")]
    error, info = await ask(
        pods, lambda n: Reply(body=page(n, said())) if n == "z" else status(403)
    )
    assert error.nodes == ("z",) and "200 may not be asked" in info.message
    assert len(server.seen) < 30


async def test_a_node_in_trouble_is_asked_before_time_runs_out(ask, monkeypatch):
    monkeypatch.setattr(timings, "ASK_MONITORS", 2)
    down = Reply(body=page("z", said("runtime-down")))
    pods = [*(pod(f"n{n}") for n in range(200)), pod("y"), pod("z")]
    replies = {"y": Reply(body=page("y", said())), "z": down}
    *errors, info = await ask(pods, replies.get, (Consumer("ns", "web", "y"),), z="False")
    assert [each.nodes for each in errors] == [("y",), ("z",)]
    assert "200 had not been heard when time ran out" in info.message
