"""The embedded API server beside the real one, under real clients; and `check --kubeconfig`."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from pluginwatcher.manifest.schema import built_in_kinds
from pluginwatcher.testing import check_plugin
from tests import api_requests as table
from tests.api_requests import GROUP, PROTOBUF, STEPS, Step, embedded, essence, slice_
from tests.checking import fake_command
from tests.e2e.pydra import PYDRA, PYDRA_ENV, PYTHON
from tests.e2e.rig import CSINODES, NODES, SLICES
from tests.e2e.subjects import Kubelet
from tests.manifests import DRA
from tests.support import CHECKOUT, PLUGINWATCHER, cli, until

BETAS = f"--runtime-config={table.BETAS}"
GATES = ("DeviceTaints", "PartitionableDevices", "DeviceBindingConditions", "ConsumableCapacity")


@pytest.fixture(scope="module")
def real(cluster):
    cluster.restart_api_server(BETAS)
    yield cluster
    cluster.restart_api_server()


@pytest.fixture
def ours():
    with embedded(kubelet_version="1.34") as running:
        yield running


def differences(steps, real, ours):
    answers = [(step, step.send(real), step.send(ours)) for step in steps]
    return [
        f"{str(step)[:300]}\n  real {a.status_code} {a.text[:700]}\n  ours {b.text[:700]}"
        for step, a, b in answers
        if not (a.status_code == b.status_code == step.code and essence(a) == essence(b))
    ]


def sent_by_go(http, path, body):
    """The real server encodes the object, with the code that client-go uses."""
    reply = http.post(f"{path}?dryRun=All", json=body, headers={"Accept": PROTOBUF})
    assert reply.status_code == 201 and reply.content.startswith(b"k8s\0"), reply.content
    return Step(201, "POST", f"{path}?dryRun=All", reply.content, PROTOBUF)


def test_the_same_answers(real, ours):
    assert not (found := differences(STEPS, real.http, ours[1])), "\n".join(found)


def test_the_same_kinds(real, ours):
    built_in = {
        kind: facts
        for kind, facts in table.discovered(real.http).items()
        if kind in built_in_kinds()
    }
    assert table.discovered(ours[1]) == built_in


def test_the_same_events(real):
    """With an old etcd a real server streams no list, so test_kubectl is the proof of ours."""
    assert table.watched(real.http) == table.WATCHED


def test_the_table_of_protobuf_fields_is_that_of_kubernetes():
    script = [sys.executable, CHECKOUT / "scripts/protobuf_fields.py", "--check"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_protobuf_field_has_the_same_name_in_json(real):
    """The descriptors give only the protobuf name, which the embedded server uses for both."""
    definitions = real.http.get("/openapi/v2", timeout=60).json()["definitions"]
    in_json = {".".join(name.split(".")[-3:]): each for name, each in definitions.items()}
    messages = json.loads((CHECKOUT / "pluginwatcher/apiserver/protobuf_fields.json").read_text())
    compared = [name for name in messages if "properties" in in_json.get(name, {})]
    assert {"core.v1.Event", "events.v1.Event", "resource.v1beta1.BasicDevice"} < set(compared)
    unknown = {
        key for name in compared for key in messages[name].keys() - in_json[name]["properties"]
    }
    assert not unknown


def test_protobuf_bodies(real, ours):
    owner = {"apiVersion": "v1", "kind": "Node", "name": "n", "uid": "u", "controller": False}
    metadata = {"labels": {"a": ""}, "annotations": {"b": "c"}, "ownerReferences": [owner]}
    named = {"metadata": {"name": "x"}}
    lease = {
        "holderIdentity": "",
        "leaseTransitions": 0,
        "renewTime": "2026-01-02T03:04:05.000006Z",
    }
    event = {"involvedObject": {"kind": "Node", "name": "n"}, "reason": "R", "message": "m"}
    event |= {"count": 2, "source": {"host": "n"}, "lastTimestamp": "2026-01-02T03:04:05Z"}
    status = {"capacity": {"a.io/b": "1"}, "allocatable": {"a.io/b": "1"}}
    spec = {"taints": [table.TAINT], "unschedulable": True, "providerID": "p"}
    bodies = [
        *((SLICES, slice_(metadata=metadata, **each)) for each in table.SPECS[201]),
        (f"{GROUP}/v1beta2/resourceslices", slice_(devices=[table.PLAIN_DEVICE])),
        (f"{GROUP}/v1beta1/resourceslices", slice_(devices=[table.BASIC])),
        (f"{GROUP}/v1beta1/resourceslices", slice_(nodeName=None, allNodes=True)),
        (table.LEASES, named | {"spec": lease}),
        (table.MAPS, named | {"data": {"a": "b"}, "binaryData": {"c": "/w=="}}),
        ("/api/v1/namespaces/default/secrets", named | {"data": {"c": "/w=="}}),
        (NODES, named | {"spec": spec, "status": status}),
    ]
    steps = [sent_by_go(real.http, *each) for each in bodies]
    assert not (found := differences(steps, real.http, ours[1])), "\n".join(found)
    step = sent_by_go(real.http, "/api/v1/namespaces/default/events", named | event)
    assert event.items() <= step.send(ours[1]).json().items()


def test_the_fields_that_later_releases_keep(real):
    real.restart_api_server(BETAS, f"--feature-gates={','.join(f'DRA{g}=true' for g in GATES)}")
    per_device = {"nodeName": None, "perDeviceNodeSelection": True}
    flat = {"name": "d", "basic": {k: v for k, v in table.NEWER_DEVICE.items() if k != "name"}}
    valid = [
        (SLICES, slice_(devices=[table.NEWER_DEVICE])),
        (SLICES, slice_(sharedCounters=[{"name": "c", **table.COUNTERS}])),
        (SLICES, slice_(**per_device, **table.device(nodeName="n"))),
        (f"{GROUP}/v1beta1/resourceslices", slice_(devices=[flat])),
    ]
    invalid = [
        per_device | table.device(),
        table.device(nodeName="n"),
        table.device(taints=[table.TAINT | {"effect": "Never"}]),
        {"sharedCounters": [{"name": "C", **table.COUNTERS}]},
    ]
    steps = [sent_by_go(real.http, *each) for each in valid]
    with embedded(kubelet_version="1.36") as (_, http):
        assert not (found := differences(steps, real.http, http)), "\n".join(found)
        for spec in invalid:
            codes = [
                each.post(SLICES, json=slice_(**spec)).status_code for each in (real.http, http)
            ]
            assert codes == [422, 422], spec


def test_kubectl(ours, tmp_path):
    kubelet, _ = ours

    def kubectl(*words, **options):
        flags = [f"--kubeconfig={kubelet.kubeconfig}", f"--cache-dir={tmp_path}"]
        done = subprocess.run(
            ["kubectl", *flags, *words], capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    assert "Server Version: v1.34.3" in kubectl("version")
    assert PROTOBUF in kubectl("create", "configmap", "m", "--from-literal=a=b", "-v=8")
    assert kubectl("get", "configmaps", "-o=jsonpath={.items[*].data.a}") == "b"
    kubectl("label", "node", "node-1", "a.io/b=c")
    kubectl("taint", "node", "node-1", "a=b:NoSchedule")
    until(lambda: kubelet.node()["metadata"]["labels"].get("a.io/b"), expected="c")
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
    kubectl("create", "--validate=false", "-f", "-", input=json.dumps(head | slice_()))
    # This runs an informer, which with the gate asks for a streamed list.
    env = os.environ | {"KUBE_FEATURE_WatchListClient": "true"}
    wait = ["wait", "resourceslice/s", "--for=jsonpath={.spec.pool.name}=p", "-v=6"]
    assert "sendInitialEvents=true" in kubectl(*wait, env=env)
    kubectl("delete", "resourceslice", "s")


def test_the_python_client_publishes(ours):
    kubelet, http = ours
    process = kubelet.start_process(PYDRA, env=PYDRA_ENV)
    until(lambda: http.get(f"{SLICES}/node-1-dra.net").is_success or process.returncode)
    assert process.returncode is None, process.output


def test_both_clients_in_a_pod(ours):
    script = (
        "from kubernetes import client, config, watch; config.load_incluster_config();"
        "api = client.CoreV1Api(); event = next(watch.Watch().stream(api.list_node));"
        "print('python', event['object'].metadata.name, flush=True)"
    )
    shell = '"$0" -c "$1" && "$2" --cache-dir=/dev/shm get nodes -o name; sleep 1000'
    kubectl = shutil.which("kubectl")
    pod = ours[0].apply(DRA, exec={"main": ["/bin/sh", "-c", shell, PYTHON, script, kubectl]})
    until(
        lambda: pod.output.replace("[main] ", ""),
        expected="python node-1\nnode/node-1\n",
        timeout=60,
    )


WRITER = """
import json, os, sys, urllib.request
server = json.load(open(os.environ["KUBECONFIG"]))["clusters"][0]["cluster"]["server"]
for path, body in json.loads(sys.argv[1]):
    data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
    urllib.request.urlopen(urllib.request.Request(server + path, data, headers))
os.execv(sys.argv[2], sys.argv[2:])
"""


def writer(node):
    """A CSI driver that first makes a slice and a Lease."""
    metadata = {"name": None, "generateName": f"{node}-"}
    writes = [
        (SLICES, slice_(metadata=metadata, nodeName=node)),
        (table.LEASES, {"metadata": metadata}),
    ]
    return [
        sys.executable,
        "-c",
        WRITER,
        json.dumps(writes),
        *fake_command("csi --topology=a.io/z=z"),
    ]


def remains(cluster, node):
    names = (
        each["metadata"]["name"]
        for collection in (NODES, CSINODES, SLICES, table.LEASES)
        for each in cluster.get(collection)["items"]
    )
    return [name for name in names if name.startswith(node)]


@pytest.mark.parametrize("isolate", [False, True])
def test_check_leaves_a_real_server_as_it_was(cluster, isolate):
    options = {"kubeconfig": cluster.kubeconfig(), "node_name": "guest", "isolate": isolate}
    report = check_plugin(writer("guest"), only="kubelet-restart,restart", settle=0, **options)
    assert report.ok, report.findings
    assert remains(cluster, "guest") == []


def test_a_real_server_holds_the_driver_until_a_signal(cluster, stack):
    cluster.create(NODES, "lent", metadata={"labels": {"mine": "yes"}})
    stack.callback(cluster.delete, NODES, "lent")
    flags = [f"--kubeconfig={cluster.kubeconfig()}", "--node-name=lent", "--settle=100"]
    process = subprocess.Popen(
        [*PLUGINWATCHER, "check", *flags, "--timeout=100", "--", *writer("lent")]
    )
    stack.callback(process.wait)
    stack.callback(process.kill)
    until(
        lambda: (cluster.get(CSINODES, "lent") or {"spec": {}})["spec"].get("drivers"), timeout=60
    )
    assert cluster.get(NODES, "lent")["metadata"]["labels"]["a.io/z"] == "z"
    assert len(remains(cluster, "lent")) == 4
    rival = cli("check", *flags, "--", "true")
    assert (rival.returncode, "another pluginwatcher" in rival.stderr) == (2, True), rival.stderr
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 143
    assert remains(cluster, "lent") == ["lent"]
    metadata = cluster.get(NODES, "lent")["metadata"]
    assert (metadata["labels"], metadata.get("annotations")) == ({"mine": "yes"}, None)


def test_check_refuses_a_kubelets_node(cluster):
    with closing(Kubelet(cluster)) as kubelet:
        earlier = len(cluster.requests())
        flags = [f"--kubeconfig={cluster.kubeconfig()}", f"--node-name={kubelet.name}"]
        done = cli("check", "--isolate", *flags, "--", "true")
        assert (done.returncode, "kubelet owns the Node" in done.stderr) == (2, True), done.stderr
        assert {verb for verb, _ in cluster.requests()[earlier:]} == {"get"}


def test_what_a_real_server_lacks_is_not_the_drivers_fault(cluster):
    command = [*writer("guest")[:3], json.dumps([["/apis/a.io/v1/things", {}]])]
    done = cli("check", f"--kubeconfig={cluster.kubeconfig()}", "--node-name=guest", "--", *command)
    assert (done.returncode, "POST /apis/a.io/v1/things" in done.stderr) == (2, True), done.stdout


def test_check_names_missing_rights(cluster):
    done = cli("check", f"--kubeconfig={cluster.kubeconfig('nobody')}", "--", "true")
    assert (done.returncode, "forbidden" in done.stderr) == (2, True), done.stderr
