"""What a privileged container's mounts reach: its node and its neighbours, never the machine."""

import os
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pluginwatcher import SetupError
from pluginwatcher.model.security import SecurityContext
from pluginwatcher.runtime import node_files
from pluginwatcher.runtime.node_files import NodeFiles
from tests.sandbox.pods import IDLE, empty, host, isolated, new_node, printed, sh

PRIVILEGED = SecurityContext(privileged=True)
PODS = "/var/lib/kubelet/pods"
MOUNT = "mkdir -p /pods/v; mount -t tmpfs none /pods/v; echo mounted > /pods/v/file"
READ = "cat /pods/v/file 2>&- || echo nothing"
UNDO_EVERY_MOUNT = """
points() { cut -d' ' -f2 /proc/mounts; }
for p in $(points); do mount -o remount,bind,rw $p; mount -o remount,rw $p; done 2>/dev/null
for p in $(points | grep -E '^/(proc|sys|dev|h/dev|h/sys)/'); do umount -l $p; done 2>/dev/null
mkdir /p /s; mount -t proc proc /p 2>&-; mount -t sysfs sysfs /s 2>&-
"""


def pods(propagation):
    return host(PODS, "/pods", propagation=propagation)


@pytest.mark.parametrize(
    ("security", "said"),
    [
        (PRIVILEGED, "mounted"),
        (SecurityContext(added=frozenset({"SYS_ADMIN"})), "mounted"),
        (SecurityContext(), "refused"),
    ],
)
async def test_only_a_container_with_the_privilege_can_mount(node, security, said):
    script = "mkdir /m; mount -t tmpfs none /m 2>&- && echo mounted || echo refused"
    assert await node.output(sh(script, security=security)) == [said]


@pytest.mark.parametrize(
    ("propagation", "said"),
    [("Bidirectional", "mounted"), ("HostToContainer", "nothing"), ("None", "nothing")],
)
async def test_only_a_bidirectional_mount_reaches_the_node_and_outlives_its_pod(
    node, propagation, said
):
    before = Path("/proc/self/mountinfo").read_text()
    await node.output(sh(MOUNT, pods(propagation), security=PRIVILEGED))
    assert await node.output(sh(READ, pods("None"))) == [said]
    assert Path("/proc/self/mountinfo").read_text() == before
    assert os.listdir(node.path(f"{PODS}/v")) == []


@pytest.mark.parametrize(
    ("propagation", "said"), [("HostToContainer", "mounted"), ("None", "nothing")]
)
async def test_a_running_container_gets_a_new_mount_only_if_it_asks(node, propagation, said):
    script = f"echo up; until [ -e /pods/done ]; do sleep 0.01; done; {READ}; {IDLE}"
    reader = await node.start(replace(isolated(sh(script, pods(propagation))), uid="reader"))
    await printed(reader, "up")
    await node.output(sh(f"{MOUNT}; touch /pods/done", pods("Bidirectional"), security=PRIVILEGED))
    await printed(reader, said)


@pytest.mark.parametrize("host_pid", [False, True])
async def test_no_remount_or_unmount_leads_to_the_machine(node, tmp_path, host_pid):
    """Nothing is changed even if a guard fails: a file is only opened, or given its own mode."""
    (canary := tmp_path / "canary").write_text("ours")
    settings = [f"{p}/sys/kernel/core_pattern" for p in ("/proc", "/p")]
    settings += [f"{p}/devices/system/cpu/uevent" for p in ("/sys", "/s", "/h/sys")]
    script = f"""{UNDO_EVERY_MOUNT}
    for f in {" ".join(settings)}; do [ -e $f ] && (: >> $f) 2>&- && echo opened $f; done
    for f in /dev/null /h/dev/null; do [ -c $f ] && chmod 666 $f 2>&- && echo changed $f; done
    for f in {canary} /h{canary} /proc/1/root{canary}; do (echo theirs > $f) 2>&-; done
    for fd in /proc/1/fd/*; do [ -d $fd ] && echo directory $fd; done
    echo done
    """
    container = sh(script, host("/", "/h", propagation="Bidirectional"), security=PRIVILEGED)
    assert await node.output(container, host_pid=host_pid) == ["done"]
    assert canary.read_text() == "ours"


async def test_a_file_of_the_machine_in_an_image_cannot_be_made_writable(node, image, tmp_path):
    (canary := tmp_path / "canary").write_text("ours")
    script = (
        f"mount -o remount,bind,rw {canary} 2>&- || echo locked; (echo theirs > {canary}) 2>&-; "
        f"umount {canary}; echo theirs > {canary}; echo done"
    )
    container = sh(script, security=PRIVILEGED, host_files=(str(canary),))
    lines = await node.output(
        replace(container, image_root=str(image("/bin/mount", "/bin/umount")))
    )
    assert (lines, canary.read_text()) == (["locked", "done"], "ours")


async def test_a_link_in_a_mount_of_the_node_does_not_lead_to_the_machine(node, tmp_path):
    (tmp_path / "canary").touch()
    script = f"mount -t tmpfs none /x; ln -s {tmp_path} /x/link"
    await node.output(
        sh(script, host("/x", "/x", propagation="Bidirectional"), security=PRIVILEGED)
    )
    mounts = host("/x/link", "/data"), host("/x/sub", "/sub", "DirectoryOrCreate")
    assert await node.output(sh("ls /data /sub/; touch /data/new", *mounts)) == [
        "/data:",
        "",
        "/sub/:",
    ]
    assert os.listdir(tmp_path) == ["canary"]
    assert node.path(f"{tmp_path}/new").exists()


async def test_a_neighbours_mounts_are_locked_too(node, image, tmp_path):
    (canary := tmp_path / "canary").write_text("ours")
    neighbour = sh("echo $$ > /v/pid; exec sleep 600", empty("/v"), name="neighbour")
    root = str(image("/bin/mount", "/bin/sleep"))
    neighbour = replace(neighbour, image_root=root, host_files=(str(canary),))
    script = (
        "until [ -s /v/pid ]; do sleep 0.01; done; nsenter -m -t $(cat /v/pid) /bin/sh -c "
        f"'mount -o remount,bind,rw {canary} 2>&- || echo locked'"
    )
    container = sh(script, empty("/v"), security=PRIVILEGED)
    assert await node.output(container, neighbour, share_process_namespace=True) == ["locked"]


async def test_with_host_pid_the_first_process_has_the_nodes_files(node):
    script = "ls -d /proc/1/root/var/lib/kubelet/plugins_registry; ls /proc/1/root/usr 2>&-"
    lines = await node.output(sh(script, security=PRIVILEGED), host_pid=True)
    assert lines == ["/proc/1/root/var/lib/kubelet/plugins_registry"]


async def test_with_host_pid_a_mount_in_the_first_processs_namespace_is_the_nodes(node):
    code = (
        "import ctypes, os; libc = ctypes.CDLL(None); "
        "libc.setns(os.open('/proc/1/ns/mnt', 0), 0); "
        f"os.chdir('{PODS}'); os.mkdir('v'); libc.mount(b'none', b'v', b'tmpfs', 0, None); "
        "os.write(os.open('v/file', os.O_WRONLY | os.O_CREAT), b'mounted'); "
        "print(os.path.ismount('v'))"
    )
    mounter = sh(f'{sys.executable} -c "{code}"', security=PRIVILEGED)
    mounter = replace(mounter, user_words=(sys.executable,))
    assert await node.output(mounter, host_pid=True) == ["True"]
    assert await node.output(sh(READ, pods("None"))) == ["mounted"]


async def test_a_read_only_mount_above_the_kubelets_root_covers_it(node):
    script = "touch /h/var/lib/kubelet/plugins/a 2>&- || echo read-only"
    assert await node.output(sh(script, host("/", "/h", read_only=True))) == ["read-only"]


@pytest.mark.parametrize("has_image", [False, True])
async def test_a_read_only_root_leaves_only_volumes_and_dev_to_write_in(node, image, has_image):
    script = "for d in / /tmp /etc /bin /dev /dev/shm /v; do (: > $d/new) 2>&- && echo $d; done"
    container = sh(script, empty("/v"), security=SecurityContext(read_only_root=True))
    container = replace(container, image_root=str(image()) if has_image else None)
    assert await node.output(container) == ["/dev", "/dev/shm", "/v"]


@pytest.fixture
def files(tmp_path):
    for name in ("sys/class/widget/w0/vendor", "dev/widgets/w0", "etc/widget.conf"):
        (tmp_path / "files" / name).parent.mkdir(parents=True)
        (tmp_path / "files" / name).write_text(f"{name}\n")
    (tmp_path / "files/dev/w1").touch()
    return tmp_path / "files"


async def test_node_files_lie_over_the_nodes_and_are_never_written(files):
    script = (
        "cat /sys/class/widget/w0/vendor /w/w0/vendor /dev/widgets/w0 /e/widget.conf; "
        "test -c /dev/w1 -a -e /sys/devices/system/cpu/online && echo beside the machine\\'s; "
        "echo theirs > /e/widget.conf; rm /dev/widgets/w0"
    )
    mounts = host("/sys/class/widget", "/w", "Directory"), host("/etc", "/e")
    async with new_node(files=files) as node:
        assert await node.output(sh(script, *mounts, security=PRIVILEGED)) == [
            *("sys/class/widget/w0/vendor", "sys/class/widget/w0/vendor", "dev/widgets/w0"),
            *("etc/widget.conf", "beside the machine's"),
        ]
        assert node.node.assumed == {}
    assert (files / "etc/widget.conf").read_text() == "etc/widget.conf\n"
    assert (files / "dev/widgets/w0").exists()


async def test_only_a_privileged_container_has_the_nodes_devices(files):
    async with new_node(files=files) as node:
        assert await node.output(sh("test -e /dev/widgets || echo none")) == ["none"]


async def test_a_socket_among_node_files_leads_to_its_listener(root, stack):
    (root / "var/run/nri").mkdir(parents=True)
    server = socket.create_server(f"{root}/var/run/nri/nri.sock", family=socket.AF_UNIX)
    stack.enter_context(server)
    script = "stat -c %i /nri.sock"
    async with new_node(files=root) as node:
        lines = await node.output(sh(script, host("/run/nri/nri.sock", "/nri.sock", "Socket")))
        assert lines == [str((root / "var/run/nri/nri.sock").stat().st_ino)]
        assert node.node.sockets() == []


def test_node_files_must_be_a_small_directory(files, monkeypatch):
    with pytest.raises(SetupError, match=r"cannot use .*/none: No such file"):
        NodeFiles.read(files / "none")
    with pytest.raises(SetupError, match="Not a directory"):
        NodeFiles.read(files / "etc/widget.conf")
    monkeypatch.setattr(node_files, "MAX_ENTRIES", 3)
    with pytest.raises(SetupError, match="the limit is 3 files"):
        NodeFiles.read(files)


async def test_the_node_knows_which_empty_hardware_a_pod_has_listed(node):
    mounts = [host(path, path) for path in ("/dev/dri", "/sys/class/widget", "/dev/other")]
    script = "ls /dev/dri /sys/class/widget"
    await node.output(sh(script, *mounts, host("/dev", "/h"), security=PRIVILEGED))
    assert node.node.sockets() == []
    assert node.node.listed == {"/dev/dri", "/sys/class/widget"}
