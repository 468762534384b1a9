"""Many light plugins in one process. Each listens first, and is then renamed into the registry."""

import asyncio
import itertools
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import grpc

from pluginwatcher.rpc.messages import csi, deviceplugin, registration

_serial = itertools.count()
_NODE_INFO = csi.NodeGetInfoResponse(node_id="n1").SerializeToString()
_DEVICES = deviceplugin.ListAndWatchResponse(
    devices=[deviceplugin.Device(ID=id_, health="Healthy") for id_ in "ab"]
).SerializeToString()


class Plugin(grpc.GenericRpcHandler):
    def __init__(self, root: Path, kind: str, name: str) -> None:
        self._info = registration.PluginInfo(
            type="CSIPlugin" if kind == "csi" else "DevicePlugin",
            name=f"{name}.example.com" if kind == "csi" else f"example.com/{name}",
            supported_versions=["1.0.0" if kind == "csi" else "v1beta1"],
        ).SerializeToString()
        file = f"{next(_serial)}.sock"
        self.staged, self.socket = root / file, root / "plugins_registry" / file
        self.told: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self.server = grpc.aio.server(handlers=[self])
        self.server.add_insecure_port(f"unix:{self.staged}")

    def service(self, details: Any) -> Any:
        method = details.method.rpartition("/")[2]

        async def stream(*_: object) -> AsyncIterator[bytes]:
            yield _DEVICES
            await asyncio.Future()

        async def unary(request: bytes, _: object) -> bytes:
            is_yes = method == "NotifyRegistrationStatus" and request == b"\x08\x01"
            if is_yes and not self.told.done():
                self.told.set_result(time.perf_counter())
            return {"GetInfo": self._info, "NodeGetInfo": _NODE_INFO}.get(method, b"")

        if method == "ListAndWatch":
            return grpc.unary_stream_rpc_method_handler(stream)
        return grpc.unary_unary_rpc_method_handler(unary)

    async def close(self) -> None:
        self.socket.unlink(missing_ok=True)
        await self.server.stop(None)


@asynccontextmanager
async def staged(root: Path, kind: str, count: int) -> AsyncIterator[list[Plugin]]:
    async with AsyncExitStack() as stack:
        plugins = [Plugin(root, kind, f"p{number}") for number in range(count)]
        for plugin in plugins:
            await plugin.server.start()
            stack.push_async_callback(plugin.close)
        yield plugins


async def register(plugins: list[Plugin]) -> float:
    """Seconds from the first rename until the last plugin is told that it is registered."""
    started = time.perf_counter()
    for plugin in plugins:
        os.rename(plugin.staged, plugin.socket)
    async with asyncio.timeout(120):
        return max(await asyncio.gather(*(plugin.told for plugin in plugins))) - started


@asynccontextmanager
async def hanging(root: Path, count: int) -> AsyncIterator[None]:
    """Sockets that take connections and never answer."""
    async with AsyncExitStack() as stack:
        for number in range(count):
            path = root / "plugins_registry" / f"hung-{number}.sock"
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(path))
            listener.listen()
            stack.callback(path.unlink)
        yield
