"""Which logs are read, and what is kept of them."""

import os
import subprocess
import sys

import pytest

from pluginwatcher.doctor.collect.node.files import NodeFiles
from pluginwatcher.doctor.collect.node.kubelet import FoundKubelet
from pluginwatcher.doctor.collect.node.logs import KubeletLog, read_pod_logs
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.rules.node.diagnosis import wanted_logs
from pluginwatcher.host.kubelets import RunningKubelet
from pluginwatcher.host.layout import Layout
from tests.doctor.planted import Planted, looping
from tests.manifests import CSI, DEVICE
from tests.support import CHECKOUT

KEY = "a.io-reg.sock"
REFUSAL = f"RegisterPlugin error at socket /registry/{KEY}: detected topology value collision"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))  # this machine's own journal is left alone

    def run(path, text):
        (file := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return run


def about(host, process=None):
    kubelet = FoundKubelet(NodeFiles(str(host)), Layout.of("/var/lib/kubelet"), process, ())
    return KubeletLog(kubelet).about([KEY])


@pytest.mark.parametrize(
    ("file", "prefix"),
    [
        ("var/log/kubelet.log", ""),
        ("var/log/services/kubelet.log", ""),
        ("var/log/k3s.log", ""),
        ("var/log/syslog", "Jan  1 12:00:00 n kubelet[812]: "),
        ("var/log/messages", "Jan  1 12:00:00 n k3s[812]: "),
    ],
)
def test_the_kubelets_log_files(tmp_path, write, file, prefix):
    write(file, f"{prefix}Started kubelet\n{prefix}{REFUSAL}\n{prefix}about a.io.other-reg.sock\n")
    [kept] = about(tmp_path).values()
    assert REFUSAL in kept and "other" not in kept


def test_a_kubelet_that_cannot_see_its_own_log_as_on_talos(tmp_path, write):
    write("var/log/kubelet.log", REFUSAL)
    assert REFUSAL in about(tmp_path, RunningKubelet(os.getpid(), "/", None))[KEY]


def test_another_programs_lines_are_not_the_kubelets(tmp_path, write):
    write("var/log/syslog", f"Jan  1 12:00:00 n sshd[1]: {REFUSAL}\n")
    assert about(tmp_path) is None


def test_the_nodes_own_journalctl_is_run_under_the_host_root(tmp_path, write):
    """Only the host has the program: an empty file system covers it for us."""
    write("bin/journalctl", f'#!/bin/sh\necho "{REFUSAL} $*"').chmod(0o755)
    (host := tmp_path / "host").mkdir()
    script = f"mount -t tmpfs none /var/log && mount --rbind / {host}"
    script += f' && mount -t tmpfs none {tmp_path}/bin && exec "$@"'
    code = f"from {__name__} import about; print(about('{host}'))"
    env = os.environ | {"PATH": f"{tmp_path}/bin:/usr/bin:/bin:/usr/sbin:/sbin"}
    words = ["unshare", "-Urm", "sh", "-c", script, "sh", sys.executable, "-c", code]
    done = subprocess.run(words, capture_output=True, text=True, env=env, cwd=CHECKOUT, timeout=60)
    assert f"{REFUSAL} --boot" in done.stdout, done.stderr


@pytest.mark.parametrize("with_registrars", [False, True])
def test_only_the_last_two_runs_of_plugins_containers_are_read(tmp_path, write, with_registrars):
    for path, text in {
        "ns_plugin_1/main/8.log": "of old.io",
        "ns_plugin_1/main/9.log": REFUSAL,
        "ns_plugin_1/main/10.log": "token=abcdefgh12345678",
        "ns_unknown_2/registrar/0.log": REFUSAL,
        "ns_images_3/registry/0.log": "failed to register a user",
        "ns_web_4/main/0.log": REFUSAL,
    }.items():
        write(f"var/log/pods/{path}", f"2026-01-01T00:00:00Z stderr F {text}\n")
    files, names = NodeFiles(str(tmp_path)), frozenset(["a.io", "old.io"])
    lines, named = read_pod_logs(files, ["1"], names, with_registrars=with_registrars)
    keys = ["ns/plugin/main", *["ns/unknown/registrar"] * with_registrars]
    assert (list(lines), named) == (keys, dict.fromkeys(keys, frozenset(["a.io"])))
    assert lines["ns/plugin/main"].startswith(REFUSAL)
    assert "abcdefgh" not in lines["ns/plugin/main"]


def test_only_the_logs_of_a_plugin_in_trouble_are_wanted():
    planted = Planted()
    planted.node("b")
    planted.pod(DEVICE, "b", main=looping(), logs={"main": "no zone"})
    planted.pod(CSI, "b", logs={"driver": "mounted the volume of payroll"})
    logs, _ = wanted_logs(planted.evidence(machine=Machine("b")))
    assert logs == {"plugins/widgets-b/main": "no zone"}
