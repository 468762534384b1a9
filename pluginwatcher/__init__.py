"""The kubelet's plugin-registration watcher. docs/library.md describes the public names.

They load on first use, so that importing the package, as pytest does, costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pluginwatcher.errors import Refusal, SetupError, require_linux

if TYPE_CHECKING:
    from pluginwatcher.contract import Deadlines, Handler, Plugin
    from pluginwatcher.events import Event, PluginStatus
    from pluginwatcher.kubelet import Kubelet
    from pluginwatcher.rules import Finding

__all__ = [
    "Deadlines",
    "Event",
    "Finding",
    "Handler",
    "Kubelet",
    "Plugin",
    "PluginStatus",
    "Refusal",
    "SetupError",
]

_MODULES = {
    "Deadlines": "contract",
    "Event": "events",
    "Finding": "rules",
    "Handler": "contract",
    "Kubelet": "kubelet",
    "Plugin": "contract",
    "PluginStatus": "events",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Kubelet":
        require_linux()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
