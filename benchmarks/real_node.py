"""How long a whole real node takes to judge one manifest and its image, and how long we take.

The node's part needs a jail of its own: scripts/jail.sh --node python -m benchmarks.real_node
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.checks import REPEATS, seconds_of
from tests.e2e.node.images import archive
from tests.e2e.node.real_node import NAME, ROOT, Node, real_node
from tests.e2e.node.volume_table import POD_IMAGE, VOLUME_ROWS
from tests.e2e.node.volume_trial import VolumeTrial
from tests.e2e.rig import CSINODES
from tests.support import CHECKOUT, until

ROW = VOLUME_ROWS["staged"]
GOALS = [
    ("From nothing until the CSINode has the driver", "registered", ["--until=register"]),
    ("The same, with `--settle 0`", "registered", ["--until=register", "--settle=0"]),
    ("Until a pod has written to its volume", "written", ["--only=volume-publish"]),
    ("Every scenario", "done", []),
]
"""Each title, the point that the node reaches, and the options of the check that goes as far."""


def _node_seconds() -> dict[str, float]:
    images = [POD_IMAGE, ROW.image]
    archive(images)  # this builds the layers, which is no part of the measure
    started, marks = time.perf_counter(), {}
    with real_node(images) as node, node.kubelet_log.open(errors="replace") as log:
        node.cluster.kubectl("create", "--filename=-", input=ROW.plugin.manifest)
        until(lambda: node.cluster.get(CSINODES, NAME)["spec"]["drivers"], timeout=120)
        marks["registered"] = time.perf_counter()
        (trial := VolumeTrial(node, ROW, log)).begin()
        marks["written"] = time.perf_counter()
        _scenarios(node, trial)
        marks["done"] = time.perf_counter()
    return {point: reached - started for point, reached in marks.items()}


def _scenarios(node: Node, trial: VolumeTrial) -> None:
    """All those of `check` but `refusal`, which a real kubelet cannot be told to stage."""

    def registrations() -> int:
        logs = Path("/var/log/pods").glob(f"{ROW.name}_csi-*/*/*.log")
        return sum(each.read_text().count('"plugin_registered": true') for each in logs)

    def until_registered_again(before: int) -> None:
        until(lambda: registrations() > before, timeout=120)

    before, [socket] = registrations(), (ROOT / "plugins_registry").glob("*.sock")
    socket.unlink()
    until_registered_again(before)
    trial.kill_driver()
    until_registered_again(before + 1)
    node.stop_kubelet()
    node.start_kubelet()
    trial.after_kubelet_restart()
    node.power_off()
    trial.while_down()
    node.start_kubelet()
    trial.after_reboot()


def _our_seconds(directory: Path, options: list[str]) -> float:
    image = f"--image=fake={directory}/image.tar"
    words = "check", "--filename=-", f"--namespace={ROW.name}", "--kubelet-version=1.34", image
    return seconds_of(sys.executable, *words, *options, manifest=ROW.manifest)


def print_table() -> None:
    command = CHECKOUT / "scripts/jail.sh", "--node", sys.executable, "-m", __name__
    rounds = [json.loads(subprocess.check_output(command, cwd=CHECKOUT)) for _ in range(REPEATS)]
    print("| One manifest and image, on 1.34 | A real node | `check` | Ratio |\n|---|---|---|---|")
    with TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name
        Path(name, "image.tar").write_bytes(archive([ROW.image]))
        for goal, point, options in GOALS:
            theirs = median(each[point] for each in rounds)
            ours = median(_our_seconds(Path(name), options) for _ in range(REPEATS))
            print(f"| {goal} | {theirs:.1f} s | {ours:.1f} s | {theirs / ours:.1f}x |")
    print(flush=True)


if __name__ == "__main__":
    print(json.dumps(_node_seconds()))
