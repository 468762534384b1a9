"""`mount`, `unmount` and `local_path`, and the volumes of an admitted pod."""

import json
import os
import subprocess
import sys

import pytest

from pluginwatcher.testing import AllocationError
from tests.manifests import edited
from tests.support import CHECKOUT
from tests.volumes import (
    DRIVER,
    EXEC,
    NAME,
    PODS_MOUNT,
    by_claim,
    claim,
    csi_driver,
    inline,
    persistent_volume,
    pod_with,
    secret,
    storage_class,
)


def volume_calls(fake):
    return [each.removesuffix("Volume") for each in fake.calls if each.endswith("Volume")]


def request_of(fake, method):
    return next(each.request for each in reversed(fake.calls) if each == method)


def test_a_persistent_volume_is_staged_once_and_keeps_its_data(kubelet, fake_plugin):
    fake, disk = fake_plugin("csi"), persistent_volume()
    first, second = (kubelet.mount(disk, objects=[csi_driver()]) for _ in range(2))
    (first.path / "note").write_text("kept")
    assert (second.path / "note").read_text() == "kept"
    kubelet.unmount(first)
    kubelet.unmount(second)
    kubelet.unmount(second)
    expected = "NodeStage NodePublish NodePublish NodeUnpublish NodeUnpublish NodeUnstage"
    assert volume_calls(fake) == expected.split()
    assert os.listdir(kubelet.root_dir / "pods") == []
    assert (kubelet.mount(disk).path / "note").read_text() == "kept"


def test_a_class_gives_a_new_volume_that_is_attached_and_in_the_end_deleted(kubelet, fake_plugin):
    fake = fake_plugin("csi")
    kubelet.unmount(kubelet.mount(storage_class()))
    there = "Create ControllerPublish NodeStage NodePublish"
    back = "NodeUnpublish NodeUnstage ControllerUnpublish Delete"
    assert volume_calls(fake) == f"{there} {back}".split()


@pytest.mark.parametrize(("in_secrets", "field"), [(False, "volume_context"), (True, "secrets")])
def test_an_inline_volume_gets_what_the_csidriver_asks_for(kubelet, fake_plugin, in_secrets, field):
    fake = fake_plugin("csi")
    settings = csi_driver(
        volumeLifecycleModes=["Ephemeral"],
        podInfoOnMount=True,
        tokenRequests=[{"audience": "vault"}],
        serviceAccountTokenInSecrets=in_secrets,
    )
    given = inline(readOnly=True, nodePublishSecretRef={"name": "login"})
    volume = kubelet.mount(given, objects=[settings, secret(password="open-sesame")])
    request = request_of(fake, "NodePublishVolume")
    assert (request["volume_id"], request["target_path"]) == (volume.volume_id, volume.target_path)
    assert (request["readonly"], request["secrets"]["password"]) == (True, "open-sesame")
    assert request["volume_context"]["csi.storage.k8s.io/ephemeral"] == "true"
    assert list(json.loads(request[field]["csi.storage.k8s.io/serviceAccount.tokens"])) == ["vault"]
    assert volume_calls(fake) == ["NodePublish"]


def test_a_restarted_kubelet_stages_again(kubelet, fake_plugin):
    fake = fake_plugin("csi")
    kubelet.mount(persistent_volume())
    kubelet.restart()
    kubelet.mount(persistent_volume())
    assert volume_calls(fake).count("NodeStage") == 2


@pytest.mark.parametrize(("code", "undone"), [("UNAVAILABLE", 1), ("INTERNAL", 0)])
def test_only_an_uncertain_failure_is_undone(kubelet, fake_plugin, code, undone):
    fake, pod = fake_plugin("csi", faults={"NodePublishVolume": code}), pod_with(data=inline())
    with pytest.raises(AllocationError, match=f"does not start: NodePublishVolume .* {code}"):
        kubelet.admit(pod)
    kubelet.evict(pod)
    assert volume_calls(fake).count("NodeUnpublish") == undone
    assert os.listdir(kubelet.root_dir / "pods") == []


@pytest.mark.parametrize(
    ("fault", "volume", "objects", "words"),
    [
        ("no-target", inline(), [], "volume-not-mounted"),
        ("empty-target", persistent_volume(), [], "only an empty directory"),
        ("needs-backend", persistent_volume(), [], "no such host"),
        ((), inline(), [csi_driver()], 'volume mode "Ephemeral" not supported'),
        ((), inline(nodePublishSecretRef={"name": "login"}), [], "the Secret default/login"),
        ((), persistent_volume(volumeMode="Block"), [], "block volume"),
    ],
)
def test_mount_raises_if_a_pod_would_not_get_it(
    kubelet, fake_plugin, fault, volume, objects, words
):
    fake_plugin("csi", faults=fault)
    with pytest.raises(AllocationError, match=words):
        kubelet.mount(volume, objects=objects)


@pytest.mark.parametrize(
    ("volume", "words"),
    [
        ({}, "give a named PersistentVolume"),
        ("disk", "should be a mapping"),
        (inline(volumeAttributes={"size": 1}), "csi.volumeAttributes.size should be a string"),
        (persistent_volume(csi={"volumeHandle": ""}), "no spec.csi.volumeHandle"),
    ],
)
def test_a_malformed_volume_is_a_value_error(kubelet, volume, words):
    with pytest.raises(ValueError, match=words):
        kubelet.mount(volume)


def test_a_failed_unmount_raises(kubelet, fake_plugin):
    fake_plugin("csi", faults="failing-unpublish")
    volume = kubelet.mount(inline())
    with pytest.raises(AllocationError, match="NodeUnpublishVolume failed"):
        kubelet.unmount(volume)


def test_the_pods_of_one_claim_share_its_volume(kubelet, fake_plugin):
    fake, objects = fake_plugin("csi"), [claim(storageClassName="fast"), storage_class()]
    writer = pod_with("writer", data=by_claim(), scratch=inline(), other={"emptyDir": {}})
    data, scratch = kubelet.admit(writer, objects=objects)["main"].mounts
    assert (data.container_path, scratch.container_path) == ("/data", "/scratch")
    kubelet.local_path(f"{data.host_path}/note").write_text("kept")
    kubelet.evict(writer)
    reader = pod_with("reader", data=by_claim(readOnly=True))
    [data] = kubelet.admit(reader, objects=objects)["main"].mounts
    assert (kubelet.local_path(f"{data.host_path}/note").read_text(), data.read_only) == (
        "kept",
        True,
    )
    assert volume_calls(fake).count("Create") == 1


def test_a_pod_with_an_unbound_claim_is_not_admitted(kubelet):
    with pytest.raises(AllocationError, match='its volume "data" is unbound'):
        kubelet.admit(pod_with(data=by_claim()))


def test_local_path_knows_the_usual_root(kubelet):
    assert kubelet.local_path("/var/lib/kubelet/plugins_registry") == kubelet.registry_dir
    with pytest.raises(ValueError, match="starts with /"):
        kubelet.local_path("pods")


@pytest.mark.slow
def test_an_applied_driver_mounts_on_its_node_and_a_fake_beside_it_does_not(kubelet, fake_plugin):
    kubelet.apply(DRIVER, exec=EXEC)
    volume = kubelet.mount(persistent_volume())
    (volume.path / "note").write_text("kept")
    assert volume.target_path.startswith("/var/lib/kubelet/pods/")
    assert (
        kubelet.local_path("/var/lib/kubelet/plugins/fake/volumes/disk/note").read_text() == "kept"
    )
    fake_plugin("csi", name="other.example.com")
    beside = kubelet.mount({"driver": "other.example.com"})
    assert beside.target_path.startswith(str(kubelet.root_dir))


@pytest.mark.slow
def test_a_mount_that_stays_in_the_container_raises(kubelet):
    kubelet.apply(
        edited(DRIVER, PODS_MOUNT, PODS_MOUNT.replace("Bidirectional", "None")), exec=EXEC
    )
    with pytest.raises(AllocationError, match="mounted only in the container driver"):
        kubelet.mount(inline())


LEAVES_A_MOUNT = f"""
import sys
from pluginwatcher.testing import SyncKubelet
from tests.support import FAKEPLUGIN
from tests.volumes import persistent_volume

with SyncKubelet() as kubelet:
    flags = "--root-dir={{root}}", f"--endpoint={{sys.argv[1]}}/csi.sock", "--fault=leave-mount"
    kubelet.start_process([*FAKEPLUGIN, "csi", "--name={NAME}", *flags])
    volume = kubelet.mount(persistent_volume())
    assert not volume.path.is_symlink()
    (volume.path / "note").write_text("kept")
assert not kubelet.root_dir.exists()
"""


@pytest.mark.slow
def test_a_volume_that_a_process_leaves_mounted_keeps_its_files(tmp_path):
    as_root = "unshare", "--user", "--map-root-user", "--mount"
    subprocess.run(
        [*as_root, sys.executable, "-c", LEAVES_A_MOUNT, tmp_path], cwd=CHECKOUT, check=True
    )
    assert (tmp_path / "volumes/disk/note").read_text() == "kept"
