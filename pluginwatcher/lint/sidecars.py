"""The rules for the stock sidecars' flags, and what other rules may read from those."""

import difflib

from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH
from pluginwatcher.manifest.paths import place_of
from pluginwatcher.model import sidecar_faults as faults
from pluginwatcher.model.goflags import FlagError
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.sidecar_flags import NEWEST
from pluginwatcher.model.sidecars import Sidecar, socket_path
from pluginwatcher.model.text import printable

PROBE_MODE = "kubelet-registration-probe"
"""The --mode in which a registrar runs as its own exec probe, and exits at once."""


def flags_are_known(container: LintedContainer) -> bool:
    """Whether we know its flags' values: none is misspelt, or follows a word that is unknown."""
    flags = container.flags
    stray = flags.ignored_from
    if stray is not None and container.is_unknown(container.argument(stray)[0]):
        return False
    return not any(_intended_flag(container, error) for error in flags.errors)


def served_port(container: LintedContainer) -> int | None:
    """The port of a stock sidecar's /healthz."""
    sidecar = container.role and container.role.sidecar
    port = sidecar.health_address(container.flags).rpartition(":")[2] if sidecar else ""
    is_known = port.isdecimal() and len(port) <= 5 and flags_are_known(container)
    return int(port) or None if is_known else None


@rule("sidecar-flags-invalid")
def flags(pod: LintedPod) -> Findings:
    for container in pod.running:
        if sidecar := container.sidecar:
            yield from _malformed_flags(pod, container, sidecar)
            if flags_are_known(container):
                yield from _fatal_combinations(pod, container, sidecar)


def _intended_flag(container: LintedContainer, error: FlagError) -> str:
    """The flag that an unknown one is probably a misspelling of."""
    close = difflib.get_close_matches(error.unknown[:100], container.flags.values, 1, 0.8)
    return close[0] if close else ""


def _malformed_flags(pod: LintedPod, container: LintedContainer, sidecar: Sidecar) -> Findings:
    program = sidecar.title
    for error in container.flags.errors[:10]:
        word, source = container.argument(error.index)
        if container.is_unknown(word):
            continue
        message, meant = f"{program} exits 2: {error.message}", _intended_flag(container, error)
        severity: Severity = "error"
        if error.unknown and sidecar.version and sidecar.version[:2] > NEWEST[sidecar.program]:
            message = f"{program} is newer than any that lint knows, and none has -{error.unknown}"
            severity = "warning"
        fix = (
            f"Write --{meant}." if meant else f"{'Remove' if error.unknown else 'Correct'} {word}."
        )
        if " " in error.unknown:
            fix = f"Write --{error.unknown.replace(' ', '=', 1)}: each entry is one word."
        yield pod.finding("sidecar-flags-invalid", source, message, fix, severity=severity)


def _fatal_combinations(pod: LintedPod, container: LintedContainer, sidecar: Sidecar) -> Findings:
    parsed = container.flags
    if parsed.ignored_from is not None:
        word, source = container.argument(parsed.ignored_from)
        if any(each.startswith("-") for each in sidecar.arguments[parsed.ignored_from + 1 :]):
            message = f'{sidecar.program} reads no flag after "{word}", which is not one'
            fix = f'Remove "{word}", or join it to its flag with =.'
            yield pod.finding("sidecar-flags-invalid", source, message, fix, severity="warning")
    for name, value in (("mode", PROBE_MODE), ("version", "True")):
        if parsed.text(name) == value:
            message = f"with this --{name}, {sidecar.program} exits at once"
            at = container.flag(name).source
            yield pod.finding("sidecar-flags-invalid", at, message, f"Remove --{name}.")
    for fatal in (
        *faults.fatal_at_start(sidecar, parsed),
        *faults.fatal_before_dialling(sidecar, parsed),
        *faults.fatal_after_dialling(sidecar, parsed),
    ):
        setting, fix = container.flag(fatal.name), fatal.fix
        if any(map(container.is_unknown, (setting.value, parsed.text("health-port")))):
            continue
        if fatal.name == REGISTRATION_PATH:
            place = place_of(container.spec, socket_path(parsed.text("csi-address")))
            fix = f"{setting.change_to(place if place.startswith('/') else 'HOST_PATH')}."
        message = f"{sidecar.program} exits {fatal.status}: {fatal.message}"
        yield pod.finding("sidecar-flags-invalid", setting.source, message, printable(fix))
