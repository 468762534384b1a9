"""The public interface between the plugin manager and a handler: Plugin and Handler."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Literal, Protocol

CSI, DEVICE, DRA = "CSIPlugin", "DevicePlugin", "DRAPlugin"


@dataclass(frozen=True)
class Plugin:
    """One instance of a plugin, as it described itself. Instances differ in their socket."""

    type: str
    name: str
    endpoint: str
    versions: tuple[str, ...]
    socket: str
    route: Literal["registry", "kubelet.sock"] = "registry"


class Handler(Protocol):
    """Takes the plugins of one type. Each method may be plain or async.

    Calls for one plugin name never overlap. Raise Refusal from validate or register to tell the
    plugin no. A register that returns, or is cancelled because its socket went, is followed by
    exactly one deregister; one that raises must undo its own work.
    """

    def validate(self, plugin: Plugin, /) -> Awaitable[None] | None: ...

    def register(self, plugin: Plugin, /) -> Awaitable[None] | None: ...

    def deregister(self, plugin: Plugin, /) -> Awaitable[None] | None: ...
