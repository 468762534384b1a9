"""What an API server would hold once the manifests were applied, and their pod was running."""

from contextlib import suppress
from typing import Any

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.tree import MAX_DEPTH
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object, merged
from pluginwatcher.model.podspec import Placement, PodSpec


def automounts_token(workload: Workload, manifests: Manifests) -> bool:
    """The pod's own setting wins over that of its ServiceAccount."""
    account = manifests.find("ServiceAccount", workload.service_account, workload)
    holders = filter(None, (workload.pod, account))
    settings = filter(None, (each["automountServiceAccountToken"] for each in holders))
    return next((each.boolean() for each in settings), True)


def objects_for(
    pod: PodSpec, workload: Workload, manifests: Manifests, placement: Placement
) -> list[Object]:
    """The running Pod, and then the input's objects in reverse order.

    The order is reversed because a later copy of an object replaces an earlier one.
    """
    template = plain(workload.template)
    running = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid},
        "spec": {"nodeName": placement.node_name, "serviceAccountName": workload.service_account},
        "status": {"phase": "Running", "hostIP": placement.host_ip, "podIP": placement.pod_ip},
    }
    own = merged({key: template.get(key) for key in ("metadata", "spec")}, running)
    return [own, *(plain(each) for each in reversed(manifests.objects))]


def plain(field: Field, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:  # only YAML aliases can nest this deep
        raise field.error(f"is nested more than {MAX_DEPTH} deep")
    match field.type:
        case "a mapping":
            return {k: plain(each, depth + 1) for k, each in field.entries().items()}
        case "a list":
            return [plain(each, depth + 1) for each in field.items()]
        case "true or false":
            return field.boolean()
        case "a number":
            with suppress(SetupError):
                return field.integer()
            with suppress(ValueError):
                return float(field.scalar())
    return field.scalar() if field else None
