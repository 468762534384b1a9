"""Runs the measurements and prints them as Markdown. With --plot FILE, it draws the ratios too."""

import argparse
import asyncio
import resource
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from statistics import median

from benchmarks import all_nodes, baseline, checks, dead_sockets, images, measures, real_node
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
# Each figure's title and unit.
COMPARED = {
    "device median": ("One device plugin, median", "ms"),
    "device p99": ("One device plugin, p99", "ms"),
    "csi median": ("One CSI driver, stored, median", "ms"),
    "csi p99": ("One CSI driver, stored, p99", "ms"),
    "beside hung": ("One device plugin while 200 hang, median", "ms"),
    "100 csi": ("100 CSI drivers at once", "s"),
    "100 device": ("100 device plugins at once", "s"),
    "1000 device": ("1,000 device plugins at once", "s"),
    "1000 device stored": ("The same, until the Node has all their devices", "s"),
    "100 device memory": ("Memory added by 100 device plugins", "MiB"),
    "1000 device memory": ("Memory added by 1,000 device plugins", "MiB"),
    "idle cpu": ("Idle CPU, 10 plugins", "% of a core"),
    "idle memory": ("Idle memory, 10 plugins", "MiB"),
}
PLOTTED = ("device median", "csi median", "100 csi", "1000 device", "idle cpu", "idle memory")
TOOLS = {
    "check socket": ("`check --socket` on a healthy plugin", "s"),
    "doctor": ("`doctor` with no API server", "s"),
    "fixture": ("A fixture with one registration, set-up to clean-up", "ms"),
}


SUBJECTS = (subjects.Kubelet, baseline.BaselineWatcher, subjects.Watcher)
Comparison = dict[str, tuple[float, ...]]
"""Each figure, for each of the subjects."""


async def compare(names: list[str]) -> Comparison:
    """The subjects take turns, so that all meet the same machine."""
    samples: dict[tuple[str, type], list[float]] = defaultdict(list)
    with closing(Cluster(audit=False)) as cluster:
        for measure, repeats in (RUNS[name] for name in names):
            for subject in SUBJECTS * repeats:
                with closing(subject(cluster)) as watcher:
                    await asyncio.sleep(2)
                    for key, value in (await measure(watcher)).items():
                        samples[key, subject].append(value)
    keys = [key for key in COMPARED if (key, subjects.Kubelet) in samples]
    return {key: tuple(median(samples[key, each]) for each in SUBJECTS) for key in keys}


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"


def print_comparison(figures: Comparison) -> None:
    print(f"| Measure | Kubelet | At {baseline.COMMIT} | Now | Ratio |\n|---|---|---|---|---|")
    for key, values in figures.items():
        title, unit = COMPARED[key]
        cells = [title, *(f"{_number(each)} {unit}" for each in values)]
        print("|", " | ".join([*cells, f"{values[0] / values[-1]:.1f}x"]), "|")


def plot(figures: Comparison, path: str) -> None:
    from matplotlib.figure import Figure

    keys = [key for key in reversed(PLOTTED) if key in figures]
    titles = [COMPARED[key][0] for key in keys]
    ratios = [figures[key][0] / figures[key][-1] for key in keys]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(titles, [ratio - 1 for ratio in ratios], left=1, color="#3572a5")
    axes.bar_label(bars, [f"{ratio:.1f}x" for ratio in ratios], padding=4)
    axes.set(
        xscale="log", xlim=(0.8, 3 * max(ratios)), xlabel="The kubelet's figure divided by ours"
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [*RUNS, "tools", "checks", "real-node", "images", "dead", "all-nodes"]
    parser.add_argument("--only", action="append", choices=everything)
    parser.add_argument(
        "--driver",
        action="append",
        default=[],
        metavar="ARGUMENTS",
        help="time only `check` with these arguments, such as for a real driver",
    )
    parser.add_argument("--plot", metavar="FILE")
    arguments = parser.parse_args()
    chosen = ["checks"] if arguments.driver else arguments.only or everything
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    if "tools" in chosen:
        print("| Measure | Median |\n|---|---|")
        for key, value in measures.tools().items():
            print(f"| {TOOLS[key][0]} | {_number(value)} {TOOLS[key][1]} |")
        print(flush=True)
    if "checks" in chosen:
        checks.print_table(arguments.driver)
    if "real-node" in chosen:
        real_node.print_table()
    if "images" in chosen:
        images.print_table()
    if "all-nodes" in chosen:
        all_nodes.print_table()
    if "dead" in chosen:
        asyncio.run(dead_sockets.print_table())
    if names := [name for name in chosen if name in RUNS]:
        figures = asyncio.run(compare(names))
        print_comparison(figures)
        if arguments.plot:
            plot(figures, arguments.plot)


if __name__ == "__main__":
    main()
