"""How long `check` takes: beside an earlier commit of ours, and beside real kubelets."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import median

from pluginwatcher.model.release import RELEASES
from pluginwatcher.testing import PluginProcess
from tests.e2e.rig import Cluster
from tests.e2e.subjects import KubeletOf
from tests.manifests import CSI, edited
from tests.processes import start_process
from tests.scenarios import entry
from tests.support import CHECKOUT, until
from tests.volumes import persistent_volume

BASELINE = CHECKOUT / ".tools/baseline/bin/python"
"""A Python that has commit 619830e installed. `make bench` provides it."""
REPEATS = 3
NAME = "fake.csi.example.com"


def _fake(python: str | Path, kind: str = "csi") -> list[str]:
    return [str(python), "-P", "-m", "fakeplugin", kind]


def _check(python: str | Path, *words: str, manifest: str = "") -> float:
    started = time.perf_counter()
    command = [python, "-P", "-m", "pluginwatcher", "check", *words]
    subprocess.run(command, input=manifest, text=True, check=True, capture_output=True)
    return time.perf_counter() - started


def _bare(*options: str, python: str | Path = sys.executable, kind: str = "csi") -> float:
    return _check(python, *options, "--", *_fake(python, kind), "--root-dir={root}")


def _from_manifest(*options: str) -> float:
    flags = "- --name=disk.example.com\n            - --route=none\n            - --root-dir=/tmp"
    manifest = edited(CSI, "- --drivername=disk.example.com", flags)
    volume = persistent_volume(csi={"driver": "disk.example.com"})
    manifest += f"---\n{json.dumps(volume)}"
    program = f"--exec=driver={shlex.join(_fake(sys.executable))}"
    return _check(sys.executable, "-f", "-", program, *options, manifest=manifest)


def _on_real_kubelets(versions: Sequence[str]) -> float:
    """Start an API server, and each kubelet in turn, and take the fake through its lifecycles."""
    started = time.perf_counter()
    with closing(Cluster(audit=False)) as cluster:
        for version in versions:
            with closing(KubeletOf(cluster, RELEASES[version])) as kubelet:
                _lifecycles(kubelet)
    return time.perf_counter() - started


def _lifecycles(kubelet: KubeletOf) -> None:
    def start() -> PluginProcess:
        return start_process([*_fake(sys.executable), "--root-dir={root}"], kubelet.root)

    def hears(process: PluginProcess, count: int = 1) -> PluginProcess:
        until(lambda: process.output.count('"plugin_registered": true') >= count)
        kubelet.holds(NAME, entry("node-1"))
        return process

    plugin = hears(start())
    kubelet.restart()
    hears(plugin, 2).stop()
    kubelet.holds(NAME, {})
    hears(start()).kill()
    hears(start()).stop()
    kubelet.kill()
    plugin = start()
    until((socket := kubelet.root / f"plugins_registry/{NAME}-reg.sock").exists)
    kubelet.start()
    hears(plugin)
    socket.unlink()
    hears(plugin, 2)
    successor = hears(start())
    plugin.stop()
    successor.stop()


def print_table() -> None:
    """The measures take turns, so that all meet the same machine."""
    measures = {
        "The fake CSI driver, at commit 619830e": lambda: _bare(python=BASELINE),
        "The fake CSI driver": _bare,
        "The same with `--isolate`": lambda: _bare("--isolate"),
        "The same from a manifest, with both stock sidecars, as far as a pod": _from_manifest,
        "The same with `--until recover`": lambda: _from_manifest("--until=recover"),
        "The command on 1.31 to 1.34": lambda: _bare("--kubelet-version=1.31-1.34"),
        "The same with `--kubelet-version all`": lambda: _bare("--kubelet-version=all"),
        "The fake DRA driver with `--isolate`": lambda: _bare("--isolate", kind="dra"),
        "The same with `--allocate`": lambda: _bare("--isolate", "--allocate", kind="dra"),
    }
    rounds = [[measure() for measure in measures.values()] for _ in range(REPEATS)]
    figures = dict(zip(measures, map(median, zip(*rounds, strict=True)), strict=True))
    real = [each.version for each in RELEASES.values() if each.evidence == "the real kubelet"]
    figures["The CSI driver's lifecycles on real kubelets 1.31 to 1.34"] = _on_real_kubelets(real)
    print("| A full `check` of | Time |\n|---|---|")
    for title, seconds in figures.items():
        print(f"| {title} | {seconds:.1f} s |")
    print(flush=True)
