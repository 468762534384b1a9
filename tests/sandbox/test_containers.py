"""What a container has of its own, and what it cannot do to the machine."""

import os
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pluginwatcher.model.podspec import Container, Volume, VolumeMount
from pluginwatcher.sandbox.container import Overrun
from tests.sandbox.pods import IDLE, empty, eventually, host, isolated, new_node, printed, sh

CONNECT = """
import socket, sys
for address in sys.argv[1:]:
    family = socket.AF_INET if address.isdigit() else socket.AF_UNIX
    to = ("127.0.0.1", int(address)) if address.isdigit() else address.replace("@", "\\0")
    print("refused" if socket.socket(family).connect_ex(to) else "connected")
"""


def connecting(*addresses, **fields):
    return Container(
        name="client", command=(sys.executable, "-ISc", CONNECT, *map(str, addresses)), **fields
    )


def tree(directory):
    return {p: p.is_file() and p.read_bytes() for p in directory.rglob("*") if not p.is_symlink()}


async def test_its_environment_is_a_runtimes_and_the_manifests(node, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", "/ours")
    lines = await node.output(Container(name="c", command=("env",), env={"A": "b"}), hostname="h")
    path = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    assert sorted(lines) == ["A=b", "HOME=/root", "HOSTNAME=h", path]


async def test_it_is_root_and_pid_1_with_the_usual_files(node):
    script = "echo $$ $(id -u) $(uname -n) $PWD /proc/[0-9]*; getent hosts h; echo ok >/dev/stdout"
    first, hosts, last = await node.output(sh(script), hostname="h")
    assert (first, hosts.split()[0], last) == ("1 0 h / /proc/1", "127.0.0.2", "ok")


@pytest.mark.parametrize("shared", [None, "host_pid", "share_process_namespace"])
async def test_only_pid_1_ignores_a_sigterm_that_it_has_no_handler_for(node, shared):
    sleeper = Container(name="sleeper", command=("sleep", "600"))
    pod = await node.start(isolated(sleeper, **{shared: True} if shared else {}))
    assert await pod.terminate(30 if shared else 0.3) == (
        {} if shared else {"sleeper": Overrun("default", 0.3)}
    )


@pytest.mark.parametrize("shared", ["host_pid", "share_process_namespace"])
async def test_shared_pids_are_the_pods_only_and_end_with_their_container(node, shared):
    script = "echo $(cat /proc/[0-9]*/comm | grep -c ^tail); ls /proc/1/root/ >/dev/null 2>&1"
    script += f" || echo closed; test -d /proc/{os.getpid()} || echo apart"
    leaver = sh("setsid tail -f /dev/null & sleep 0.1", name="leaver", role="init")
    keeper = Container(name="keeper", role="native sidecar", command=("tail", "-f", "/dev/null"))
    assert await node.output(leaver, keeper, sh(script), **{shared: True}) == [
        *("1", "closed", "apart")
    ]


async def test_the_containers_of_a_pod_share_a_network_that_has_only_loopback(node, stack):
    ours = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    code = "import socket, time; s = socket.create_server(('', 80)); print('up'); time.sleep(600)"
    server = Container(name="server", command=(sys.executable, "-uISc", code))
    pods = [
        await node.start(isolated(server, connecting(80, ours.getsockname()[1]), host_network=True))
        for _ in range(2)
    ]
    for pod in pods:
        await eventually(pod, lambda pod=pod: any(e.output[0] == "connected" for e in pod.exits))
        assert {(each.container, each.output[1]) for each in pod.exits} == {("client", "refused")}
    assert await node.output(sh("tail -n +2 /proc/net/route; ls /sys/class/net/lo/mtu")) == [
        "/sys/class/net/lo/mtu"
    ]


async def test_the_machines_sockets_are_out_of_reach_but_a_volumes_is_not(node, root, stack):
    addresses = [root / "ours.sock", f"\0{root}", node.layout.root / "kubelet.sock"]
    for address in addresses:
        stack.enter_context(socket.create_server(str(address), family=socket.AF_UNIX))
    mounts = (host("/", "/host"),)
    client = connecting(
        *(addresses[0], f"/host{addresses[0]}", f"@{root}", addresses[2]),
        "/host/var/lib/kubelet/kubelet.sock",
        mounts=mounts,
    )
    assert await node.output(client) == [*["refused"] * 4, "connected"]
    assert await node.output(sh("echo /run/* /var/run/*")) == ["/run/lock /var/run/lock"]


async def test_it_writes_as_in_an_image_and_loses_that_at_a_restart(node, tmp_path):
    (tmp_path / "file").write_text("ours\n")
    name = tmp_path.name
    script = (
        f"set -e; cat {tmp_path}/file; test ! -e /{name}; mkdir -p /{name} /var/log/{name}; "
        f"touch /tmp/{name} /etc/{name} ~/{name} /var/run/{name} /dev/termination-log; "
        f"echo theirs > {tmp_path}/file; rm -r {tmp_path}; echo run >> /data/runs; cat /data/runs"
    )
    pod = await node.start(isolated(sh(script, empty("/data"))))
    await eventually(pod, lambda: len(pod.exits) >= 2)
    assert [each.output for each in pod.exits[:2]] == [("ours", "run"), ("ours", "run", "run")]
    assert (tmp_path / "file").read_text() == "ours\n"
    assert not any(os.path.exists(f"{top}/{name}") for top in ("", "/tmp", "/etc", "/var/log"))


async def test_what_is_read_only_stays_so(node):
    script = (
        "for p in /usr /ro; do mount -o remount,bind,rw $p 2>/dev/null; done; umount /ro 2>&-; "
        "awk '$4 ~ /^ro/ {print $2}' /proc/mounts | grep -xE '/usr|/ro|/sys|/proc/sys'; "
        "touch /ro/file 2>&-; ls /ro"
    )
    lines = await node.output(sh(script, host("/data", "/ro", read_only=True)))
    assert sorted(lines) == ["/proc/sys", "/ro", "/sys", "/usr"]


async def test_no_host_path_is_the_real_one(node, tmp_path):
    (tmp_path / "file").write_text("ours")
    linker = sh(
        f"ln -s {tmp_path} /k/absolute; ln -s ../../../../..{tmp_path} /k/relative",
        host("/var/lib/kubelet", "/k"),
        name="linker",
        role="init",
    )
    ways = [f"{tmp_path}", f"/var/lib/kubelet/../../../..{tmp_path}", f"/..{tmp_path}"]
    ways += ["/var/lib/kubelet/absolute", "/var/lib/kubelet/relative"]
    await node.output(linker, sh("true"))
    mounts = [host(way, f"/m/{index}", "Directory") for index, way in enumerate(ways)]
    script = f"ls /m/*/file 2>&-; for m in /m/*; do echo x >> $m/new; done; cat /h{tmp_path}/new"
    assert await node.output(sh(script, *mounts, host("/", "/h"))) == ["x"] * len(ways)
    assert os.listdir(tmp_path) == ["file"]


@pytest.mark.parametrize("kubelet_root", ["/var/lib/kubelet", "/var/lib/k0s/kubelet"])
async def test_a_mount_above_the_kubelets_directories_holds_them(kubelet_root):
    script = f"touch /h{kubelet_root}/plugins/a /lib2/kubelet/device-plugins/b; ls /h/dev/null"
    async with new_node(kubelet_root) as node:
        lines = await node.output(sh(script, host("/", "/h"), host("/var/lib/", "/lib2")))
        assert lines == ["/h/dev/null"]
        assert (node.layout.plugins / "a").exists()
        assert (node.layout.device_plugins / "b").exists()


async def test_system_paths_exist_as_on_a_node(node):
    mounts = [host(path, path, "Directory") for path in ("/dev", "/sys", "/run/udev", "/etc/iscsi")]
    mounts += [
        host("/lib/modules", "/lib/modules", read_only=True),
        host("/etc/os-release", "/etc/os-release"),
        host("/etc/a.conf", "/a.conf", "File"),
        host("/var/run/runtime.sock", "/runtime.sock", "Socket"),
        host("/run", "/host-run"),
        host("/dev/fuse", "/dev/fuse", "CharDevice"),
    ]
    script = "head -c 3 /dev/zero | wc -c; stat -c %F /a.conf /host-run/runtime.sock"
    assert await node.output(sh(script, *mounts)) == ["3", "regular empty file", "socket"]


async def test_a_mount_of_sys_shows_the_machines_read_only(node):
    script = "cat /h/devices/system/cpu/online; grep -c '^sysfs /h sysfs ro' /proc/mounts"
    online = Path("/sys/devices/system/cpu/online").read_text().strip()
    assert await node.output(sh(script, host("/sys", "/h"))) == [online, "1"]


@pytest.mark.parametrize(
    ("path", "type_", "noun"),
    [
        ("/var/lib/k0s/kubelet/plugins/mine", "Directory", "directory"),
        ("/var/lib/k0s/kubelet/plugins", "File", "file"),
        ("/var/lib/kubelet/plugins_registry", "Directory", "directory"),
        ("/var/lib/k0s/kubeletplugins_registry", "Directory", "directory"),
        ("/var/lib/kubelet/device-plugins/kubelet.sock", "Socket", "socket file"),
    ],
)
async def test_a_failed_type_check_holds_the_pod_back(path, type_, noun):
    mount = host(path, "/m", type_)
    async with new_node("/var/lib/k0s/kubelet") as node:
        pod = await node.start(isolated(sh(IDLE, mount)))
        assert [(each.reason, each.message) for each in pod.events] == [
            (
                "FailedMount",
                f'MountVolume.SetUp failed for volume "{mount.volume.name}" : '
                f"hostPath type check failed: {path} is not a {noun}",
            )
        ]
        assert (pod.is_ready, pod.last_output()) == (False, [])
        if type_ == "Directory":
            node.path(path).mkdir()
            await printed(pod, "idle")


async def test_files_sub_paths_and_nested_mounts(node):
    config = Volume(name="c", kind="configMap", files={"a": b"A\n", "d/b": b"B\n"}, mode=0o440)
    mounts = (
        host("/var/lib/kubelet/plugins/x", "/data/inner", "DirectoryOrCreate", sub_path="s/t"),
        empty("/data"),
        VolumeMount(volume=config, path="/etc/driver"),
        VolumeMount(volume=config, path="/usr/share/b", sub_path="d/b"),
    )
    script = (
        "cat /etc/driver/a /usr/share/b; stat -c %a /etc/driver/a; touch /data/inner/f; "
        "touch /etc/driver/new 2>&- || echo read-only"
    )
    assert await node.output(sh(script, *mounts)) == ["A", "B", "440", "read-only"]
    assert (node.layout.plugins / "x/s/t/f").exists()
    assert os.listdir(node.layout.root / "pods") == []


async def test_a_sub_path_may_not_lead_out_of_its_volume(node):
    linker = sh("ln -s /etc /data/out", empty("/data"), name="linker", role="init")
    pod = await node.start(isolated(linker, sh(IDLE, empty("/data", sub_path="out"))))
    await eventually(pod, lambda: pod.events)
    assert "leads out of the volume" in pod.events[0].message


async def test_a_volume_cannot_be_the_root_directory(node):
    pod = await node.start(isolated(sh(IDLE, empty("/"))))
    assert "refuses the mountPath /" in pod.events[0].message


async def test_a_mount_path_cannot_have_a_null_byte(node):
    pod = await node.start(isolated(sh(IDLE, empty("/..\0"))))
    assert "mountPath has a null byte" in pod.events[0].message


async def test_a_pod_runs_again_on_a_node_that_it_has_emptied():
    # The test for /h/bin spares this machine, should the mount ever be its real root.
    script = "echo /h/e*; test -e /h/bin || rm -rf /h/* 2>&-"
    container = sh(script, host("/", "/h"), empty("/data"))
    async with new_node("/var/lib/k0s/kubelet") as node:
        pod = await node.start(isolated(container))
        await eventually(pod, lambda: len(pod.exits) >= 2)
        assert [each.output for each in pod.exits[:2]] == [("/h/etc",), ("/h/e*",)]


async def test_a_mount_point_need_not_exist_in_this_machines_sys_or_proc(node):
    mounts = [host(path, path, "Directory") for path in ("/sys/bus/none", "/proc/driver/none")]
    assert await node.output(sh("ls -d /sys/bus/none", *mounts)) == ["/sys/bus/none"]


async def test_a_volume_does_not_hide_the_program(node, tmp_path):
    (tmp_path / "driver").write_text('#!/bin/sh\ncat "$0.data"; touch /tmp/new && echo written\n')
    (tmp_path / "driver").chmod(0o755)
    (tmp_path / "driver.data").write_text("beside it\n")
    container = Container(name="c", command=(f"{tmp_path}/driver",), mounts=(empty("/tmp"),))
    pod = await node.start(isolated(container))
    await eventually(pod, lambda: len(pod.exits) >= 2)
    assert {each.output for each in pod.exits} == {("beside it", "written")}


async def test_an_image_is_the_root_and_is_never_changed(node, image, tmp_path):
    image = image()
    (tmp_path / "extra").write_text("from the machine\n")
    (tmp_path / "outside").mkdir()
    (image / "link").symlink_to(tmp_path / "outside")
    before = tree(tmp_path)
    script = f"echo /bin/* $PWD; echo x > /link/m/f; echo x > /bin/new; read l < {tmp_path}/extra"
    container = sh(f"{script}; echo $l", host("/data", "/link/m"), working_dir="/work")
    container = replace(container, image_root=str(image), host_files=(f"{tmp_path}/extra",))
    assert await node.output(container) == ["/bin/sh /work", "from the machine"]
    assert node.path("/data/f").exists()
    assert tree(tmp_path) == before
