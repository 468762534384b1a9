"""The volume sources of the storage drivers that are, or once were, part of Kubernetes."""

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    all_required,
    at_most,
    exactly_one,
    given,
    in_range,
    is_empty,
    one_of,
    required,
    required_in_range,
)
from pluginwatcher.lint.validation.names import DNS_LABEL, Form, matching
from pluginwatcher.lint.validation.paths import ABSOLUTE_PATH, RELATIVE_PATH
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

IN_TREE = {
    "awsElasticBlockStore": ("volumeID",),
    "azureDisk": ("diskName", "diskURI"),
    "azureFile": ("secretName", "shareName"),
    "cephfs": ("monitors",),
    "cinder": ("volumeID",),
    "fc": (),
    "flexVolume": ("driver",),
    "flocker": (),
    "gcePersistentDisk": ("pdName",),
    "gitRepo": ("repository",),
    "glusterfs": ("endpoints", "path"),
    "iscsi": ("targetPortal", "iqn"),
    "nfs": ("server", "path"),
    "photonPersistentDisk": ("pdID",),
    "portworxVolume": ("volumeID",),
    "quobyte": ("registry", "volume"),
    "rbd": ("monitors", "image"),
    "scaleIO": ("gateway", "system", "volumeName"),
    "storageos": ("volumeName",),
    "vsphereVolume": ("volumePath",),
}
"""The fields that each source requires."""

_ISCSI_NAME = Form(
    "an iSCSI name",
    "a name such as iqn.2001-04.com.example:disk, or one that starts with eui or naa",
    matching(
        r"(?=iqn).{0,255}?iqn\.\d{4}-\d\d\.[-.A-Za-z0-9]+:[^,;*&$|\s]+"
        r"|eui.[A-Za-z0-9]{16}|naa.[A-Za-z0-9]{32}"
    ),
)
_ADDRESS = r"(\[[^][,]*\]|[^][:,]*):[^][:,]*"
_REGISTRY = Form(
    "a list of addresses",
    "HOST:PORT, with commas between several",
    matching(f"{_ADDRESS}(,{_ADDRESS})*"),
)
_DATASET = Form("the name of a dataset", "no /", lambda text: "/" not in text)


def in_tree_source(source: Field) -> Invalids:
    yield from all_required(source, *IN_TREE[str(source.key)])
    if source.key in ("cinder", "storageos") and source["secretRef"]:
        yield from required(source["secretRef"]["name"])
    match source.key:
        case "awsElasticBlockStore" | "gcePersistentDisk":
            yield from in_range(source["partition"], 0, 255)
        case "azureDisk":
            yield from _azure_disk(source)
        case "fc":
            yield from exactly_one(source, "targetWWNs", "wwids")
            if not is_empty(source["targetWWNs"]):
                yield from required_in_range(source["lun"], 0, 255)
        case "flexVolume":
            for key, option in given(source["options"]).items():
                if f".{key.partition('/')[0].lower()}".endswith((".kubernetes.io", ".k8s.io")):
                    yield Invalid(option, "is in a domain of Kubernetes", "Use a domain of yours.")
        case "flocker":
            yield from exactly_one(source, "datasetName", "datasetUUID")
            yield from _DATASET(source["datasetName"])
        case "gitRepo":
            yield from RELATIVE_PATH(source["directory"])
        case "iscsi":
            yield from _iscsi(source)
        case "nfs":
            yield from ABSOLUTE_PATH.optional(source["path"])
        case "quobyte":
            yield from _REGISTRY.optional(source["registry"])
            yield from at_most(source["tenant"], 64)
        case "storageos":
            yield from DNS_LABEL.optional(source["volumeName"])
            yield from DNS_LABEL.optional(source["volumeNamespace"])


def _azure_disk(source: Field) -> Invalids:
    yield from one_of(source["cachingMode"], "None", "ReadOnly", "ReadWrite")
    yield from one_of(source["kind"], "Shared", "Dedicated", "Managed")
    kind, uri = source["kind"].text("Shared"), source["diskURI"]
    start = "/subscriptions/" if kind == "Managed" else "https://"
    if uri.text() and not uri.text().startswith(start):
        yield Invalid(uri, f"does not suit the kind {quote(kind)}", f"Start it with {start}.")


def _iscsi(source: Field) -> Invalids:
    yield from _ISCSI_NAME.optional(source["iqn"])
    yield from _ISCSI_NAME(source["initiatorName"])
    yield from in_range(source["lun"], 0, 255)
    if source["chapAuthDiscovery"].boolean() or source["chapAuthSession"].boolean():
        yield from required(source["secretRef"])
    if source["initiatorName"] and source.parent:
        yield from at_most(source["targetPortal"], max(0, 63 - len(source.parent["name"].text())))
