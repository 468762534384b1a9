"""Says what the daemon erases when it takes over a kubelet's Node."""

from collections.abc import Iterable

from pluginwatcher.kube.client import ApiError, Reader
from pluginwatcher.kube.kinds import CSINODES, SLICES
from pluginwatcher.kube.objects import NODE_ID, earlier_resources, is_owned_by, node_ids
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.text import printable


async def erased_by_take_over(api: Reader, settings: NodeSettings, node: Object) -> str:
    """A sentence that lists all that a take-over would erase. This only reads."""
    release, csinode = settings.release, await api.get(CSINODES, settings.name) or {}
    is_replaced = release.replaces_foreign_csinode and not (node and is_owned_by(csinode, node))
    parts = []
    if release.reconciles_objects or is_replaced:
        drivers = (each["name"] for each in at(csinode, "spec", "drivers"))
        parts.append(f"the CSINode's drivers ({_listed(drivers)})")
    if release.reconciles_objects:
        parts.append(f"the node ID annotation {NODE_ID} ({_listed(node_ids(node) or ())})")
    parts.append(f"the counts of the device resources ({_listed(earlier_resources(node))})")
    if release.has_dra:
        parts.append(f"the Node's ResourceSlices ({await _slices(api, settings)})")
    return (
        f"taking over the Node {settings.name} erases {', '.join(parts)}. "
        "Only plugins that register here bring theirs back"
    )


async def _slices(api: Reader, settings: NodeSettings) -> str:
    try:
        kind = await api.served(SLICES, prefer=settings.release.slice_version)
        found = [e async for e in api.items(kind, f"spec.nodeName={settings.name}")] if kind else []
    except ApiError as error:
        if error.code != 403:
            raise
        return "all of them, which these credentials may not list"
    return _listed(each["metadata"]["name"] for each in found)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(printable, sorted(names))) or "none"
