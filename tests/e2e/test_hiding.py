"""A command with fixed paths never reaches the kubelet that runs beside us."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from pluginwatcher.testing import SyncKubelet
from tests.e2e.subjects import Kubelet
from tests.sandbox.pods import host, new_node, sh
from tests.support import FAKEPLUGIN, PLUGINWATCHER, Service, cli_json, rules_in, until

FIXED = [*FAKEPLUGIN, "device", "--route=kubelet.sock", "--name=example.com/fixed"]
FIXED += ["--root-dir=/var/lib/kubelet"]
UNPRIVILEGED = ["unshare", "--map-user=1000", "--map-group=1000"]


@pytest.fixture(scope="module")
def node(cluster):
    with closing(Kubelet(cluster)) as running:
        yield running


def sockets_seen(*directories):
    with SyncKubelet() as ours:
        process = ours.start_process(["find", "-L", *directories, "-type", "s"])
        process.wait()
    return [line for line in process.output.splitlines() if not line.startswith("find:")]


def test_check_hides_the_kubelet(node):
    code, report = cli_json("check", "--only=socket", "--", *FIXED)
    assert (code, rules_in(report, "error")) == (1, {"nothing-appeared"})
    code, report = cli_json("check", "--host-paths", "--only=registration", "--", *FIXED)
    assert (code, report["plugins"][0]["name"]) == (0, "example.com/fixed")
    assert "example.com/fixed" not in node.node()["status"]["capacity"]
    assert not list((node.root / "device-plugins").glob("*fixed*"))


def test_no_link_and_no_working_directory_leads_to_it(node, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(node.root / "device-plugins")
    monkeypatch.chdir(node.root)
    assert (node.root / "pod-resources/kubelet.sock").is_socket()
    assert sockets_seen(node.root, tmp_path, ".") == []


async def test_a_container_sees_nothing_of_it(node):
    script = "find /var/lib/kubelet /h/var/lib/kubelet /run -type s; ls /var/lib/rig/sa.key"
    async with new_node() as ours:
        assert await ours.output(sh(script, host("/", "/h"))) == ["/var/lib/rig/sa.key"]


def test_an_ordinary_user_keeps_their_identity(node):
    code = (
        "from pluginwatcher.testing import SyncKubelet\n"
        "with SyncKubelet() as ours:\n"
        "    process = ours.start_process('sh -c \"id -u; ls -A /var/lib/kubelet\"')\n"
        "    print(process.wait(), process.output)"
    )
    output = subprocess.check_output([*UNPRIVILEGED, sys.executable, "-c", code], text=True)
    assert output.split() == ["0", "1000"]


def test_where_it_cannot_be_hidden_nothing_runs(node):
    # A user whose ID is not mapped may make no further user namespace.
    command = ["unshare", "--user", *PLUGINWATCHER, "check", "--", *FIXED]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "hiding the running kubelet's /var/lib/kubelet" in done.stderr


def test_another_watcher_at_a_well_known_root(stack):
    root = Path("/var/lib/k0s/kubelet")
    stack.callback(shutil.rmtree, root.parent)
    stack.enter_context(Service("run", "--root-dir", root)).wait_log("watching")
    assert (root / "device-plugins/kubelet.sock").is_socket()
    assert sockets_seen(root) == []


def test_another_root_with_a_linked_registry_and_a_renamed_kubelet(node, tmp_path, monkeypatch):
    root, registry = Path("/var/lib/data/agent"), Path("/var/lib/data/registry")
    for directory in (root, registry):
        directory.mkdir(parents=True)
    (root / "plugins_registry").symlink_to(registry)
    os.mknod(registry / "plugin.sock", 0o140600)
    (tmp_path / "kubelet").write_text(
        f'#!/bin/bash\nexec -a k3s {shutil.which("kubelet")} "$@" --root-dir={root}\n'
    )
    (tmp_path / "kubelet").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path), prepend=":")
        node.restart()
    until((root / "pod-resources/kubelet.sock").is_socket)
    assert sockets_seen(root, registry, node.root) == []
