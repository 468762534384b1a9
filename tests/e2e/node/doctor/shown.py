"""What the node shows at one moment, as a text for each plant. `doctor` has no part in it."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from tests.e2e.node.real_node import NAME
from tests.e2e.rig import CSINODES, NODES, SLICES

_SETTLED = 32
"""For the first 30 s of a container, `doctor` gives its plugin time to register."""


class Shown:
    def __init__(self, cluster):
        self._now = datetime.now(UTC)
        self._events = cluster.get("/api/v1/events")["items"]
        self._pods = cluster.get("/api/v1/pods")["items"]
        self._slices = [each["spec"] for each in cluster.get(SLICES)["items"]]
        self._attachments = cluster.get("/apis/storage.k8s.io/v1/volumeattachments")["items"]
        self._node = cluster.get(NODES, NAME)
        self._csinode = cluster.get(CSINODES, NAME)

    def pods(self, plant):
        return [each for each in self._pods if each["metadata"]["namespace"] == plant]

    def text(self, plant):
        parts = self._node_lines, self._plugin_lines, self._pod_lines, self._event_lines, _log_lines
        return "\n".join(line for part in parts for line in part(plant))

    def _node_lines(self, _):
        for each in self._node["status"]["conditions"]:
            yield f"node {each['type']}={each['status']}: {each['message']}"
        yield f"taints: {[each['key'] for each in self._node['spec'].get('taints', ())]}"
        yield f"CSINode: {self._csinode and [each['name'] for each in self._drivers]}"
        status = self._node["status"]
        for name, capacity in status["capacity"].items():
            yield f"{name} has {status['allocatable'].get(name)} of {capacity}"
        for each in self._slices:
            yield f"{each['driver']} has a slice of {len(each.get('devices') or ())}"

    @property
    def _drivers(self):
        return (self._csinode and self._csinode["spec"]["drivers"]) or ()

    def _plugin_lines(self, plant):
        driver = f"{plant}.example.com"
        yield "in the CSINode" if any(d["name"] == driver for d in self._drivers) else "unlisted"
        for each in self._attachments:
            if each["spec"]["attacher"] == driver:
                yield "a VolumeAttachment"

    def _pod_lines(self, plant):
        yield f"pods: {len(self.pods(plant))}"
        for pod in self.pods(plant):
            status, name = pod["status"], pod["metadata"]["name"]
            yield f"pod {name} is {status['phase']} {status.get('reason', '')}"
            yield f"pod on {pod['spec'].get('nodeName')}"
            for each in status.get("containerStatuses", ()):
                yield f"{each['name']} is {json.dumps(each['state'])}"
                yield f"{each['name']} has restarted {each['restartCount']} times"
                yield f"{each['name']} is {'ready' if each['ready'] else 'not ready'}"
                if started := each["state"].get("running", {}).get("startedAt"):
                    age = self._now - datetime.fromisoformat(started)
                    yield f"{each['name']} is {'settled' if age.seconds > _SETTLED else 'new'}"

    def _event_lines(self, plant):
        for each in self._events:
            if each["metadata"]["namespace"] == plant:
                yield f"{each['reason']} x{each.get('count', 1)}: {each['message']}"


def _log_lines(plant):
    """As CONTAINER/RESTARTS: LINE. The kubelet may delete a log at any time."""
    with suppress(FileNotFoundError):
        for path in sorted(Path("/var/log/pods").glob(f"{plant}_*/*/*.log")):
            for line in path.read_text(errors="replace").splitlines():
                yield f"{path.parent.name}/{path.stem}: {line.split(' ', 3)[-1]}"
