"""A sidecar's HTTP server: one page for each path, and one request for each connection."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus

from pluginwatcher.sandbox.stock.startup import exit_with, log

Page = Callable[[], Awaitable[tuple[int, str]]]


async def serve_http(address: str, pages: Mapping[str, Page], *, status_on_failure: int) -> None:
    """Listen on Go's HOST:PORT for as long as the process lives. Exits if that fails."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        bad_request = (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
        with closing(writer), suppress(*bad_request):
            _, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ", 2)
            page = pages.get(target.partition("?")[0])
            status, text = await page() if page else (404, "404 page not found\n")
            if page and status != 200:
                log(f"Health check failed: {text}")
            body = text.encode()
            head = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
            writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
            await writer.drain()

    try:
        await asyncio.start_server(answer, sock=_listen(address))
    except (OSError, ValueError, OverflowError) as error:
        exit_with(
            status_on_failure, f"Failed to start the HTTP server: listen tcp {address}: {error}"
        )
    log(f"Serving HTTP on {address}")


def _listen(address: str) -> socket.socket:
    host, has_port, port = address.rpartition(":")
    if not has_port:
        raise ValueError("missing port in address")
    host = host.strip("[]")
    if host in ("", "0.0.0.0", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", int(port or 0)), family=socket.AF_INET6, dualstack_ipv6=True
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # A pod's /etc/hosts always has this name, whatever this machine's has.
    host = "127.0.0.1" if host == "localhost" else host
    return socket.create_server((host, int(port or 0)), family=family)
