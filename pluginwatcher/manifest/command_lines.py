"""Reads one container's command line for node-driver-registrar or livenessprobe.

This looks at the container alone. `PluginPod` decides, from the rest of the pod, whether to believe
a registrar that only its flags suggest.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pluginwatcher.manifest.scripts import Script, ScriptCommand, Words
from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.sidecar_flags import REGISTRAR
from pluginwatcher.model.sidecars import Sidecar, program_of, recognise, socket_path

REGISTRATION_PATH = "kubelet-registration-path"
"""The flag that holds the path which a registrar advertises to the kubelet."""

_REGISTRATION_FLAG = re.compile(
    rf"""(?<![\w-])--?{REGISTRATION_PATH}(?:[=\s]+["']?([^\s"';]*)|$)"""
)
_DRIVER_FLAG = re.compile(r"--?(csi-?)?(endpoint|node-?(id|name)|driver-?name)(=|$)", re.IGNORECASE)
_LAUNCHER = re.compile(r"(.*/)?(env|tini(-static)?|dumb-init|catatonit|nohup|setsid)")
"""A program that starts the rest of its command line, among the same files."""
_LAUNCHER_ARGUMENT = re.compile(r"--|-[gsv]+|--single-child|\w+=.*", re.DOTALL)
_CHANGES_ROOT = ("chroot", "nsenter")
_MAX_SCRIPT = 10_000


@dataclass(frozen=True, eq=False)
class SidecarContainer:
    """A container that runs a registrar or livenessprobe, with the arguments of that program."""

    container: Container
    sidecar: Sidecar
    is_sure: bool
    """The name of its image or of its program says what it is. Otherwise its flags suggest it."""
    is_stock: bool = True
    """False for a vendor's own registrar, which has a subcommand or flags that upstream's lacks."""
    script: Script | None = None
    command: ScriptCommand | None = None
    """If a shell starts it, the script and the command in that script."""

    @cached_property
    def flags(self) -> Flags:
        return self.sidecar.parse()

    @property
    def is_registrar(self) -> bool:
        return self.sidecar.program == REGISTRAR

    @property
    def csi_socket(self) -> str:
        """The driver's socket, as a path in this container."""
        return socket_path(self.flags.text("csi-address"))

    @property
    def registration_directory(self) -> str:
        """Where a registrar makes its socket. Before v2.0, no flag could change that."""
        return self.flags.text("plugin-registration-path") or "/registration"

    def needs_shell(self, argument: str) -> bool:
        """Whether only the running script could tell this argument's value."""
        return bool(self.script) and "$" in argument

    @property
    def can_be_played(self) -> bool:
        """Whether a stand-in for the stock program can do all that this container does."""
        others = (
            (each for each in self.script.commands if each != self.command) if self.script else ()
        )
        starts_driver = any(_has_driver_flag(each.words) for each in others)
        is_known = not any(map(self.needs_shell, self.sidecar.arguments))
        return self.is_stock and is_known and not starts_driver


def sidecar_in(container: Container) -> SidecarContainer | None:
    if sidecar := recognise(container.image, container.command, container.args):
        return SidecarContainer(container, sidecar, is_sure=True)
    words = _without_launcher((*container.command, *container.args))
    if not (script := Script.of(words)):
        # Without `command`, the first argument is a program only if the image has no entrypoint.
        has_program = bool(container.command) or "/" in "".join(words[:1]).partition("=")[0]
        return _started_by(container, words if has_program else ("", *words))
    if len(script.text) > _MAX_SCRIPT:
        return None
    found = [
        replace(started, script=script, command=each)
        for each, line in zip(script.commands, script.expanded(container.env), strict=True)
        if (started := _started_by(container, _without_launcher(line)))
    ]
    # A script with several may choose between them as it runs.
    return found[0] if len(found) == 1 else None


def registration_path(words: Sequence[str]) -> str | None:
    """The last value of --kubelet-registration-path anywhere in these words, also in a script."""
    values = _REGISTRATION_FLAG.findall(" ".join(words))
    return values[-1] if values else None


def advertised_by(process: Sequence[str]) -> str | None:
    """The endpoint that a process advertises, if it listens in the registry and is a registrar."""
    return None if _has_driver_flag(process) else registration_path(process)


def _started_by(container: Container, words: Words) -> SidecarContainer | None:
    """The first word is the program, or is empty for the image's entrypoint."""
    if any(words[:1]) and (sidecar := recognise(container.image, words[:1], words[1:])):
        return SidecarContainer(container, sidecar, is_sure=True)
    if registration_path(words) is None:
        return None
    first_flag = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    leading = words[:first_flag]
    if _has_driver_flag(words) or any(posixpath.basename(w) in _CHANGES_ROOT for w in leading):
        return None
    # The image has some other name, so its tag says nothing about the registrar's version.
    sidecar = Sidecar(REGISTRAR, None, words[first_flag:])
    flags = sidecar.parse()
    if REGISTRATION_PATH not in flags.given:
        return None
    is_named = program_of("", leading[-1:]) == REGISTRAR
    is_stock = is_named or (len(leading) == 1 and not any(e.unknown for e in flags.errors))
    return SidecarContainer(container, sidecar, is_sure=is_named, is_stock=is_stock)


def _without_launcher(words: Words) -> Words:
    start = 0
    for word in words:
        if not (_LAUNCHER.fullmatch(word) or (start and _LAUNCHER_ARGUMENT.fullmatch(word))):
            break
        start += 1
    return words[start:]


def _has_driver_flag(words: Sequence[str]) -> bool:
    """A flag such as --endpoint or --nodeid, which drivers have and no registrar does."""
    return any(map(_DRIVER_FLAG.match, words))
