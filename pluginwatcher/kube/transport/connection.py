"""A connection to one API server: each request is authenticated, paced and has a deadline."""

import asyncio
import json
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Hashable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from http.client import responses
from pathlib import Path
from urllib.parse import urlencode

from pluginwatcher.kube.objects import FIELD_MANAGER
from pluginwatcher.kube.transport import config
from pluginwatcher.kube.transport.backoff import Backoff
from pluginwatcher.kube.transport.credentials import Credentials, Identity
from pluginwatcher.kube.transport.errors import ApiError, ConfigError
from pluginwatcher.kube.transport.fields import Warn
from pluginwatcher.kube.transport.files import Kubeconfig
from pluginwatcher.kube.transport.http import Http, Response
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.text import printable

MAX_REPLY = 64 << 20
_GZIP = 16 + zlib.MAX_WBITS


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    params: Mapping[str, str] = field(default_factory=dict)
    body: Object | None = None
    patch_type: str = "merge-patch+json"
    accept: str = "application/json"

    @property
    def is_watch(self) -> bool:
        return "watch" in self.params

    @property
    def key(self) -> Hashable:
        """Equal for requests that need the same permission. Backoff is kept for each key."""
        return self.method, self.path, self.is_watch


@asynccontextmanager
async def connect(
    kubeconfig: Path | Kubeconfig | None, warn: Warn = lambda _: None, host_root: Path | None = None
) -> AsyncIterator["ApiConnection"]:
    """Connect with this kubeconfig, or if it is None with the pod's service account.

    No other kubeconfig is looked for. With `host_root`, the kubeconfig and all that it names are
    those of the node whose root directory is mounted there.

    `warn` is told of each field that has no effect. Nothing is sent until the first request.
    """
    if isinstance(kubeconfig, Path):
        kubeconfig = Kubeconfig((kubeconfig,))
    if kubeconfig and host_root:
        kubeconfig = kubeconfig.on_node(host_root)
    source = f"the kubeconfig {kubeconfig}" if kubeconfig else "the pod's service account"

    def warn_of_file(message: str) -> None:
        warn(printable(f"{source}: {message}"))

    try:
        cluster, user = (
            config.from_files(kubeconfig, warn_of_file) if kubeconfig else config.in_cluster()
        )
        credentials, http = Credentials(cluster, user), Http(cluster)
    except (ConfigError, OSError) as error:
        raise SetupError(f"cannot use {source}: {error}") from None
    try:
        yield ApiConnection(cluster, http, credentials, user.impersonation)
    finally:
        await http.close()


class ApiConnection:
    def __init__(
        self,
        cluster: config.ClusterConfig,
        http: Http,
        credentials: Credentials,
        impersonation: tuple[tuple[str, str], ...],
    ) -> None:
        self.server = f"{cluster.server.scheme}://{cluster.server}{cluster.server.path}"
        self.context = cluster.context
        self.server_time: datetime | None = None
        self.silence: float | None = None
        """Overrides how many seconds the server may send nothing before a request fails."""
        self.backoff = Backoff()
        self._cluster, self._http = cluster, http
        self._takes_gzip = not cluster.disable_compression
        self._credentials = credentials
        self._impersonation = impersonation
        self._authenticating = asyncio.Lock()

    @asynccontextmanager
    async def with_token(self, token: str) -> AsyncIterator["ApiConnection"]:
        """A connection to the same server that sends this token, and none of our credentials.

        A client certificate or a login in the URL would win over the token.
        """
        if self._cluster.server.scheme != "https":
            raise ApiError(0, "cluster.server is plain HTTP, over which no token is sent")
        server = replace(self._cluster.server, login=None)
        cluster = replace(self._cluster, server=server, ca=self._credentials.ca)
        user, http = config.User(config.Source("the token", token.encode())), Http(cluster)
        try:
            yield ApiConnection(cluster, http, Credentials(cluster, user), ())
        finally:
            await http.close()

    async def request(self, request: Request) -> Object:
        return decode(await self.read(request))

    async def read(self, request: Request) -> bytearray:
        async with self._open(request) as response:
            with suppress(KeyError, ValueError, OverflowError):
                self.server_time = parsedate_to_datetime(response.headers["date"])
            return await _read(response)

    @asynccontextmanager
    async def watch(self, request: Request) -> AsyncIterator[AsyncIterator[Object]]:
        """The events of a watch that the server has accepted. An ERROR event is raised."""
        async with self._open(request) as response, aclosing(_events(response)) as events:
            yield events

    @asynccontextmanager
    async def forward(
        self, method: str, target: str, given: Mapping[str, str], body: bytes, *, is_watch: bool
    ) -> AsyncIterator[Response]:
        """Send another client's request with our credentials. An error status is not raised."""
        identity = await self._identity(Request(method, target))
        headers = self._headers(given, identity)
        silence = timings.FORWARDED_WATCH if is_watch else timings.API_SILENCE
        async with self._http.exchange(
            method, target, headers, body or None, identity.tls, silence
        ) as response:
            yield response

    @asynccontextmanager
    async def _open(self, request: Request) -> AsyncIterator[Response]:
        async with AsyncExitStack() as stack:
            response = await self._send_with_retries(request, stack)
            try:
                yield response
            except ApiError as error:
                self.backoff.failed(request.key, error)
                raise
            self.backoff.succeeded(request.key)

    async def _send_with_retries(self, request: Request, stack: AsyncExitStack) -> Response:
        """Send the request again after a short Retry-After, and once with renewed credentials."""
        seconds_left: float = timings.API_RETRY_AFTER_BUDGET
        refused: tuple[Identity, ApiError] | None = None
        while True:
            while 0 < (wait := self.backoff.retry_after_left()) <= seconds_left:
                seconds_left -= wait
                await asyncio.sleep(wait)
            identity = await self._identity(request)
            try:
                if refused and identity == refused[0]:
                    raise refused[1]
                return await stack.enter_async_context(self._send(request, identity))
            except ApiError as error:
                if error.code == 401 and not refused:
                    self._credentials.refused(identity)
                    refused = identity, error
                    continue
                self.backoff.failed(request.key, error)
                if not 0 < error.retry_after <= seconds_left:
                    raise

    async def _identity(self, request: Request) -> Identity:
        """The credentials for a request. While backoff pauses it, the last error is raised."""
        # Concurrent requests share one run of the exec plugin, and also its failure.
        async with self._authenticating:
            if self._credentials.reload():
                self.backoff.credentials_changed()
            self.backoff.check(request.key)
            try:
                return await self._credentials.current()
            except (ConfigError, OSError) as cause:
                error = ApiError(0, str(cause), is_misconfigured=True)
                self.backoff.failed(request.key, error)
                raise error from None

    @asynccontextmanager
    async def _send(self, request: Request, identity: Identity) -> AsyncIterator[Response]:
        media = request.patch_type if request.method == "PATCH" else "json"
        given = {
            "User-Agent": FIELD_MANAGER,
            "Accept": request.accept,
            "Content-Type": f"application/{media}",
        }
        if self._takes_gzip and not request.is_watch:
            given["Accept-Encoding"] = "gzip"
        headers = self._headers(given, identity)
        target = f"{request.path}?{urlencode(request.params)}".removesuffix("?")
        body = None if request.body is None else json.dumps(request.body).encode()
        silence = self.silence or timings.API_SILENCE
        silence += timings.WATCH_LENGTH if request.is_watch else 0
        async with self._http.exchange(
            request.method, target, headers, body, identity.tls, silence
        ) as response:
            if not 200 <= response.status < 300:
                raise _refusal(request, response, await _read(response), identity)
            yield response

    def _headers(self, given: Mapping[str, str], identity: Identity) -> list[tuple[bytes, bytes]]:
        headers = [(k.encode(), v.encode()) for k, v in (*given.items(), *self._impersonation)]
        if identity.authorization:
            headers.append((b"Authorization", identity.authorization))
        return headers


async def _read(response: Response) -> bytearray:
    content = bytearray()
    async with asyncio.timeout(timings.API_REPLY):
        async for chunk in response.chunks:
            _append(content, chunk)
    return _gunzipped(content) if response.headers.get("content-encoding") == "gzip" else content


def _gunzipped(packed: bytearray) -> bytearray:
    content = bytearray()
    try:
        _append(content, zlib.decompressobj(_GZIP).decompress(packed, MAX_REPLY + 1))
    except zlib.error:
        raise ApiError(0, "the API server's reply is not valid gzip") from None
    return content


async def _events(response: Response) -> AsyncGenerator[Object, None]:
    pending = bytearray()
    async for chunk in response.chunks:
        *ends, start = chunk.split(b"\n")
        for end in ends:
            line, pending = pending + end, bytearray()
            if line.strip():
                event = decode(line)
                if event.get("type") == "ERROR":
                    raise _error_in(event.get("object") or {})
                yield event
        _append(pending, start)


def _append(content: bytearray, chunk: bytes) -> None:
    content += chunk
    if len(content) > MAX_REPLY:
        raise ApiError(0, f"the API server's reply is larger than {MAX_REPLY >> 20} MiB")


def decode(content: bytearray) -> Object:
    with suppress(ValueError, RecursionError):
        if isinstance(reply := json.loads(content), dict):
            return reply
    message = "the server did not answer with JSON: is it an API server?"
    raise ApiError(0, message, is_misconfigured=True)


def _refusal(request: Request, response: Response, body: bytearray, identity: Identity) -> ApiError:
    code = response.status
    if code == 401:
        return ApiError(401, "the API server does not accept the credentials (401 Unauthorized)")
    try:
        status = decode(body)
    except ApiError:
        # Every API server serves the core group, and sends its own 404 as a Status. So this 404
        # came from something else.
        if code == 404 and body and request.path.startswith("api/"):
            message = "no API server answers there (404): check cluster.server and its path"
            return ApiError(0, message, is_misconfigured=True)
        status = {}
    # A gateway in front of the server may quote the request's headers.
    if len(secret := identity.authorization.partition(b" ")[2].decode()) > 8:
        status["message"] = str(status.get("message") or "").replace(secret, "...")
    told = _error_in(status | {"code": code})
    return ApiError(
        code,
        str(told),
        # Admission never sees a read, so only an authorizer can have forbidden it.
        is_misconfigured=code == 403 and request.method == "GET",
        retry_after=(_retry_after(response.headers) or told.retry_after) if code >= 429 else 0,
    )


def _error_in(status: Object) -> ApiError:
    """The error that a Status describes."""
    code, details = status.get("code"), status.get("details")
    code = code if isinstance(code, int) else 500
    seconds = details.get("retryAfterSeconds") if isinstance(details, dict) else 0
    return ApiError(
        code,
        str(status.get("message") or f"the API server answered {code} {responses.get(code, '')}"),
        retry_after=max(seconds, 0) if isinstance(seconds, int) else 0,
    )


def _retry_after(headers: Mapping[str, str]) -> float:
    """The header is a number of seconds, or a date by the server's own clock."""
    value = headers.get("retry-after", "")
    if value.isdecimal():
        return float(value)
    try:
        wait = parsedate_to_datetime(value) - parsedate_to_datetime(headers["date"])
    except (ValueError, TypeError, KeyError, OverflowError):
        return 0
    return max(wait.total_seconds(), 0)
