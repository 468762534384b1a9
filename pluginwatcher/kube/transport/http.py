"""Sends one HTTP request, through a proxy if there is one. Only this module imports httpcore.

Every network, TLS or proxy failure becomes an ApiError with the code 0 and a plain reason.
"""

import os
import socket
import ssl
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

import httpcore2 as httpcore
from socksio import SOCKSError

from pluginwatcher.kube.transport.address import Address, proxy_from
from pluginwatcher.kube.transport.config import ClusterConfig
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.kube.transport.tls import tls_context
from pluginwatcher.model import timings

_FAILURES = (
    *(httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError),
    *(httpcore.ProxyError, OSError, UnicodeError),
)


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """The names are in lower case."""
    chunks: AsyncIterator[bytes]


class Http:
    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._proxy = cluster.proxy or proxy_from(os.environ, cluster.server)
        self._pool: httpcore.AsyncConnectionPool | None = None
        self._tls: ssl.SSLContext | None = None
        self._exchanges: Counter[httpcore.AsyncConnectionPool] = Counter()
        """The number of active requests on each pool. An old pool is closed when it has none."""

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        target: str,
        headers: Sequence[tuple[bytes, bytes]],
        body: bytes | None,
        tls: ssl.SSLContext | None,
        silence: float,
    ) -> AsyncIterator[Response]:
        """`silence` is how long the server may send nothing."""
        server = self._cluster.server
        path = f"{server.path}/{target}"
        url = httpcore.URL(scheme=server.scheme, host=server.host, port=server.port, target=path)
        extensions = {
            "timeout": {"connect": timings.API_CONNECT, "write": silence, "read": silence},
            "sni_hostname": tls and (self._cluster.tls_server_name or server.host),
            "trace": self._proxy and _socks_closer(),
        }
        headers = [(b"Host", server.authority.encode()), *headers]
        if self._pool is None or tls is not self._tls:
            self._pool, self._tls = self._new_pool(tls), tls
        pool = self._pool
        self._exchanges[pool] += 1
        try:
            async with pool.stream(
                method, url, headers=headers, content=body, extensions=extensions
            ) as reply:
                found = {k.decode("latin-1").lower(): v.decode("latin-1") for k, v in reply.headers}
                yield Response(reply.status, found, reply.aiter_stream())
        except _FAILURES as error:
            # The pool's other connections are probably dead too, so the next request gets a new
            # pool.
            if pool is self._pool:
                self._pool = None
            raise self._explain(error) from None
        finally:
            self._exchanges[pool] -= 1
            await self._close_unused()

    async def close(self) -> None:
        self._pool = None
        self._exchanges = Counter(dict.fromkeys(self._exchanges, 0))
        await self._close_unused()

    async def _close_unused(self) -> None:
        unused = [p for p, count in self._exchanges.items() if count <= 0 and p is not self._pool]
        for pool in unused:
            del self._exchanges[pool]
        for pool in unused:
            await pool.aclose()

    def _new_pool(self, tls: ssl.SSLContext | None) -> httpcore.AsyncConnectionPool:
        return httpcore.AsyncConnectionPool(
            ssl_context=tls,
            proxy=_proxy(self._proxy, tls) if self._proxy else None,
            max_connections=None,
            keepalive_expiry=timings.API_KEEP_ALIVE,
        )

    def _explain(self, error: Exception) -> ApiError:
        causes = list(_causes(error))
        untrusted = next((c for c in causes if isinstance(c, ssl.SSLCertVerificationError)), None)
        if untrusted:
            reason = f"CERTIFICATE_VERIFY_FAILED: {untrusted.verify_message}"
        elif isinstance(error, httpcore.TimeoutException | TimeoutError):
            reason = "the request timed out"
        elif any(isinstance(cause, httpcore.ProtocolError | SOCKSError) for cause in causes):
            # These exceptions may quote the request's headers, so their text is not shown.
            reason = "the connection was closed early, or does not speak the protocol"
        elif isinstance(error, httpcore.ProxyError):
            reason = f"the proxy refused: {error}"
        else:
            reasons = filter(None, map(_system_reason, causes))
            reason = next(reasons, "the connection was lost")
        way = f" through the proxy {self._proxy}" if self._proxy else ""
        message = f"cannot reach the API server at {self._cluster.server}{way}: {reason}"
        return ApiError(0, message, is_misconfigured=bool(untrusted))


def _proxy(proxy: Address, tls: ssl.SSLContext | None) -> httpcore.Proxy:
    # Like Go, we verify an HTTPS proxy with the cluster's own TLS settings.
    is_tls = proxy.scheme == "https"
    return httpcore.Proxy(
        httpcore.URL(scheme=proxy.scheme, host=proxy.host, port=proxy.port, target="/"),
        auth=proxy.login and (proxy.login[0].encode(), proxy.login[1].encode()),
        ssl_context=(tls or tls_context(None, None, insecure=False)) if is_tls else None,
    )


def _socks_closer() -> Callable[[str, dict[str, Any]], Awaitable[None]]:
    """Closes the socket of a failed SOCKS handshake, which httpcore would leave open."""
    handshake: dict[str, Any] = {}

    async def trace(event: str, details: dict[str, Any]) -> None:
        if event == "socks.setup_socks5_connection.started":
            handshake.update(details)
        elif event == "socks.setup_socks5_connection.failed":
            await handshake["stream"].aclose()

    return trace


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it wraps. httpcore keeps the original as an argument."""
    yield error
    inner = error.exceptions if isinstance(error, BaseExceptionGroup) else error.args
    for each in (*inner, error.__cause__):
        if isinstance(each, BaseException):
            yield from _causes(each)


def _system_reason(error: BaseException) -> str | None:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {getattr(error, 'reason', None) or 'the connection was closed'}"
    if isinstance(error, socket.gaierror):
        return error.strerror
    if isinstance(error, UnicodeError):
        return "the host name is not valid"
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else None
