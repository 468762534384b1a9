"""Reads just enough of a pod to tell its roles: names, images, command lines and mounts.

Unlike `pod_spec`, this looks up no ConfigMap, Secret or field, and validates nothing else. So it
can read every workload of an input, and every Pod of a cluster.
"""

import re

from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.podspec import Container, PodSpec, Volume, VolumeMount

VARIABLE = re.compile(r"\$\$|\$\(([^)]{0,253}+)\)")
"""A reference such as $(NAME), or the escape $$."""

UNDECLARED = "undeclared"
"""The kind of a volume that a container mounts, but that the pod does not have."""

_MAX_EXPANDED = 100_000
"""How many characters $(NAME) may add to one container. Later references stay as written."""


def outline(spec: Field, name: str) -> PodSpec:
    """`spec` is a pod's spec. A variable with no literal value stays as it was written."""
    volumes = {each["name"].text(): _volume(each) for each in spec["volumes"].items()}
    containers = (
        _container(each, volumes, is_init=key == "initContainers")
        for key in ("initContainers", "containers")
        for each in spec[key].items()
    )
    return PodSpec(name=name, containers=tuple(containers), volumes=tuple(volumes.values()))


def _volume(source: Field) -> Volume:
    return Volume(name=source["name"].text(), host_path=source["hostPath"]["path"].text() or None)


def _container(source: Field, volumes: dict[str, Volume], *, is_init: bool) -> Container:
    env: dict[str, str] = {}
    room = _MAX_EXPANDED

    def value_of(reference: re.Match[str]) -> str:
        nonlocal room
        value = "$" if reference[1] is None else env.get(reference[1], reference[0])
        room -= len(value)
        return value if room >= 0 else reference[0]

    def expanded(key: str) -> tuple[str, ...]:
        return tuple(VARIABLE.sub(value_of, word) for word in source[key].texts())

    for entry in source["env"].items():
        if entry["value"].type == "a string":
            env[entry["name"].text()] = VARIABLE.sub(value_of, entry["value"].text())
    mounts = (
        VolumeMount(
            volume=volumes.get(name := each["name"].text()) or Volume(name=name, kind=UNDECLARED),
            path=each["mountPath"].text(),
            sub_path=each["subPath"].text(),
            read_only=each["readOnly"].type == "true or false" and each["readOnly"].boolean(),
        )
        for each in source["volumeMounts"].items()
    )
    keeps_running = source["restartPolicy"].text() == "Always"
    return Container(
        name=source["name"].text(),
        role=("native sidecar" if keeps_running else "init") if is_init else "main",
        image=source["image"].text(),
        command=expanded("command"),
        args=expanded("args"),
        env=env,
        mounts=tuple(mounts),
    )
