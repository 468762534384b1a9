"""Our offline validation must agree with the real API server on generated values."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pluginwatcher import Refusal
from pluginwatcher.check.nodefile import read_node
from pluginwatcher.kube.objects import quantity
from pluginwatcher.model import validation
from tests.e2e.rig import CSINODES, NODES

many = settings(max_examples=300)
pieces = st.one_of(
    st.sampled_from(
        ["a", "z9", "Ab", "0", ".", ".", "-", "_", "/", "a.io/", "kubernetes.io/", "k8s.io/"]
    ),
    st.sampled_from(
        ["a", "b", " ", "\n", "é", "\u0130", "\u212a", "\u017f", "\u0661", "\0", "requests."]
    ),
    st.sampled_from([59, 61, 62, 63, 64, 120, 126, 240, 252, 253, 255, 256]).map("x".__mul__),
)
texts = st.lists(pieces, max_size=4).map("".join)


def passes(check, *values):
    try:
        check(*values)
    except Refusal:
        return False
    return True


def is_stored(cluster, collection, body):
    body = body | {"metadata": body.get("metadata", {}) | {"name": "probe"}}
    reply = cluster.http.post(collection, params={"dryRun": "All"}, json=body)
    assert reply.status_code in (201, 422), reply.text
    return reply.is_success


def driver(**fields):
    return {"spec": {"drivers": [{"name": "a", "nodeID": "n"} | fields]}}


@many
@given(texts)
@example("\u0130")
@example("\u212a" * 22)
def test_driver_names(cluster, name):
    assert passes(validation.check_csi_name, name) is is_stored(
        cluster, CSINODES, driver(name=name)
    )


@many
@given(texts)
def test_node_ids(cluster, node_id):
    assert passes(validation.check_node_id, node_id) is is_stored(
        cluster, CSINODES, driver(nodeID=node_id)
    )


@many
@given(st.one_of(st.tuples(texts, st.just("v")), st.tuples(st.just("k"), texts)))
def test_topology(cluster, pair):
    key, value = pair
    as_label = is_stored(cluster, NODES, {"metadata": {"labels": {key: value}}})
    as_key = is_stored(cluster, CSINODES, driver(topologyKeys=[key]))
    assert passes(validation.check_topology, {key: value}) is (as_label and as_key)


@pytest.fixture(scope="module")
def restricted(cluster):
    cluster.create(NODES, "restricted")
    yield {"Authorization": f"Bearer {cluster.token('system:node:restricted')}"}
    cluster.delete(NODES, "restricted")


@many
@given(
    st.sampled_from(
        [
            "",
            "x",
            "x.",
            "beta.",
            "node.",
            "x.node.",
            "kubelet.",
            "topology.",
            "failure-domain.beta.",
            "node-restriction.",
        ]
    ),
    st.sampled_from(["kubernetes.io", "k8s.io", "example.com"]),
    st.sampled_from(["zone", "region", "rack", "os", "arch", "hostname", "instance-type"]),
)
def test_restricted_labels(cluster, restricted, subdomain, domain, name):
    key = f"{subdomain}{domain}/{name}"
    reply = cluster.http.patch(
        f"{NODES}/restricted/status?dryRun=All",
        json={"metadata": {"labels": {key: "v"}}},
        headers=restricted | {"Content-Type": "application/merge-patch+json"},
    )
    assert reply.status_code == (403 if validation.is_restricted_label(key) else 200)


@pytest.mark.parametrize("count", [0, 1, 999, 1000, 1024, 1500, 20_000, 300_000])
def test_quantities(cluster, count):
    body = {"metadata": {"name": "probe"}, "status": {"capacity": {"a.io/b": str(count)}}}
    stored = cluster.http.post(NODES, params={"dryRun": "All"}, json=body).json()
    assert stored["status"]["capacity"]["a.io/b"] == quantity(count)


@pytest.mark.parametrize("form", ["json", "yaml"])
@pytest.mark.parametrize("name", [["seed"], []], ids=["one", "list"])
def test_node_files_as_kubectl_writes_them(cluster, stack, tmp_path, form, name):
    labels = {"a": "1.10", "b": "true", "c": "", "d": "null"}
    cluster.create(
        NODES, "seed", metadata={"labels": labels, "annotations": {"x": json.dumps(labels)}}
    )
    stack.callback(cluster.delete, NODES, "seed")
    (tmp_path / "node").write_text(cluster.kubectl("get", "node", *name, "-o", form).stdout)
    assert read_node(tmp_path / "node", "seed")["metadata"]["labels"] == labels
