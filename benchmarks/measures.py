"""The measurements. Each that compares gets a freshly started watcher and a new Node."""

import asyncio
import random
import subprocess
import sys
import time
from pathlib import Path
from statistics import median, quantiles
from typing import Any, Protocol

from benchmarks.plugins import hanging, register, staged
from fakeplugin import FakePlugin
from pluginwatcher.host.layout import private_root
from pluginwatcher.testing import SyncKubelet

Figures = dict[str, float]
IDLE_SECONDS = 30


class Watcher(Protocol):
    root: Path
    pid: int
    is_kubelet: bool

    def node(self) -> dict[str, Any]: ...


def _resources(watcher: Watcher) -> int:
    allocatable = watcher.node()["status"].get("allocatable", {})
    return sum(name.startswith("example.com/") and n == "2" for name, n in allocatable.items())


def cpu_seconds(pid: int) -> float:
    """The process's CPU clock, which counts nanoseconds and includes ended threads."""
    return time.clock_gettime((~pid << 3) | 2)


def _mib(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


async def _one_at_a_time(watcher: Watcher, kind: str, count: int) -> list[float]:
    """In ms. Arrivals fall at random within the kubelet's one-second cycle."""
    rng, times = random.Random(0), []
    async with staged(watcher.root, kind, count) as plugins:
        for plugin in plugins:
            await asyncio.sleep(0.05 + rng.random() * (1 if watcher.is_kubelet else 0.05))
            times.append(1000 * await register([plugin]))
    return times


async def latency(watcher: Watcher, kind: str) -> Figures:
    times = await _one_at_a_time(watcher, kind, 100)
    return {
        f"{kind} median": median(times),
        f"{kind} p99": quantiles(times, n=100, method="inclusive")[98],
    }


async def beside_hung(watcher: Watcher) -> Figures:
    async with hanging(watcher.root, 200):
        return {"beside hung": median(await _one_at_a_time(watcher, "device", 20))}


async def burst(watcher: Watcher, kind: str, count: int) -> Figures:
    async with staged(watcher.root, kind, count) as plugins:
        await asyncio.sleep(1 + random.random())
        before = _mib(watcher.pid)
        started = time.perf_counter()
        seconds = await register(plugins)
        while kind == "device" and await asyncio.to_thread(_resources, watcher) < count:
            await asyncio.sleep(0.1)
        stored = time.perf_counter() - started
        await asyncio.sleep(2)
        return {
            f"{count} {kind}": seconds,
            f"{count} {kind} stored": stored,
            f"{count} {kind} memory": _mib(watcher.pid) - before,
        }


async def idle(watcher: Watcher) -> Figures:
    async with staged(watcher.root, "device", 10) as plugins:
        await register(plugins)
        await asyncio.sleep(5)
        before = cpu_seconds(watcher.pid)
        await asyncio.sleep(IDLE_SECONDS)
        share = (cpu_seconds(watcher.pid) - before) / IDLE_SECONDS
        return {"idle cpu": 100 * share, "idle memory": _mib(watcher.pid)}


def tools() -> Figures:
    """What has no counterpart in a kubelet."""

    def command(*words: object) -> float:
        started = time.perf_counter()
        full = [sys.executable, "-m", "pluginwatcher", *map(str, words)]
        subprocess.run(full, check=True, capture_output=True)
        return time.perf_counter() - started

    def fixture() -> float:
        started = time.perf_counter()
        with SyncKubelet() as kubelet:
            kubelet.wait_registered(kubelet.start_fake("csi").name)
        return 1000 * (time.perf_counter() - started)

    with private_root() as root, FakePlugin("csi", root) as plugin:
        return {
            "check socket": median(command("check", "--socket", plugin.socket) for _ in range(5)),
            "doctor": median(command("doctor", "--root-dir", root) for _ in range(5)),
            "fixture": median(fixture() for _ in range(100)),
        }
