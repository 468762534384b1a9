"""Repetition leaves nothing behind. Each runs in a process of its own, so that counts are exact."""

import asyncio
import gc
import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from fakeplugin import FakePlugin
from pluginwatcher import Kubelet
from pluginwatcher.host.layout import private_root
from pluginwatcher.testing import SyncKubelet
from tests.support import CHECKOUT, SOAK

KINDS = ("csi", "device", "dra")
WARM_UP = 180
"""Enough cycles to fill the Kubelet's list of its latest events."""


def usage():
    gc.collect()
    fds = []
    for fd in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):  # another thread has just closed it
            fds.append(os.readlink(fd))
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "descriptors": len(fds),
        "inotify": fds.count("anon_inode:inotify"),
        "threads": len(sys._current_frames()),
        "native threads": len(os.listdir("/proc/self/task")),
        "objects": len(gc.get_objects()),
        "MiB": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
    }


def fixtures(count):
    roots = []
    for number in range(count + 6):
        if number == 6:
            before = usage()
        with SyncKubelet() as kubelet:
            route = "kubelet.sock" if number % 6 == 1 else "registry"
            kubelet.wait_registered(kubelet.start_fake(KINDS[number % 3], route=route).name)
            roots.append(str(kubelet.root_dir))
    return before | {"directories": 0}, usage() | {"directories": sum(map(os.path.exists, roots))}


async def cycles(count):
    with private_root() as root:
        # Otherwise the device plugin would replace its socket during a stall, and a link be dead.
        plugins = [
            FakePlugin(kind, root, file=f"../{kind}.sock", faults="no-recreate").start()
            for kind in KINDS
        ]
        async with Kubelet(root) as kubelet:
            news = asyncio.Queue()
            kubelet.subscribe(
                lambda e: e.kind in ("registered", "removed") and news.put_nowait(e.kind)
            )
            for number in range(count + WARM_UP):
                if number == WARM_UP:
                    before = usage() | {"tasks": len(asyncio.all_tasks())}
                plugin, link = plugins[number % 3], kubelet.registry_dir / f"{number}.sock"
                os.link(plugin.socket, link)
                assert await news.get() == "registered"
                link.unlink()
                assert await news.get() == "removed"
                plugin.calls.clear()
                plugin.verdicts.clear()
            after = usage() | {"tasks": len(asyncio.all_tasks())}
        for plugin in plugins:
            plugin.stop()
    return before, after


def measured(run):
    code = f"from tests.manager.test_leaks import *; print(json.dumps({run}))"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, cwd=CHECKOUT
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def assert_flat(before, after, **slack):
    """gRPC's pools, and the fakes', size themselves. A leak of one for each round is far more."""
    slack |= {"descriptors": 8, "native threads": 12, "MiB": 10, "objects": 2000 if SOAK else 500}
    grown = {key: after[key] for key in before if after[key] > before[key] + slack.get(key, 0)}
    assert grown == {}, before


@pytest.mark.timeout(3600 if SOAK else 180)
def test_fixtures_leave_nothing():
    assert_flat(*measured(f"fixtures({5000 if SOAK else 24})"), threads=1)


@pytest.mark.timeout(3600 if SOAK else 180)
def test_registrations_leave_nothing():
    run = f"asyncio.run(cycles({100_000 if SOAK else 150}))"
    assert_flat(*measured(run), threads=12, tasks=2)
