"""node-driver-registrar and livenessprobe: how a container's image and command show them."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pluginwatcher.model import timings
from pluginwatcher.model.goflags import Flags, parse_flags
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE, REGISTRAR, SidecarVersion, defaults_of

_KLOG_FATAL = 255
_NAMES = {
    REGISTRAR: re.compile(r"(.*[-_])?node-driver-registrar(-.*)?"),
    LIVENESS_PROBE: re.compile(r"(.*[-_])?livenessprobe(-.*)?|(.*-)?csi-liveness-probe"),
}


@dataclass(frozen=True)
class Sidecar:
    program: str
    version: SidecarVersion | None
    """None unless the image's tag gives it."""
    arguments: tuple[str, ...]
    """The words after the program's name."""

    def is_at_least(self, version: SidecarVersion) -> bool:
        """Whether it has this version or a later one. An unknown version counts as the newest."""
        return self.version is None or self.version >= version

    @property
    def title(self) -> str:
        """Such as "livenessprobe v2.12.0"."""
        numbers = ".".join(map(str, self.version or ()))
        return f"{self.program} v{numbers}" if numbers else self.program

    @property
    def fatal_status(self) -> int:
        """Its exit status when it gets no name from the driver."""
        return 1 if self.program == REGISTRAR or self.is_at_least((2, 12)) else _KLOG_FATAL

    @property
    def status_without_port(self) -> int:
        """Its exit status when it cannot serve /healthz. A newer livenessprobe only logs that."""
        if self.program == REGISTRAR:
            return 1 if self.is_at_least((2, 11)) else _KLOG_FATAL
        return 0 if self.is_at_least((2, 12)) else _KLOG_FATAL

    def parse(self) -> Flags:
        return parse_flags(self.arguments, defaults_of(self.program, self.version))

    def call_timeout(self, flags: Flags) -> float:
        """The time that a registrar gives GetPluginInfo, or that livenessprobe gives Probe."""
        if self.program == REGISTRAR:
            return float(flags.values.get("timeout", timings.GET_PLUGIN_INFO))
        return flags.number("probe-timeout" if self.is_at_least((1, 1)) else "connection-timeout")

    def health_address(self, flags: Flags) -> str:
        """Where it serves /healthz, as HOST:PORT. Empty if it does not."""
        is_off = self.program == REGISTRAR and flags.number("health-port") <= 0
        return flags.text("http-endpoint") or ("" if is_off else f":{flags.text('health-port')}")


def program_of(image: str, command: Sequence[str]) -> str | None:
    """The sidecar that the command names or, with no command, that the image's name gives."""
    name = posixpath.basename(command[0]) if command else _name_and_tag(image)[0]
    return next((key for key, pattern in _NAMES.items() if pattern.fullmatch(name[:300])), None)


def is_upstream(image: str) -> bool:
    """Whether this is Kubernetes' own registrar image, or a copy of it. That has no shell."""
    return bool(re.search(r"sig-storage[-/]csi-node-driver-registrar[:@]", f"{image}:"))


def recognise(image: str, command: Sequence[str], args: Sequence[str]) -> Sidecar | None:
    if not (command or is_upstream(image)) and program_of("", args):
        command, args = args, ()  # an image with no entrypoint runs its first argument
    program = program_of(image, command)
    if program is None:
        return None
    # Other images, such as a driver's that bundles the sidecars, have version numbers of their own.
    tag = re.match(r"v?([12](\.[0-9]{1,2}){1,2})(?![0-9])", _name_and_tag(image)[1])
    is_its_own = program_of(image, ()) == program
    version = tuple(map(int, tag[1].split("."))) if tag and is_its_own else None
    return Sidecar(program, version, (*command[1:], *args))


def socket_path(address: str) -> str:
    """The path in an address such as /csi/csi.sock, unix:/csi/csi.sock or unix:///csi/csi.sock."""
    return re.sub(r"^unix:(//)?", "", address, flags=re.IGNORECASE)


def _name_and_tag(image: str) -> tuple[str, str]:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag
