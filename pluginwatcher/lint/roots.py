"""The kubelet's root as a pod's volumes imply it, and whether a directory is its registry."""

import re
from collections.abc import Iterator

from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.lint.chain import MountChain, draw
from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.paths import MICROK8S, clean_path, on_node_of, path_to
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Severity

_UNDER_ROOT = re.compile(r"(.*/kubelet)(/pods|/plugins(?:/.*)?|)")


def registry_root(place: str) -> str | None:
    """The root of the kubelet that would watch this place."""
    root, found, _ = f"{place}/".partition("/plugins_registry/")
    return root if found and place.startswith("/") else None


def written_roots(pod: LintedPod) -> list[str]:
    """The root of each hostPath that is clearly under one."""
    registries = (registry_root(clean_path(path.text())) for path in pod.workload.host_paths)
    return [*(root for root, _, _ in _paths_under_a_root(pod)), *filter(None, registries)]


def likely_root(pod: LintedPod) -> str:
    roots = written_roots(pod)
    return pod.kubelet_root or max(roots, key=roots.count, default=DEFAULT_ROOT)


def is_same_on_node(pod: LintedPod, one: str, other: str) -> bool:
    return _through_microk8s_link(pod, one) == _through_microk8s_link(pod, other)


def _through_microk8s_link(pod: LintedPod, path: str) -> str:
    """A path on the node, with the link of MicroK8s followed if the pod is meant for it."""
    paths = (clean_path(each.text()) for each in pod.workload.host_paths)
    is_meant = pod.kubelet_root == MICROK8S or (
        not pod.kubelet_root and any(registry_root(each) == MICROK8S for each in paths)
    )
    return on_node_of(MICROK8S, path) if is_meant else path


def registry_findings(chain: MountChain) -> Iterator[ManifestFinding]:
    """What is wrong with the directory in which a container makes its registration socket."""
    pod, root = chain.pod, registry_root(chain.place)

    def found(rule: str, right: str, why: str, severity: Severity = "error") -> ManifestFinding:
        registry = f"{right}/plugins_registry"
        fix = chain.move_to(registry, is_directory=True) or f"Make {chain.path} lead to {registry}"
        message = f"the registration socket's directory is {chain.where}, {why}"
        drawing = draw(chain, f"the kubelet watches {registry}")
        at = chain.volume_source
        if not chain.is_on_node and (path := path_to(chain.container.spec, registry)):
            at, fix = chain.setting.source, f"Mount the registry at {chain.path}, not at {path}"
            fix += f". Or: {chain.setting.change_to(path)}" * chain.setting.name.startswith("-")
        return pod.finding(rule, at, message, f"{fix}.", severity=severity, chain=drawing)

    if root is None:
        yield found("socket-ignored", likely_root(pod), "which no kubelet watches")
    elif "/." in chain.place.removeprefix(root):
        yield found("socket-ignored", root, "and a kubelet ignores names that start with a dot")
    elif pod.kubelet_root and root != pod.kubelet_root:
        why = f"but the kubelet's root is {pod.kubelet_root}"
        if _through_microk8s_link(pod, root) == pod.kubelet_root:
            why += ". MicroK8s links the two, so it registers, but mounts can fail"
            yield found("wrong-root", pod.kubelet_root, why, "warning")
        else:
            yield found("wrong-root", pod.kubelet_root, why)
    elif not (pod.kubelet_root and pod.roles.sure_type == CSI):  # then pods-mount can say more
        rooted = _paths_under_a_root(pod)
        own = [rest for other, rest, _ in rooted if is_same_on_node(pod, other, root)]
        for other, rest, source in rooted:
            # A driver's socket may be anywhere, but pods/ is always under the kubelet's root.
            if "" in own or "/pods" in own or rest not in ("", "/pods"):
                continue
            if own or pod.kubelet_root:
                message = f"{source.text()} is not under {root}, the root that has the registry"
                fix = f"Set this hostPath, and its mountPath, to {root}{rest}."
                yield pod.finding("wrong-root", source, message, fix, severity="warning")
            else:
                yield found("wrong-root", other, f"but {source.where} has the root {other}")
            break


def _paths_under_a_root(pod: LintedPod) -> list[tuple[str, str, Field]]:
    """Each hostPath that is clearly under a kubelet's root, as its root, its rest and its field."""
    found = []
    for source in pod.workload.host_paths:
        path = clean_path(source.text())
        match = _UNDER_ROOT.fullmatch(path)
        if match and not match[1].startswith(("/etc/", "/var/log/", "/run/", "/usr/")):
            found.append((match[1], match[2], source))
    return found
