"""Where a kubelet keeps things under its root."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pluginwatcher.host import links
from pluginwatcher.host.sockets import is_abstract

DEFAULT_ROOT = "/var/lib/kubelet"
POD_LOGS = "/var/log/pods"
DEVICE_PLUGINS = f"{DEFAULT_ROOT}/device-plugins"
"""A kubelet keeps this directory here, whatever its root is."""
CDI_DIRECTORIES = ("/etc/cdi", "/var/run/cdi")
"""Where a container runtime reads CDI specs. The later one wins, and a reboot empties it."""
KNOWN_ROOTS = {
    "kubeadm": DEFAULT_ROOT,
    "k0s": "/var/lib/k0s/kubelet",
    "MicroK8s": "/var/snap/microk8s/common/var/lib/kubelet",
}


@dataclass(frozen=True)
class Layout:
    """The paths on this machine, and in a sandbox how they map to the paths that pods see."""

    root: Path
    device_plugins: Path
    pod_root: str | None = None
    """The path at which pods see the kubelet's root, if they have mounts of their own."""
    other_host_paths: Path | None = None
    """For isolated pods, the directory that holds every hostPath outside the kubelet's root."""

    @classmethod
    def of(cls, root: str | Path, device_plugins: str | Path | None = None) -> "Layout":
        devices = device_plugins or Path(root, "device-plugins")
        return cls(Path(os.path.abspath(root)), Path(os.path.abspath(devices)))

    @property
    def registry(self) -> Path:
        return self.root / "plugins_registry"

    @property
    def plugins(self) -> Path:
        return self.root / "plugins"

    @property
    def csi_socket(self) -> Path:
        """Where `check` and the fixtures ask a CSI driver to listen."""
        return self.plugins / "csi.sock"

    @property
    def kubelet_socket(self) -> Path:
        return self.device_plugins / "kubelet.sock"

    @property
    def pod_resources_socket(self) -> Path:
        return self.root / "pod-resources/kubelet.sock"

    @property
    def status_socket(self) -> Path:
        return self.root / "pluginwatcher.sock"

    @property
    def kubeconfig(self) -> Path:
        """In a sandbox, for the processes that have this machine's network."""
        return self.root / "api.kubeconfig"

    @property
    def pod_kubeconfig(self) -> Path:
        """In a sandbox, for the pods that have a network of their own."""
        return self.root / "pod.kubeconfig"

    @property
    def cdi(self) -> Path:
        """Where a bare command is asked to write CDI specs, unless it is isolated."""
        return self.root / "cdi"

    @property
    def false_device_plugins(self) -> str | None:
        """ROOT/device-plugins, on a node where the kubelet does not use that directory."""
        is_same = self.pod_root in (DEFAULT_ROOT, KNOWN_ROOTS["MicroK8s"])
        return f"{self.pod_root}/device-plugins" if self.other_host_paths and not is_same else None

    def locate(self, path: str) -> str:
        """Where a path of the node, or one under our root, is on this machine.

        Links are followed as the node would follow them, so none leads out of a sandbox.
        """
        if self.pod_root is None or is_abstract(path) or "\0" in path:
            return path
        try:
            return self._backing(links.resolve(self.on_node(path), self._link_on_node))
        except OSError:
            return os.devnull  # a loop of links leads to no socket and no directory

    def on_node(self, text: str) -> str:
        """Replace the sandbox's directories in a path or a text by the paths that pods see."""
        if self.pod_root is None:
            return text
        if self.other_host_paths:
            text = text.replace(f"{self.other_host_paths}/", "/")
        text = text.replace(str(self.device_plugins), DEVICE_PLUGINS)
        return text.replace(str(self.root), self.pod_root)

    def _link_on_node(self, path: str) -> str | None:
        target = links.read_link(self._backing(path))
        return target and self.on_node(target)

    def _backing(self, path: str) -> str:
        """The file of this machine that stands for a path of the node. No link is followed."""
        for on_node, ours in self._places:
            if f"{path}/".startswith(on_node):
                return f"{ours}{path[len(on_node) - 1 :]}"
        return f"{self.other_host_paths or ''}{path}"

    @cached_property
    def _places(self) -> list[tuple[str, str]]:
        """Pairs of a node's directory, ending in a slash, and the directory that backs it here."""
        places = {
            self.false_device_plugins: f"{self.other_host_paths}{self.false_device_plugins}",
            DEVICE_PLUGINS: str(self.device_plugins),
            self.pod_root: str(self.root),
        }
        return [(os.path.join(on_node, ""), ours) for on_node, ours in places.items() if on_node]


def private_root() -> AbstractContextManager[str]:
    """A temporary root whose path is as long as /var/lib/kubelet, so the same socket paths fit."""
    from pluginwatcher.host.janitor import temporary_directory  # it is slow to import

    return temporary_directory("/tmp/pw-")
