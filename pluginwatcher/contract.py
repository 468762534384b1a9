"""What the engine and a handler exchange."""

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


@dataclass(frozen=True, kw_only=True)
class Deadlines:
    """Seconds. The defaults are the kubelet's, except where it would wait for ever."""

    dial: float = 10
    get_info: float = 1
    notify: float = 5
    node_get_info: float = 120
    device_call: float = 30
    """GetDevicePluginOptions and the allocation calls. The kubelet limits only PreStart."""
    device_grace: float = 300
    """How long the devices of a lost plugin stay in the Node's capacity."""
    slice_wipe: float = 30
    """How long the ResourceSlices of a disconnected DRA driver stay."""
    first_retry: float = 0.5
    longest_retry: float = 122
