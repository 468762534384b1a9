"""PersistentVolumes and their claims."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.claim_spec import access_modes, claim_spec
from pluginwatcher.lint.validation.in_tree import IN_TREE, in_tree_source
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most_one,
    forbidden,
    given,
    one_of,
    only_in,
    required,
)
from pluginwatcher.lint.validation.names import CSI_DRIVER_NAME, DNS_LABEL, DNS_SUBDOMAIN
from pluginwatcher.lint.validation.paths import PATH
from pluginwatcher.lint.validation.pod.volumes import host_path
from pluginwatcher.lint.validation.selectors import node_selector
from pluginwatcher.manifest.fields import Field

_SOURCES = ("csi", "hostPath", "local", *IN_TREE)


def persistent_volume_claim(source: Field) -> Invalids:
    yield from claim_spec(source["spec"])


def persistent_volume(source: Field) -> Invalids:
    spec = source["spec"]
    yield from access_modes(spec["accessModes"])
    yield from _capacity(spec["capacity"])
    yield from one_of(spec["persistentVolumeReclaimPolicy"], "Retain", "Delete", "Recycle", "")
    yield from one_of(spec["volumeMode"], "Filesystem", "Block")
    yield from DNS_SUBDOMAIN.optional(spec["storageClassName"])
    if affinity := spec["nodeAffinity"]:
        yield from required(affinity["required"], "{nodeSelectorTerms: [...]}")
        yield from node_selector(affinity["required"])
    yield from only_in(gates.VOLUME_ATTRIBUTES_CLASS, _attributes_class(spec))
    sources = [each for key, each in given(spec).items() if key in _SOURCES]
    if not sources:
        yield Invalid(spec, "has no source of a volume", "Set one, such as csi.")
    yield from at_most_one(spec, *_SOURCES)
    for each in sources:
        yield from _source(each, spec)


def _capacity(capacity: Field) -> Invalids:
    yield from required(capacity["storage"], "1Gi")
    for name, amount in given(capacity).items():
        if name != "storage":
            yield Invalid(amount, "is no capacity of a volume", "Keep only storage.")
        elif amount.quantity() <= 0:
            yield Invalid(amount, "must be more than 0", "Write an amount such as 1Gi.")


def _attributes_class(spec: Field) -> Invalids:
    yield from DNS_SUBDOMAIN(spec["volumeAttributesClassName"])
    if not spec["csi"]:
        yield from forbidden(spec["volumeAttributesClassName"], "without csi")


def _source(source: Field, spec: Field) -> Invalids:
    match source.key:
        case "csi":
            yield from _csi(source)
        case "hostPath":
            yield from host_path(source)
            policy = spec["persistentVolumeReclaimPolicy"]
            if policy.text() == "Recycle" and not source["path"].text("x").strip("/"):
                yield Invalid(policy, "is Recycle, which would empty the node", "Write Retain.")
        case "local":
            yield from PATH.required(source["path"])
            yield from required(spec["nodeAffinity"], "the node that has the disk")
        case _:
            yield from in_tree_source(source)
            for key in ("secretNamespace", "endpointsNamespace"):
                if source[key]:
                    yield from required(source[key])
            if source.key in ("cinder", "storageos") and source["secretRef"]:
                yield from required(source["secretRef"]["namespace"])
            if source.key == "iscsi" and source["secretRef"]:
                yield from required(source["secretRef"]["name"])


def _csi(csi: Field) -> Invalids:
    """The server does not look at nodeStageSecretRef."""
    yield from CSI_DRIVER_NAME.required(csi["driver"])
    yield from required(csi["volumeHandle"])
    for call in ("controllerPublish", "controllerExpand", "nodePublish", "nodeExpand"):
        if secret := csi[f"{call}SecretRef"]:
            yield from DNS_SUBDOMAIN.required(secret["name"])
            yield from DNS_LABEL.required(secret["namespace"])
