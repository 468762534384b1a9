"""The parts of `doctor --all-nodes` that need no real API server. tests/e2e has its rules."""

import pytest

from pluginwatcher.doctor.evidence.nodes import NodeSummary
from pluginwatcher.doctor.rules.placement import NodeConstraints
from pluginwatcher.kube import client, kinds
from tests.kube.servers import ApiServer, Reply, status
from tests.support import cli


def affinity(*terms):
    def term(requirements):
        rows = [{"key": key, "operator": op, "values": values} for key, op, *values in requirements]
        return {"matchExpressions": rows}

    required = {"nodeSelectorTerms": list(map(term, terms))}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    }


def obstacle(spec, **node_spec):
    metadata = {"name": "a", "uid": "1", "labels": {"pool": "x", "cores": "8"}}
    return NodeConstraints.of(spec).obstacle(
        NodeSummary.of({"metadata": metadata, "spec": node_spec}, "a")
    )


@pytest.mark.parametrize(
    ("spec", "unmet"),
    [
        ({"nodeSelector": {"pool": "x"}}, None),
        ({"nodeSelector": {"pool": "x", "gpu": "yes"}}, "gpu=yes"),
        (affinity([("gpu", "NotIn", "yes"), ("cores", "Gt", "4"), ("pool", "Exists")]), None),
        (affinity([("gpu", "Exists")], [("pool", "In", "x", "y")]), None),
        (affinity([("gpu", "Exists")], [("cores", "Lt", "8")]), "gpu Exists, or cores Lt (8)"),
        (affinity([("pool", "DoesNotExist")]), "pool DoesNotExist"),
        (affinity([("pool", "Gt", "1")]), "pool Gt (1)"),
        (affinity([]), "an empty affinity term"),
    ],
)
def test_selectors(spec, unmet):
    found = obstacle(spec)
    assert (found and found.text) == unmet


@pytest.mark.parametrize(
    ("toleration", "is_enough"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "dedicated", "operator": "Exists"}, True),
        ({"key": "dedicated", "value": "db", "effect": "NoExecute"}, True),
        ({"key": "dedicated"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoSchedule"}, False),
    ],
)
def test_tolerations(toleration, is_enough):
    taints = [
        {"key": "dedicated", "value": "db", "effect": "NoExecute"},
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
    ]
    found = obstacle({"tolerations": [toleration]}, taints=taints)
    assert (found and found.text) == (None if is_enough else "dedicated=db:NoExecute")


async def test_pages_of_large_objects_get_shorter(tmp_path):
    items = [{"padding": "x" * (client.PAGE_BYTES // 10)}] * 3
    with ApiServer() as server:
        server.answer = lambda seen: Reply(
            body={"items": items, "metadata": {"continue": "" if "continue" in seen.query else "t"}}
        )
        async with client.connect(server.kubeconfig(tmp_path)) as connection:
            assert len([each async for each in client.Reader(connection).items(kinds.SLICES)]) == 6
    assert [seen.query["limit"] for seen in server.seen] == ["500", "10"]


def test_a_list_that_breaks_off_gives_no_verdict(tmp_path):
    def answer(seen):
        if "continue" in seen.query:
            return status(410, "the continue token has expired")
        return Reply(body={"metadata": {"continue": "t" * seen.path.endswith("/nodes")}})

    with ApiServer() as server:
        server.answer = answer
        done = cli("doctor", "--all-nodes", "--kubeconfig", server.kubeconfig(tmp_path))
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot list Nodes: the continue token has expired" in done.stderr


def test_a_flag_for_one_node_is_refused():
    done = cli("doctor", "--all-nodes", "--in-cluster", "--node-name", "a")
    assert done.returncode == 2 and "--node-name is for one node" in done.stderr
