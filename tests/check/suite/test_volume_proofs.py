"""A first volume call that fails is the driver's fault only if its container bears that out."""

from dataclasses import replace

import pytest

from pluginwatcher.check.suite.volumes.proofs import DriverFacts, proof
from pluginwatcher.model.podspec import Container, Volume, VolumeMount
from pluginwatcher.model.security import User

PODS = "/var/lib/kubelet/pods"
TARGET = f"{PODS}/uid/volumes/kubernetes.io~csi/disk/mount"
ABSENT = f"mkdir {TARGET}: no such file or directory"
READ_ONLY = f"mkdir {TARGET}: read-only file system"
DENIED = f"mkdir {TARGET}: permission denied"
NO_PROGRAM = 'mount failed: exec: "mount": executable file not found in $PATH'
IMAGE = {"image_root": "/image"}


def mounted(path, **fields):
    return {"mounts": (VolumeMount(volume=Volume(name="v", host_path=path), path=path, **fields),)}


@pytest.mark.parametrize(
    ("error", "container", "surroundings", "cause"),
    [
        (ABSENT, {}, {"has_path": False}, "does not have the node's /var/lib/kubelet/pods"),
        (ABSENT, {}, {}, None),
        ("open /etc/cloud.conf: no such file or directory", {}, {"has_path": False}, None),
        (f"mount server:/ {TARGET}: timed out", {}, {"has_path": False}, None),
        (READ_ONLY, mounted(PODS, read_only=True), {}, "has /var/lib/kubelet/pods read-only"),
        (READ_ONLY, mounted(PODS), {}, None),
        (DENIED, {"user": User(1000)}, {}, "is not root"),
        ("login: permission denied", {"user": User(1000)}, {"can_mount": False}, None),
        ("mount: must be superuser", {}, {"can_mount": False}, "may not mount"),
        ("no secret for the mount: 403 permission denied", {}, {"can_mount": False}, None),
        ("mount -t nfs: operation not permitted", {}, {}, None),
        (NO_PROGRAM, IMAGE, {}, "has no mount"),
        ("[Errno 2] No such file or directory: 'umount'", IMAGE, {}, "has no umount"),
        ("spawn mount ENOENT", IMAGE, {}, "has no mount"),
        (NO_PROGRAM, {}, {}, None),
        (NO_PROGRAM, IMAGE | mounted("/usr/sbin"), {}, None),
        (NO_PROGRAM, IMAGE, {"has_file": lambda path: path == "/bin/mount"}, None),
    ],
)
def test_a_cause_needs_both_the_words_and_the_facts(error, container, surroundings, cause):
    sound = DriverFacts(
        container=Container(name="driver", **container),
        path=TARGET,
        directory=PODS,
        has_path=True,
        can_mount=True,
        has_file=lambda _: False,
    )
    found = proof(error, replace(sound, **surroundings))
    assert cause in found[0] if cause else found is None
