"""`doctor` in what `kubectl debug node` gives it: the node's files at /host and nowhere else."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.scenarios import counts
from tests.subjects import YES
from tests.support import PLUGINWATCHER

REFUSAL = "RegisterPlugin error -- failed with err: detected topology value collision"


@pytest.mark.parametrize("profile", ["sysadmin", "default"])
def test_a_debug_pod(node, cluster, plant, make_pod, tmp_path, profile):
    plugins = [plant("csi"), plant("device", name="a.io/b", route="kubelet.sock")]
    assert [each.wait_verdict() for each in plugins] == [YES] * 2
    node.holds("a.io/b", counts(2, 2))
    plant("csi", name="refused.io", route="none")
    uid = make_pod("refused", node.root / "plugins_registry", node.root / "plugins/refused.io")
    log = Path(f"/var/log/pods/default_refused_{uid}/main/0.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text(f"2026-01-01T00:00:00Z stderr F {REFUSAL}\n")

    kubeconfig, host = cluster.kubeconfig(), tmp_path / "host"
    host.mkdir()
    script = f"mount --rbind / {host}"
    for hidden in ("/var/lib", "/var/log", "/run"):
        script += f" && mount -t tmpfs none {hidden}"
    pod = ["unshare", "--mount", "sh", "-c", f'{script} && exec "$@"', "sh"]
    if profile == "default":
        pod += ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin", "--inh-caps=-all"]
    words = ["doctor", "--format=json", f"--host-root={host}", f"--kubeconfig={kubeconfig}"]
    words += [f"--expect={each.name}" for each in plugins]

    done = subprocess.run([*pod, *PLUGINWATCHER, *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, ""), done.stderr
    report = json.loads(done.stdout)
    assert str(host) not in json.dumps(report)
    assert (report["root_dir"], report["node_name"]) == (str(node.root), node.name)
    assert (report["kubelet"]["state"], report["kubelet"]["pid"]) == ("running", node.pid)
    [found] = [each for each in report["findings"] if each["severity"] != "info"]
    assert (found["rule"], found["subject"]) == ("not-published", "refused.io")
    assert REFUSAL in found["message"]
    assert {row["chain"][0]["state"] for row in report["plugins"]} == {"ok"}
