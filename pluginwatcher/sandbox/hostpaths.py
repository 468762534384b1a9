"""Finds what a plugin's reply names on "the host", as a container runtime would look for it.

A sandbox's node has only the files that its pods have made or the user has supplied. For anything
else, such as hardware, drivers and installed CDI specs, we look on this machine. Nothing here
writes.
"""

import os
from pathlib import Path

from pluginwatcher.host.layout import CDI_DIRECTORIES
from pluginwatcher.model.allocation import Allocation, with_edits
from pluginwatcher.runtime import cdi
from pluginwatcher.sandbox.sandbox import Sandbox


def host_path(sandbox: Sandbox, path: str) -> str:
    """Where a path of the host is on this machine, or else a path that does not exist."""
    if not os.path.isabs(path):
        return ""
    node = sandbox.node
    places = [node.seen(path) if node and node.pid else sandbox.layout.locate(path), path]
    # A bare command has no manifest to say which of its directories are the host's, so any may be.
    isolated = (pod for pod in sandbox.pods if pod.spec.isolation == "containers")
    for pod in (each for each in isolated if each.spec.is_bare_command):
        places += [f"/proc/{pid}/root{path}" for pid in pod.process_ids()]
    return next(filter(os.path.exists, places), "")


def as_created(sandbox: Sandbox, reply: Allocation) -> tuple[Allocation, tuple[cdi.Problem, ...]]:
    """A device plugin's reply with its CDI ids resolved, and the problems that a runtime meets."""
    ids = [*reply.cdi_devices, *cdi.annotated_ids(reply.annotations)]
    directories = [*map(Path, CDI_DIRECTORIES), *sandbox.cdi_dirs]
    resolution = cdi.resolve(ids, directories, lambda path: host_path(sandbox, path))
    return with_edits(reply, resolution.edits), resolution.problems
