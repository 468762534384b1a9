"""Makes a pod of a bare command and its sidecars."""

import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pluginwatcher.host.layout import CDI_DIRECTORIES, Layout
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Container, Isolation, PodSpec, Volume, VolumeMount
from pluginwatcher.model.security import SecurityContext
from pluginwatcher.model.text import quote
from pluginwatcher.runtime.command import Command, Placeholders, asks_for_api, kubelet_directories


def bare_pod(
    command: Command,
    layout: Layout,
    *,
    sidecars: Iterable[Command] = (),
    env: Mapping[str, str] | None = None,
    working_dir: str = "",
    isolation: Isolation = "none",
    node_name: str = "node-1",
    gives_api: bool = False,
    may_mount: bool = False,
) -> PodSpec:
    """A new pod, with a UID of its own. Its first container is named after the program.

    It gets the API server if it uses {kubeconfig}, or with `gives_api`. An isolated pod that
    `may_mount` is privileged, and its mounts under the kubelet's root reach its node.
    """
    given = (command, *sidecars)
    has_api = gives_api or asks_for_api(given, env)
    values = Placeholders.of(layout, node_name, on_node=isolation != "none", has_api=has_api)
    commands = [values.words(each) for each in given]
    containers = [
        Container(
            name=f"sidecar {index}" if index else os.path.basename(words[0]),
            command=tuple(words),
            env=values.environment(env),
            working_dir=working_dir,
        )
        for index, words in enumerate(commands)
    ]
    if isolation == "containers":
        containers = [_isolated(container, layout, may_mount) for container in containers]
    return PodSpec(
        is_bare_command=True,
        containers=tuple(containers),
        uid=values.values["pod_uid"],
        isolation=isolation,
        api="kubeconfig" if has_api else "none",
    )


def _isolated(container: Container, layout: Layout, may_mount: bool) -> Container:
    """The container for --isolate, which mounts the kubelet's and the CDI directories."""
    program = container.command[0]
    try:
        cwd = container.working_dir or os.getcwd()
    except FileNotFoundError:
        raise SetupError(f"cannot run {quote(program)}: the working directory is gone") from None
    found = os.path.abspath(shutil.which(program) or program)
    paths = [*(each.target for each in kubelet_directories(layout)), *CDI_DIRECTORIES]
    propagation = "Bidirectional" if may_mount else "None"
    mounts = (
        VolumeMount(volume=Volume(name=path, host_path=path), path=path, propagation=propagation)
        for path in paths
    )
    return replace(
        container,
        env={"PYTHONUNBUFFERED": "1", "PATH": os.pathsep.join(os.get_exec_path()), **container.env},
        working_dir=cwd,
        user_words=(found, *container.command, *container.env.values()),
        mounts=tuple(mounts),
        security=SecurityContext(privileged=may_mount),
    )
