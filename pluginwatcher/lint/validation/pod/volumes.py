"""A pod's volumes, and the sources that are not in-tree storage drivers or projections."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.claim_spec import claim_spec
from pluginwatcher.lint.validation.in_tree import IN_TREE, in_tree_source
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    Validator,
    at_most_one,
    given,
    one_of,
    only_in,
    only_in_pod,
    required,
    unique,
)
from pluginwatcher.lint.validation.metadata import template_meta
from pluginwatcher.lint.validation.names import CSI_DRIVER_NAME, DNS_LABEL, DNS_SUBDOMAIN
from pluginwatcher.lint.validation.paths import PATH
from pluginwatcher.lint.validation.pod.containers import PULL_POLICIES
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.pod.projections import PROJECTIONS
from pluginwatcher.manifest.fields import Field

_HOST_PATH_TYPES = (
    *("", "Directory", "DirectoryOrCreate", "File", "FileOrCreate"),
    *("Socket", "CharDevice", "BlockDevice"),
)


def volumes(pod: Pod) -> Invalids:
    own = [each for each in pod.spec["volumes"].items() if each["name"].text() not in pod.claims]
    kept = [volume for volume in own if not volume["image"]]
    if len(kept) == len(own):
        yield from _volumes(own)
    else:
        yield from only_in(gates.IMAGE_VOLUME, _volumes(own))
        yield from only_in(gates.without(gates.IMAGE_VOLUME), _volumes(kept))


def _volumes(all_: list[Field]) -> Invalids:
    yield from unique(volume["name"] for volume in all_)
    for volume in all_:
        yield from DNS_LABEL.required(volume["name"])
        sources = {key: source for key, source in given(volume).items() if key in _SOURCES}
        yield from at_most_one(volume, *sources)
        for key, source in sources.items():
            yield from _SOURCES[key](source)


def host_path(source: Field) -> Invalids:
    yield from PATH.required(source["path"])
    yield from one_of(source["type"], *_HOST_PATH_TYPES)


def _empty_dir(source: Field) -> Invalids:
    if source["sizeLimit"].quantity() < 0:
        yield Invalid(source["sizeLimit"], "is negative", "Write 0 or more.")


def _csi(source: Field) -> Invalids:
    yield from CSI_DRIVER_NAME.required(source["driver"])
    if secret := source["nodePublishSecretRef"]:
        yield from DNS_SUBDOMAIN.required(secret["name"])


def _ephemeral(source: Field) -> Invalids:
    template = source["volumeClaimTemplate"]
    if not template:
        yield from required(template)
        return
    yield from template_meta(template["metadata"])
    yield from claim_spec(template["spec"])


def _image(source: Field) -> Invalids:
    yield from only_in_pod(required(source["reference"]))
    yield from one_of(source["pullPolicy"], *PULL_POLICIES)


_SOURCES: dict[str, Validator] = {
    "hostPath": host_path,
    "emptyDir": _empty_dir,
    "csi": _csi,
    "ephemeral": _ephemeral,
    "image": _image,
    "persistentVolumeClaim": lambda source: required(source["claimName"]),
    **PROJECTIONS,
    **dict.fromkeys(IN_TREE, in_tree_source),
}
