"""Serves a gRPC service of our own on a Unix socket, at a path of any length or spelling."""

import os
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import grpc

from pluginwatcher.host.sockets import identify, short_address
from pluginwatcher.model.errors import Refusal, SetupError

Unary = Callable[[bytes], Awaitable[bytes]]


class Throttled(Refusal):
    """The caller is answered with RESOURCE_EXHAUSTED."""


class _Router(grpc.GenericRpcHandler):
    def __init__(self, methods: Mapping[str, Unary], on_unknown: Callable[[str], None]) -> None:
        self._handlers = {path: _method(answer) for path, answer in methods.items()}
        self._on_unknown = on_unknown

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        if details.method not in self._handlers:
            self._on_unknown(details.method)
        return self._handlers.get(details.method)


def _method(answer: Unary) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(request: bytes, context: Any) -> bytes:
        try:
            return await answer(request)
        except Refusal as refusal:
            codes, is_throttled = grpc.StatusCode, isinstance(refusal, Throttled)
            context.set_code(codes.RESOURCE_EXHAUSTED if is_throttled else codes.UNKNOWN)
            context.set_details(str(refusal))
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)


@asynccontextmanager
async def serve(
    path: Path,
    service: str,
    methods: Mapping[str, Unary],
    on_unknown: Callable[[str], None] = lambda _: None,
) -> AsyncIterator[None]:
    """Serve while inside. A method that raises Refusal answers with the status UNKNOWN.

    To serve a method of another service, give its full path as its name. `on_unknown` is called
    with the full path of each method that is called but not served.
    """
    paths = {os.path.join("/", service, name): answer for name, answer in methods.items()}
    server = grpc.aio.server(handlers=[_Router(paths, on_unknown)])
    async with AsyncExitStack() as stack:
        try:
            # When gRPC stops, it unlinks the path that it bound, even if that is another socket by
            # then. So it binds a temporary name, which we link to the real one once the server
            # listens.
            temporary = stack.enter_context(
                short_address(path.with_name(f".{os.urandom(6).hex()}"))
            )
            os.mknod(temporary, stat.S_IFSOCK)  # if binding would fail, this gives the cause
            os.unlink(temporary)
            server.add_insecure_port(f"unix:{temporary}")
            await server.start()
            stack.push_async_callback(server.stop, None)
            ours = identify(temporary)
            os.link(temporary, path)
            os.unlink(temporary)
        except (OSError, RuntimeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "gRPC cannot bind a socket"
            raise SetupError(f"cannot listen on {path}: {reason}") from None
        try:
            yield
        finally:
            if identify(str(path)) == ours:
                path.unlink(missing_ok=True)
