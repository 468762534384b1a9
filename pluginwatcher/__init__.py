"""The kubelet's plugin-registration watcher. docs/library.md describes the public names.

They load on first use, so that importing the package, as pytest does, costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pluginwatcher.model.errors import Refusal, SetupError, require_linux

if TYPE_CHECKING:
    from pluginwatcher.manager.kubelet import Kubelet
    from pluginwatcher.model.events import Event, PluginStatus
    from pluginwatcher.model.plugin import Handler, Plugin
    from pluginwatcher.model.rules import Finding
    from pluginwatcher.model.timings import Deadlines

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
    "Deadlines": "model.timings",
    "Event": "model.events",
    "Finding": "model.rules",
    "Handler": "model.plugin",
    "Kubelet": "manager.kubelet",
    "Plugin": "model.plugin",
    "PluginStatus": "model.events",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Kubelet":
        require_linux()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
