"""A Pod and a pod template as wholes, and the fields of the spec that belong to no other module."""

import json
import re
from dataclasses import replace

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    forbidden,
    in_range,
    is_empty,
    one_of,
    only_in_pod,
)
from pluginwatcher.lint.validation.metadata import (
    annotations,
    is_stored,
    labels,
    standard_finalizers,
)
from pluginwatcher.lint.validation.names import DNS_SUBDOMAIN, QUALIFIED_NAME, Form
from pluginwatcher.lint.validation.pod.containers import containers
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.pod.network import network
from pluginwatcher.lint.validation.pod.resources import pod_resources
from pluginwatcher.lint.validation.pod.scheduling import scheduling
from pluginwatcher.lint.validation.pod.security import security
from pluginwatcher.lint.validation.pod.volumes import volumes
from pluginwatcher.manifest.fields import Field

MAX_INT32 = 2**31 - 1

_DELETION_COST = Form(
    "a whole number of 32 bits",
    "digits with no + or 0 before them",
    lambda text: (
        re.fullmatch("0|-[0-9]{1,30}|[1-9][0-9]{0,9}", text) and -(2**31) <= int(text) < 2**31
    ),
)


def _is_json_list(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list | None)
    except (ValueError, RecursionError):
        return False


_TOLERATIONS = Form("a list in JSON", "spec.tolerations in place of this annotation", _is_json_list)


def pod(source: Field) -> Invalids:
    if not is_stored(source):
        yield from forbidden(source["spec"]["ephemeralContainers"], "in a new pod")
    yield from (replace(each, is_only_in_pod=False) for each in _spec(Pod(source)))


def template(source: Field, claims: tuple[str, ...] = ()) -> Invalids:
    """`claims` names the volumes that a StatefulSet adds to its pods."""
    metadata = source["metadata"]
    yield from labels(metadata["labels"])
    yield from annotations(metadata["annotations"])
    yield from only_in_pod(QUALIFIED_NAME.items(metadata["finalizers"]))
    yield from only_in_pod(standard_finalizers(metadata))
    yield from forbidden(source["spec"]["ephemeralContainers"], "in a template")
    yield from _spec(Pod(source, claims))


def _spec(pod: Pod) -> Invalids:
    spec = pod.spec
    for part in (containers, volumes, pod_resources, security, network, scheduling):
        yield from part(pod)
    yield from one_of(spec["restartPolicy"], "", "Always", "OnFailure", "Never")
    yield from in_range(spec["activeDeadlineSeconds"], 1, MAX_INT32)
    account = "serviceAccountName" if spec["serviceAccountName"].text() else "serviceAccount"
    yield from DNS_SUBDOMAIN.optional(spec[account])
    yield from DNS_SUBDOMAIN(spec["runtimeClassName"])
    for gate in spec["readinessGates"].items():
        yield from QUALIFIED_NAME.required(gate["conditionType"])
    if cost := pod.annotations.get("controller.kubernetes.io/pod-deletion-cost"):
        yield from _DELETION_COST(cost)
    if tolerations := pod.annotations.get("scheduler.alpha.kubernetes.io/tolerations"):
        yield from _TOLERATIONS.optional(tolerations)
    mirror = pod.annotations.get("kubernetes.io/config.mirror")
    if mirror and is_empty(spec["nodeName"]):
        yield Invalid(mirror, "marks a mirror pod, but there is no nodeName", "Remove it.")
