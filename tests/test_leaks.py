"""Repetition leaves nothing behind. Each runs in a process of its own, so that counts are exact."""

import asyncio
import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fakeplugin import FakePlugin
from pluginwatcher import Kubelet
from pluginwatcher.layout import private_root
from pluginwatcher.testing import SyncKubelet
from tests.support import CHECKOUT, SOAK

pytestmark = pytest.mark.slow
KINDS = ("csi", "device", "dra")


def usage():
    gc.collect()
    fds = [os.readlink(fd) for fd in Path("/proc/self/fd").iterdir() if fd.is_symlink()]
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
    for number in range(count + 20):
        if number == 20:
            before = usage()
        with SyncKubelet() as kubelet:
            route = "kubelet.sock" if number % 6 == 1 else "registry"
            kubelet.wait_registered(kubelet.start_fake(KINDS[number % 3], route=route).name)
            roots.append(str(kubelet.root_dir))
    return before | {"directories": 0}, usage() | {"directories": sum(map(os.path.exists, roots))}


async def cycles(count):
    with private_root() as root:
        plugins = [FakePlugin(kind, root, file=f"../{kind}.sock").start() for kind in KINDS]
        async with Kubelet(root) as kubelet:
            news = asyncio.Queue()
            kubelet.subscribe(
                lambda e: e.kind in ("registered", "removed") and news.put_nowait(e.kind)
            )
            for number in range(count + 600):
                if number == 600:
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


@pytest.mark.timeout(3600 if SOAK else 400)
@pytest.mark.parametrize(
    "run",
    [f"fixtures({5000 if SOAK else 500})", f"asyncio.run(cycles({100_000 if SOAK else 10_000}))"],
)
def test_it_stays_flat(run):
    code = f"from tests.test_leaks import *; print(json.dumps({run}))"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, cwd=CHECKOUT
    )
    assert done.returncode == 0, done.stderr[-3000:]
    before, after = json.loads(done.stdout)
    # gRPC's pools, and the fakes', size themselves; a leak of one per round would be hundreds.
    slack = {"descriptors": 8, "native threads": 12, "objects": 2000, "MiB": 10, "tasks": 2}
    if "cycles" in run and not SOAK:
        slack["MiB"] = 4  # half a KiB for each cycle must show
    slack["threads"] = 1 if run.startswith("fixtures") else 12
    assert {
        key: after[key] for key in before if after[key] > before[key] + slack.get(key, 0)
    } == {}, before
