"""The rows of workloads.yaml as whole objects. An end-to-end test sends them to a real server."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from pluginwatcher.lint.validation import validate
from pluginwatcher.lint.validation.invalid import before, since
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.schema import EVERY_RELEASE, built_in_kinds

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
TEMPLATE = {
    "metadata": {"labels": {"app": "a"}},
    "spec": {
        "containers": [{"name": "main", "image": "a"}],
        "initContainers": [{"name": "init", "image": "a"}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "a"}],
        "volumes": [
            {"name": "dir", "emptyDir": {}},
            {"name": "claim", "persistentVolumeClaim": {"claimName": "a"}},
            {"name": "fresh", "ephemeral": {"volumeClaimTemplate": {"spec": CLAIM}}},
            {"name": "other"},
        ],
        "affinity": {
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{}]}},
            "podAntiAffinity": {REQUIRED: [{"topologyKey": "a"}]},
        },
    },
}
SELECTING = {"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": TEMPLATE}}
JOB = {"spec": {"template": TEMPLATE | {"spec": TEMPLATE["spec"] | {"restartPolicy": "Never"}}}}
KINDS = {
    "Pod": ("v1", TEMPLATE),
    "PodTemplate": ("v1", {"template": TEMPLATE}),
    "ReplicationController": ("v1", {"spec": {"template": TEMPLATE}}),
    **dict.fromkeys(
        ("DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"), ("apps/v1", SELECTING)
    ),
    "Job": ("batch/v1", JOB),
    "CronJob": ("batch/v1", {"spec": {"schedule": "@daily", "jobTemplate": JOB}}),
}
PARTS_OF_TEMPLATE = {
    "template metadata": "metadata",
    "pod spec": "spec",
    "container": "spec.containers.0",
    "init container": "spec.initContainers.0",
    "volume": "spec.volumes.3",
    "claim template": "spec.volumes.2.ephemeral.volumeClaimTemplate",
    "node selector term": f"spec.affinity.nodeAffinity.{REQUIRED}.nodeSelectorTerms.0",
    "pod affinity term": f"spec.affinity.podAntiAffinity.{REQUIRED}.0",
}


@dataclass(frozen=True)
class Row:
    name: str
    workload: dict
    field: str
    refusing: frozenset[str]
    """The releases that refuse the workload."""
    refusing_pods: frozenset[str]
    """The releases that take the workload, and refuse its pods."""
    fix: str
    second_field: str


def invalids(workload):
    kind = built_in_kinds()[workload["apiVersion"], workload["kind"]]
    return list(validate(Field(Value.of(workload), "-"), kind))


def sound(kind):
    api_version, fields = KINDS[kind]
    workload = json.loads(json.dumps({"apiVersion": api_version, "kind": kind} | fields))
    merge(workload, {"metadata": {"name": "sound"}})
    return workload


def merge(part, change):
    """An empty mapping replaces the one that is there."""
    for key, value in change.items():
        if value and isinstance(value, dict) and isinstance(part.get(key), dict):
            merge(part[key], value)
        else:
            part[key] = value


def _row(section, change, field="", options=None):
    options = options or {}
    workload = part = sound(section if section in KINDS else "DaemonSet")
    steps = [] if section in KINDS else f"spec.template.{PARTS_OF_TEMPLATE[section]}".split(".")
    for step in steps:
        part = part[int(step) if step.isdigit() else step]
    merge(part, change)
    releases = frozenset(options.get("only", EVERY_RELEASE) if field else ())
    for key, limit in (("since", since), ("before", before)):
        releases &= limit(options[key]) if key in options else releases
    in_pods = releases if options.get("pod") else frozenset()
    if "pod before" in options:
        in_pods = before(options["pod before"])
    name, path = f"{section}: {change}", ".".join([*steps, field])
    second = ".".join([*steps, options["also"]]) if "also" in options else ""
    return Row(name, workload, path, releases - in_pods, in_pods, options.get("fix", ""), second)


_TABLE = yaml.load(Path(__file__).with_suffix(".yaml").read_text(), yaml.CSafeLoader)
ROWS = [
    *(_row(kind, {}) for kind in KINDS),
    *(_row(section, *row) for section, rows in _TABLE.items() for row in rows),
]
