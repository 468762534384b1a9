"""Which sockets are found, through the whole library."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from fakeplugin import FakePlugin
from pluginwatcher import Kubelet
from pluginwatcher.host import watcher
from tests.aio import next_event, registered_names, state_of
from tests.support import PLUGINWATCHER, Service

NAME = "fake.dra.example.com"


def dra(fake, **settings):
    return fake("dra", faults=["no-recreate"], **settings)


@pytest.mark.parametrize("early", [True, False], ids=["at start", "later"])
@pytest.mark.parametrize(
    "file",
    ["a", "a/b/c/d/e/f.sock", "a b,c%41?#é\n.sock", os.fsdecode(b"\xff\x1b[31m.sock"), "x" * 200],
    ids=["plain", "deep", "awkward", "not UTF-8", "long"],
)
async def test_any_name_at_any_depth(root, fake, file, early):
    if early:
        dra(fake, file=file)
    async with Kubelet(root) as kubelet:
        if not early:
            dra(fake, file=file)
        event = await next_event(kubelet, "registered")
    assert event.socket == str(root / "plugins_registry" / file)


async def test_other_files_and_dot_names_are_ignored_and_kept(root, fake):
    async with Kubelet(root) as kubelet:
        registry = kubelet.registry_dir
        (registry / "file.sock").touch()
        os.mkfifo(registry / "fifo.sock")
        (registry / "loop").symlink_to("loop")
        (registry / "up").symlink_to(root)
        dra(fake, name="hidden", file=".a.sock")
        dra(fake, name="inside", file=".dir/a.sock")
        dra(fake, file="last/a.sock")
        await next_event(kubelet, "registered")
        assert [status.socket for status in kubelet.plugins()] == [str(registry / "last/a.sock")]
    assert {path.name for path in registry.iterdir()} == {
        "file.sock",
        "fifo.sock",
        "loop",
        "up",
        ".a.sock",
        ".dir",
        "last",
    }


async def test_a_successor_with_a_reused_inode_number_is_seen(root):
    """Both steps come before the loop can look, as when a registrar restarts."""
    path = root / "plugins_registry/a.sock"
    async with Kubelet(root) as kubelet:
        for count in range(1, 20):
            path.unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as dead:
                dead.bind(str(path))
            await next_event(kubelet, "discovered", count)
            await asyncio.sleep(0)  # for its worker to start
        assert len(kubelet.plugins()) == 1


async def test_chmod_touch_and_link_do_not_register_again(root, fake):
    async with Kubelet(root) as kubelet:
        plugin = dra(fake)
        await next_event(kubelet, "registered")
        plugin.socket.chmod(0o700)
        os.utime(plugin.socket)
        os.link(plugin.socket, root / "outside")
        dra(fake, name="later", file="new/directory/a.sock")
        await next_event(kubelet, "registered", 2)
    assert plugin.verdicts == [(True, "")]


async def test_a_moved_csi_socket_is_not_its_own_duplicate(root, fake):
    async with Kubelet(root) as kubelet:
        plugin = fake("csi", file="a/reg.sock", faults=["no-recreate"])
        await next_event(kubelet, "registered")
        (kubelet.registry_dir / "a").rename(kubelet.registry_dir / "b")
        await next_event(kubelet, "registered", 2)
        (kubelet.registry_dir / "b/reg.sock").rename(kubelet.registry_dir / "c.sock")
        event = await next_event(kubelet, "registered", 3)
    assert event.socket.endswith("/c.sock")
    assert plugin.verdicts == [(True, "")] * 3


async def test_a_rename_over_a_socket_replaces_its_plugin(root, fake):
    async with Kubelet(root) as kubelet:
        old, new = dra(fake, name="old"), dra(fake, name="new", file="../new.sock")
        await state_of(kubelet, registered_names, ["old"])
        new.socket.rename(old.socket)
        await state_of(kubelet, registered_names, ["new"])


async def test_a_directory_moves_in_and_out(root, fake):
    async with Kubelet(root) as kubelet:
        dra(fake, file="../outside/a/reg.sock")
        (root / "outside").rename(kubelet.registry_dir / "inside")
        await state_of(kubelet, registered_names, [NAME])
        dra(fake, name="second", file="inside/a/2.sock")
        await state_of(kubelet, registered_names, [NAME, "second"])
        (kubelet.registry_dir / "inside").rename(root / "outside")
        await state_of(kubelet, registered_names, [])


async def test_a_socket_that_passes_through_a_path_between_two_scans(root, fake):
    async with Kubelet(root) as kubelet:
        registry = kubelet.registry_dir
        first = dra(fake, name="first", file="a/x")
        dra(fake, name="second", file="b/x")
        await state_of(kubelet, registered_names, ["first", "second"])
        kubelet._parts[0]._next_scan = time.monotonic() + 0.3

        def replace_the_directory(event):
            if event.kind == "deregistered" and event.plugin.name == "first":
                (registry / "b").rename(registry / "a")
                asyncio.get_running_loop().call_later(0.1, (registry / "a").rename, registry / "c")

        kubelet.subscribe(replace_the_directory)
        first.socket.unlink()
        await state_of(kubelet, lambda k: [s.socket for s in k.plugins()], [str(registry / "c/x")])


async def test_a_link_follows_its_target(root, fake):
    async with Kubelet(root) as kubelet:
        first = dra(fake, name="first", file="../real.sock")
        (kubelet.registry_dir / "link").symlink_to("../real.sock")
        await state_of(kubelet, registered_names, ["first"])
        first.stop()
        await state_of(kubelet, registered_names, [])
        dra(fake, name="second", file="../real.sock")
        await state_of(kubelet, registered_names, ["second"])


async def test_each_link_of_a_chain_is_watched(root, fake):
    async with Kubelet(root) as kubelet:
        dra(fake, file="../real/a.sock")
        (root / "middle").mkdir()
        (root / "middle/link").symlink_to("../real/a.sock")
        (kubelet.registry_dir / "link").symlink_to(root / "middle/link")
        await state_of(kubelet, registered_names, [NAME])
        (root / "middle/link").unlink()
        await state_of(kubelet, registered_names, [])


async def test_a_registry_that_is_a_link(root, fake):
    for name in ("one", "two"):
        (root / name).mkdir()
    (root / "plugins_registry").symlink_to("one")
    dra(fake, name="early")
    async with Kubelet(root) as kubelet:
        dra(fake, name="late", file="sub/a.sock")
        await state_of(kubelet, registered_names, ["early", "late"])
        dra(fake, name="other", file="../two/a.sock")
        (root / "next").symlink_to("two")
        (root / "next").rename(kubelet.registry_dir)
        await state_of(kubelet, registered_names, ["other"])


@pytest.mark.parametrize("what", ["registry", "root"])
async def test_deleted_under_a_live_plugin_and_made_anew(root, stack, what):
    inner = root / "r"
    async with Kubelet(inner) as kubelet:
        stack.enter_context(FakePlugin("dra", inner, name="old", faults="no-recreate"))
        await state_of(kubelet, registered_names, ["old"])
        shutil.rmtree(kubelet.registry_dir if what == "registry" else inner)
        await next_event(kubelet, "problem", rule="registry-unwatchable")
        assert not kubelet.registry_dir.exists()
        stack.enter_context(FakePlugin("dra", inner, name="new"))
        await state_of(kubelet, registered_names, ["new"])
        assert "registry-unwatchable" not in [each.rule for each in kubelet.problems]


async def test_a_relative_root(root, fake, monkeypatch):
    monkeypatch.chdir(root)
    async with Kubelet(".") as kubelet:
        dra(fake, file="sub/a.sock")
        await state_of(kubelet, registered_names, [NAME])


async def test_a_real_queue_overflow(root, fake):
    """The loop is held up, so the kernel drops events: here, the very ones that matter."""
    with open("/proc/sys/fs/inotify/max_queued_events") as limit:
        room = int(limit.read())
    async with Kubelet(root) as kubelet:
        old = dra(fake, name="old")
        await state_of(kubelet, registered_names, ["old"])
        (root / "source").touch()
        for _ in range(room // 2 + 100):
            os.link(root / "source", kubelet.registry_dir / "noise")
            os.unlink(kubelet.registry_dir / "noise")
        old.stop()
        dra(fake, name="new", file="unseen/a.sock")
        await state_of(kubelet, registered_names, ["new"])
        dra(fake, name="newer", file="unseen/b.sock")
        await state_of(kubelet, registered_names, ["new", "newer"])


async def test_the_limit_on_depth(root, fake):
    async with Kubelet(root) as kubelet:
        dra(fake, name="in", file="d/" * watcher.MAX_DEPTH + "a.sock", shared=True)
        dra(fake, name="out", file="d/" * (watcher.MAX_DEPTH + 1) + "a.sock", shared=True)
        problem = await next_event(kubelet, "problem")
        await state_of(kubelet, registered_names, ["in"])
    assert (problem.finding.rule, "100 deep" in problem.finding.message) == ("limit-exceeded", True)


async def test_the_limit_on_sockets(root, fake, monkeypatch):
    monkeypatch.setattr(watcher, "MAX_SOCKETS", 2)
    async with Kubelet(root) as kubelet:
        first, _ = dra(fake, name="a"), dra(fake, name="b")
        await state_of(kubelet, registered_names, ["a", "b"])
        dra(fake, name="c")
        assert "more than 2 sockets" in (await next_event(kubelet, "problem")).finding.message
        assert len(kubelet.plugins()) == 2
        first.stop()
        await state_of(kubelet, registered_names, ["b", "c"])


def with_inotify_limit(what, amount):
    """A user namespace has limits of its own, so the machine's are left alone."""
    script = f'echo {amount} > /proc/sys/user/max_inotify_{what} && exec "$@"'
    return ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"]


@pytest.mark.parametrize("what", ["instances", "watches"])
def test_no_inotify_at_start_names_the_sysctl(root, what):
    command = [*with_inotify_limit(what, 0), *PLUGINWATCHER, "run", "--root-dir", root]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert f"fs.inotify.max_user_{what}" in done.stderr
    assert "Traceback" not in done.stderr


def test_running_out_of_watches_is_reported_and_sockets_are_still_found(root, fake):
    with Service("run", "--root-dir", root, prefix=with_inotify_limit("watches", 6)) as daemon:
        daemon.wait_log("watching")
        dra(fake, file="a/b/c/d/e/reg.sock")
        assert (
            "fs.inotify.max_user_watches"
            in daemon.wait_log("problem", rule="inotify-exhausted")["message"]
        )
        daemon.wait_log("registered", name=NAME)


def test_elsewhere_than_linux_it_says_why():
    code = "import sys, pluginwatcher; sys.platform = 'darwin'; pluginwatcher.Kubelet"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pluginwatcher needs Linux" in done.stderr
