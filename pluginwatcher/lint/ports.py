"""The ports that a pod uses, and the rules for conflicts within one workload."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.probes import probed_ports
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.lint.sidecars import served_port
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.manifest_finding import ManifestFinding

_LISTEN_FLAG = re.compile(r"metrics|listen|bind|health|http-?endpoint")


@dataclass(frozen=True)
class Port:
    container: LintedContainer
    source: Field
    number: int
    evidence: Literal["declared", "stock sidecar", "flag"]
    protocol: str = "TCP"
    address: str = ""
    """The address that it listens on. Empty if it listens on all of them."""
    host_port: int = 0
    """The port that the scheduler reserves for it on the node, or 0."""

    def overlaps(self, other: "Port") -> bool:
        addresses = {self.address, other.address}
        return self.protocol == other.protocol and ("" in addresses or len(addresses) == 1)


def ports_of(pod: LintedPod) -> Iterator[Port]:
    for container in pod.running:
        for each in container.source["ports"].items():
            number, protocol = each["containerPort"].integer(), each["protocol"].text("TCP")
            host_port = each["hostPort"].integer() or number * pod.spec.host_network
            address, source = _address(each["hostIP"].text()), each["containerPort"]
            yield Port(container, source, number, "declared", protocol, address, host_port)
        if served := served_port(container):
            endpoint = container.flag("http-endpoint")
            source = (endpoint if endpoint.value else container.flag("health-port")).source
            address = _address(endpoint.value.rpartition(":")[0])
            yield Port(container, source, served, "stock sidecar", address=address)


@rule("port-conflict")
def shared_in_pod(pod: LintedPod) -> Findings:
    by_number: dict[int, list[Port]] = defaultdict(list)
    reserved: dict[tuple[int, str, str], Port] = {}
    refused = set()
    for port in [*ports_of(pod), *_listen_flags(pod)]:
        by_number[port.number].append(port)
        if port.host_port and port.container.spec.role == "main":
            first = reserved.setdefault((port.host_port, port.protocol, port.address), port)
            if first is not port:
                refused.add(port.number)
                yield _clash(
                    pod,
                    first,
                    port,
                    f"declare the host port {port.host_port}, which the API server refuses",
                )
    for number, ports in by_number.items():
        listening = [port for port in ports if _listens(port, ports)][:50]
        pairs = ((a, b) for n, b in enumerate(listening) for a in listening[:n])
        pair = next(
            ((a, b) for a, b in pairs if a.container is not b.container and a.overlaps(b)), None
        )
        if pair and number not in refused:
            yield _clash(pod, *pair, f"use the port {number}, so one of them cannot start")


@rule("port-conflict")
def shared_in_surge(pod: LintedPod) -> Findings:
    """In a surge, the new pod cannot have a host port while the old one holds it.

    Only lint can find this, since the sandbox gives each pod a network of its own.
    """
    if pod.workload.strategy != "surge":
        return
    for port in ports_of(pod):
        if port.host_port or (pod.spec.host_network and port.evidence == "stock sidecar"):
            message = (
                "an update never ends: the new pod cannot have the node's port "
                f"{port.host_port or port.number} while the old one runs"
            )
            at, fix = pod.workload.max_surge, "Set maxSurge: 0 and maxUnavailable: 1."
            yield pod.finding("port-conflict", at, message, fix, severity="warning")
            return


def _listens(port: Port, same_number: list[Port]) -> bool:
    """Whether the container listens on the port itself.

    A container may declare a port that another one serves, only so that its probe can name it.
    """
    if port.evidence != "declared":
        return True
    if port.container.role:
        return False  # its flags say what it serves
    stock = [each.container for each in same_number if each.evidence == "stock sidecar"]
    if any(not container.is_registrar for container in stock):
        return False  # livenessprobe serves on behalf of the driver
    declaring = {each.container for each in same_number if each.evidence == "declared"}
    probing = {container for container in declaring if port.number in probed_ports(container)}
    return probing != {port.container}


def _listen_flags(pod: LintedPod) -> Iterator[Port]:
    """The ports in flags such as --metrics-address=:8080, which have no host to dial."""
    for container in pod.possible_drivers:
        for option in container.options:
            match = re.fullmatch(r"(?:0\.0\.0\.0)?:([1-9][0-9]{0,4})", option.value)
            is_declared = any(
                each["containerPort"].scalar() == option.value.rpartition(":")[2]
                for each in container.source["ports"].items()
            )
            if match and is_declared and _LISTEN_FLAG.search(option.name):
                yield Port(container, option.source, int(match[1]), "flag")


def _address(host: str) -> str:
    host = host.strip("[]")
    return {"0.0.0.0": "", "::": "", "localhost": "127.0.0.1"}.get(host, host)


def _clash(pod: LintedPod, first: Port, second: Port, what: str) -> ManifestFinding:
    names = f"{first.container.name} ({first.source.where}) and {second.container.name}"
    fix = f"Give {second.container.name} another port, such as {free_port(second.number, pod)}."
    return pod.finding("port-conflict", second.source, f"the containers {names} both {what}", fix)


def free_port(near: int, *pods: LintedPod) -> int:
    taken = {number for pod in pods for p in ports_of(pod) for number in (p.number, p.host_port)}
    return next(n for n in range(near % 65535 + 1, 2**31) if n not in taken)
