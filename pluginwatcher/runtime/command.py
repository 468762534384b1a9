"""A user's bare command: its words, its placeholders, and what it may see of this machine."""

import os
import re
import shlex
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pluginwatcher.host.layout import CDI_DIRECTORIES, DEVICE_PLUGINS, Layout
from pluginwatcher.host.ownership import live_directories
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote
from pluginwatcher.runtime.shim.launch import Bind, Launch

Command = str | Sequence[str | os.PathLike[str]]

_KUBECONFIG = "PLUGINWATCHER_KUBECONFIG"
_USERS_CLUSTER = (
    *("KUBECONFIG", "KUBERNETES_MASTER"),
    *("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"),
)
"""The variables by which a client finds a cluster. A command gets them only if they are given."""
_QUOTED = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*\""""
_OPERATOR = r"(?<!\S)(?:[&|]+(?!\S)|<(?!\S)|[\d&]?>\S*)|;(?!\S)"
"""A shell operator that stands as a word of its own. The | in --skip=a|b does not match."""


def words_of(command: Command) -> list[str]:
    """A list as it is, or a string split as a shell would split it."""
    try:
        words = (
            shlex.split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
        )
    except ValueError as error:
        raise SetupError(f"cannot split the command {quote(str(command))}: {error}") from None
    if not words or not words[0]:
        raise SetupError("the command is empty")
    if isinstance(command, str) and (found := re.search(_OPERATOR, re.sub(_QUOTED, "x", command))):
        raise SetupError(
            f"no shell runs the command {quote(command)}, so {quote(found[0])} would be passed to "
            "it as an argument: write sh -c '...', or put that word in quotes"
        )
    return words


def asks_for_api(commands: Iterable[Command], env: Mapping[str, str] | None) -> bool:
    texts = [*(word for each in commands for word in words_of(each)), *(env or {}).values()]
    return any("{kubeconfig}" in text or _KUBECONFIG in text for text in map(str, texts))


@dataclass(frozen=True)
class Placeholders:
    """What {root}, {csi_socket} and the other placeholders stand for in one pod."""

    values: Mapping[str, str]

    @classmethod
    def of(
        cls, layout: Layout, node_name: str, *, on_node: bool = False, has_api: bool = False
    ) -> Self:
        """With `on_node`, paths are as a pod with its own mounts sees them."""
        is_isolated = on_node and layout.other_host_paths
        paths = {
            "root": layout.root,
            "registry": layout.registry,
            "device_plugins": layout.device_plugins,
            "csi_socket": layout.csi_socket,
            "cdi": Path(CDI_DIRECTORIES[-1]) if is_isolated else layout.cdi,
        }
        if has_api:
            paths["kubeconfig"] = layout.pod_kubeconfig if is_isolated else layout.kubeconfig
        values = {n: layout.on_node(str(p)) if on_node else str(p) for n, p in paths.items()}
        return cls(values | {"node_name": node_name, "pod_uid": str(uuid.uuid4())})

    def fill(self, text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda found: self.values.get(found[1], found[0]), text)

    def words(self, command: Command) -> list[str]:
        return [self.fill(word) for word in words_of(command)]

    def environment(self, env: Mapping[str, str] | None) -> dict[str, str]:
        """A variable for each placeholder, and then the user's own."""
        exported = {f"PLUGINWATCHER_{name.upper()}": value for name, value in self.values.items()}
        exported["CSI_ENDPOINT"] = f"unix://{self.values['csi_socket']}"
        if kubeconfig := self.values.get("kubeconfig"):
            exported["KUBECONFIG"] = kubeconfig
        return exported | {name: self.fill(str(value)) for name, value in (env or {}).items()}


def kubelet_directories(layout: Layout) -> list[Bind]:
    """The layout's directories, each with the path that a node has for it."""
    assert layout.pod_root
    root = Bind(str(layout.root), layout.pod_root)
    devices = Bind(str(layout.device_plugins), DEVICE_PLUGINS)
    is_in_place = devices.source == root.source + DEVICE_PLUGINS.removeprefix(root.target)
    return [root] if is_in_place else [root, devices]


def directories_to_hide(layout: Layout) -> list[str]:
    try:
        return live_directories(but=layout)
    except OSError as error:
        raise SetupError(f"cannot look for a running kubelet: {error.strerror}") from None


def bare_launch(
    words: Sequence[str], env: Mapping[str, str], layout: Layout, *, on_node: bool = False
) -> Launch:
    """A command with our environment and files, except a running kubelet's and the kubeconfig.

    With `on_node`, it finds the layout's directories where a node has them.
    """
    inherited = {name: value for name, value in os.environ.items() if name not in _USERS_CLUSTER}
    if _KUBECONFIG in env:  # it must reach our API server directly, and not by a proxy
        direct = inherited.get("no_proxy") or inherited.get("NO_PROXY") or "localhost"
        inherited |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct},127.0.0.1")
    # Without PYTHONUNBUFFERED, a Python plugin that is killed would lose its last output.
    launch = Launch(words, {"PYTHONUNBUFFERED": "1", **inherited, **env})
    is_passed = "HOME" in env or env.get("KUBECONFIG") not in ("", None, env.get(_KUBECONFIG))
    if not is_passed and os.path.exists(os.path.expanduser("~/.kube/config")):
        launch = launch._replace(hides_kube_directory=True)
    if hidden := directories_to_hide(layout):
        purpose = f"hiding the running kubelet's {', '.join(hidden)} from it"
        launch = launch._replace(unshare=["mnt"], hidden=hidden, purpose=purpose)
    if on_node:
        binds = kubelet_directories(layout)
        launch = launch._replace(unshare=["mnt"], binds=binds, is_root=True, purpose="--host-paths")
    return launch
