"""A node's kubeconfig is used from a container in which the node's root directory is mounted."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.kube.kinds import NODES
from pluginwatcher.model.errors import SetupError
from tests.kube.servers import ALICE, BOB, ROOT
from tests.kube.transport.kubeconfigs import plugin, printing

KUBECONFIG = Path("/etc/kubernetes/kubeconfig")
CURRENT = "/var/lib/kubelet/pki/kubelet-client-current.pem"
CLIENT = """
import asyncio, pathlib, sys
from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import NODES

async def main(kubeconfig, host):
    async with connect(kubeconfig, print, host) as connection:
        try:
            await Reader(connection).get(NODES, "n")
        except ApiError as error:
            print(error)

asyncio.run(main(*map(pathlib.Path, sys.argv[1:])))
"""


@pytest.fixture
def host(tmp_path):
    for folder in ("etc/kubernetes", "var/lib/kubelet/pki"):
        (tmp_path / "host" / folder).mkdir(parents=True)
    return tmp_path / "host"


def rotate(host, name, who):
    (host / f"var/lib/kubelet/pki/{name}").write_text(who.pem + who.key)
    (host / CURRENT[1:]).unlink(missing_ok=True)
    (host / CURRENT[1:]).symlink_to(f"/var/lib/kubelet/pki/{name}")


@pytest.mark.parametrize("is_spelt_as_on_the_node", [True, False])
async def test_every_file_is_the_nodes_also_after_rotation(server, host, is_spelt_as_on_the_node):
    (host / "ca.crt").write_text(ROOT.pem)
    (host / "etc/kubernetes/token").symlink_to("/token")
    user = {"client-certificate": CURRENT, "client-key": CURRENT, "tokenFile": "token"}
    # As on the node, ".." leads no higher than its root.
    ca = {"certificate-authority": "../../../../ca.crt"}
    ours = server.kubeconfig(host / "etc/kubernetes", user, **ca)
    rotate(host, "1.pem", ALICE)
    (host / "token").write_text("old")
    async with connect(KUBECONFIG if is_spelt_as_on_the_node else ours, host_root=host) as api:
        await Reader(api).get(NODES, "n")
        rotate(host, "2.pem", BOB)
        (host / "token").write_text("new")
        await Reader(api).get(NODES, "n")
    sent = [(each.certificate, each.headers["Authorization"]) for each in server.seen]
    assert sent == [("alice", "Bearer old"), ("bob", "Bearer new")]


async def test_a_kubeconfig_that_only_we_have_names_our_files(server, host, tmp_path):
    (tmp_path / "token").write_text("ours")
    async with connect(server.kubeconfig(tmp_path, {"tokenFile": "token"}), host_root=host) as api:
        await Reader(api).get(NODES, "n")
    assert server.seen[0].headers["Authorization"] == "Bearer ours"


async def test_a_file_of_ours_does_not_stand_in_for_the_nodes(server, host, tmp_path):
    (tmp_path / "token").write_text("ours")
    server.kubeconfig(host / "etc/kubernetes", {"tokenFile": str(tmp_path / "token")})
    with pytest.raises(SetupError, match=f"cannot read user.tokenFile {host}/.*No such file"):
        await connect(KUBECONFIG, host_root=host).__aenter__()


async def test_a_loop_of_links_is_refused(host):
    (host / "etc/kubernetes/kubeconfig").symlink_to(KUBECONFIG)
    with pytest.raises(SetupError, match="a loop of links"):
        await connect(KUBECONFIG, host_root=host).__aenter__()


def test_an_exec_plugin_runs_in_the_nodes_root_or_says_what_it_needs(server, host):
    shell = shutil.which("sh")
    needed = subprocess.check_output(["ldd", shell], text=True).split()
    for file in (shell, *(each for each in needed if each.startswith("/"))):
        (host / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, host / file[1:])
    (host / "credential").write_text(printing(token="the-nodes") + "\n")
    server.kubeconfig(host / "etc/kubernetes", plugin('read -r line </credential; echo "$line"'))

    def output(*prefix):
        words = [*prefix, sys.executable, "-c", CLIENT, KUBECONFIG, host]
        return subprocess.check_output(words, text=True, timeout=60)

    assert "SYS_CHROOT" in output("unshare", "-U")
    assert output("unshare", "-Ur") == ""
    assert [each.headers["Authorization"] for each in server.seen] == ["Bearer the-nodes"]
