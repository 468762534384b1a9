"""Makes the plants on a real node, phase by phase, and runs `doctor` in each view.

scripts/jail.sh --node python -m tests.e2e.node.doctor.story DIRECTORY

DIRECTORY gets each run's evidence as PHASE.VIEW.json.gz, and its result as PHASE.VIEW.result.
"""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.e2e.node.doctor.objects import POD_IMAGE
from tests.e2e.node.doctor.planting import take_steps
from tests.e2e.node.doctor.shown import Shown
from tests.e2e.node.doctor.table import PHASES, PLANTS, VIEWS, new_in, present_in, views_of
from tests.e2e.node.real_node import NAME, real_node
from tests.support import PLUGINWATCHER

_AT_ONCE = 2


def command(cluster, phase, view, evidence):
    tags, plants = VIEWS[view], present_in(phase)
    kubeconfig = cluster.kubeconfig("admin" if "admin" in tags else f"system:node:{NAME}")
    words = [*PLUGINWATCHER, "doctor", "--format=json", f"--kubeconfig={kubeconfig}"]
    words += ["--all-nodes"] if "cluster" in tags else [f for each in plants for f in each.flags]
    words += ["--claims"] if "admin" in tags else []
    words += [f"--expect={each.expect}" for each in plants if each.expect and "expect" in tags]
    if view != "debug-pod":
        return [*words, f"--save={evidence}"]
    # Unlike `kubectl exec`, this also works while the runtime or the kubelet is down.
    pid = re.search(r"pid (\d+)", Shown(cluster).text("node-debugger"))[1]
    enter = "nsenter", f"--target={pid}", "--mount", "--root", "--wd"
    return [*enter, *words, "--host-root=/host", f"--save=/host{evidence}"]


def look(cluster, phase, directory):
    def run(view):
        words = command(cluster, phase, view, directory / f"{phase}.{view}.json.gz")
        done = subprocess.run(words, capture_output=True, text=True, timeout=300)
        result = {"status": done.returncode, "stdout": done.stdout, "stderr": done.stderr}
        (directory / f"{phase}.{view}.result").write_text(json.dumps(result))

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        list(pool.map(run, views_of(phase)))


def tell(node, directory):
    for phase in PHASES:
        print(f"planting {phase}", flush=True)
        take_steps(node, [(plant, plant.steps) for plant in new_in(phase)])
        look(node.cluster, phase, directory)
        take_steps(node, [(plant, plant.undo) for plant in new_in(phase)])


if __name__ == "__main__":
    images = [POD_IMAGE, *(image for plant in PLANTS.values() for image in plant.images)]
    with real_node(images) as running:
        tell(running, Path(sys.argv[1]).resolve())
