"""The rows of docs/differences.md that need flags, an outage or a long wait."""

from pathlib import Path

from pluginwatcher.kube.settings import ATTACH
from tests.device_pods import statuses_of_a_burst
from tests.e2e.rig import CSINODES, NODES, Exited
from tests.subjects import YES
from tests.support import until


def restarts(subject, *flags):
    try:
        subject.restart(*flags)
    except Exited:
        return False
    return True


def test_a_long_backoff_and_a_long_call(subject, stack):
    """Together, so that their waits are sat out only once."""
    slow = subject.plugin(stack, "device", "GetDevicePluginOptions=33", name="example.com/slow")
    failing = subject.plugin(stack, "dra", "failing-getinfo", shared=True)
    until(lambda: failing.calls.count("GetInfo") >= 7, timeout=90)  # the next is 32 s later
    subject.settle()  # the fake notes a call before it has failed it
    failing.kill()
    successor = subject.plugin(stack, "dra", shared=True)
    subject.settle()
    assert successor.verdicts == subject.differs("backoff-reset", kubelet=[], ours=[YES])
    is_registered, _ = slow.wait_verdict(timeout=60)
    assert is_registered is subject.differs("options-deadline", kubelet=True, ours=False)


def test_register_schedulable(subject, stack):
    stack.callback(subject.restart)
    is_known = subject.differs("register-schedulable", kubelet=False, ours=True)
    assert restarts(subject, "--register-schedulable=false") is is_known


def test_attach_detach_without_registering(subject, stack):
    stack.callback(subject.restart)
    subject.restart("--register-node=false", "--enable-controller-attach-detach=false")
    subject.settle()
    is_kept = ATTACH in subject.node()["metadata"].get("annotations", {})
    assert is_kept is subject.differs("attach-detach", kubelet=True, ours=False)


def test_a_missing_node_and_no_flag(subject, stack, cluster, monkeypatch):
    stack.callback(subject.restart)
    subject.kill()
    for collection in (NODES, CSINODES):
        cluster.delete(collection, subject.name)
    with monkeypatch.context() as patch:
        patch.setattr(subject, "usual_flags", (), raising=False)
        is_made = subject.differs("register-node", kubelet=True, ours=False)
        assert (restarts(subject), bool(subject.node())) == (is_made, is_made)


def test_device_plugins_with_another_root(subject, stack):
    root = Path("/var/lib/elsewhere") if subject.is_kubelet else subject.root
    stack.callback(subject.restart)
    subject.restart(f"--root-dir={root}")
    until((root / "plugins_registry").is_dir)
    is_under_it = (root / "device-plugins/kubelet.sock").exists()
    assert is_under_it is subject.differs("device-plugins", kubelet=False, ours=True)


def test_a_burst_of_pod_resources_calls(subject):
    statuses = subject.differs("pod-resources-rate", kubelet={"RESOURCE_EXHAUSTED"}, ours=set())
    until(lambda: statuses_of_a_burst(subject.root), expected={"OK", *statuses})


def test_an_api_outage(subject, stack, cluster):
    def has_noticed():
        return plugin.verdicts if subject.release else "api-unavailable" in subject.log()[start:]

    subject.settle()
    start = 0 if subject.release else len(subject.log())
    cluster.api_server.kill()
    try:
        plugin = subject.plugin(stack, "csi")
        until(has_noticed)
    finally:
        cluster.start_api_server()
    is_registered, _ = plugin.wait_verdict(timeout=60)
    assert is_registered is subject.differs("api-outage", kubelet=False, ours=True)
