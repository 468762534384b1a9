"""The rules that compare a plugin's pod with the other objects of the input."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from pluginwatcher.lint.csi import is_advertised_as, registration_directory
from pluginwatcher.lint.driver import csi_address, driver_name, stated_endpoint
from pluginwatcher.lint.pod import PLACEMENT, LintedPod
from pluginwatcher.lint.ports import Port, free_port, ports_of
from pluginwatcher.lint.rule import Findings, rule_across_pods
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.node_selection import OS_LABELS, Requirement, contradiction_in
from pluginwatcher.model.rules import Severity

T = TypeVar("T")

MAX_COMPARED = 50
"""Each use of a socket or a port is compared with this many earlier ones."""


@rule_across_pods("socket-shared")
def shared_sockets(pods: Sequence[LintedPod]) -> Findings:
    uses: list[tuple[str, LintedPod, Field]] = []
    for pod in pods:
        for registrar in pod.registrars:
            address, name = csi_address(pod, registrar), driver_name(pod)
            advertised = registrar.flags.text(REGISTRATION_PATH)
            if address.is_known and address.is_on_node and is_advertised_as(address, advertised):
                uses.append((address.place, pod, address.volume_source))
            if name and (registry := registration_directory(pod, registrar)).is_on_node:
                uses.append((f"{registry.place}/{name.value}-reg.sock", pod, name.source))
        # A controller that listens on the node plugin's socket replaces it.
        for container in () if pod.registrars else pod.possible_drivers:
            chain = stated_endpoint(pod, container)
            if chain and chain.is_known and chain.is_on_node:
                uses.append((chain.place, pod, chain.volume_source))
    fixed = ((place, pod, (place, at)) for place, pod, at in uses if PLACEMENT.uid not in place)
    reported = set()
    for (first, (_, theirs)), (pod, (place, ours)), severity in _pairs(fixed):
        if (pod, place) not in reported and (first.registrars or pod.registrars):
            reported.add((pod, place))
            severity = severity if first.registrars and pod.registrars else "warning"
            other = _other_workload(first, theirs, ours)
            message = f"{other} also has its socket at {place}{_condition(severity)}"
            fix = "Give each driver its own name, and its own directory under plugins/, "
            fix += "in both the hostPath and --kubelet-registration-path."
            yield pod.finding("socket-shared", ours, message, fix, severity=severity, also=[first])


@rule_across_pods("port-conflict")
def shared_ports(pods: Sequence[LintedPod]) -> Findings:
    def on_node(pod: LintedPod) -> Iterator[tuple[int, LintedPod, Port]]:
        for port in ports_of(pod):
            if number := port.host_port or port.number * pod.spec.host_network:
                yield number, pod, port

    reported = set()
    for (first, theirs), (pod, ours), severity in _pairs(use for p in pods for use in on_node(p)):
        number = ours.host_port or ours.number
        is_reserved = ours.host_port and theirs.host_port
        is_bound = first.spec.host_network and pod.spec.host_network
        if first is pod or not (ours.overlaps(theirs) and (is_reserved or is_bound)):
            continue
        if (pod, number) in reported or not (first.workload.is_plugin or pod.workload.is_plugin):
            continue
        reported.add((pod, number))
        if {first.workload.kind, pod.workload.kind} != {"DaemonSet"}:
            severity = "warning"
        outcome = "the later pod stays Pending" if is_reserved else "one of them cannot start"
        other = _other_workload(first, theirs.source, ours.source)
        message = f"{other} also takes the node's port {number}"
        message += f", so {outcome}{_condition(severity)}"
        fix = f"Give {ours.container.name} another port, such as {free_port(number, first, pod)}."
        yield pod.finding(
            "port-conflict", ours.source, message, fix, severity=severity, also=[first]
        )


@rule_across_pods("csidriver-name-mismatch")
def csi_driver_names(pods: Sequence[LintedPod]) -> Findings:
    names = {pod: driver_name(pod) for pod in pods if pod.registrars}
    claimed = {name.value for name in names.values() if name}
    for pod, name in names.items():
        objects = pod.manifests.csi_drivers
        if name is None or name.value in objects:
            continue
        spare = [each for key, each in objects.items() if key not in claimed]
        beside = [each for each in spare if each.file == name.source.file]
        spare = [each for each in spare if not pod.manifests.are_apart(each, pod.workload.source)]
        # An unmatched CSIDriver in another file may belong to a driver whose name no flag gives.
        for other in (beside or (spare if all(names.values()) else []))[:1]:
            at = other["metadata"]["name"]
            message = f"the CSIDriver is named {at.text()}, but {name.name} "
            message += f"({name.source.where}) names the driver {name.value}"
            fix = f"Name the CSIDriver {name.value}. Or: {name.change_to(at.text())}."
            yield pod.finding("csidriver-name-mismatch", at, message, fix)


def _pairs(
    uses: Iterable[tuple[Hashable, LintedPod, T]],
) -> Iterator[tuple[tuple[LintedPod, T], tuple[LintedPod, T], Severity]]:
    """Each pair of uses of one socket or port by pods that can share a node, in input order."""
    earlier: dict[Hashable, list[tuple[LintedPod, T]]] = defaultdict(list)
    for key, pod, use in uses:
        for other, other_use in earlier[key][:MAX_COMPARED]:
            if severity := _conflict_severity(other, pod):
                yield (other, other_use), (pod, use), severity
        earlier[key].append((pod, use))


def _conflict_severity(one: LintedPod, other: LintedPod) -> Severity | None:
    """An error if some node is sure to run both, and a warning if the nodes' labels decide."""
    if one is other:
        return "error"
    ours, theirs = one.workload.node_terms, other.workload.node_terms
    if one.workload.key == other.workload.key:
        return None  # two copies of one object
    is_apart = one.manifests.are_apart(one.workload.source, other.workload.source)
    if is_apart and one.workload.name == other.workload.name:
        return None  # two versions in one repository
    if all(contradiction_in(a + b) for a in ours[:20] for b in theirs[:20]):
        return None
    if is_apart and _programs(one) & _programs(other):
        return "warning"  # probably two ways to install one driver
    return "error" if _runs_wherever(one, other) or _runs_wherever(other, one) else "warning"


def _programs(pod: LintedPod) -> set[str]:
    """The names of the images that may be its plugin, without their registries and tags."""
    return {re.split("[:@]", e.spec.image.rpartition("/")[2])[0] for e in pod.possible_drivers}


def _runs_wherever(wide: LintedPod, narrow: LintedPod) -> bool:
    """Whether `wide` runs on every node that runs `narrow`."""

    def terms(pod: LintedPod) -> list[set[Requirement]]:
        every = pod.workload.node_terms[:20]
        return [{each for each in term if each.key not in OS_LABELS} for term in every]

    def tolerated(pod: LintedPod) -> set[str]:
        return {each["key"].text() for each in pod.workload.pod["tolerations"].items()}

    # The nodes of `narrow` may have a taint that `wide` does not tolerate.
    is_let_in = "" in tolerated(wide) or tolerated(narrow) <= tolerated(wide)
    return wide.workload.kind == "DaemonSet" and any(
        a == b or (a < b and is_let_in) for a in terms(wide) for b in terms(narrow)
    )


def _other_workload(pod: LintedPod, theirs: Field, ours: Field) -> str:
    is_elsewhere = theirs.line and theirs.file != ours.file
    return f"{pod.workload} ({f'{theirs.file}:{theirs.line}' if is_elsewhere else theirs.where})"


def _condition(severity: Severity) -> str:
    return "" if severity == "error" else ", on any node that runs both"
