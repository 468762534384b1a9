"""Names the part of a securityContext that has stopped a container. This is pure."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from pluginwatcher.check.complaints import Complaint
from pluginwatcher.check.wordings import DENIED, PATH, READ_ONLY
from pluginwatcher.manifest.paths import mount_of
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import RULES, Finding
from pluginwatcher.model.security import DEFAULT_CAPABILITIES
from pluginwatcher.model.text import printable


def with_restriction(
    error: Finding, complaints: Iterable[Complaint], imitated: Collection[str]
) -> Finding:
    """`imitated` names the containers whose user is not real. See runtime/volumes.py."""
    for complaint in complaints:
        container = complaint.container
        for line in reversed(complaint.lines):
            if cause := _cause(line, container, is_imitated=container.name in imitated):
                fact, fix = cause
                said = f"the container {printable(container.name)} {fact}"
                return replace(error, message=f"{printable(error.message, 700)}; {said}", fix=fix)
    return error


def _cause(line: str, container: Container, *, is_imitated: bool) -> tuple[str, str] | None:
    """What holds of the container, and the fix."""
    security, uid = container.security, container.user.uid
    is_denied, is_read_only = DENIED.search(line), READ_ONLY.search(line)
    mounts = [each for path in PATH.findall(line) if (each := mount_of(container, path))]
    if is_read_only and any(each.read_only for each in mounts):
        return None
    if is_read_only and security.read_only_root and not mounts:
        fix = "Mount an emptyDir or a hostPath where it writes, or remove readOnlyRootFilesystem."
        return "has readOnlyRootFilesystem", fix
    if uid and (is_denied or (is_read_only and is_imitated)):
        source = "its image's USER" if security.run_as_user is None else "runAsUser"
        shown = "" if is_denied else ", so a node would say permission denied"
        return f"runs as user {uid}, by {source}{shown}", RULES["non-root-denied"].fix
    if is_denied and (dropped := DEFAULT_CAPABILITIES - security.capabilities):
        which = "every capability" if not security.capabilities else ", ".join(sorted(dropped))
        return f"drops {which}", "Add the capability that it needs, or give the file to root."
    if is_denied and re.search(r"(?i)\bmount\b", line) and "SYS_ADMIN" not in security.capabilities:
        fix = "Set privileged: true in its securityContext."
        return "is not privileged, and so cannot mount", fix
    return None
