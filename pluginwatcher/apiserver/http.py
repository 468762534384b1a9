"""The HTTP server that Kubernetes' clients talk to. It refuses a request that lacks the secret.

h11 parses and frames the messages. This module moves its bytes, and sets the limits.
"""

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

import h11

from pluginwatcher.apiserver.status import StatusError
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model.objects import Object

MAX_BODY = 3 << 20
"""The largest request body, in bytes. kube-apiserver has the same limit."""
MAX_HEAD = 64 << 10
"""How many bytes of unfinished headers are buffered before the request is refused."""
_READ_SIZE = 16 << 10


class _Client:
    """One client's connection: the socket's streams, and h11's state for them."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.http = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)
        self.method = b""
        """The method of the request that is being answered, once it is known."""

    async def receive(self) -> object:
        """Wait for h11's next event. Raises StatusError if the client has broken the protocol."""
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(await self.reader.read(_READ_SIZE))
        except h11.RemoteProtocolError as error:
            # h11's own message may quote the request line, which has the secret in it.
            code = error.error_status_hint
            message = "the request is not HTTP/1.1" if code == 400 else responses[code]
            raise StatusError(code, message) from None
        return event

    def send(self, event: h11.Event) -> None:
        self.writer.write(self.http.send(event) or b"")

    def send_head(self, code: int, media: str, length: int | None, *, closes: bool) -> None:
        """Without a length, h11 sends the body in chunks."""
        headers = {b"Content-Type": media.encode("latin-1")}
        if length is not None:
            headers[b"Content-Length"] = b"%d" % length
        if closes:  # otherwise the client would send its next request here, and be reset
            headers[b"Connection"] = b"close"
        reason = responses.get(code, "")
        self.send(h11.Response(status_code=code, headers=[*headers.items()], reason=reason))

    def reply(self, code: int, body: Object | bytes, media: str, *, closes: bool) -> None:
        if self.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return  # a watch has failed in mid-stream, which the client sees as a broken stream
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_head(code, media, len(content), closes=closes)
        if self.method != b"HEAD":
            self.send(h11.Data(data=content))
        self.send(h11.EndOfMessage())


@dataclass(frozen=True)
class Exchange:
    """One request, and the methods that answer it. The connection ends after a watch."""

    method: str
    target: str
    """The path and the query as they were sent, without the secret or a leading slash."""
    headers: Mapping[str, str]
    """The names are in lower case."""
    body: bytes
    _client: _Client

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

    def reply(self, code: int, body: Object | bytes, media: str = "application/json") -> None:
        self._client.reply(code, body, media, closes=self.is_watch)

    def start_stream(self, media: str = "application/json") -> None:
        self._client.send_head(200, media, None, closes=True)

    async def send(self, chunk: bytes) -> None:
        self._client.send(h11.Data(data=chunk))
        await self._client.writer.drain()

    def end_stream(self) -> None:
        self._client.send(h11.EndOfMessage())


def _abort(writer: asyncio.StreamWriter) -> None:
    with suppress(AttributeError):  # early releases of Python 3.11 raise it once TLS has closed
        writer.transport.abort()


RequestHandler = Callable[[Exchange], Awaitable[None]]


@asynccontextmanager
async def serving(
    listener: socket.socket, secret: str, handler: RequestHandler, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """A request needs the secret, as its bearer token or as the first part of its path."""
    clients: set[asyncio.Task[None]] = set()

    def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_serve_client(_Client(reader, writer), secret, handler))
        clients.add(task)
        task.add_done_callback(clients.discard)
        task.add_done_callback(lambda _: _abort(writer))

    # Without this, each response body would wait 40 ms for the client to acknowledge the headers.
    # asyncio sets the option only on sockets that it has created itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = await asyncio.start_server(connected, sock=listener, ssl=tls)
    try:
        yield
    finally:
        server.close()
        while clients:
            await cancel(clients.pop())


async def _serve_client(client: _Client, secret: str, handler: RequestHandler) -> None:
    with suppress(OSError):
        try:
            while exchange := await _read_request(client, secret):
                work = handler(exchange)
                await (_until_hang_up(work, client.reader) if exchange.is_watch else work)
                if client.http.our_state is not h11.DONE:
                    break
                await client.writer.drain()
                client.http.start_next_cycle()
        except StatusError as failure:
            client.reply(failure.code, failure.status(), "application/json", closes=True)
        client.writer.close()
        await client.writer.wait_closed()


async def _until_hang_up(work: Awaitable[None], reader: asyncio.StreamReader) -> None:
    """Await `work`, but cancel it if the client closes the connection first."""

    async def hang_up() -> None:
        with suppress(OSError):
            while await reader.read(_READ_SIZE):
                pass

    tasks = asyncio.ensure_future(work), asyncio.create_task(hang_up())
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            await cancel(task)


async def _read_request(client: _Client, secret: str) -> Exchange | None:
    """None if the client has closed the connection. No body is read without the secret."""
    client.method = b""
    if not isinstance(request := await client.receive(), h11.Request):
        return None
    client.method, target = request.method, request.target.decode()
    headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
    prefix, _, rest = target.removeprefix("/").partition("/")
    token = headers.get("authorization", "").rpartition(" ")[2]
    is_in_path, is_token = (
        secrets.compare_digest(each.encode(), secret.encode()) for each in (prefix, token)
    )
    if not (is_in_path or is_token):
        raise StatusError(401, "Unauthorized")
    if request.method == b"CONNECT":  # any success would turn the connection into a tunnel
        raise StatusError(405, "the server is not a proxy")
    body = await _read_body(client, int(headers.get("content-length", 0)))
    target = (rest if is_in_path else target).lstrip("/")
    return Exchange(request.method.decode(), target, headers, body, client)


async def _read_body(client: _Client, declared_size: int) -> bytes:
    too_large = StatusError(413, f"Request entity too large: limit is {MAX_BODY}")
    if declared_size > MAX_BODY:
        raise too_large
    if client.http.they_are_waiting_for_100_continue:
        client.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
    body = bytearray()
    while isinstance(event := await client.receive(), h11.Data):
        body += event.data
        if len(body) > MAX_BODY:
            raise too_large
    return bytes(body)
