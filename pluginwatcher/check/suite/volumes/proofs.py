"""Tells whether a volume call has failed for something that its container lacks. This is pure.

A missing backend gives the same codes and much the same words. So the driver must complain of the
thing, and the manifest or the image must bear that out.
"""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass

from pluginwatcher.check import wordings
from pluginwatcher.manifest.paths import mount_of
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.pod_runtime import DEFAULT_PATH

_MISSING_PROGRAM = re.compile(
    r"""exec: "([\w.+-]+)": executable file not found"""
    r"|No such file or directory: '([\w.+-]*mount[\w.+-]*)'|\bspawn ([\w.+-]+) ENOENT"
)
"""As Go, Python and Node.js put it."""
_MAY_NOT_MOUNT = re.compile(r"(?is)\bmount.{0,400}(not permitted|EPERM|superuser|are you root)")


@dataclass(frozen=True, kw_only=True)
class DriverFacts:
    container: Container
    """The one that serves the driver's socket."""
    path: str
    """The target or the staging directory of the call."""
    directory: str
    """The kubelet's directory in which that lies."""
    has_path: bool
    """Whether the container has the node's directory of that path, at that path."""
    can_mount: bool
    """Whether any of the driver's own containers has the privilege."""
    has_file: Callable[[str], bool]


def proof(error: str, seen: DriverFacts) -> tuple[str, str] | None:
    """The cause and the fix."""
    error, container = error.replace("\\", ""), seen.container
    lead, fix = f"the container {printable(container.name)}", _mount_fix(seen.directory)
    names_path = posixpath.dirname(seen.path) in error or f"{seen.directory}/" in error
    is_denied, is_read_only = wordings.DENIED.search(error), wordings.READ_ONLY.search(error)
    mount = mount_of(container, seen.path)
    if names_path and not seen.has_path and (is_read_only or wordings.ABSENT.search(error)):
        return f"{lead} does not have the node's {seen.directory} at that path", fix
    if names_path and is_read_only and mount and mount.read_only:
        return f"{lead} has {printable(mount.path)} read-only", fix
    if names_path and container.user.uid and (is_denied or is_read_only):
        return f"{lead} is not root, and root owns those directories", "Run the driver as root."
    if ((names_path and is_denied) or _MAY_NOT_MOUNT.search(error)) and not seen.can_mount:
        return f"{lead} may not mount", "Set privileged: true in its securityContext."
    if (program := _missing_program(error, seen)) and container.image_root:
        return f"the image of {lead} has no {program}", f"Install {program} in the driver's image."
    return None


def _missing_program(error: str, seen: DriverFacts) -> str | None:
    """A directory of programs that comes from a volume may have it on a real node."""
    if not (found := _MISSING_PROGRAM.search(error)):
        return None
    program, container = found[found.lastindex or 0], seen.container
    paths = [f"{each}/{program}" for each in container.env.get("PATH", DEFAULT_PATH).split(":")]
    return None if any(mount_of(container, p) or seen.has_file(p) for p in paths) else program


def _mount_fix(directory: str) -> str:
    return (
        f"Mount the hostPath {directory} at that same path, writable, with mountPropagation: "
        "Bidirectional."
    )
