"""Stand-in processes with the command lines of the distributions. tests/e2e has a real one."""

import subprocess

import pytest

from pluginwatcher.host import proc
from pluginwatcher.host.kubelets import running_kubelets
from tests.support import until


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["/var/lib/rancher/rke2/bin/kubelet", "--root-dir", "/a"], ("/a", None)),
        (["/usr/local/bin/k3s server"], ("/var/lib/kubelet", None)),
        (["k3s", "agent", "--kubelet-arg", "root-dir=/a", "--node-name=n"], ("/a", "n")),
        (["/snap/microk8s/1/kubelite", "--kubelet-args-file={file}"], ("/a", "n")),
        (["k3s", "server", "--disable-agent"], None),
        (["k3s", "kubectl", "get", "pods"], None),
        (["k0s", "worker"], None),
        (["rke2", "agent"], None),
        (["pluginwatcher", "run", "--root-dir=/a"], None),
    ],
)
def test_which_processes_hold_a_kubelet(words, expected, tmp_path, stack):
    file = tmp_path / "kubelet"
    file.write_text('--root-dir="/a"\n# --root-dir=/b\n--hostname-override n\n')
    words = [word.format(file=file) for word in words]
    # `yes` takes any words, and then blocks on its full pipe.
    options = {"executable": "yes", "env": {"POSIXLY_CORRECT": "1", "PATH": "/usr/bin:/bin"}}
    words[1:1] = ["-"] if words[1:] and words[1].startswith("-") else []
    process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, **options))
    stack.callback(process.kill)
    until(lambda: proc.command_line(process.pid), expected=words)
    found = [(e.root, e.node_name) for e in running_kubelets() if e.pid == process.pid]
    assert found == ([expected] if expected else [])
