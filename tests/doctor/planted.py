"""Builds the evidence of a cluster from API objects, as the collector would, with no server."""

import copy
from datetime import UTC, datetime, timedelta

import yaml

from pluginwatcher.doctor.collect.workloads import Workloads
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.evidence.nodes import CsiNodeSummary, NodeSummary
from pluginwatcher.doctor.rules.cluster.diagnosis import judge_cluster
from pluginwatcher.doctor.rules.cluster.inventory import Inventory
from pluginwatcher.doctor.rules.cluster.lint import lint_findings
from pluginwatcher.doctor.rules.refusals import telling_lines

NOW = datetime(2026, 1, 1, 12, tzinfo=UTC)
LISTS = frozenset(
    ["Nodes", "CSINodes", "CSIDrivers", "ResourceSlices", "DaemonSets", "Pods", "Events"]
)


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def looping(status=1, lasted=1, restarts=5, reason="Error", message=""):
    run = {"exitCode": status, "reason": reason, "message": message}
    run |= {"startedAt": ago(lasted + 8), "finishedAt": ago(8)}
    state = {"waiting": {"reason": "CrashLoopBackOff"}}
    return {"restartCount": restarts, "state": state, "lastState": {"terminated": run}}


def waiting(reason, message=""):
    return {"state": {"waiting": {"reason": reason, "message": message}}}


class Planted:
    def __init__(self, read=LISTS, **fields):
        self._fields, self._daemonsets, self._pods = {"read": read, **fields}, [], []
        self.nodes, self.csinodes, self.logs, self.warnings = {}, {}, {}, {}

    def node(self, name, *drivers, **fields):
        usual = {"uid": name, "ready": "True", "has_attach_annotation": True}
        usual |= {"kubelet_version": "v1.34.3", "labels": {"kubernetes.io/os": "linux"}}
        self.nodes[name] = NodeSummary(name, **usual | fields)
        self.csinodes[name] = CsiNodeSummary(dict.fromkeys(drivers, name), (name,))

    def daemonset(self, manifest):
        source = next(yaml.safe_load_all(manifest))
        source["metadata"] |= {"namespace": "plugins", "generation": 1, "uid": "1"}
        self._daemonsets.append(source)

    def pod(self, manifest, node, *, generation=1, status=(), logs=(), **containers):
        """Each container runs, unless its status is given by its name. Returns the pod's name."""
        source = next(yaml.safe_load_all(manifest))
        owner, spec = source["metadata"]["name"], source["spec"]["template"]["spec"]
        name, running = f"{owner}-{node}", {"state": {"running": {"startedAt": ago(3600)}}}
        metadata = {"name": name, "namespace": "plugins", "uid": name}
        metadata["ownerReferences"] = [{"kind": "DaemonSet", "name": owner}]
        metadata["labels"] = {"pod-template-generation": str(generation)}
        statuses = [
            {"name": each["name"]} | containers.get(each["name"], running)
            for each in (*spec.get("initContainers", ()), *spec["containers"])
        ]
        usual = {"phase": "Running", "startTime": ago(3600), "containerStatuses": statuses}
        spec |= {"nodeName": node}
        self._pods.append({"metadata": metadata, "spec": spec, "status": usual | dict(status)})
        self.logs |= {f"plugins/{name}/{key}": text for key, text in dict(logs).items()}
        return name

    def unscheduled_pod(self, manifest, node):
        """A DaemonSet's new pod for this node, which the scheduler has refused."""
        refused = {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}
        status = {"phase": "Pending", "containerStatuses": [], "conditions": [refused]}
        self.pod(manifest, f"{node}-new", generation=2, status=status)
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        self._pods[-1]["spec"] |= {"nodeName": "", "affinity": {"nodeAffinity": required}}

    def warn(self, pod, reason, message, *, seconds_ago=10, count=5, container=""):
        event = WarningEvent(
            reason, message, NOW - timedelta(seconds=seconds_ago), count, container
        )
        key = f"Pod/plugins/{pod}"
        self.warnings[key] = (*self.warnings.get(key, ()), event)

    def evidence(self, **fields):
        workloads = Workloads()
        for each in copy.deepcopy(self._daemonsets):
            workloads.add_daemonset(each)
        for each in self._pods:
            workloads.add_pod(each)
        daemonsets, revisions = workloads.masked()
        own = {"nodes": self.nodes, "csinodes": self.csinodes, "warnings": self.warnings}
        own |= {"daemonsets": daemonsets, "revisions": revisions}
        cluster = ClusterObjects("https://server", now=NOW, **own | self._fields)
        logs = {key: telling_lines(text) for key, text in self.logs.items()}
        return Evidence(cluster, logs=logs, **fields)

    def lint_findings(self):
        return [found for found, _ in lint_findings(Inventory(self.evidence()))]

    def faults(self, *expect, **fields):
        """The findings that are more than infos."""
        findings = judge_cluster(self.evidence(expect=expect, **fields)).findings
        return [each for each in findings if each.severity != "info"]
