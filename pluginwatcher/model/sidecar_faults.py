"""The flags that parse, but keep a stock sidecar from working."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE, REGISTRAR
from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.model.text import quote

_REFUSES_AUTHORITY = {REGISTRAR: (2, 2), LIVENESS_PROBE: (2, 3)}
"""From these versions, gRPC refuses unix://csi/csi.sock. Before, that is a relative path."""
_REFUSES_LONE_AUTHORITY = {REGISTRAR: (2, 6), LIVENESS_PROBE: (2, 8)}
"""The same for unix://csi.sock."""
_CHECKS_FLUSH_FREQUENCY = {REGISTRAR: (2, 16), LIVENESS_PROBE: (2, 18)}


@dataclass(frozen=True)
class FatalFlag:
    name: str
    message: str
    fix: str
    status: int = 1


def fatal_at_start(sidecar: Sidecar, flags: Flags) -> Iterator[FatalFlag]:
    """The flags that end it at once, even if it is run as a probe."""
    yield from _logging(sidecar, flags)
    if sidecar.program == REGISTRAR and not flags.text(name := "kubelet-registration-path"):
        yield FatalFlag(name, f"{name} is a required parameter", f"Add --{name}.")


def fatal_before_dialling(sidecar: Sidecar, flags: Flags) -> Iterator[FatalFlag]:
    if sidecar.program == REGISTRAR:
        older = {"health-port": flags.number("health-port") > 0}
    else:
        older = {
            "health-port": flags.text("health-port") != "9808",
            "metrics-address": bool(flags.text("metrics-address")),
        }
    for name, is_set in older.items():
        if is_set and flags.text("http-endpoint"):
            message = f"only one of `--{name}` and `--http-endpoint` can be set"
            yield FatalFlag("http-endpoint", message, "Keep only --http-endpoint.")
    address = flags.text("csi-address")
    path = re.fullmatch(r"unix://([^/].*)", address, re.IGNORECASE)
    since = _REFUSES_AUTHORITY if path and "/" in path[1] else _REFUSES_LONE_AUTHORITY
    if path and sidecar.is_at_least(since[sidecar.program]):
        message = f"{quote(address)} has two slashes, so gRPC finds an invalid authority in it"
        fix = f"Set --csi-address to unix:///{path[1]}."
        yield FatalFlag("csi-address", message, fix, sidecar.fatal_status)


def fatal_after_dialling(sidecar: Sidecar, flags: Flags) -> Iterator[FatalFlag]:
    """The flags that end it only when it has found the driver."""
    if sidecar.program == REGISTRAR and sidecar.call_timeout(flags) <= 0:
        message = "--timeout leaves no time for GetPluginInfo; 0 does not mean no limit"
        yield FatalFlag("timeout", message, "Give --timeout a positive time, such as 10s.")
    served = "http-endpoint" if flags.text("http-endpoint") else "health-port"
    for name, address, status in (
        (served, sidecar.health_address(flags), sidecar.status_without_port),
        ("metrics-address", flags.text("metrics-address"), sidecar.fatal_status),
    ):
        if address and (why := unusable_address(address)):
            form = "a port's number alone" if name == "health-port" else "the form :PORT"
            message = f"it cannot listen on {quote(address)}: {why}"
            yield FatalFlag(name, message, f"Give --{name} {form}.", status)


def unusable_address(address: str) -> str:
    """Why Go can listen on this HOST:PORT on no machine. Empty if it may."""
    host, has_port, port = address.rpartition(":")
    if not has_port:
        return "missing port in address"
    if ":" in host and not host.startswith("["):
        return "too many colons in address"
    is_number = re.fullmatch(r"[-+]?[0-9]{1,18}", port)
    return "invalid port" if is_number and not 0 <= int(port) <= 65535 else ""


def _logging(sidecar: Sidecar, flags: Flags) -> Iterator[FatalFlag]:
    if "logging-format" not in flags.values:
        return
    chosen = flags.text("logging-format")
    if chosen not in ("text", "json"):
        message = f"the log format {quote(chosen)} is not supported"
        yield FatalFlag("logging-format", message, "Set --logging-format to text or json.")
    elif chosen == "json" and flags.text("vmodule").strip(","):
        yield FatalFlag("vmodule", "--vmodule works only with text logs", "Remove --vmodule.")
    is_checked = sidecar.is_at_least(_CHECKS_FLUSH_FREQUENCY[sidecar.program])
    if flags.number(name := "log-flush-frequency") <= 0:
        # Versions that do not check it panic when they start their timer.
        message = f"--{name} must be greater than zero"
        yield FatalFlag(name, message, f"Remove --{name}.", 1 if is_checked else 2)
    for kind in ("text", "json"):
        stream, size = f"log-{kind}-split-stream", f"log-{kind}-info-buffer-size"
        used = {stream: flags.values.get(stream), size: parse_quantity(flags.text(size))}
        for name in filter(used.get, used):
            message = f"--{name} needs the gate LoggingAlphaOptions, which no flag turns on"
            yield FatalFlag(name, message, f"Remove --{name}.")
