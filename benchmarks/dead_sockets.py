"""What dead sockets in the registry cost the daemon, and a plugin that comes after them."""

import asyncio
import socket
import subprocess
import sys
from pathlib import Path

from benchmarks.measures import cpu_seconds
from benchmarks.plugins import register, staged
from pluginwatcher.host.layout import private_root

SETTLE_SECONDS, IDLE_SECONDS = 12, 10


async def measure(count: int, version: str | None) -> tuple[float, float, float]:
    """The slowest newcomer's wait and our CPU time during one, in ms; and our idle % of a core.

    The first comes right behind the dead sockets, and the others while we poll and report those.
    """
    with private_root() as directory:
        words = ["run", f"--root-dir={directory}"]
        words += [f"--kubelet-version={version}"] if version else []
        daemon = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "pluginwatcher", *words, stderr=subprocess.DEVNULL
        )
        try:
            return await _beside(count, Path(directory), daemon.pid)
        finally:
            daemon.terminate()
            await daemon.wait()


async def _beside(count: int, root: Path, pid: int) -> tuple[float, float, float]:
    while not (root / "pluginwatcher.sock").exists():
        await asyncio.sleep(0.1)
    waits, costs = [], []
    async with staged(root, "device", 1 + 10 * SETTLE_SECONDS) as (first, *plugins):
        await register([first])
        for number in range(count):
            with socket.socket(socket.AF_UNIX) as dead:
                dead.bind(str(root / f"plugins_registry/dead-{number}.sock"))
        for plugin in plugins:
            before = cpu_seconds(pid)
            waits.append(await register([plugin]))
            costs.append(cpu_seconds(pid) - before)
            await asyncio.sleep(0.1)
            await plugin.close()
    await asyncio.sleep(1)
    before = cpu_seconds(pid)
    await asyncio.sleep(IDLE_SECONDS)
    idle = (cpu_seconds(pid) - before) / IDLE_SECONDS
    return 1000 * max(waits), 1000 * max(costs), 100 * idle


async def print_table() -> None:
    print("| Dead sockets | As | Slowest newcomer | Our CPU in one | Idle CPU |")
    print("|---|---|---|---|---|")
    for count in (1000, 4000):
        for version in (None, "1.34"):
            wait, cost, idle = await measure(count, version)
            cells = [f"{count:,}", version or "default", f"{wait:.0f} ms", f"{cost:.0f} ms"]
            cells += [f"{idle:.2f}% of a core"]
            print("|", " | ".join(cells), "|", flush=True)
    print()
