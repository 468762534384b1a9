"""The kubelet is a stand-in process here, and the runtime a listener. tests/e2e has real ones."""

import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from pluginwatcher.doctor.collect.node.runtime import (
    UnknownEndpointError,
    endpoint_of_process,
    read_runtime,
)
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.evidence.runtime import SeenRuntime
from pluginwatcher.doctor.rules.node.runtime import runtime_findings, runtime_link
from pluginwatcher.host import proc
from pluginwatcher.host.sockets import short_address
from tests.host.stand_ins import stand_in, unpacked_k3s
from tests.support import until

FIELD = "containerRuntimeEndpoint"
LISTENER = """
import socket, sys
listener = socket.socket(socket.AF_UNIX)
listener.bind("cri.sock")
listener.listen()
print(flush=True)
sys.stdin.read()
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.parametrize(
    ("words", "files", "url"),
    [
        ("kubelet --config=c --container-runtime-endpoint /f", {"c": f"{FIELD}: /c"}, "/f"),
        ("kubelet --config=c", {"c": f"# {FIELD}: /old\n{FIELD}: 'unix:///c' # new"}, "unix:///c"),
        ("kubelet --config=c", {"c": f'{{"a":1,"{FIELD}":"unix:///c"}}'}, "unix:///c"),
        (
            "kubelet --config=c --config-dir=d",
            {
                "c": f"{FIELD}: /c",
                "d/10.conf": f"{FIELD}: /first",
                "d/20/1.conf": f"{FIELD}: /second",
                "d/30.conf": "maxPods: 1",
                "d/40.conf.bak": f"{FIELD}: /ignored",
            },
            "/second",
        ),
        ("kubelet --config=c", {"c": f'{FIELD}: ""'}, "unix:///run/containerd/containerd.sock"),
        ("kubelet --config=c", {"c": f"{FIELD}:\na: 1"}, "unix:///run/containerd/containerd.sock"),
        (
            "kubelite --kubelet-args-file={here}/a",
            {"a": "--container-runtime-endpoint=${SNAP_COMMON}/run/containerd.sock"},
            "/var/snap/microk8s/common/run/containerd.sock",
        ),
    ],
)
def test_which_endpoint_a_kubelet_uses(words, files, url, tmp_path, stack):
    write(tmp_path, files)
    pid = stand_in(stack, words.format(here=tmp_path).split(), cwd=tmp_path)
    assert endpoint_of_process(pid, str).url == url


def test_the_endpoint_of_k3s_is_the_one_that_it_gave_to_crictl(tmp_path, stack):
    pid = stand_in(stack, ["k3s server"], unpacked_k3s(tmp_path))
    with pytest.raises(UnknownEndpointError, match="cannot see the kubelet's settings"):
        endpoint_of_process(pid, str)
    write(tmp_path, {"agent/etc/crictl.yaml": "runtime-endpoint: unix:///k3s.sock\n"})
    assert endpoint_of_process(pid, str).url == "unix:///k3s.sock"


@pytest.mark.parametrize(
    ("flags", "obstacle"),
    [
        ("--config=gone", "cannot read"),
        ("--config-dir=gone", "cannot list"),
        ("--config=edited", "has changed since the kubelet read it"),
        ("--container-runtime-endpoint=npipe://pipe", "is not a socket's path"),
        ("--v=2", "cannot see the kubelet's settings"),
    ],
)
def test_no_socket_is_guessed(flags, obstacle, tmp_path, stack):
    write(tmp_path, {"edited": f"{FIELD}: {tmp_path}/next.sock"})
    os.utime(tmp_path / "edited", (0, time.time() + 600))
    seen = read_runtime(stand_in(stack, ["kubelet", flags], cwd=tmp_path), str)
    assert (seen.state, seen.endpoint) == ("unknown", "")
    assert obstacle in seen.obstacle


def test_a_runtime_is_followed_from_listening_to_gone(tmp_path, stack):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runtime = stack.enter_context(
        subprocess.Popen([sys.executable, "-c", LISTENER], cwd=tmp_path, **pipes)
    )
    stack.callback(runtime.kill)
    runtime.stdout.readline()
    pid = stand_in(stack, ["kubelet", f"--container-runtime-endpoint=unix://{tmp_path}/cri.sock"])

    def look():
        # As in the monitor's container, the socket can be reached only through the kubelet's root.
        return read_runtime(pid, lambda path: f"{tmp_path}/not-mounted{path}")

    assert (look().state, look().process) == ("listening", proc.describe(runtime.pid))
    runtime.send_signal(signal.SIGSTOP)
    until(lambda: look().state, expected="suspended")
    runtime.kill()
    runtime.wait()
    assert look().state == "refused"
    (tmp_path / "cri.sock").unlink()
    assert look().state == "missing"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--container-runtime-endpoint=unix:///r/s"'),
        ("instance-config.yaml", f"{FIELD}: unix:///r/s"),
    ],
)
def test_with_no_kubelet_the_files_of_kubeadm_name_the_socket(file, text, tmp_path):
    def look():
        return read_runtime(None, lambda path: f"{tmp_path}{path}", "/root").state

    assert look() == "unknown"
    write(tmp_path, {f"root/{file}": text})
    assert look() == "unknown"
    (tmp_path / "r").mkdir()
    assert look() == "missing"
    with socket.socket(socket.AF_UNIX) as listener, short_address(tmp_path / "r/s") as address:
        listener.bind(address)
        listener.listen()
        assert look() == "listening"


@pytest.mark.parametrize(
    ("state", "link", "words"),
    [
        ("listening", "ok", "crio (pid 7) listens on /s"),
        ("unknown", "unknown", "denied"),
        ("missing", "broken", "/s does not exist. That is the kubelet's endpoint, by /c"),
        ("refused", "broken", "nothing listens on /s"),
        ("timed out", "broken", "accepts no connections"),
        ("suspended", "broken", "crio (pid 7), which listens on /s, is suspended"),
        ("frozen", "broken", "is frozen"),
    ],
)
def test_only_a_broken_link_is_a_finding(state, link, words):
    runtime = SeenRuntime(state, "/s", "/c", "crio (pid 7)", "denied")
    evidence = Evidence(ClusterObjects(), Machine("n", runtime=runtime))
    assert runtime_link(evidence)[0] == link
    assert words in runtime_link(evidence)[1]
    found = [(each.rule, each.severity) for each in runtime_findings(evidence)]
    assert found == ([("runtime-down", "error")] if link == "broken" else [])
