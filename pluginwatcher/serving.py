"""Serves a gRPC service of our own on a Unix socket, at a path of any length or spelling."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import grpc

from pluginwatcher.errors import Refusal, SetupError
from pluginwatcher.sockets import identify, short_address

Unary = Callable[[bytes], Awaitable[bytes]]


def _method(answer: Unary) -> "grpc.RpcMethodHandler[bytes, bytes]":
    async def handle(request: bytes, context: Any) -> bytes:
        try:
            return await answer(request)
        except Refusal as refusal:
            context.set_code(grpc.StatusCode.UNKNOWN)
            context.set_details(str(refusal))
            return b""

    return grpc.unary_unary_rpc_method_handler(handle)


@asynccontextmanager
async def serve(path: Path, service: str, methods: Mapping[str, Unary]) -> AsyncIterator[None]:
    """Serve while inside. A method that raises Refusal answers with the status UNKNOWN."""
    handlers = {name: _method(answer) for name, answer in methods.items()}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, handlers)])
    async with AsyncExitStack() as stack:
        try:
            # gRPC unlinks what it bound when it stops, whoever has that name by then. So it binds
            # a passing name, and the real one appears when the server is already listening.
            passing = stack.enter_context(short_address(path.with_name(f".{os.urandom(6).hex()}")))
            server.add_insecure_port(f"unix:{passing}")
            await server.start()
            stack.push_async_callback(server.stop, None)
            ours = identify(passing)
            os.link(passing, path)
            os.unlink(passing)
        except (OSError, RuntimeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "is the directory writable?"
            raise SetupError(f"cannot listen on {path}: {reason}") from None
        try:
            yield
        finally:
            if identify(str(path)) == ours:
                path.unlink(missing_ok=True)
