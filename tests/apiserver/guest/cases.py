"""`check --kubeconfig` beside other writers. These tests run on the embedded and the real server.

A module imports them, and gives the fixture `server`: a `Server`.
"""

import base64
import json
import sys

import pytest

from pluginwatcher.apiserver.guest.record import UNDO
from pluginwatcher.kube import kinds
from pluginwatcher.kube.holders import PUBLISHER
from pluginwatcher.kube.objects import NODE_ID
from tests.api_requests import MAPS
from tests.apiserver.guest.rig import (
    APPLY,
    CSI,
    CSINODES,
    MERGE,
    NAMESPACES,
    NODES,
    SLICES,
    THEIRS,
    Guest,
    essence,
)
from tests.checking import fake_command
from tests.support import cli

DRA = "dra --kubeconfig={kubeconfig} --cdi-root={cdi} --node-name={node_name}"
TAINT = {"key": "theirs", "effect": "NoSchedule"}
_SECRET_READER = """
import base64, json, os, re, sys, urllib.request
server = json.load(open(os.environ["KUBECONFIG"]))["clusters"][0]["cluster"]["server"]
answer = urllib.request.urlopen(server + sys.argv[1]).read().decode()
sys.exit("read " + base64.b64decode(re.search(r'"PIN": ?"(.*?)"', answer)[1]).decode())
"""


@pytest.fixture
def guest(server, tmp_path, stack):
    guest = Guest(server, tmp_path, stack)
    yield guest
    stack.close()
    for collection, name in guest.objects():
        server.delete(collection, name)


@pytest.mark.slow
def test_what_was_there_before_is_as_it_was(guest, server):
    node, csinode = guest.lend()
    theirs = guest.add_slice()
    plugin = guest.plugin(*guest.creations(), *guest.changes())
    assert guest.check(*plugin)["notes"] == []
    assert (essence(guest.node()), essence(guest.csinode())) == (essence(node), essence(csinode))
    assert server.get(SLICES, theirs["metadata"]["name"]) == theirs
    assert guest.remains() == ["csinodes/N", "nodes/N", "resourceslices/N-theirs"]


@pytest.mark.slow
def test_a_label_that_was_there_is_no_gain_and_is_not_overwritten(guest):
    node, _ = guest.lend()
    flags = ["--settle=0", "--only=registration", *guest.flags]
    assert "doomed" not in cli("check", *flags, *guest.plugin()).stdout
    done = cli("check", *flags, *guest.plugin(fake="csi --topology=old=2"))
    assert (done.returncode, "topology-collision" in done.stdout) == (1, True), done.stdout
    assert essence(guest.node()) == essence(node)


@pytest.mark.slow
def test_what_others_do_meanwhile_stays(guest, server):
    node, _ = guest.lend()
    guest.start("--kubelet-version=1.34+", *guest.plugin(), only="kubelet-restart")
    guest.wait_for_driver()
    labels = {"new": "1", "old": "3", "doomed": None, "kubernetes.io/os": None}
    ids = json.loads(guest.node()["metadata"]["annotations"][NODE_ID]) | {"late": "l"}
    metadata = {"labels": labels, "annotations": {"note": "1", NODE_ID: json.dumps(ids)}}
    spec = {"unschedulable": True, "taints": [TAINT]}
    server.patch(NODES, guest.name, metadata=metadata, spec=spec)
    server.patch(NODES, f"{guest.name}/status", status={"capacity": {"a.io/dongle": "5"}})
    late = THEIRS | {"name": "late"}
    drivers = [each for each in guest.csinode()["spec"]["drivers"] if each != THEIRS]
    server.patch(CSINODES, guest.name, spec={"drivers": [*drivers, late]})
    guest.add_slice()
    guest.finish()

    metadata, parts = essence(guest.node())
    assert metadata["labels"] == {"kubernetes.io/hostname": "other", "new": "1", "old": "3"}
    assert metadata["annotations"] == {"note": "1", NODE_ID: '{"late":"l","theirs":"t"}'}
    assert parts["spec"] == spec
    assert parts["status"] == essence(node)[1]["status"] | {"capacity": {"a.io/dongle": "5"}}
    assert guest.csinode()["spec"]["drivers"] == [late]
    assert guest.remains() == ["csinodes/N", "nodes/N", "resourceslices/N-theirs"]


async def test_what_others_did_in_one_sandbox_stays_in_the_next(guest, server):
    guest.lend()
    async with guest.cluster() as cluster:
        async with guest.sandbox(cluster, "1.34"):
            labels = {"kubernetes.io/os": None, "kubernetes.io/arch": "theirs"}
            metadata, spec = {"labels": labels}, {"unschedulable": True}
            server.patch(NODES, guest.name, metadata=metadata, spec=spec)
        assert guest.csinode()["spec"]["drivers"] == [THEIRS]
        assert PUBLISHER in guest.node()["metadata"]["annotations"]
        async with guest.sandbox(cluster, "1.36"):
            during = guest.node()
            assert [each["name"] for each in guest.csinode()["spec"]["drivers"]] == ["theirs", CSI]
    assert during["status"]["nodeInfo"]["kubeletVersion"].startswith("v1.36")
    for node in (during, guest.node()):
        assert {key: node["metadata"]["labels"].get(key) for key in labels} == labels
        assert node["spec"] == spec


async def test_a_starting_kubelet_wipes_only_our_slices(guest):
    async with guest.cluster() as cluster, guest.sandbox(cluster, "1.34") as sandbox:
        guest.add_slice()
        await sandbox.api.create(kinds.SLICES, guest.slice("ours"))
        await sandbox.stop_kubelet()
        await sandbox.start_kubelet()
        assert guest.remains() == ["csinodes/N", "nodes/N", "resourceslices/N-theirs"]
    assert guest.remains() == ["resourceslices/N-theirs"]


async def test_a_node_that_was_made_anew_is_not_ours(guest, server):
    async with guest.cluster() as cluster:
        async with guest.sandbox(cluster, "1.34"):
            pass
        server.delete(NODES, guest.name)
        node = server.create(NODES, guest.name, {"labels": {"theirs": "1"}})
        async with guest.sandbox(cluster, "1.34"):
            assert "a.io/z" in guest.node()["metadata"]["labels"]
    assert essence(guest.node()) == essence(node)


@pytest.mark.slow
def test_an_object_that_was_made_anew_is_not_ours(guest, server):
    guest.start(*guest.plugin(*guest.creations()))
    for collection, name in [(SLICES, f"{guest.name}-its"), (MAPS, f"{guest.name}-empty")]:
        old = server.get(collection, name)
        server.delete(collection, name)
        server.create(collection, name, spec=old.get("spec"))
    guest.finish()
    assert guest.remains() == ["configmaps/N-empty", "resourceslices/N-its"]


@pytest.mark.slow
def test_nothing_goes_that_would_take_anothers_with_it(guest, server):
    def namespaces():
        active = (e for e in server.items(NAMESPACES) if "deletionTimestamp" not in e["metadata"])
        return [name for each in active if guest.name in (name := each["metadata"]["name"])]

    # With no controller, a Namespace is never gone, so each sandbox needs new names.
    request = (201, "POST", NAMESPACES, {"metadata": {"generateName": guest.name}})
    guest.start(*guest.plugin(request, request))
    guest.wait_for_driver()
    shared, _ = namespaces()
    server.create(f"{NAMESPACES}/{shared}/configmaps", "theirs")
    owner = {"apiVersion": "v1", "kind": "Node", "name": guest.name}
    theirs = guest.add_slice(ownerReferences=[owner | {"uid": guest.node()["metadata"]["uid"]}])
    drivers = guest.csinode()["spec"]["drivers"]
    server.patch(CSINODES, guest.name, spec={"drivers": [*drivers, THEIRS]})
    kept = {each.split()[0] for each in guest.finish()["notes"]}

    assert kept == {f"namespaces/{shared}", f"nodes/{guest.name}", f"csinodes/{guest.name}"}
    assert namespaces() == [shared]
    assert guest.csinode()["spec"]["drivers"] == [THEIRS]
    assert "ownerReferences" not in guest.csinode()["metadata"]
    assert not {PUBLISHER, UNDO} & guest.node()["metadata"]["annotations"].keys()

    server.delete(SLICES, theirs["metadata"]["name"])
    server.patch(CSINODES, guest.name, spec={"drivers": None})
    guest.check(*guest.plugin())
    assert guest.remains() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "query",
    ["/{}", "?fieldSelector=metadata.name%3D{}", "?watch=1&resourceVersion=0&timeoutSeconds=2"],
)
def test_a_secret_that_the_plugin_reads_from_the_server_is_masked(guest, server, query):
    secrets, stored = f"{NAMESPACES}/default/secrets", base64.b64encode(b"tulip-stem-9").decode()
    server.create(secrets, guest.name, data={"PIN": stored})
    reader = [sys.executable, "-c", _SECRET_READER, secrets + query.format(guest.name)]
    done = cli("check", "--only=registration", *guest.flags, "--", *reader)
    server.delete(secrets, guest.name)
    assert done.returncode == 1 and "read <Secret key PIN>" in done.stdout
    assert "tulip" not in done.stdout + done.stderr


@pytest.mark.slow
def test_the_plugin_deletes_only_what_it_made(guest, server):
    name, theirs = guest.name, guest.add_slice()
    server.create(MAPS, name, data={"a": "1"})
    server.create(CSINODES, f"{name}-other", spec={"drivers": [THEIRS]})
    plugin = guest.plugin(
        (201, "POST", SLICES, guest.slice("its")),
        (403, "DELETE", f"{SLICES}?fieldSelector=spec.nodeName%3D{name}", {}),
        (403, "DELETE", f"{SLICES}/{name}-theirs", {}),
        (403, "PUT", f"{SLICES}/{name}-theirs", theirs),
        (403, "DELETE", f"{MAPS}/{name}", {}),
        (403, "DELETE", f"{NODES}/{name}", {}),
        (200, "DELETE", f"{SLICES}/{name}-its", {}),
        (403, "DELETE", f"{MAPS}/{name}?dryRun=All", {"propagationPolicy": "Background"}),
        (403, "PATCH", f"{CSINODES}/{name}-other", {"spec": {"drivers": []}}, MERGE),
    )
    assert guest.check(*plugin)["notes"] == []
    assert guest.remains() == ["configmaps/N", "csinodes/N-other", "resourceslices/N-theirs"]


@pytest.mark.slow
def test_what_the_plugin_changes_in_anothers_object_is_put_back(guest, server):
    name = guest.name
    server.create(MAPS, name, {"labels": {"l": "1"}}, data={"a": "1", "b": "1", "c": "1"})
    applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    guest.start(
        *guest.plugin(
            (200, "PUT", f"{MAPS}/{name}", applied | {"data": {"b": "2", "c": "2"}}),
            (200, "PATCH", f"{MAPS}/{name}?fieldManager=p", applied | {"data": {"d": "2"}}, APPLY),
        )
    )
    server.patch(MAPS, name, data={"c": "theirs", "e": "theirs"})
    guest.finish()
    after = server.get(MAPS, name)
    assert after["data"] == {"a": "1", "b": "1", "c": "theirs", "e": "theirs"}
    assert after["metadata"]["labels"] == {"l": "1"}


@pytest.mark.slow
def test_allocate_refuses_a_node_that_has_slices(guest):
    guest.add_slice()
    done = cli("check", "--allocate", *guest.flags, "--", *fake_command(DRA))
    assert (done.returncode, f"{guest.name}-theirs" in done.stderr) == (2, True), done.stderr
    assert guest.remains() == ["resourceslices/N-theirs"]


@pytest.mark.slow
def test_the_next_check_removes_what_a_killed_one_made(guest):
    guest.start(*guest.plugin(*guest.creations()))
    guest.kill()
    assert len(guest.remains()) == 6
    guest.add_slice()
    guest.check(*guest.plugin())
    assert guest.remains() == ["resourceslices/N-theirs"]


@pytest.mark.slow
def test_the_next_check_undoes_what_a_killed_one_changed(guest, server):
    node, csinode = guest.lend()
    guest.start(*guest.plugin(*guest.changes()))
    guest.wait_for_driver()
    guest.kill()
    server.patch(NODES, guest.name, metadata={"labels": {"its": "theirs"}})
    guest.check(*guest.plugin())
    node["metadata"]["labels"]["its"] = "theirs"
    assert (essence(guest.node()), essence(guest.csinode())) == (essence(node), essence(csinode))


@pytest.mark.slow
def test_a_living_check_keeps_what_it_holds(guest):
    guest.start(*guest.plugin(*guest.creations()))
    held = guest.remains()
    done = cli("check", *guest.flags, "--", "true")
    assert (done.returncode, "another pluginwatcher" in done.stderr) == (2, True), done.stderr
    assert guest.remains() == held
    guest.finish()
    assert guest.remains() == []


@pytest.mark.slow
def test_what_a_kubelet_has_taken_since_is_left_alone(guest, server):
    guest.start(*guest.plugin(*guest.creations()))
    guest.kill()
    node = server.patch(NODES, f"{guest.name}/status", status={"nodeInfo": {"bootID": "b"}})
    left = guest.remains()
    done = cli("check", *guest.flags, "--", "true")
    assert (done.returncode, "a kubelet owns the Node" in done.stderr) == (2, True), done.stderr
    assert (guest.node(), guest.remains()) == (node, left)


@pytest.mark.slow
def test_a_forged_record_deletes_nothing(guest, server):
    places = [("", "configmaps", "default"), ("", "nodes", ""), ("storage.k8s.io", "csinodes", "")]
    collections = [{"group": g, "plural": p, "namespace": n, "version": "v1"} for g, p, n in places]
    record = json.dumps({"version": 1, "fields": [], "collections": collections})
    server.create(NODES, guest.name, {"annotations": {UNDO: record}})
    server.create(MAPS, guest.name, {"annotations": {"pluginwatcher/made-for": "another-node"}})
    guest.check(*guest.plugin())
    assert guest.remains() == ["configmaps/N", "nodes/N"]
    assert not guest.node()["metadata"].get("annotations")
