"""node-driver-registrar and livenessprobe: their names, and the flags of each version."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from pluginwatcher.model.goflags import Default, Flags, parse_flags

REGISTRAR = "node-driver-registrar"
LIVENESS_PROBE = "livenessprobe"

SidecarVersion = tuple[int, int]

NEWEST: dict[str, SidecarVersion] = {REGISTRAR: (2, 17), LIVENESS_PROBE: (2, 19)}
"""The last versions whose flags are listed here."""

_FIRST, _NEVER = (0, 0), (99, 0)
_FlagHistory = list[tuple[SidecarVersion, SidecarVersion, dict[str, Default]]]

_KLOG: dict[str, Default] = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "add_dir_header", "one_output"), False),
    **dict.fromkeys(("skip_headers", "skip_log_headers"), False),
    **dict.fromkeys(("log_dir", "log_file", "log_backtrace_at", "stderrthreshold"), ""),
    "log_file_max_size": 1800,
}
_LOGGING: dict[str, Default] = {
    "logging-format": "text",
    "log-flush-frequency": 5.0,
    **dict.fromkeys(("log-json-split-stream", "log-text-split-stream"), False),
    **dict.fromkeys(("log-json-info-buffer-size", "log-text-info-buffer-size"), ""),
    "automaxprocs": False,
}
_ALWAYS: dict[str, Default] = {"csi-address": "/run/csi/socket", "v": 0, "vmodule": ""}

# Each row has the version that added its flags, and the version that removed them. Where we do not
# know a version, the range is the wider one, so that no working command line is refused.
_FLAGS: dict[str, _FlagHistory] = {
    REGISTRAR: [
        (_FIRST, _NEVER, _ALWAYS | {"kubelet-registration-path": "", "version": False}),
        (_FIRST, _NEVER, {"connection-timeout": 0.0}),
        (_FIRST, (2, 11), _KLOG),
        ((2, 0), _NEVER, {"health-port": 0, "plugin-registration-path": "/registration"}),
        ((2, 1), _NEVER, {"http-endpoint": "", "timeout": 1.0}),
        ((2, 3), _NEVER, {"mode": "registration", "enable-pprof": False}),
        ((2, 10), _NEVER, _LOGGING),
    ],
    LIVENESS_PROBE: [
        (_FIRST, _NEVER, _ALWAYS | _KLOG | _LOGGING | {"health-port": "9808", "version": False}),
        (_FIRST, (2, 0), {"connection-timeout": 0.0}),
        (_FIRST, (2, 17), {"probe-timeout": 1.0}),
        ((2, 17), _NEVER, {"probe-timeout": 3.0}),
        ((2, 0), _NEVER, {"http-endpoint": "", "metrics-address": "", "metrics-path": "/metrics"}),
    ],
}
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

    def parse(self) -> Flags:
        """Parse its arguments. If the version is unknown, the flags of every version are
        accepted.
        """
        defaults: dict[str, Default] = {}
        for since, until, flags in _FLAGS[self.program]:
            if self.version is None or since <= self.version < until:
                defaults |= flags
        return parse_flags(self.arguments, defaults)

    def refusal(self, flags: Flags) -> str:
        """Why the program would exit 1 with these well-formed flags, or "" if it would not."""
        endpoint = flags.text("http-endpoint")
        if self.program == REGISTRAR:
            if not flags.text("kubelet-registration-path"):
                return "kubelet-registration-path is a required parameter"
            clash = "health-port" if flags.number("health-port") > 0 else ""
        elif flags.text("health-port") != "9808":
            clash = "health-port"
        else:
            clash = "metrics-address" if flags.text("metrics-address") else ""
        if clash and endpoint:
            return f"only one of `--{clash}` and `--http-endpoint` can be set"
        return ""

    def health_address(self, flags: Flags) -> str:
        """Where it serves /healthz, as HOST:PORT. Empty if it does not."""
        port = flags.text("health-port")
        return flags.text("http-endpoint") or ("" if port in ("", "0") else f":{port}")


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
    tag = re.match(r"v?([12])\.([0-9]{1,2})(?![0-9])", _name_and_tag(image)[1])
    version = (int(tag[1]), int(tag[2])) if tag and program_of(image, ()) == program else None
    return Sidecar(program, version, (*command[1:], *args))


def socket_path(address: str) -> str:
    """The path in an address such as /csi/csi.sock, unix:/csi/csi.sock or unix:///csi/csi.sock."""
    return re.sub(r"^unix:(//)?", "", address, flags=re.IGNORECASE)


def _name_and_tag(image: str) -> tuple[str, str]:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    return name, tag
