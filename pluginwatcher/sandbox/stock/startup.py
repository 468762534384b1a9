"""What a stock sidecar does before it dials anything, and how it logs and exits."""

import os
from contextlib import suppress
from typing import NoReturn

from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.sidecar_faults import fatal_at_start, fatal_before_dialling
from pluginwatcher.model.sidecar_flags import REGISTRAR
from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.model.text import printable


def log(message: str) -> None:
    with suppress(OSError):
        os.write(2, f"{printable(message)}\n".encode())


def exit_with(status: int, message: str) -> NoReturn:
    """Exit as Go's os.Exit does: at once, leaving any socket file and answering no call."""
    log(message)
    os._exit(status)


def read_flags(sidecar: Sidecar) -> Flags:
    """Parse the flags, and exit in each case in which they make the real sidecar exit."""
    flags = sidecar.parse()
    if flags.errors:
        exit_with(0 if flags.errors[0].unknown in ("h", "help") else 2, flags.errors[0].message)
    if flags.values.get("version"):
        exit_with(0, f"pluginwatcher's stand-in for {sidecar.program}")
    for fatal in fatal_at_start(sidecar, flags):
        exit_with(fatal.status, fatal.message)
    if flags.text("mode") == "kubelet-registration-probe":
        if (file := probe_file(sidecar, flags)) and not os.path.exists(file):
            exit_with(
                255, f"Kubelet plugin registration hasn't succeeded yet: {file} does not exist"
            )
        exit_with(0, "Kubelet plugin registration succeeded")
    for fatal in fatal_before_dialling(sidecar, flags):
        exit_with(fatal.status, fatal.message)
    return flags


def probe_file(sidecar: Sidecar, flags: Flags) -> str | None:
    """The file that registrars 2.3 to 2.8 create on GetInfo, and that their exec probe reads."""
    if sidecar.program != REGISTRAR or not sidecar.is_at_least((2, 3)):
        return None
    directory = os.path.dirname(flags.text("kubelet-registration-path"))
    return None if sidecar.is_at_least((2, 9)) else os.path.join(directory, "registration")
