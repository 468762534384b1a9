"""The real scheduler must allocate each claim of the table as we do. Each row has its own Node."""

import json
from contextlib import ExitStack

import pytest

from pluginwatcher.model import cel
from tests import allocations
from tests.allocations import FAILS, NONE, ROWS, Row, names_in, ours, spelt_out
from tests.e2e.rig import NODES, SLICES, Program

GATES = "--feature-gates=DRAPartitionableDevices=true,DRAConsumableCapacity=true"
CLASSES = "/apis/resource.k8s.io/v1/deviceclasses"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/scheduling/resourceclaims"
PODS = "/api/v1/namespaces/scheduling/pods"
OURS = {"labels": {"test": "scheduler"}}
NODE_OF = {title: f"row-{n}" for n, title in enumerate(ROWS)}


@pytest.fixture(scope="module")
def allocated(cluster):
    """By a row's title, each of its claims as the scheduler has left it, or else why it has not."""
    with ExitStack() as stack:
        cluster.restart_api_server(GATES)
        stack.callback(cluster.restart_api_server)
        stack.callback(clean_up, cluster)
        cluster.create("/api/v1/namespaces", "scheduling")
        cluster.create("/api/v1/namespaces/scheduling/serviceaccounts", "default")
        for title, row in ROWS.items():
            node = NODE_OF[title]
            cluster.create(NODES, node, metadata=OURS, status={"capacity": {"pods": "10"}})
            cluster.create(SLICES, node, metadata=OURS, **row.slice(node))
            cluster.create(CLASSES, node, metadata=OURS, spec=row.device_class(node)["spec"])
            for turn, (count, _) in enumerate(row.claims):
                create_claim(cluster, f"{node}-{turn}", node, count, row.parameters)
        stack.callback((scheduler := start_scheduler(cluster)).kill)
        results = {title: [] for title in ROWS}
        for turn in range(max(len(row.claims) for row in ROWS.values())):
            names = {t: f"{NODE_OF[t]}-{turn}" for t, row in ROWS.items() if row.claims[turn:]}
            for title, name in names.items():
                create_pod(cluster, name, NODE_OF[title])
            for title, name in names.items():
                results[title].append(outcome(cluster, scheduler, name))
        yield results


def start_scheduler(cluster):
    config = cluster.directory / "scheduler.json"
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig()), "qps": 500, "burst": 500},
    }
    config.write_text(json.dumps(settings))
    words = ["kube-scheduler", f"--config={config}", "--secure-port=0", GATES]
    return Program(words, cluster.directory / "scheduler.log")


def create_claim(cluster, name, device_class, count, parameters):
    request = {"deviceClassName": device_class, "count": count}
    devices = {"requests": [{"name": "devices", "exactly": request}]}
    if parameters:
        opaque = {"driver": allocations.DRIVER, "parameters": parameters}
        devices["config"] = [{"requests": ["devices"], "opaque": opaque}]
    cluster.create(CLAIMS, name, spec={"devices": devices})


def create_pod(cluster, name, node):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    spec = {
        "affinity": {"nodeAffinity": required},
        "containers": [{"name": "main", "image": "none"}],
        "resourceClaims": [{"name": "claim", "resourceClaimName": name}],
    }
    cluster.create(PODS, name, spec=spec)


def outcome(cluster, scheduler, name):
    def verdict():
        for condition in cluster.get(PODS, name)["status"].get("conditions", ()):
            if condition["status"] == "True":
                return cluster.get(CLAIMS, name)
            if "CEL runtime error" in condition["message"]:
                return FAILS
            if "cannot allocate all claims" in condition["message"]:
                return NONE
        return None

    scheduler.wait_for(verdict)
    if isinstance(result := verdict(), str):
        cluster.delete(PODS, name)  # it must not compete with the row's next claim
    return result


def clean_up(cluster):
    cluster.http.delete(PODS, params={"gracePeriodSeconds": 0})
    for claim in cluster.get(CLAIMS)["items"]:
        cluster.patch(CLAIMS, claim["metadata"]["name"], {"metadata": {"finalizers": None}})
    cluster.http.delete(CLAIMS)
    for collection in (SLICES, CLASSES, NODES):
        cluster.http.delete(collection, params={"labelSelector": "test=scheduler"})


def comparable(claim):
    if isinstance(claim, str):
        return claim
    devices = claim["status"]["allocation"]["devices"]
    results = [each | {"shareID": "shareID" in each} for each in devices["results"]]
    return claim["spec"], devices | {"results": results}


@pytest.mark.parametrize("title", ROWS, ids=NODE_OF.get)
def test_the_scheduler_agrees(allocated, title):
    row, real = ROWS[title], allocated[title]
    assert list(map(names_in, real)) == [given for _, given in row.claims], title
    assert list(map(comparable, ours(row, NODE_OF[title]))) == list(map(comparable, real)), title


@pytest.mark.parametrize("text", [*allocations.BEYOND_THE_LIBRARY, *allocations.MALFORMED])
def test_we_call_malformed_only_what_the_api_server_does(cluster, text):
    expression = spelt_out(text)
    body = Row([], [], [expression]).device_class("probe")
    reply = cluster.http.post(CLASSES, params={"dryRun": "All"}, json=body)
    assert reply.is_success == (text in allocations.BEYOND_THE_LIBRARY), reply.text
    assert bool(cel.syntax_error(expression)) == ("Syntax error" in reply.text), reply.text
