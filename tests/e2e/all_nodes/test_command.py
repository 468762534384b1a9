"""`doctor --all-nodes` and `kubectl pluginwatcher` as commands, on a real API server."""

import json
import os
import re
import subprocess

from pluginwatcher.doctor.collect import cluster as collector
from tests.clusters import DAEMONSETS, PODS
from tests.e2e.all_nodes.rights import ROLE, kubeconfig_of
from tests.e2e.rig import SERVER
from tests.manifests import CSI, DEVICE, edited
from tests.support import cli, cli_json

DISK = "disk.example.com"


def test_exit_statuses(plant, cluster):
    status, report = cli_json("doctor", "--all-nodes", "--kubeconfig", cluster.kubeconfig("nobody"))
    assert (status, {each["rule"] for each in report["findings"]}) == (2, {"unknown"})
    plant.node("a", DISK)
    nobody = cluster.kubeconfig("nobody")
    done = cli("doctor", "--all-nodes", "--expect", DISK, "--kubeconfig", nobody)
    assert done.returncode == 2 and done.stderr.startswith("Not judged: Nodes")
    done = cli("doctor", "--all-nodes", "--kubeconfig", cluster.kubeconfig("stranger"))
    assert (done.returncode, done.stdout) == (2, "") and "401" in done.stderr


def test_many_nodes_are_paged_and_summed_up(plant, cluster, operator, look, monkeypatch):
    names = [f"node-{n:02}" for n in range(60)]
    for name in names:
        plant.node(name, *[DISK] * (name < "node-35"))
    plant.daemonset(CSI, names)
    before = len(cluster.requests())
    status, report = cli_json("doctor", "--all-nodes", "--kubeconfig", operator)
    [found] = report["findings"]
    assert (status, found["nodes"], len(report["nodes"])) == (1, names[35:], 60)
    assert "The logs of 13 of 25 pods were read" in found["message"]
    assert any("nodes?continue=" in u or "&continue=" in u for _, u in cluster.requests()[before:])
    text = cli("doctor", "--all-nodes", "--kubeconfig", operator).stdout
    assert re.search(rf"^{DISK} +CSI +- +25 +node-35, node-36, node-37 and 22 more$", text, re.M)
    assert len(text.splitlines()) < 15

    plant.daemonset(edited(DEVICE, "widget-device-plugin", "x", "kubelet/device-plugins", "x"))
    monkeypatch.setattr(collector, "MAX_PODS_IN_FULL", 10)
    look(" ".join(["error not-published", *names[35:]]))
    assert any("app%21%3Dwidgets" in uri for _, uri in cluster.requests()[before:])


def test_a_large_cluster_does_not_hide_a_deployments_plugin(plant, cluster, look, monkeypatch):
    monkeypatch.setattr(collector, "MAX_PODS_IN_FULL", 0)
    plant.node("a")
    source = plant.daemonset(CSI)
    cluster.delete(DAEMONSETS, "disk-node")
    deployments = DAEMONSETS.replace("daemonsets", "deployments")
    spec = {key: source["spec"][key] for key in ("selector", "template")}
    cluster.create(deployments, "disk-node", spec=spec)
    pod = plant.pod(source, "a", is_owned=False)
    cluster.patch(PODS, pod, {"metadata": {"labels": {"app": "disk", "pod-template-hash": "1"}}})
    look("error not-published a")
    rules = [
        each | {"resources": [name for name in each["resources"] if name != "deployments"]}
        for each in ROLE["rules"]
    ]
    look("error not-published a", kubeconfig=kubeconfig_of(cluster, rules))
    cluster.delete(deployments, "disk-node")


def test_the_kubectl_plugin_reads_the_cluster_that_kubectl_would(
    plant, cluster, operator, tmp_path
):
    plant.node("a")
    whole = json.loads(operator.read_text())
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube/config").write_text(json.dumps(whole))
    # Each file is useless alone, and the second has the CA beside it.
    (tmp_path / "second").mkdir()
    (tmp_path / "second/ca").write_text((cluster.directory / "certs/apiserver.crt").read_text())
    contexts = [{"name": n, "context": {"cluster": n, "user": "rig"}} for n in ("one", "two")]
    first = {"current-context": "one", "contexts": contexts, "users": whole["users"]}
    servers = {"one": SERVER, "two": SERVER.replace("127.0.0.1", "localhost")}
    trust = {"certificate-authority": "ca", "tls-server-name": "127.0.0.1"}
    second = {
        "current-context": "two",
        "clusters": [
            {"name": n, "cluster": {"server": url, **trust}} for n, url in servers.items()
        ],
        "users": [{"name": "rig", "user": {"token": "wrong"}}],
    }
    (tmp_path / "first").write_text(json.dumps(first))
    (tmp_path / "second/config").write_text(json.dumps(second))
    (tmp_path / "empty").touch()

    def kubectl(*words, listed=""):
        env = os.environ | {"HOME": str(tmp_path), "KUBECONFIG": listed}
        command = ["kubectl", *map(str, words)]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    several = "absent::empty:first:second/config"
    for listed, flags in [
        ("", []),
        (several, []),
        (several, ["--context", "two"]),
        (several, ["--kubeconfig", operator]),
    ]:
        view = json.loads(
            kubectl("config", "view", "--minify", "-ojson", *flags, listed=listed).stdout
        )
        done = kubectl("pluginwatcher", "-ojson", *flags, listed=listed)
        assert done.returncode == 0, done.stderr
        report, server = json.loads(done.stdout), view["clusters"][0]["cluster"]["server"]
        assert (report["server"], report["context"]) == (server, view["current-context"])
        assert server in done.stderr and [node["name"] for node in report["nodes"]] == ["a"]
    assert kubectl("pluginwatcher", "doctor", "--all-nodes", "--expect", DISK).returncode == 1
    for words, listed, cause in [
        (["--context", "three"], several, '--context is "three"'),
        ([], "absent", "KUBECONFIG"),
        (["run"], "", "only `doctor --all-nodes`"),
    ]:
        done = kubectl("pluginwatcher", *words, listed=listed)
        assert done.returncode == 2 and cause in done.stderr, done.stderr
    done = cli("doctor", "--all-nodes", env=os.environ | {"KUBECONFIG": str(operator)})
    assert done.returncode == 2 and "--kubeconfig" in done.stderr
