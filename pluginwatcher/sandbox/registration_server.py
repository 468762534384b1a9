"""What both of our imitations of node-driver-registrar say over gRPC.

One runs in our own process (registrar.py), and the other in a container (stock/registrar.py).
"""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from pluginwatcher.model.plugin import CSI
from pluginwatcher.rpc.connection import Method
from pluginwatcher.rpc.messages.csi import GetPluginInfoResponse
from pluginwatcher.rpc.messages.registration import PluginInfo, RegistrationStatus
from pluginwatcher.rpc.serving import serve

GET_PLUGIN_INFO = Method(
    "/csi.v1.Identity/GetPluginInfo", GetPluginInfoResponse, "getplugininfo-failed"
)


def serve_registration(
    socket: Path,
    name: str,
    endpoint: str,
    *,
    on_status: Callable[[RegistrationStatus], None],
    on_get_info: Callable[[], None] = lambda: None,
) -> AbstractAsyncContextManager[None]:
    """Offer a CSI driver to the kubelet. Like the real registrar, it always offers 1.0.0."""
    info = PluginInfo(type=CSI, name=name, endpoint=endpoint, supported_versions=["1.0.0"])

    async def get_info(_: bytes) -> bytes:
        on_get_info()
        return info.SerializeToString()

    async def notify(request: bytes) -> bytes:
        on_status(RegistrationStatus.FromString(request))
        return b""

    methods = {"GetInfo": get_info, "NotifyRegistrationStatus": notify}
    return serve(socket, "pluginregistration.Registration", methods)
