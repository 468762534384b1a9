"""Stand-in processes with the command lines of the distributions. tests/e2e has a real one."""

import pytest

from pluginwatcher.host.kubelets import running_kubelets
from tests.host.stand_ins import stand_in, unpacked_k3s
from tests.kube.servers import ROOT, Certificate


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
    pid = stand_in(stack, words)
    found = [(e.root, e.node_name) for e in running_kubelets() if e.pid == pid]
    assert found == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("issued_to", "expected"),
    [("system:node:edge-1-3f2a", "edge-1-3f2a"), ("somebody", "second"), (None, "second")],
)
def test_k3s_is_named_by_its_certificate_and_else_by_its_files(
    issued_to, expected, tmp_path, stack
):
    (tmp_path / "agent").mkdir()
    pem = Certificate(issued_to).pem + ROOT.pem if issued_to else "half written"
    (tmp_path / "agent/client-kubelet.crt").write_text(pem)
    (tmp_path / "k3s.yaml").write_text("node-name: first\n")
    (tmp_path / "k3s.yaml.d").mkdir()
    (tmp_path / "k3s.yaml.d/50.yaml").write_text('node-name: "second"\n')
    pid = stand_in(stack, ["k3s", "agent", f"--config={tmp_path}/k3s.yaml"], unpacked_k3s(tmp_path))
    assert [each.node_name for each in running_kubelets() if each.pid == pid] == [expected]


def test_k3s_is_named_though_it_has_erased_its_arguments(tmp_path, stack):
    (tmp_path / "agent").mkdir()
    (tmp_path / "agent/client-kubelet.crt").write_text(Certificate("system:node:edge").pem)
    pid = stand_in(stack, ["/usr/local/bin/k3s server"], unpacked_k3s(tmp_path))
    assert [each.node_name for each in running_kubelets() if each.pid == pid] == ["edge"]
