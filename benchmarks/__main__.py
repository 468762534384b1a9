"""Runs the measurements and prints them as Markdown. With --plot FILE, it draws the ratios too."""

import argparse
import asyncio
import resource
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks import measures
from benchmarks.measures import Figures, Watcher
from tests.e2e import subjects
from tests.e2e.rig import Cluster

# Each measurement, and how many times it is made.
RUNS: dict[str, tuple[Callable[[Watcher], Awaitable[Figures]], int]] = {
    "device": (partial(measures.latency, kind="device"), 1),
    "csi": (partial(measures.latency, kind="csi"), 1),
    "csi-burst": (partial(measures.burst, kind="csi", count=100), 3),
    "small-burst": (partial(measures.burst, kind="device", count=100), 3),
    "big-burst": (partial(measures.burst, kind="device", count=1000), 3),
    "hung": (measures.beside_hung, 1),
    "idle": (measures.idle, 1),
}
# Each figure's title and unit, and the ratio that it must reach.
COMPARED = {
    "device median": ("One device plugin, median", "ms", 50),
    "device p99": ("One device plugin, p99", "ms", None),
    "csi median": ("One CSI driver, stored, median", "ms", 10),
    "csi p99": ("One CSI driver, stored, p99", "ms", None),
    "beside hung": ("One device plugin while 200 hang, median", "ms", None),
    "100 csi": ("100 CSI drivers at once", "s", 8),
    "100 device": ("100 device plugins at once", "s", None),
    "1000 device": ("1,000 device plugins at once", "s", 1),
    "1000 device stored": ("The same, until the Node has all their devices", "s", None),
    "100 device memory": ("Memory added by 100 device plugins", "MiB", None),
    "1000 device memory": ("Memory added by 1,000 device plugins", "MiB", None),
    "idle cpu": ("Idle CPU, 10 plugins", "% of a core", 4),
    "idle memory": ("Idle memory, 10 plugins", "MiB", 1),
}
TOOLS = {
    "check socket": ("`check --socket` on a healthy plugin", "s"),
    "check full": ("`check` in full on the fake CSI plugin", "s"),
    "doctor": ("`doctor` with no API server", "s"),
    "fixture": ("A fixture with one registration, set-up to clean-up", "ms"),
}


async def compare(names: list[str]) -> dict[str, tuple[float, float]]:
    """The kubelet's figure and ours. They take turns, so that both meet the same machine."""
    samples: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with closing(Cluster(audit=False)) as cluster:
        for measure, repeats in (RUNS[name] for name in names):
            for subject in [subjects.Kubelet, subjects.Watcher] * repeats:
                with closing(subject(cluster)) as watcher:
                    await asyncio.sleep(2)
                    for key, value in (await measure(watcher)).items():
                        samples[key, watcher.is_kubelet].append(value)
    keys = [key for key in COMPARED if (key, True) in samples]
    return {key: (median(samples[key, True]), median(samples[key, False])) for key in keys}


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def print_comparison(figures: dict[str, tuple[float, float]]) -> None:
    print("| Measure | Kubelet | pluginwatcher | Ratio | Target |\n|---|---|---|---|---|")
    for key, (theirs, ours) in figures.items():
        title, unit, target = COMPARED[key]
        goal = f"{target}x, {'met' if theirs / ours >= target else 'MISSED'}" if target else ""
        cells = [title, f"{_number(theirs)} {unit}", f"{_number(ours)} {unit}"]
        print("|", " | ".join([*cells, f"{theirs / ours:.1f}x", goal]), "|")


def plot(figures: dict[str, tuple[float, float]], path: str) -> None:
    from matplotlib.figure import Figure

    rows = [(COMPARED[key], a / b) for key, (a, b) in figures.items() if COMPARED[key][2]][::-1]
    titles, ratios = [row[0][0] for row in rows], [row[1] for row in rows]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, color="#3572a5")
    axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=4)
    axes.scatter(
        [row[0][2] for row in rows],
        titles,
        marker="|",
        s=400,
        color="#e07b00",
        label="target",
        zorder=3,
    )
    axes.set(
        xscale="log", xlim=(0.8, 3 * max(ratios)), xlabel="The kubelet's figure divided by ours"
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=[*RUNS, "tools"])
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    chosen = arguments.only or [*RUNS, "tools"]
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if "tools" in chosen:
        print("| Measure | Median |\n|---|---|")
        for key, value in measures.tools().items():
            print(f"| {TOOLS[key][0]} | {_number(value)} {TOOLS[key][1]} |")
        print(flush=True)
    if names := [name for name in chosen if name in RUNS]:
        figures = asyncio.run(compare(names))
        print_comparison(figures)
        if arguments.plot:
            plot(figures, arguments.plot)


if __name__ == "__main__":
    main()
