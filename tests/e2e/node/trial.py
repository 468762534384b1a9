"""One row's time on the real node: it is applied, watched until it is decided, and removed."""

import json
import time
from contextlib import ExitStack
from pathlib import Path

from tests.e2e.node.evidence import Evidence, unmet, works
from tests.e2e.node.real_node import NAME, ctr
from tests.e2e.rig import CSINODES, NODES

_PATIENCE = 180
"""Only a row that is wrong waits so long."""
_PAUSE = 0.7


class Trial:
    def __init__(self, cluster, row):
        self._cluster, self._row = cluster, row
        self._pods = f"/api/v1/namespaces/{row.name}/pods"
        kind = row.documents[-1]["kind"].lower()
        self._workloads = f"/apis/apps/v1/namespaces/{row.name}/{kind}s"
        self._stack = ExitStack()
        self._logs = {}
        self._output = ""

    def run(self):
        """The last evidence."""
        row = self._row
        with self._stack:
            self._stack.callback(self._cluster.delete, self._workloads, "plugin")
            words = "apply", f"--namespace={row.name}", "--filename=-"
            self._output = self._cluster.kubectl(*words, input=row.manifest, may_fail=True).stderr
            if row.then:
                if not works(seen := self._watch(works)):
                    raise AssertionError(f"it did not work before {row.then}: {seen}")
                getattr(self, f"_{row.then}")(*self._cluster.get(self._pods)["items"])
            is_sound = not (row.fails or row.then)
            return self._watch(lambda seen: not unmet(row, seen) or (is_sound and seen.restarts))

    def _sigkill(self, pod):
        container = pod["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        ctr("tasks", "kill", "--signal=SIGKILL", container)

    def _sigterm(self, pod):
        self._cluster.delete(self._pods, pod["metadata"]["name"])

    def _upgrade(self, _):
        template = {"metadata": {"annotations": {"example.com/revision": "2"}}}
        self._cluster.patch(self._workloads, "plugin", {"spec": {"template": template}})

    def _watch(self, is_decided):
        give_up = time.monotonic() + _PATIENCE
        while not is_decided(seen := self._look()) and time.monotonic() < give_up:
            time.sleep(_PAUSE)
        return seen

    def _look(self):
        # The text is read first, so that the states are at least as new as what it tells of.
        lines = [self._output, *self._events(), *self._log_lines()]
        pods = [each["status"] for each in self._cluster.get(self._pods)["items"]]
        main = [each for pod in pods for each in pod.get("containerStatuses", ())]
        containers = main + [each for pod in pods for each in pod.get("initContainerStatuses", ())]
        lines += [f"{each['name']} is {json.dumps(each['state'])}" for each in containers]
        if not pods and (workload := self._cluster.get(self._workloads, "plugin")):
            status = workload["status"] if "observedGeneration" in workload["status"] else {}
            lines.append(f"pods desired: {status.get('desiredNumberScheduled')}")
        return Evidence(
            pods=len(pods),
            have_all_started=bool(main) and all("containerID" in each for each in main),
            is_ready=bool(main) and all(each["ready"] for each in main),
            restarts=sum(each["restartCount"] for each in containers),
            is_registered=self._is_registered(),
            text="\n".join(lines),
        )

    def _events(self):
        events = self._cluster.get(f"/api/v1/namespaces/{self._row.name}/events")["items"]
        return [f"{each['reason']}: {each['message']}" for each in events]

    def _log_lines(self):
        """The files are held open, since the kubelet deletes them with their pod."""
        for path in set(Path("/var/log/pods").glob(f"{self._row.name}_*/*/*.log")) - {*self._logs}:
            try:
                self._logs[path] = self._stack.enter_context(path.open(errors="replace"))
            except FileNotFoundError:
                continue
        for path, log in sorted(self._logs.items()):
            log.seek(0)
            for line in log:
                yield f"{path.parent.name}/{path.stem}: {line.split(' ', 3)[-1].rstrip()}"

    def _is_registered(self):
        if self._row.base == "csi":
            drivers = self._cluster.get(CSINODES, NAME)["spec"]["drivers"] or ()
            return any(each["name"] == f"{self._row.name}.example.com" for each in drivers)
        allocatable = self._cluster.get(NODES, NAME)["status"]["allocatable"]
        return allocatable.get(f"example.com/{self._row.name}") == "2"
