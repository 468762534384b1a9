"""Turns a workload into the PodSpec that a kubelet would hand to its container runtime."""

import math
from collections.abc import Callable, Mapping

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.env import Environment
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.outline import UNDECLARED
from pluginwatcher.manifest.references import References
from pluginwatcher.manifest.security import optional_id, security_context
from pluginwatcher.manifest.volumes import PROJECTED_KINDS, resolve_volume
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.allocation import Role
from pluginwatcher.model.podspec import (
    Action,
    Container,
    Placement,
    PodSpec,
    Probe,
    Volume,
    VolumeMount,
)


def pod_spec(workload: Workload, manifests: Manifests, placement: Placement) -> PodSpec:
    manifests.require_types(workload.source)
    references = References(workload, manifests, placement)
    pod = workload.pod
    volumes = {name: resolve_volume(each, references) for name, each in workload.volumes.items()}
    if not pod["containers"].items():
        raise pod["containers"].error("is missing")
    first_main = len(pod["initContainers"].items())
    host_network = pod["hostNetwork"].boolean()
    return PodSpec(
        containers=tuple(
            _container(source, pod, references, volumes, is_init=n < first_main)
            for n, source in enumerate(workload.containers)
        ),
        volumes=tuple(volumes.values()),
        name=references.pod_name,
        namespace=references.namespace,
        hostname=placement.node_name if host_network else pod["hostname"].text(references.pod_name),
        uid=placement.uid,
        isolation="containers",
        host_network=host_network,
        host_pid=pod["hostPID"].boolean(),
        share_process_namespace=pod["shareProcessNamespace"].boolean(),
        fs_group=optional_id(pod["securityContext"]["fsGroup"]),
        grace_period=pod["terminationGracePeriodSeconds"].integer(30),
        memory_limit=_memory_limit(pod),
    )


def port_number(port: Field, container: Field) -> int | None:
    """The number of a probe's port. A port's name is looked up only in the same container."""
    if port.type != "a string":
        return port.integer()
    for declared in container["ports"].items():
        if declared["name"].text() == port.text():
            return declared["containerPort"].integer()
    return int(port.text()) if port.text().isdecimal() and len(port.text()) <= 5 else None


def _container(
    source: Field,
    pod: Field,
    references: References,
    volumes: Mapping[str, Volume],
    *,
    is_init: bool,
) -> Container:
    if not (name := source["name"].text()):
        raise source["name"].error("is missing")
    env = Environment(source, references)
    role: Role = "main"
    if is_init:
        role = "native sidecar" if source["restartPolicy"].text() == "Always" else "init"
    mounts = tuple(_mount(each, volumes, env) for each in source["volumeMounts"].items())
    return Container(
        name=name,
        role=role,
        image=source["image"].text(),
        command=tuple(env.expand(word) for word in source["command"].items()),
        args=tuple(env.expand(word) for word in source["args"].items()),
        env=env.variables,
        working_dir=source["workingDir"].text(),
        mounts=mounts,
        ports=tuple(each["containerPort"].integer() for each in source["ports"].items()),
        post_start=_action(source["lifecycle"]["postStart"], source, Field.text),
        pre_stop=_action(source["lifecycle"]["preStop"], source, Field.text),
        liveness_probe=_probe(source["livenessProbe"], source, env),
        startup_probe=_probe(source["startupProbe"], source, env),
        readiness_probe=_probe(source["readinessProbe"], source, env),
        memory_limit=_memory_limit(source),
        security=security_context(source, pod),
        absent=tuple(dict.fromkeys(env.absent + [a for m in mounts for a in m.volume.absent])),
    )


def _memory_limit(source: Field) -> int | None:
    return math.ceil(source["resources"]["limits"]["memory"].quantity()) or None


def _mount(source: Field, volumes: Mapping[str, Volume], env: Environment) -> VolumeMount:
    name, path = source["name"].text(), source["mountPath"].text()
    if not path:
        raise source["mountPath"].error("is missing")
    volume = volumes.get(name) or Volume(name=name, kind=UNDECLARED)
    sub_path = env.expand_sub_path(source["subPathExpr"]) or source["subPath"].text()
    if sub_path.startswith("/") or ".." in sub_path.split("/"):
        written = source["subPathExpr"] or source["subPath"]
        raise written.error("should be a relative path that stays inside the volume")
    return VolumeMount(
        volume=volume,
        path=path if path.startswith("/") else f"/{path}",
        sub_path=sub_path,
        read_only=source["readOnly"].boolean() or volume.kind in PROJECTED_KINDS,
        propagation=source["mountPropagation"].text() or "None",
    )


def _probe(source: Field, container: Field, env: Environment) -> Probe | None:
    action = _action(source, container, env.expand_for_probe)
    if action is None:
        return None
    return Probe(
        action=action,
        initial_delay=source["initialDelaySeconds"].integer(),
        period=source["periodSeconds"].integer() or 10,
        timeout=source["timeoutSeconds"].integer() or 1,
        failure_threshold=source["failureThreshold"].integer() or 3,
        success_threshold=source["successThreshold"].integer() or 1,
    )


def _action(source: Field, container: Field, word: Callable[[Field], str]) -> Action | None:
    """What a probe or a hook does, or None if it does nothing.

    If it names a port that the container lacks, a kubelet only logs an error, so that is None too.
    """
    if source["exec"]:
        return Action(kind="exec", command=tuple(map(word, source["exec"]["command"].items())))
    if source["sleep"]:
        return Action(kind="sleep", seconds=source["sleep"]["seconds"].integer())
    handler = source["httpGet"] or source["tcpSocket"] or source["grpc"]
    port = port_number(handler["port"], container) if handler else None
    if port is None:
        return None
    if source["tcpSocket"]:
        return Action(kind="tcpSocket", host=handler["host"].text(), port=port)
    if source["grpc"]:
        return Action(kind="grpc", port=port, path=handler["service"].text())
    headers = handler["httpHeaders"].items()
    return Action(
        kind="httpGet",
        host=handler["host"].text(),
        port=port,
        path="/" + handler["path"].text().removeprefix("/"),
        scheme=handler["scheme"].text("HTTP"),
        headers=tuple((each["name"].text(), each["value"].text()) for each in headers),
    )
