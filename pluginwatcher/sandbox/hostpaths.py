"""Finds what a plugin's reply names on "the host", as a container runtime would look for it.

A sandbox's node has only the files that its pods have made or the user has supplied. For anything
else, such as hardware, drivers and installed CDI specs, we look on this machine. Nothing here
writes.
"""

import os
from contextlib import suppress
from pathlib import Path

from pluginwatcher.host.layout import CDI_DIRECTORIES
from pluginwatcher.model.allocation import Allocation, with_edits
from pluginwatcher.runtime import cdi
from pluginwatcher.sandbox.sandbox import Sandbox


def host_path(sandbox: Sandbox, path: str) -> str:
    """Where a path of the host is on this machine, or an empty string if it is not there."""
    if not os.path.isabs(path):
        return ""
    places = [sandbox.layout.locate(path), path]
    if (node := sandbox.node) and node.pid:
        with suppress(OSError):  # a loop of links
            places.insert(0, node.seen(sandbox.layout.on_node(path)))
    # A bare command has no manifest to say which of its directories are the host's, so any may be.
    isolated = (pod for pod in sandbox.pods if pod.spec.isolation == "containers")
    for pod in (each for each in isolated if each.spec.is_bare_command):
        places += [f"/proc/{pid}/root{path}" for pid in pod.process_ids()]
    return next(filter(os.path.exists, places), "")


def in_containers(sandbox: Sandbox, path: str) -> list[str]:
    """Where an absolute path is on this machine, for each container that has it."""
    pids = (pid for pod in sandbox.pods for pid in pod.process_ids() if os.path.isabs(path))
    return list(filter(os.path.exists, (f"/proc/{pid}/root{path}" for pid in pids)))


def as_created(sandbox: Sandbox, reply: Allocation) -> tuple[Allocation, tuple[cdi.Problem, ...]]:
    """A device plugin's reply with its CDI ids resolved, and the problems that a runtime meets."""
    ids = [*reply.cdi_devices, *cdi.annotated_ids(reply.annotations)]
    directories = [*map(Path, CDI_DIRECTORIES), *sandbox.cdi_dirs]
    resolution = cdi.resolve(ids, directories, lambda path: host_path(sandbox, path))
    return with_edits(reply, resolution.edits), resolution.problems
