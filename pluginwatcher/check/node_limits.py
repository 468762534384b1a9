"""Reads from a session where its node falls short of a real one, and what that has caused."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from pluginwatcher.check.complaints import about_sockets, complaints
from pluginwatcher.check.lacks import REAL_IDS, NodeFacts, lack
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.restrictions import with_restriction
from pluginwatcher.check.session import Session
from pluginwatcher.manifest.kinds import title_of
from pluginwatcher.manifest.paths import clean_path, paths_named_by, place_of
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.security import WRITE
from pluginwatcher.model.text import printable
from pluginwatcher.runtime.credentials import has_real_ids

_OFFERS_NOTHING = ("devices-unavailable", "dra-slices-missing")
_ON_EVERY_NODE = (
    *("/lib/modules", "/usr/lib/modules", "/etc/os-release", "/etc/localtime", "/etc/machine-id"),
    *("/etc/hosts", "/etc/resolv.conf", "/bin", "/sbin", "/lib", "/usr", "/usr/bin", "/usr/sbin"),
    *("/usr/lib", "/opt", "/mnt", "/boot", "/sys/fs/cgroup"),
)


def with_restrictions(
    session: Session, findings: Sequence[Finding], seen: Observation
) -> list[Finding]:
    """Each error that a container's securityContext has caused says so."""
    if not (findings and session.sandbox.node and seen.pod):
        return list(findings)
    imitated, output = [each.name for each in _imitated(session)], session.last_output()
    pod = seen.pod

    def explained(error: Finding) -> Finding:
        said = *complaints(error, pod, output), *about_sockets(error, pod)
        return with_restriction(error, said, imitated)

    return [explained(each) if each.severity == "error" else each for each in findings]


def why_not_judged(session: Session, errors: Sequence[Finding], seen: Observation) -> str | None:
    """Why there is no verdict, if each of the errors has come of something that our node lacks."""
    node, manifest = session.sandbox.node, session.subject.manifest
    if not (errors and node and seen.pod) or any(each.has("intrinsic") for each in errors):
        return None
    if manifest and manifest.errors_on(session.release):  # those fail the plugin on any node
        return None
    roles, output = PluginPod(session.pod.spec), session.last_output()
    sidecars = [c for c in session.pod.spec.containers if c.is_stand_in or roles.sidecar_of(c)]
    facts = NodeFacts(
        has=node.has,
        assumed=node.assumed,
        supplied=node.supplied,
        listed=node.listed,
        own_sockets=manifest.dialled_sockets if manifest else (),
        has_one_id=not node.has_ids([1], [1]),
    )
    is_idle = not (session.sockets() or any(e.cause in ("itself", "init") for e in seen.exits))
    lacks = [
        lack(
            (c for c in complaints(error, seen.pod, output) if c.container not in sidecars),
            facts,
            made_nothing=(is_idle and error.has("silence")) or error.rule in _OFFERS_NOTHING,
        )
        for error in errors
    ]
    if not ((first := lacks[0]) and all(lacks)):
        return None
    return (
        f"cannot judge {seen.name} for want of {first.what}. "
        f"Its failure is {errors[0].rule}: {first.evidence}. {first.way_out}"
    )


def assumptions(session: Session) -> Iterator[NotJudged]:
    """What the stage `start` has had to take for granted."""
    node, template = session.sandbox.node, session.subject.template
    if not (node and template and session.sandbox.pods):
        return
    workload, spec = template.workload, session.pod.spec
    title = printable(title_of(workload.source))
    for volume in spec.volumes:
        path = clean_path(volume.host_path or "/")
        if (type_ := node.assumed.get(path)) and path not in _ON_EVERY_NODE:
            reason = f"the node is taken to have {printable(path)}, of type {type_}"
            yield NotJudged(title, workload.volumes[volume.name]["hostPath"].path, reason, "start")
    fields = {each["name"].text(): each["securityContext"].path for each in workload.containers}
    for container in _imitated(session):
        reason = f"its user and groups are only imitated. {REAL_IDS}"
        yield NotJudged(title, fields[container.name], reason, "start")
    for container in spec.containers:
        if container.security.run_as_non_root and not (container.user.uid or container.refusal):
            reason = "runAsNonRoot depends on the USER of an image that was not given"
            yield NotJudged(title, fields[container.name], reason, "start")


def denied_sidecars(session: Session) -> Iterator[Finding]:
    """The sidecars that could not dial the driver's socket on a node, judged by the socket's mode.

    A run cannot show that: an imitated user can dial any socket that is made after its start.
    """
    manifest, pod = session.subject.manifest, session.observe().pod
    if not (manifest and pod and pod.driver) or pod.container(pod.driver).user.uid:
        return
    sockets = manifest.dialled_sockets
    for container in (each for each in _imitated(session) if each.user.uid):
        is_client = "-csi-address" in " ".join((*container.command, *container.args))
        named = paths_named_by(container) if is_client else []
        for path in {each for each in named if place_of(container, each) in sockets}:
            with suppress(OSError):
                mode = os.stat(f"/proc/{session.pod.pid_of(container.name)}/root{path}").st_mode
                if not container.user.access(0, 0, mode) & WRITE:
                    message = (
                        f"it runs as user {container.user.uid}, so on a node it cannot dial "
                        f"{path}, which is root's and has the mode {mode & 0o777:o}"
                    )
                    yield finding("sidecar-denied", container.name, message)


def _imitated(session: Session) -> list[Container]:
    """The containers that depend on a user or a group that our node can only imitate.

    Root needs no group, unless it has lost the capability to override a file's mode.
    """
    node = session.sandbox.node
    return [
        each
        for each in session.pod.spec.containers
        if node and not has_real_ids(each, node)
        if each.user.uid
        or (each.user.groups != (0,) and "DAC_OVERRIDE" not in each.security.capabilities)
    ]
