"""The placeholders of --exec and --env, as one container of a manifest's pod sees them."""

import re
from dataclasses import dataclass

from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.manifest.paths import path_to
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.text import printable, quote


@dataclass(frozen=True)
class PodPlaceholders:
    pod: PodSpec
    node_name: str
    kubelet_root: str

    def fill(self, text: str, container: Container) -> str:
        """Replace each placeholder in the text. Any other word in braces stays as it is."""
        return re.sub(r"\{(\w+)\}", lambda name: self._plain(name[1], container) or name[0], text)

    def _plain(self, name: str, container: Container) -> str | None:
        """The manifest chooses the value, so refuse one that is not safe in a shell script."""
        value = self._value(name, container)
        if value and not re.fullmatch(r"[\w@%+=:,./-]+", value):
            raise SetupError(
                f"{{{name}}} would be {quote(value)} in the container {quote(container.name)}, "
                "which a shell could take for more than a path. Write that path out, with quotes"
            )
        return value

    def _value(self, name: str, container: Container) -> str | None:
        if name == "kubeconfig":
            raise SetupError("a manifest's pod has no {kubeconfig}: it finds the API in-cluster")
        root = self.kubelet_root
        places = {
            "registry": [f"{root}/plugins_registry"],
            "device_plugins": [DEVICE_PLUGINS],
            "csi_socket": PluginPod(self.pod).csi_sockets,
            "cdi": ["/run/cdi", "/etc/cdi"],
        }.get(name)
        if places is None:
            # Most pods mount only some of the root's directories, each at the node's own path.
            root = path_to(container, root) or root
            return {"root": root, "node_name": self.node_name, "pod_uid": self.pod.uid}.get(name)
        for path in filter(None, (path_to(container, place) for place in places)):
            return path
        reason = f"it does not mount {places[0]}" if places else "the pod has no registrar"
        raise SetupError(
            f"{{{name}}} has no value in the container {quote(container.name)}: {printable(reason)}"
        )
