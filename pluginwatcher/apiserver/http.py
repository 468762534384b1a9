"""Just enough of an HTTP/1.1 server for Kubernetes' clients, closed to those without a secret."""

import asyncio
import json
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from http.client import responses
from urllib.parse import parse_qsl, unquote

from pluginwatcher.apiserver.status import Failure
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model.objects import Object

MAX_BODY = 3 << 20
"""As for a real server."""


@dataclass(frozen=True)
class Exchange:
    """One request, and the way to answer it."""

    method: str
    target: str
    """The path and the query as they were sent, without the secret or a leading slash."""
    headers: Mapping[str, str]
    """By names in lower case."""
    body: bytes
    _writer: asyncio.StreamWriter

    @property
    def path(self) -> list[str]:
        return [unquote(each) for each in self.target.partition("?")[0].split("/") if each]

    @property
    def params(self) -> dict[str, str]:
        return dict(parse_qsl(self.target.partition("?")[2]))

    def flag(self, name: str) -> bool:
        return self.params.get(name, "0").lower() not in ("0", "false")

    @property
    def is_watch(self) -> bool:
        return self.method == "GET" and self.flag("watch")

    @property
    def is_last(self) -> bool:
        """Whether the connection ends with the answer, which must then say so."""
        return self.is_watch or self.headers.get("connection", "").lower() == "close"

    def reply(self, code: int, body: Object | bytes, media: str = "application/json") -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(code, media, f"Content-Length: {len(content)}")
        self._writer.write(content)

    def start_stream(self, media: str = "application/json") -> None:
        self._head(200, media, "Transfer-Encoding: chunked")

    async def send(self, chunk: bytes) -> None:
        """An empty chunk ends the stream."""
        self._writer.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        await self._writer.drain()

    def _head(self, code: int, media: str, framing: str) -> None:
        framing += "\r\nConnection: close" if self.is_last else ""
        head = f"HTTP/1.1 {code} {responses.get(code, '')}\r\nContent-Type: {media}\r\n{framing}"
        self._writer.write(f"{head}\r\n\r\n".encode("latin-1"))


Handler = Callable[[Exchange], Awaitable[None]]


@asynccontextmanager
async def serving(
    listener: socket.socket, secret: str, handler: Handler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """A request needs the secret, as its bearer token or as the first part of its path."""
    clients: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clients.add(task := asyncio.create_task(_converse(reader, writer, secret, handler)))
        task.add_done_callback(clients.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    # Or each body would wait 40 ms for its head's ACK. asyncio sets this only on its own sockets.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = await asyncio.start_server(connected, sock=listener, ssl=tls)
    try:
        yield
    finally:
        server.close()
        while clients:
            await cancel(clients.pop())


async def _converse(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, secret: str, handler: Handler
) -> None:
    with suppress(OSError, EOFError, asyncio.LimitOverrunError):
        try:
            while not (exchange := await _read(reader, writer, secret)).is_last:
                await handler(exchange)
                await writer.drain()
            work = handler(exchange)
            await (_until_hang_up(work, reader) if exchange.is_watch else work)
        except Failure as failure:
            unread = Exchange("", "", {"connection": "close"}, b"", writer)
            unread.reply(failure.code, failure.status())
        writer.close()
        await writer.wait_closed()


async def _until_hang_up(work: Awaitable[None], reader: asyncio.StreamReader) -> None:
    async def hang_up() -> None:
        with suppress(OSError):
            while await reader.read(4096):
                pass

    tasks = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            await cancel(task)


async def _read(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, secret: str
) -> Exchange:
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")
    headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
    try:
        method, target, _ = first.split(" ")
        prefix, _, rest = target.removeprefix("/").partition("/")
        token = headers.get("authorization", "").rpartition(" ")[2]
        is_in_path, is_token = (
            secrets.compare_digest(each.encode(), secret.encode()) for each in (prefix, token)
        )
        if not (is_in_path or is_token):
            raise Failure(401, "Unauthorized")
        if headers.get("expect", "").lower() == "100-continue":
            writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = await _body(reader, headers)
    except ValueError:
        raise Failure(400, "the request is not HTTP/1.1") from None
    return Exchange(method, (rest if is_in_path else target).lstrip("/"), headers, body, writer)


async def _body(reader: asyncio.StreamReader, headers: Mapping[str, str]) -> bytes:
    body = bytearray()

    async def read(size: int) -> int:
        if len(body) + size > MAX_BODY:
            raise Failure(413, f"Request entity too large: limit is {MAX_BODY}")
        body.extend(await reader.readexactly(size))
        return size

    if headers.get("transfer-encoding", "").lower() == "chunked":
        while await read(int((await reader.readline()).partition(b";")[0], 16)):
            await reader.readline()
        await reader.readline()
    else:
        await read(int(headers.get("content-length", 0)))
    return bytes(body)
