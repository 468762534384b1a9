"""The fake CSI driver where it links. tests/e2e/node has it mount, under a real kubelet."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import grpc
import pytest

from fakeplugin import FakePlugin
from pluginwatcher.rpc.messages import csi

MOUNT = {"volume_capability": {"mount": {}}}
INLINE = "csi-" + "0" * 64
TOKENS = "csi.storage.k8s.io/serviceAccount.tokens"


class Node:
    """Calls a fake driver as a kubelet would, for one volume."""

    def __init__(self, root, volume_id="data"):
        self.root, self.volume_id = root, volume_id
        self.endpoint = root / "plugins/fake.csi.example.com/csi.sock"
        self.volumes = self.endpoint.with_name("volumes")
        self.staging = root / "globalmount"
        self.staging.mkdir(exist_ok=True)

    def call(self, method, **fields):
        service = "Node" if method.startswith("Node") else "Controller"
        request = getattr(csi, f"{method}Request", csi.Empty)(**fields)
        reply = getattr(csi, f"{method}Response", csi.Empty)
        fresh = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self.endpoint}", fresh) as channel:
            stub = channel.unary_unary(f"/csi.v1.{service}/{method}")
            return reply.FromString(stub(request.SerializeToString(), 30, wait_for_ready=True))

    def stage(self):
        path = str(self.staging)
        self.call("NodeStageVolume", volume_id=self.volume_id, staging_target_path=path, **MOUNT)

    def unstage(self):
        path = str(self.staging)
        self.call("NodeUnstageVolume", volume_id=self.volume_id, staging_target_path=path)

    def publish(self, pod, **fields):
        target = self.root / pod
        fields = {"volume_id": self.volume_id, "target_path": str(target)} | MOUNT | fields
        self.call("NodePublishVolume", **fields)
        return target

    def publish_staged(self, pod):
        return self.publish(pod, staging_target_path=str(self.staging))

    def unpublish(self, pod):
        self.call("NodeUnpublishVolume", volume_id=self.volume_id, target_path=str(self.root / pod))


@pytest.fixture
def node(tmp_path_factory):
    return Node(tmp_path_factory.mktemp("csi"))


@contextmanager
def refused(code, words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield
    assert (caught.value.code().name, words in caught.value.details()) == (code, True)


@contextmanager
def command(node, *arguments, **variables):
    """Run the command where it may not mount. The list that it yields gets its calls at the end."""
    if subprocess.run(["unshare", "--user", "true"], check=False).returncode:
        pytest.skip("user namespaces are forbidden")
    environment = {k: v for k, v in os.environ.items() if k != "KUBERNETES_SERVICE_HOST"}
    fake = [sys.executable, "-m", "fakeplugin", "csi", f"--root-dir={node.root}", *arguments]
    calls = []
    with subprocess.Popen(
        ["unshare", "--user", *fake], env=environment | variables, stdout=subprocess.PIPE
    ) as process:
        try:
            yield calls
        finally:
            process.terminate()
        calls += map(json.loads, process.stdout)


def test_a_volume_keeps_its_data_through_repeats_and_restarts(node):
    with FakePlugin("csi", node.root):
        node.stage()
        (node.publish_staged("a") / "file").write_text("kept")
        node.stage()
        node.publish_staged("a")
    with FakePlugin("csi", node.root):
        assert (node.publish_staged("b") / "file").read_text() == "kept"
        for pod in "abab":
            node.unpublish(pod)
        node.unstage()
        node.unstage()
    assert [pod for pod in "ab" if os.path.lexists(node.root / pod)] == []
    assert list(node.staging.iterdir()) == []
    assert (node.volumes / "data/file").read_text() == "kept"


def test_an_inline_volume_is_deleted_at_unpublish(node):
    node.volume_id = INLINE
    with FakePlugin("csi", node.root):
        (node.publish("a") / "file").touch()
        assert (node.volumes / INLINE / "file").exists()
        node.unpublish("a")
    assert list(node.volumes.iterdir()) == []


@pytest.mark.parametrize("volume_id", ["..", "../../x", "/", "server#share/é", "x" * 300])
def test_any_id_stays_among_the_volumes(node, volume_id):
    node.volume_id = volume_id
    with FakePlugin("csi", node.root):
        assert node.publish("a").resolve().parent == node.volumes.resolve()


@pytest.mark.parametrize(
    "fields", [{"volume_id": ""}, {"target_path": ""}, {"volume_capability": {"block": {}}}]
)
def test_a_bad_request_is_refused(node, fields):
    with FakePlugin("csi", node.root), refused("INVALID_ARGUMENT"):
        node.publish("a", **fields)


def test_a_volume_that_is_not_staged_is_refused(node):
    with FakePlugin("csi", node.root), refused("FAILED_PRECONDITION", "nothing is staged"):
        node.publish_staged("a")


def test_unpublish_deletes_no_file_that_is_not_in_a_volume(node):
    (node.root / "a").mkdir()
    (node.root / "a/file").touch()
    with FakePlugin("csi", node.root), refused("INTERNAL", "not empty"):
        node.unpublish("a")
    assert (node.root / "a/file").exists()


def test_the_controller_creates_attaches_and_deletes(node):
    with FakePlugin("csi", node.root):
        made = node.call("CreateVolume", name="pvc-1", parameters={"tier": "fast"}).volume
        assert dict(made.volume_context) == {"tier": "fast"}
        assert (node.volumes / made.volume_id).is_dir()
        attached = node.call("ControllerPublishVolume", volume_id=made.volume_id, node_id="n1")
        assert dict(attached.publish_context) == {"node": "n1"}
        for method in ("ControllerUnpublishVolume", "DeleteVolume") * 2:
            node.call(method, volume_id=made.volume_id)
    assert list(node.volumes.iterdir()) == []


@pytest.mark.parametrize(
    ("settings", "types"), [({}, [1]), ({"stages": False}, []), ({"multi_writer": True}, [1, 5])]
)
def test_the_settings_decide_the_capabilities(node, settings, types):
    with FakePlugin("csi", node.root, **settings):
        assert [each.rpc.type for each in node.call("NodeGetCapabilities").capabilities] == types


def test_a_call_that_a_status_fails_has_no_effect(node):
    with FakePlugin("csi", node.root, faults=["flaky-publish", "NodeUnpublishVolume=ABORTED"]):
        with refused("UNAVAILABLE"):
            node.publish("a")
        assert not os.path.lexists(node.root / "a")
        target = node.publish("a")
        with refused("ABORTED"):
            node.unpublish("a")
        assert target.is_symlink()


def test_a_single_writer_is_remembered_by_the_next_process(node):
    with FakePlugin("csi", node.root, faults="single-writer"):
        node.publish("a")
    with FakePlugin("csi", node.root, faults="single-writer"):
        with refused("FAILED_PRECONDITION"):
            node.publish("b")
        node.unpublish("a")
        node.publish("b")


def test_the_mount_program_is_looked_for_in_path(node, monkeypatch):
    monkeypatch.setenv("PATH", str(node.root))
    with FakePlugin("csi", node.root, faults="needs-mount-program"):
        with refused("INTERNAL", 'exec: "mount.fake": executable file not found in $PATH'):
            node.publish("a")
        (node.root / "mount.fake").write_text("#!/bin/sh\n")
        (node.root / "mount.fake").chmod(0o755)
        assert node.publish("a").is_symlink()


def test_a_command_that_may_not_mount_links(node):
    with command(node, "--no-stage"):
        assert not node.call("NodeGetCapabilities").capabilities
        assert node.publish("a").is_symlink()


def test_in_a_pod_a_failure_to_mount_is_the_error(node):
    with command(node, KUBERNETES_SERVICE_HOST="unused"), refused("INTERNAL", "not permitted"):
        node.publish("a")


@pytest.mark.parametrize("is_asked", [False, True])
def test_secrets_are_printed_only_when_asked_for(node, is_asked):
    with command(node, "--settings", json.dumps({"print_secrets": is_asked})) as calls:
        node.publish("a", secrets={"key": "s3cret"}, volume_context={TOKENS: "t0ken", "x": "y"})
    secret, token = ("s3cret", "t0ken") if is_asked else ("(hidden)", "(hidden)")
    assert calls[0]["secrets"] == {"key": secret}
    assert calls[0]["volume_context"] == {TOKENS: token, "x": "y"}
