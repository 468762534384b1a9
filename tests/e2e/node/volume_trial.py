"""One volume's time on the real node, in steps. The first step that fails ends it."""

import re
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from tests.e2e.node.real_node import NAME, ROOT, ctr, mount_points
from tests.e2e.node.volume_table import sha256

_PATIENCE = 300
"""Only a row that is wrong waits so long."""
_PAUSE = 0.4
_ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
_MOUNT = " Error: MountVolume"
_OPERATIONS = {
    **dict.fromkeys(("start", "kubelet-restart", "second-pod", "later-pod", "reboot"), _MOUNT),
    # Of a target that is left mounted, the kubelet says only that it cannot unstage.
    **dict.fromkeys(("end", "end-in-reboot"), " Error: (UnmountVolume|GetDeviceMountRefs)"),
    "unstage": " Error: UnmountDevice",
}
"""How the kubelet logs an error of the operation that each step waits for."""
_REGISTERED = '"plugin_registered": true'


class StepFailed(Exception):
    """`is_over` tells whether the step has succeeded after all."""

    def __init__(self, step, evidence, is_over=lambda: False):
        super().__init__(f"{step}: {evidence}")
        self.step, self.evidence, self.is_over = step, evidence, is_over


class VolumeTrial:
    """Its parts are called in turn once the row's objects are there: see volume_story.py."""

    def __init__(self, node, row, kubelet_log):
        self.row = row
        self.driver_output = ""
        self._cluster, self._kubelet_log = node.cluster, kubelet_log
        self._namespace = f"/api/v1/namespaces/{row.name}"
        self._pods = f"{self._namespace}/pods"
        self._uids = {}
        self._errors = []
        self._starts = defaultdict(int)
        self._written = defaultdict(str)
        """What the file of each volume should hold, by the volume's ID."""

    def begin(self):
        self._await("setup", self._registered_drivers)
        self._await("setup", lambda: self._cluster.get(self._namespace, "serviceaccounts/default"))
        if self.row.has_pv:
            claim = self._namespace, "persistentvolumeclaims/pv"
            self._await("setup", lambda: self._cluster.get(*claim)["status"]["phase"] == "Bound")
        self._create("a")
        if self.row.driver.get("attachRequired"):
            self._attach()
        self._await_start("start", "a")
        self._require_data("write", "a")
        if self.row.compares_calls:
            self._end("a")
            self.driver_output = "".join(map(_text, self._logs("csi-*")))

    def after_kubelet_restart(self):
        # A container can start only when the new kubelet has staged and published again.
        self._kill("a")
        self._use("kubelet-restart", "a")
        mounts = [each for each in mount_points() if self._uids["a"] in each]
        if len(mounts) > 1:
            raise StepFailed("one-mount", f"the target has {len(mounts)} mounts")
        self._restart_driver()
        self._create("b")
        self._use("second-pod", "b")
        self._end("a", "b")
        for name in "cd":
            self._create(name)
            self._use("later-pod", name)

    def kill_driver(self):
        [pod] = self._cluster.http.get(self._pods, params={"labelSelector": "app"}).json()["items"]
        self._kill(pod["metadata"]["name"])

    def while_down(self):
        self._cluster.delete(self._pods, "d")

    def after_reboot(self):
        self._use("reboot", "c")
        self._await("end-in-reboot", lambda: not self._cluster.get(self._pods, "d"))

    def remove(self):
        self._cluster.delete(f"/apis/apps/v1/namespaces/{self.row.name}/daemonsets", "csi")
        self._cluster.http.delete(self._pods, params={"gracePeriodSeconds": 0}).raise_for_status()

    def _create(self, name):
        spec = self.row.pod(name)["spec"] | {"nodeName": NAME}
        self._uids[name] = self._cluster.create(self._pods, name, spec=spec)["metadata"]["uid"]

    def _kill(self, pod):
        status = self._await("setup", lambda: self._running_status(pod))
        ctr("tasks", "kill", "--signal=SIGKILL", status["containerID"].rpartition("/")[2])

    def _attach(self):
        """If the row has an attacher, record what the fake's Controller service would answer."""
        name = f"csi-{sha256(f'handle{self.row.driver_name}{NAME}')}"
        self._await("setup", lambda: self._cluster.get(_ATTACHMENTS, name))
        if not self.row.has_attacher:
            # The kubelet logs nothing while it waits.
            raise StepFailed("start", "nobody attaches the volume", lambda: self._reading("a", 0))
        status = {"attached": True, "attachmentMetadata": {"node": "node-1"}}
        self._cluster.patch(_ATTACHMENTS, f"{name}/status", {"status": status})

    def _use(self, step, pod):
        self._await_start(step, pod)
        self._require_data(step, pod)

    def _await_start(self, step, pod):
        count = self._starts[pod]
        self._await(step, lambda: self._reading(pod, count))
        self._starts[pod] += 1

    def _require_data(self, step, pod):
        """The pod has read all that was written before, and its write is in the driver's data."""
        id_ = "handle" if self.row.has_pv else f"csi-{sha256(f'{self._uids[pod]}inline')}"
        self._written[id_] += "" if self.row.is_read_only else pod
        expected, read = self._written[id_], self._reading(pod, self._starts[pod] - 1)[1]
        if read != expected:
            raise StepFailed(step, f"the pod reads {read!r}, and not {expected!r}")
        file = ROOT / "plugins" / self.row.driver_name / "volumes" / id_ / "file"
        stored = file.read_text() if file.exists() else ""
        if stored != expected and "data-in-container" not in self.row.all_faults:
            raise StepFailed(step, f"the driver has {stored!r}, and not {expected!r}")

    def _restart_driver(self):
        old = self._registered_drivers()
        self._cluster.http.delete(self._pods, params={"labelSelector": "app"}).raise_for_status()
        self._await("setup", lambda: self._registered_drivers() - old)

    def _end(self, *pods):
        for name in pods:
            self._cluster.delete(self._pods, name)
        self._await("end", lambda: not any(self._cluster.get(self._pods, name) for name in pods))
        staged = ROOT / "plugins/kubernetes.io/csi" / self.row.driver_name / sha256("handle")
        self._await("unstage", lambda: not (staged / "vol_data.json").exists())

    def _await(self, step, probe):
        """Wait for a true value. The step fails if the kubelet logs the row's error twice."""
        give_up = time.monotonic() + _PATIENCE
        while not (value := probe()):
            self._errors += self._new_errors()
            expected = [each for each in self._errors if self._is_expected(each, step)]
            if len(expected) > 1:
                raise StepFailed(step, expected[-1], is_over=probe)
            assert time.monotonic() < give_up, f"{step} is undecided after {self._errors[-3:]}"
            time.sleep(_PAUSE)
        return value

    def _is_expected(self, error, step):
        patterns = _OPERATIONS.get(step), self.row.says
        return all(pattern and re.search(pattern, error) for pattern in patterns)

    def _new_errors(self):
        marks = f"/{self.row.driver_name}^", *self._uids.values()
        lines = (line for line in self._kubelet_log if line.startswith("E"))
        return [line for line in lines if any(mark in line for mark in marks)]

    def _running_status(self, pod):
        statuses = self._cluster.get(self._pods, pod)["status"].get("containerStatuses", ())
        return next((each for each in statuses if "running" in each["state"]), None)

    def _reading(self, pod, start):
        """What the pod has read at that start of its container."""
        text = "".join(_text(log) for log in self._logs(pod) if log.stem == str(start))
        return re.search(r"reads \[(.*)\]", text)

    def _registered_drivers(self):
        return {log for log in self._logs("csi-*") if _REGISTERED in _text(log)}

    def _logs(self, pod):
        with suppress(FileNotFoundError):
            return sorted(Path("/var/log/pods").glob(f"{self.row.name}_{pod}_*/*/*.log"))
        return []


def _text(log):
    with suppress(FileNotFoundError):
        return log.read_text()
    return ""
