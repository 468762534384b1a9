"""The rule for a volume of the input whose lifecycle mode its CSIDriver does not list."""

from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.lint.driver import driver_name
from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.rule import Findings, rule_on_input
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.csi_volumes import lifecycle_modes_of
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.text import printable

_MODES = ("Persistent", "Ephemeral")


@rule_on_input("volume-mode-unsupported")
def lifecycle_modes(given: LintedInput) -> Findings:
    for name, mode, volume in _volumes(given):
        drivers = _csi_drivers(name, given.manifests)
        if not drivers or any(_may_support(each, mode, given.manifests) for each in drivers):
            continue
        listed, at = lifecycle_modes_of(drivers[-1])[0], drivers[-1]["metadata"]["name"]
        where = at.where if at.file == name.file else f"{at.file}:{at.line}"
        message = f"{volume} needs the mode {mode}, "
        message += f"but the CSIDriver {name.text()} ({where}) has only {listed}"
        fix = "If the driver can serve such a volume, set volumeLifecycleModes: "
        fix += "[Persistent, Ephemeral] in its CSIDriver. Otherwise use "
        fix += "a PersistentVolumeClaim." if mode == "Ephemeral" else "an inline csi volume."
        found = given.finding("volume-mode-unsupported", name, message, fix)
        own = [printable(p.workload.key) for p in given.pods if _may_serve(p, name.text())]
        yield replace(found, workloads=tuple(own) or found.workloads, releases=())


def _volumes(given: LintedInput) -> Iterator[tuple[Field, str, str]]:
    """For each use of a driver: the field that names it, the mode, and what to call the volume."""
    of_kind = given.manifests.of_kind
    pods = [each.pod for each in given.workloads]
    pods += [each["spec"]["jobTemplate"]["spec"]["template"]["spec"] for each in of_kind("CronJob")]
    for volume in (each for pod in pods for each in pod["volumes"].items() if each["csi"]):
        yield volume["csi"]["driver"], "Ephemeral", f"the inline volume {volume['name'].text()}"
    for each in of_kind("PersistentVolume"):
        yield each["spec"]["csi"]["driver"], "Persistent", "a PersistentVolume"
    for each in of_kind("StorageClass"):
        yield each["provisioner"], "Persistent", "a volume of this class"


def _csi_drivers(name: Field, manifests: Manifests) -> list[Field]:
    """A repository may have a copy for each version. Those in the volume's folder are preferred."""
    every = manifests.named("CSIDriver", name.text()) if name.text() else []
    return [each for each in every if not manifests.are_apart(each, name.document)] or every


def _may_support(driver: Field, mode: str, manifests: Manifests) -> bool:
    """A CSIDriver with a misspelt field or mode has a finding of its own."""
    modes = set(lifecycle_modes_of(driver))
    return mode in modes or not (manifests.decoded[driver].is_understood and modes <= {*_MODES})


def _may_serve(pod: LintedPod, driver: str) -> bool:
    is_csi = pod.roles.type is not None and pod.roles.type.name == CSI
    return is_csi and ((name := driver_name(pod)) is None or name.value == driver)
