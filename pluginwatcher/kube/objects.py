"""Computes changes to the Node and CSINode from a snapshot and from the live objects.

The functions are pure. Each change is a JSON merge patch that names only our own fields.
"""

import json
import re
from collections.abc import Mapping

from pluginwatcher.model.node import Driver, Snapshot, share_of_node
from pluginwatcher.model.objects import Object, at, changes
from pluginwatcher.model.release import Release
from pluginwatcher.model.validation import is_resource_name

FIELD_MANAGER = "pluginwatcher"
NODE_ID = "csi.volume.kubernetes.io/nodeid"
PROVISIONER = "volume.kubernetes.io/storage-provisioner"
BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"
MIGRATED = "storage.alpha.kubernetes.io/migrated-plugins"
MIGRATED_PLUGINS = {
    "kubernetes.io/aws-ebs": ("awsElasticBlockStore", "ebs.csi.aws.com"),
    "kubernetes.io/azure-disk": ("azureDisk", "disk.csi.azure.com"),
    "kubernetes.io/azure-file": ("azureFile", "file.csi.azure.com"),
    "kubernetes.io/cinder": ("cinder", "cinder.csi.openstack.org"),
    "kubernetes.io/gce-pd": ("gcePersistentDisk", "pd.csi.storage.gke.io"),
    "kubernetes.io/portworx-volume": ("portworxVolume", "pxd.portworx.com"),
    "kubernetes.io/vsphere-volume": ("vsphereVolume", "csi.vsphere.vmware.com"),
}
"""Each in-tree plugin's field in a PersistentVolume, and the CSI driver that serves it now."""

_GO_ESCAPES = {ord(c): f"\\u{ord(c):04x}" for c in "<>&\u2028\u2029"}


def quantity(count: int) -> str:
    """A count as the API server spells it."""
    return f"{count // 1000}k" if count and count % 1000 == 0 else str(count)


def count_of(text: str) -> int:
    """The number in a quantity that the API server has stored for an extended resource."""
    digits, unit = re.findall(r"([0-9e]*)(.*)", text)[0]
    power = "kMGTPE".find(unit[:1].replace("K", "k")) + 1 if unit else 0
    return int(float(digits or 0) * (1024 if unit.endswith("i") else 1000) ** power)


def node_ids(node: Object) -> dict[str, str] | None:
    """The node ID annotation's entries, or None if a kubelet could not parse it."""
    try:
        ids = json.loads(at(node, "metadata", "annotations", NODE_ID) or "null")
    except (ValueError, RecursionError):
        return None
    if ids is None:
        return {}
    return ids if isinstance(ids, dict) and all(type(v) is str for v in ids.values()) else None


def node_ids_text(ids: Mapping[str, str]) -> str | None:
    """The node ID annotation as a kubelet spells it. With no entry there is no annotation."""
    text = json.dumps(ids, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return text.translate(_GO_ESCAPES) if ids else None


def metadata_patch(live: Object, ids: Mapping[str, str], labels: Mapping[str, str]) -> Object:
    """Adds the labels, and makes the node ID annotation hold exactly these entries."""
    annotations = {NODE_ID: node_ids_text(ids)}
    return changes(live, {"metadata": {"labels": dict(labels), "annotations": annotations}})


def uninstall_patch(live: Object, ids: Mapping[str, str], name: str) -> Object:
    """Takes one driver out of the node ID annotation, whose entries are `ids`."""
    if name not in ids:
        return {}
    return metadata_patch(live, {k: v for k, v in ids.items() if k != name}, {})


def drivers_patch(live: Object, snapshot: Snapshot, labels: Mapping[str, str]) -> Object:
    ids = {name: id_ for name, id_ in (node_ids(live) or {}).items() if snapshot.awaits(name)}
    ids |= {name: driver.node_id for name, driver in snapshot.drivers.items()}
    return metadata_patch(live, ids, labels)


def resources_patch(live: Object, snapshot: Snapshot) -> Object:
    """Sets the capacity and allocatable of the device resources.

    A resource whose plugin has gone is set to 0, or deleted if the Node has no room for it.
    """
    resources, awaited = snapshot.resources, snapshot.awaited_resources
    counts = at(live, "status", "capacity")
    earlier = earlier_resources(live) - resources.keys()
    room = 1 - sum(map(share_of_node, resources))
    left: dict[str, str | None] = {}
    has_left = {name: awaited is not None and name not in awaited for name in earlier}
    for name in sorted(earlier, key=lambda name: (has_left[name], counts.get(name) == "0", name)):
        room -= share_of_node(name)
        if room < 0:
            left[name] = None
        elif has_left[name]:
            left[name] = "0"
    ours = resources.items()
    wanted = {
        "capacity": left | {name: quantity(each.capacity) for name, each in ours},
        "allocatable": left | {name: quantity(each.allocatable) for name, each in ours},
    }
    return changes(live, {"status": wanted})


def node_patch(live: Object, snapshot: Snapshot, labels: Mapping[str, str]) -> Object:
    return drivers_patch(live, snapshot, labels) | resources_patch(live, snapshot)


def earlier_resources(node: Object) -> set[str]:
    """The device resources that we or a kubelet have written, according to managedFields."""
    return {
        name
        for entry in at(node, "metadata", "managedFields")
        if entry.get("manager") in (FIELD_MANAGER, "kubelet")
        for field in at(entry, "fieldsV1", "f:status", "f:capacity")
        if is_resource_name(name := field.removeprefix("f:"))
    }


def driver_entry(driver: Driver) -> Object:
    entry: Object = {
        "name": driver.name,
        "nodeID": driver.node_id,
        "topologyKeys": sorted(driver.topology) or None,
    }
    if driver.volume_limit:
        entry["allocatable"] = {"count": driver.volume_limit}
    return entry


def entry_changes(old: Object, new: Object) -> str:
    return ", ".join(
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in ("nodeID", "topologyKeys", "allocatable")
        if old.get(key) != new.get(key)
    )


def migrated_plugins(release: Release) -> str:
    left_out = () if release.migrates_portworx else ("kubernetes.io/portworx-volume",)
    return ",".join(name for name in MIGRATED_PLUGINS if name not in left_out)


def new_csinode(node: Object, release: Release) -> Object:
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "CSINode",
        "metadata": {
            "name": node["metadata"]["name"],
            "annotations": {MIGRATED: migrated_plugins(release)},
            "ownerReferences": [_owner(node)],
        },
        "spec": {"drivers": None},
    }


def csinode_patch(live: Object, node: Object, snapshot: Snapshot, release: Release) -> Object:
    """The next patch towards the wanted CSINode. It is empty once nothing is left to change.

    Entries are immutable, so a changed one takes two steps: it is removed, then added.
    """
    wanted = {name: driver_entry(driver) for name, driver in snapshot.drivers.items()}
    entries = at(live, "spec", "drivers")
    names = {entry["name"] for entry in entries}
    drivers = [
        entry
        for entry in entries
        if (
            entry == wanted[entry["name"]]
            if entry["name"] in wanted
            else snapshot.awaits(entry["name"])
        )
    ]
    drivers += [entry for name, entry in wanted.items() if name not in names]
    owners = list(at(live, "metadata", "ownerReferences"))
    if not is_owned_by(live, node):
        owners = [*(owner for owner in owners if owner["kind"] != "Node"), _owner(node)]
    metadata = {"annotations": {MIGRATED: migrated_plugins(release)}, "ownerReferences": owners}
    return changes(live, {"metadata": metadata, "spec": {"drivers": drivers or None}})


def limits_patch(live: Object, snapshot: Snapshot) -> Object:
    """Changes in one step each entry that differs only in its volume limit."""

    def updated(entry: Object) -> Object:
        driver = snapshot.drivers.get(entry["name"])
        new = driver_entry(driver) if driver else entry
        return new if all(new[key] == entry[key] for key in ("nodeID", "topologyKeys")) else entry

    drivers = list(map(updated, at(live, "spec", "drivers")))
    return changes(live, {"spec": {"drivers": drivers or None}})


def is_owned_by(csinode: Object, node: Object) -> bool:
    owners = at(csinode, "metadata", "ownerReferences")
    return any(owner["uid"] == node["metadata"]["uid"] for owner in owners)


def _owner(node: Object) -> Object:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    return {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
