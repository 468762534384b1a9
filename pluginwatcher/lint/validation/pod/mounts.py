"""A container's volumeMounts and volumeDevices."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most_one,
    forbidden,
    one_of,
    only_in,
    refers_to,
    required,
    unique,
)
from pluginwatcher.lint.validation.paths import PATH, RELATIVE_PATH
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.manifest.fields import Field


def mounts(container: Field, pod: Pod) -> Invalids:
    mounted, devices = container["volumeMounts"].items(), container["volumeDevices"].items()
    # Without its gate, an image volume is dropped, and so are its mounts.
    kept = [each for each in mounted if pod.volume_types.get(each["name"].text()) != "image"]
    if len(kept) == len(mounted):
        yield from _uses(container, mounted, devices, pod)
    else:
        yield from only_in(gates.IMAGE_VOLUME, _uses(container, mounted, devices, pod))
        yield from only_in(gates.without(gates.IMAGE_VOLUME), _uses(container, kept, devices, pod))


def _uses(container: Field, mounted: list[Field], devices: list[Field], pod: Pod) -> Invalids:
    for use in (*mounted, *devices):
        yield from required(use["name"])
        yield from refers_to(use["name"], pod.volume_types, "volume of the pod")
    paths = [*(each["mountPath"] for each in mounted), *(each["devicePath"] for each in devices)]
    yield from unique(paths)
    for mount in mounted:
        yield from required(mount["mountPath"])
        yield from RELATIVE_PATH(mount["subPath"])
        yield from RELATIVE_PATH(mount["subPathExpr"])
        if mount["subPath"]:
            yield from at_most_one(mount, "subPath", "subPathExpr")
        yield from _propagation(mount["mountPropagation"], container)
        yield from _recursive_read_only(mount)
    if devices:
        one_for_each_volume = {mount["name"].text(): mount["name"] for mount in mounted}
        yield from unique([*one_for_each_volume.values(), *(each["name"] for each in devices)])
    for device in devices:
        yield from PATH.required(device["devicePath"])
        type_ = pod.volume_types.get(device["name"].text())
        if type_ not in (None, "persistentVolumeClaim", "ephemeral"):
            problem = f"names a volume of type {type_}, but a block device needs a claim"
            fix = "Use volumeMounts for this volume, or make a claim its only source."
            yield Invalid(device["name"], problem, fix)


def _propagation(propagation: Field, container: Field) -> Invalids:
    yield from one_of(propagation, "None", "HostToContainer", "Bidirectional")
    is_privileged = container["securityContext"]["privileged"].boolean()
    if propagation.text() == "Bidirectional" and not is_privileged:
        fix = "Give the container securityContext: {privileged: true}, or write HostToContainer."
        yield Invalid(propagation, "is Bidirectional, which needs a privileged container", fix)


def _recursive_read_only(mount: Field) -> Invalids:
    mode = mount["recursiveReadOnly"]
    yield from one_of(mode, "Disabled", "IfPossible", "Enabled")
    if mode.text() in ("IfPossible", "Enabled"):
        if not mount["readOnly"].boolean():
            yield from forbidden(mode, "in a mount that is not read-only", "add readOnly: true")
        if mount["mountPropagation"].text("None") != "None":
            yield from forbidden(mode, "with propagation", "write mountPropagation: None")
