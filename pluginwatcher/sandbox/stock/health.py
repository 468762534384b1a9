"""A sidecar's HTTP server: one page for each path, and one request for each connection."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from urllib.parse import unquote, urlsplit

import h11

from pluginwatcher.model.sidecar_faults import unusable_address
from pluginwatcher.sandbox.stock.startup import exit_with, log

Page = Callable[[], Awaitable[tuple[int, str]]]


async def serve_http(address: str, pages: Mapping[str, Page], *, status_on_failure: int) -> None:
    """Listen on Go's HOST:PORT for as long as the process lives. Exits if that fails."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        http = h11.Connection(h11.SERVER)
        with closing(writer), suppress(OSError, ValueError, h11.ProtocolError):
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(4096))
            if not isinstance(request, h11.Request):
                return
            page = pages.get(unquote(urlsplit(request.target.decode()).path))
            status, text = await page() if page else (404, "404 page not found\n")
            if page and status != 200:
                log(f"Health check failed: {text}")
            body, reason = text.encode(), HTTPStatus(status).phrase
            headers = [("Connection", "close"), ("Content-Length", str(len(body)))]
            head = http.send(h11.Response(status_code=status, headers=headers, reason=reason))
            writer.write(head if request.method == b"HEAD" else head + body)
            await writer.drain()

    try:
        await asyncio.start_server(answer, sock=_listen(address))
    except (OSError, ValueError) as error:
        exit_with(
            status_on_failure, f"Failed to start the HTTP server: listen tcp {address}: {error}"
        )
    log(f"Serving HTTP on {address}")


def _listen(address: str) -> socket.socket:
    if why := unusable_address(address):
        raise ValueError(why)
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if host in ("", "0.0.0.0", "::") and socket.has_dualstack_ipv6():
        return socket.create_server(
            ("", int(port or 0)), family=socket.AF_INET6, dualstack_ipv6=True
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # A pod's /etc/hosts always has this name, whatever this machine's has.
    host = "127.0.0.1" if host == "localhost" else host
    return socket.create_server((host, int(port or 0)), family=family)
