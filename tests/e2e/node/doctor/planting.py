"""Takes the steps of several plants side by side, each as soon as the node is ready for it."""

import json
import os
import re
import subprocess
import time

from tests.e2e.node.doctor import objects
from tests.e2e.node.doctor.shown import Shown
from tests.e2e.node.real_node import NAME, ctr

_PATIENCE = 600
"""Only a plant that is wrong waits so long."""
_PAUSE = 0.7


class Planting:
    """One plant's steps. `see` waits for patterns in what is `Shown`. Each other is a method."""

    def __init__(self, node, plant, steps, documents):
        """What is to be applied is added to `documents`, since one kubectl does for all plants."""
        self.plant, self.steps = plant, list(steps)
        self._node, self._documents = node, documents
        self._shown = None

    def advance(self, shown):
        self._shown = shown
        while self.steps:
            [(kind, value)] = self.steps[0].items()
            value = self._named(value)
            if kind == "see" and not self._sees(value):
                return
            del self.steps[0]
            if kind != "see":
                getattr(self, f"_{kind}")(value)
                return

    def _sees(self, patterns):
        text = self._shown.text(self.plant.name)
        patterns = [patterns] if isinstance(patterns, str) else patterns
        return all(re.search(each, text, re.MULTILINE) for each in patterns)

    def _plugin(self, fields):
        self._documents += self.plant.plugin(fields).documents

    def _user(self, fields):
        self._apply(objects.user(**fields))

    def _debugger(self, _):
        self._apply(objects.debugger())

    def _apply(self, documents):
        self._documents += self._named(documents)

    def _run(self, script):
        """A shell script, in which kubectl is the administrator's, in the plant's namespace."""
        cluster = self._node.cluster
        flags = f"--kubeconfig={cluster.kubeconfig()} --cache-dir={cluster.directory}/cache"
        kubectl = f'kubectl() {{ command kubectl {flags} --namespace={self.plant.name} "$@"; }}'
        command = ["sh", "-ec", f"{kubectl}\n{script}"]
        done = subprocess.run(command, capture_output=True, env=os.environ | {"NODE": NAME})
        assert done.returncode == 0, f"{self.plant.name}: {script}: {done.stderr}"

    def _signal(self, signals):
        """Signals, by container."""
        for pod in self._shown.pods(self.plant.name):
            for each in pod["status"]["containerStatuses"]:
                if signal := signals.get(each["name"]):
                    id_ = each["containerID"].rpartition("/")[2]
                    ctr("tasks", "kill", f"--signal={signal}", id_)

    def _call(self, method):
        """A method of `Node`."""
        getattr(self._node, method)()

    def _named(self, value):
        return json.loads(json.dumps(value).replace("<row>", self.plant.name))


def take_steps(node, steps_by_plant):
    """`steps_by_plant` has pairs. Returns when each plant's last step has been taken."""
    documents, give_up = [], time.monotonic() + _PATIENCE
    going = [Planting(node, plant, steps, documents) for plant, steps in steps_by_plant]
    while going := [each for each in going if each.steps]:
        shown = Shown(node.cluster)
        assert time.monotonic() < give_up, "\n\n".join(
            f"{each.plant.name} waits at {each.steps[0]}:\n{shown.text(each.plant.name)}"
            for each in going
        )
        for each in going:
            each.advance(shown)
        if documents:
            words = "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-"
            node.cluster.kubectl(*words, input="\n".join(map(json.dumps, documents)))
            documents.clear()
        else:
            time.sleep(_PAUSE)
