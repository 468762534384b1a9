"""The rules for device plugins and DRA drivers, which register without a sidecar.

Monitoring agents mount the same directories in order to read them. So these rules need evidence
that the pod is a plugin: a flag that names the directory, or a plugin's name.
"""

import re
from posixpath import dirname

from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.lint.chain import (
    MountChain,
    draw,
    read_only,
    undefined_variables,
    undialable_findings,
)
from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.roots import (
    is_same_on_node,
    registry_findings,
    registry_root,
)
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.manifest.paths import MICROK8S, clean_path, is_within, path_to, paths_named_by
from pluginwatcher.manifest.plugin_pod import DEVICES_NAME, REGISTRY_NAME
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.rules import Severity

# The names that drivers give to the two directories of Kubernetes' kubeletplugin library.
_REGISTRAR_DIRECTORY = "kubeletregistrardirectorypath"
_PLUGINS_DIRECTORY = "kubeletpluginsdirectorypath"
_DEVICE_DIRECTORIES = (DEVICE_PLUGINS, f"{MICROK8S}/device-plugins")
_PLUGINS = re.compile(r".*/kubelet/plugins(/(?!kubernetes\.io)[^/]+)?")


@rule("socket-ignored wrong-root variable-undefined socket-path-misread socket-path-too-long")
def registry(pod: LintedPod) -> Findings:
    if pod.registrars:
        return
    stated = _directories_given_as(pod, _REGISTRAR_DIRECTORY)
    mounted = _mounts(pod, REGISTRY_NAME)
    # A pod may mount the registries of several roots, and use the one that is there.
    right = [chain for chain in mounted if not any(registry_findings(chain))]
    for chain in stated or right or mounted[:1]:
        yield from undefined_variables(chain)
        if chain.is_known:
            yield from registry_findings(chain)
            yield from undialable_findings(pod, f"{chain.place}/x", chain.volume_source)


@rule("device-plugins-mount")
def device_directory(pod: LintedPod) -> Findings:
    if pod.registrars:
        return
    # A plugin that can use the registry may never need kubelet.sock.
    severity: Severity = "warning" if _mounts(pod, REGISTRY_NAME) else "error"
    for chain in _mounts(pod, DEVICES_NAME):
        container = chain.container
        if not chain.is_known or "kubelet" not in chain.path + chain.place:
            continue
        if chain.place in _DEVICE_DIRECTORIES:
            if (
                chain.path != DEVICE_PLUGINS
                and "kubelet" in chain.path
                and not _may_know_mount_path(chain)
            ):
                message = (
                    f"no flag or variable of {container.name} names the mountPath {chain.path}"
                )
                fix = f"Set the mountPath to {DEVICE_PLUGINS}, where most plugins look."
                at = chain.setting.source
                yield pod.finding("device-plugins-mount", at, message, fix, severity="warning")
        elif any(path_to(container.spec, each) for each in _DEVICE_DIRECTORIES):
            continue
        elif chain.place.endswith("/kubelet.sock"):
            message = (
                f"only kubelet.sock is mounted, so the socket of {container.name} stays inside it"
            )
            fix = f"Mount the hostPath {DEVICE_PLUGINS}, as a directory, at {DEVICE_PLUGINS}."
            yield _misplaced(chain, message, fix, severity)
        elif not is_within(chain.place, DEVICE_PLUGINS) or chain.path == DEVICE_PLUGINS:
            message = f"{chain.path} is {chain.where}, where there is no kubelet.sock"
            fix = chain.move_to(DEVICE_PLUGINS, is_directory=True) or "Remove the subPath"
            yield _misplaced(chain, message, f"{fix}.", severity)


@rule("socket-read-only")
def writable_directory(pod: LintedPod) -> Findings:
    if pod.registrars:
        return
    stated = _directories_given_as(pod, _REGISTRAR_DIRECTORY) + _plugins_directories(pod)
    if stated:
        yield from (read_only(chain) for chain in stated if chain.is_read_only)
    elif pod.roles.is_named_as_plugin:
        mounted = _mounts(pod, REGISTRY_NAME) + _mounts(pod, DEVICES_NAME)
        if mounted and all(chain.is_read_only for chain in mounted):
            yield read_only(mounted[0])


@rule("socket-ignored device-plugins-mount")
def unmounted_volume(pod: LintedPod) -> Findings:
    if (
        pod.registrars
        or not pod.roles.is_named_as_plugin
        or _directories_given_as(pod, _REGISTRAR_DIRECTORY)
    ):
        return
    if _mounts(pod, REGISTRY_NAME) or _mounts(pod, DEVICES_NAME):
        return
    for name, volume in pod.workload.volumes.items():
        source = volume["hostPath"]["path"]
        path = clean_path(source.text())
        is_registry = registry_root(path) is not None
        is_reached = any(path_to(container.spec, path) for container in pod.running)
        if (is_registry or path in _DEVICE_DIRECTORIES) and not is_reached:
            message = f"no running container mounts the volume {name}, so none reaches {path}"
            fix = f"Mount the volume {name} at {path} in the plugin's container."
            id_ = "socket-ignored" if is_registry else "device-plugins-mount"
            yield pod.finding(id_, source, message, fix)


@rule("endpoint-missing variable-undefined")
def advertised_directory(pod: LintedPod) -> Findings:
    """A plugin that registers by itself advertises a path as its own container sees it."""
    if pod.registrars:
        return
    severity: Severity = "error"
    chains = _plugins_directories(pod)
    if not chains and pod.roles.is_named_as_plugin and _mounts(pod, REGISTRY_NAME):
        chains = [chain for chain in _mounts(pod, _PLUGINS) if _PLUGINS.fullmatch(chain.path)]
        if not chains:  # it serves inside the registry, and need advertise no path
            registries = _mounts(pod, REGISTRY_NAME)
            chains = [
                each
                for each in registries
                if registry_root(each.path) and registry_root(each.place)
            ]
            severity = "warning"
        chains = [chain for chain in chains if not _knows_node_path(chain)]
    for chain in chains:
        yield from undefined_variables(chain)
        if chain.is_known and not is_same_on_node(pod, chain.path, chain.place):
            fix = chain.move_to(chain.path, is_directory=True)
            if chain.is_on_node:
                fix += f". Or mount it at {chain.place}, and tell the plugin that path"
            verb = "advertises" if severity == "error" else "may advertise"
            message = f"the plugin {verb} a socket under {chain.path}, which is {chain.where}"
            drawing = draw(chain, f"the kubelet dials a socket under {chain.path}")
            at = chain.volume_source
            yield pod.finding(
                "endpoint-missing", at, message, f"{fix}.", severity=severity, chain=drawing
            )


def _directories_given_as(pod: LintedPod, name: str) -> list[MountChain]:
    settings = (
        (container, container.given(name, variables=name)) for container in pod.possible_drivers
    )
    chains = [
        MountChain(pod, container, each) for container, each in settings if each and each.value
    ]
    # Containers often share one list of variables, though only the plugin has the mounts.
    return [chain for chain in chains if chain.mount] or chains[:1]


def _plugins_directories(pod: LintedPod) -> list[MountChain]:
    """The directories for the driver's own socket. It may mount only its own folder of plugins/."""
    found = []
    for chain in _directories_given_as(pod, _PLUGINS_DIRECTORY):
        mounts = [
            MountChain.of_mount(pod, chain.container, *mount) for mount in chain.container.mounts
        ]
        found += [each for each in mounts if dirname(each.path) == chain.path][:1] or [chain]
    return found


def _mounts(pod: LintedPod, name: re.Pattern[str]) -> list[MountChain]:
    """The mounts that have this name in the container or on the node."""
    chains = (
        MountChain.of_mount(pod, each, *mount) for each in pod.running for mount in each.mounts
    )
    return [chain for chain in chains if name.search(chain.path) or name.search(chain.place)]


def _may_know_mount_path(chain: MountChain) -> bool:
    container = chain.container
    is_unknown = any(each.variable for each in container.spec.absent)
    has_file = any(mount.volume.kind == "configMap" for mount in container.spec.mounts)
    return is_unknown or has_file or _has_prefix(chain) or _names(container, chain.path)


def _knows_node_path(chain: MountChain) -> bool:
    return _has_prefix(chain) or _names(chain.container, chain.place)


def _has_prefix(chain: MountChain) -> bool:
    """Whether the mountPath is the node's path under a prefix such as /host.

    A program that is deployed so has been written to remove the prefix.
    """
    return chain.path.endswith(chain.place)


def _names(container: LintedContainer, path: str) -> bool:
    """Whether a flag or a variable names this path, a file in it, or a kubelet root above it."""
    return any(
        is_within(named, path) or (is_within(path, named) and "kubelet" in named)
        for named in paths_named_by(container.spec)
    )


def _misplaced(chain: MountChain, message: str, fix: str, severity: Severity) -> ManifestFinding:
    drawing = draw(chain, f"the kubelet uses the directory {DEVICE_PLUGINS}, whatever its root")
    return chain.pod.finding(
        "device-plugins-mount", chain.volume_source, message, fix, severity=severity, chain=drawing
    )
