"""The shared tables, and the node flags, against the real kubelet and against the daemon."""

import json
from contextlib import ExitStack

import pytest

from pluginwatcher.model.node import default_labels
from tests.checking import NO_LONG_CALLS
from tests.e2e.rig import CSINODES, LEASES, NODES, SLICES
from tests.lifecycles import LIFECYCLES
from tests.scenarios import SCENARIOS, counts, entry
from tests.subjects import NODE_ID, YES, Play, assert_outcome
from tests.support import FAKEPLUGIN, cli, cli_json, rules_in, until

each_scenario = pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.id)


class TestOnePluginAppears:
    @pytest.fixture(scope="class")
    @classmethod
    def plugins(cls, subject):
        """All of them at once, so that the kubelet's pauses are sat out only once."""
        with ExitStack() as stack:
            started = {s.id: subject.plugin(stack, s.kind, **s.settings) for s in SCENARIOS}
            # By this one's fourth try, anything that is retried at all has been.
            until(lambda: started["getinfo-fails"].calls.count("GetInfo") >= 4)
            yield started

    @each_scenario
    def test_verdict_and_objects(self, subject, plugins, scenario):
        plugin = plugins[scenario.id]
        assert_outcome(subject, scenario, plugin)
        if "GetInfo" in plugin.calls:
            is_failure = not scenario.told or scenario.id == "notify-fails"
            is_retried = subject.differs(
                "retry-register", kubelet=scenario.retried, ours=is_failure
            )
            # On a stalled machine, any plugin's GetInfo can miss its deadline before the verdict.
            first = "GetInfo" if scenario.told is None else "NotifyRegistrationStatus"
            later = plugin.calls[plugin.calls.index(first) + 1 :]
            assert ("GetInfo" in later) is is_retried, plugin.calls

    def test_the_annotation_is_spelled_as_go_spells_it(self, subject, plugins):
        assert plugins["csi-node-id-markup"].wait_verdict() == YES
        text = subject.node()["metadata"]["annotations"][NODE_ID]
        assert r'"csi-node-id-markup.example.com":"\u003cé\u0026\"\u001b\u2028\u003e"' in text

    @pytest.mark.parametrize("subject", ["kubelet"], indirect=True)
    @each_scenario
    def test_check_agrees_with_the_kubelet(self, subject, plugins, scenario):
        """These come last, as they can outlast the five minutes for which lost devices stay."""
        plugin = plugins[scenario.id]
        was_accepted = bool(plugin.verdicts) and plugin.verdicts[0][0]
        # The kubelet takes these, and then gets nothing from them.
        is_useless = scenario.rule in ("device-stream-failed", "endpoint-missing")
        settings = dict(scenario.settings)
        faults = [f"--fault={fault}" for fault in settings.pop("faults", ())]
        code, report = cli_json(
            *(
                "check",
                "--kubelet-version=1.34",
                "--only=socket,get-info,registration,devices,dra-service",
                NO_LONG_CALLS,
                "--settle=0.4",
                "--",
            ),
            *(
                *FAKEPLUGIN,
                scenario.kind,
                "--root-dir={root}",
                "--settings",
                json.dumps(settings),
                *faults,
            ),
        )
        assert code == (0 if was_accepted and not is_useless else 1), report["findings"]
        assert scenario.rule in {*rules_in(report), None}, report["findings"]


@pytest.mark.parametrize("scenario", LIFECYCLES, ids=lambda scenario: scenario.__name__)
def test_lifecycle(subject, stack, scenario):
    scenario(Play(subject, stack, scenario))


def assert_owned(subject):
    owner = {
        "apiVersion": "v1",
        "kind": "Node",
        "name": subject.name,
        "uid": subject.node()["metadata"]["uid"],
    }
    assert subject.csinode()["metadata"]["ownerReferences"] == [owner]


def test_defaults(subject):
    assert subject.node_flags() == ("true", "")
    assert default_labels(subject.name).items() <= subject.node()["metadata"]["labels"].items()
    assert_owned(subject)
    plugins = "aws-ebs azure-disk azure-file cinder gce-pd portworx-volume vsphere-volume"
    migrated = ",".join(f"kubernetes.io/{name}" for name in plugins.split())
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": migrated}
    assert subject.csinode()["metadata"]["annotations"] == annotations


def test_ready_condition(subject):
    conditions = [each["type"] for each in subject.node()["status"].get("conditions", [])]
    assert ("Ready" in conditions) is subject.differs("never-ready", kubelet=True, ours=False)


def test_flags_off_and_on_again(subject):
    subject.restart(
        "--enable-controller-attach-detach=false",
        "--feature-gates=DisableNodeKubeProxyVersion=false",
    )
    until(subject.node_flags, expected=(None, "v1.34.3"))
    subject.restart()
    until(subject.node_flags, expected=("true", ""))


def test_plugins_that_left_while_it_was_down(subject, stack, cluster):
    driver = subject.plugin(stack, "csi", name="left.example.com", node_id="n1")
    device = subject.plugin(stack, "device", name="example.com/left")
    subject.holds(driver.name, entry())
    subject.holds(device.name, counts(2, 2))
    subject.kill()
    driver.stop()
    device.stop()
    spec = {"driver": "d.example.com", "pool": {"name": "p", "resourceSliceCount": 1}}
    for node in (subject.name, "another"):
        cluster.create(SLICES, f"{subject.name}-{node}", spec=spec | {"nodeName": node})
    stack.callback(cluster.delete_node, "another")
    subject.start()
    subject.stays(driver.name, subject.differs("pruning", kubelet=entry(), ours={}))
    subject.holds(device.name, counts(0, 0))
    until(lambda: cluster.get(SLICES, f"{subject.name}-{subject.name}") is None)
    assert cluster.get(SLICES, f"{subject.name}-another")


def test_slices_of_a_lost_dra_driver(subject, stack, cluster):
    lost, kept = (
        subject.plugin(stack, "dra", name=f"{name}.example.com") for name in ("lost", "kept")
    )
    for plugin in (lost, kept):
        assert plugin.wait_verdict() == YES
        spec = {
            "driver": plugin.name,
            "nodeName": subject.name,
            "pool": {"name": "p", "resourceSliceCount": 1},
        }
        cluster.create(SLICES, f"{subject.name}-{plugin.name}", spec=spec)
    subject.settle()
    lost.kill()
    stack.callback(lost.socket.unlink)
    subject.settle()
    assert cluster.get(SLICES, f"{subject.name}-{lost.name}")
    until(lambda: cluster.get(SLICES, f"{subject.name}-{lost.name}") is None, timeout=60)
    assert cluster.get(SLICES, f"{subject.name}-{kept.name}")


def test_a_label_that_noderestriction_forbids(subject, stack):
    plugin = subject.plugin(stack, "csi", "restricted-label", name="rack.example.com")
    is_registered, error = plugin.wait_verdict()
    assert not is_registered
    assert "is not allowed to modify labels" in error


def test_an_unparsable_node_id_annotation(subject, stack, cluster):
    cluster.patch(NODES, subject.name, {"metadata": {"annotations": {NODE_ID: "junk"}}})
    plugin = subject.plugin(stack, "csi", name="junk.example.com")
    assert plugin.wait_verdict()[0] is subject.differs("repair", kubelet=False, ours=True)
    cluster.patch(NODES, subject.name, {"metadata": {"annotations": {NODE_ID: None}}})


def test_csinode_deleted(subject, stack, cluster):
    cluster.delete(CSINODES, subject.name)
    plugin = subject.plugin(stack, "device", name="example.com/barrier")
    until(lambda: plugin.name in subject.node()["status"]["capacity"])
    until(
        lambda: bool(subject.csinode()),
        expected=subject.differs("repair", kubelet=False, ours=True),
    )


def test_a_new_node_with_taints(subject, cluster):
    subject.kill()
    for collection in (NODES, CSINODES):
        cluster.delete(collection, subject.name)
    subject.start("--register-with-taints=a=b:NoSchedule,c:NoExecute", "--node-labels=x.io/new=1")
    taints = [
        {"key": "a", "value": "b", "effect": "NoSchedule"},
        {"key": "c", "effect": "NoExecute"},
    ]
    assert subject.node()["spec"]["taints"] == taints
    assert_owned(subject)

    subject.restart(
        "--register-with-taints=other:NoSchedule", "--node-labels=x.io/new=2,x.io/more=3"
    )
    subject.settle()
    assert subject.node()["spec"]["taints"] == taints
    labels = subject.node()["metadata"]["labels"]
    assert {k: v for k, v in labels.items() if k.startswith("x.io")} == {"x.io/new": "1"}


def test_a_stale_owner(subject, cluster):
    subject.kill()
    cluster.delete(NODES, subject.name)
    subject.start()
    until(subject.node)
    subject.settle()
    is_owned = (
        subject.csinode()["metadata"]["ownerReferences"][0]["uid"]
        == subject.node()["metadata"]["uid"]
    )
    assert is_owned is subject.differs("repair", kubelet=False, ours=True)


def test_a_second_watcher_is_refused(subject, stack, cluster, root):
    plugin = subject.plugin(stack, "csi", name="guarded.example.com")
    assert plugin.wait_verdict() == YES
    kubelet_socket = (subject.root / "device-plugins/kubelet.sock").stat().st_ino
    attempts = [
        ("run", "--root-dir", subject.root),
        ("run", "--root-dir", root, "--device-plugin-dir", subject.root / "device-plugins"),
        ("check", "--socket", plugin.socket),
        ("check", "--csi-endpoint", plugin.endpoint),
        (
            "check",
            "--",
            *FAKEPLUGIN,
            "csi",
            "--root-dir={root}",
            f'--settings={{"advertise": "{plugin.endpoint}"}}',
        ),
    ]
    if subject.is_kubelet:
        until(lambda: cluster.get(LEASES, subject.name))
        attempts.append(
            (
                "run",
                "--root-dir",
                root,
                "--kubeconfig",
                cluster.kubeconfig(),
                "--node-name",
                subject.name,
            )
        )
    for words in attempts:
        done = cli(*words)
        assert done.returncode == 2, words
        assert "kubelet" in done.stderr or "another pluginwatcher" in done.stderr
    assert plugin.calls == ["GetInfo", "NodeGetInfo", "NotifyRegistrationStatus"]
    assert (subject.root / "device-plugins/kubelet.sock").stat().st_ino == kubelet_socket
    assert list(root.iterdir()) == []
