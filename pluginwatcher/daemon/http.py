"""The read-only HTTP endpoint of `run` and `monitor`."""

import errno
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from pluginwatcher.daemon.clients import accepting
from pluginwatcher.daemon.control import Status
from pluginwatcher.daemon.logs import Log
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding


class ObservedDaemon(Protocol):
    def status(self) -> Status: ...

    def health(self) -> Finding | None:
        """The problem because of which plugins may be missed, if there is one."""

    def is_ready(self) -> bool: ...


@asynccontextmanager
async def serve_http(
    endpoint: tuple[str, int], daemon: ObservedDaemon, metrics: CollectorRegistry, log: Log
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        problem = daemon.health()
        # When a limit is exceeded the watch still works, so a restart would not help.
        if problem and problem.rule != "limit-exceeded":
            return web.Response(status=503, text=f"{problem}\n")
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        if not daemon.is_ready():
            return web.Response(status=503, text="not ready: see /status\n")
        return await healthz(request)

    async def status(_: web.Request) -> web.Response:
        return web.json_response(daemon.status())

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        return web.Response(body=generate_latest(metrics), headers=headers)

    routes = {"/healthz": healthz, "/readyz": readyz, "/status": status, "/metrics": scrape}
    app = web.Application()
    app.add_routes(web.get(path, handler) for path, handler in routes.items())
    # A malformed request gets its 400, but no traceback in our log.
    silent = logging.Logger("pluginwatcher.http", logging.CRITICAL)
    runner = web.AppRunner(
        app, access_log=None, logger=silent, shutdown_timeout=timings.HTTP_SHUTDOWN
    )
    await runner.setup()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        assert runner.server
        host, port = endpoint
        try:
            listeners = [stack.enter_context(each) for each in _listeners(host, port)]
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on {host}:{port}: {error}") from None
        for listener in listeners:
            await stack.enter_async_context(accepting(listener, runner.server))
        log.info("serving HTTP", host=host, port=listeners[0].getsockname()[1])
        yield


def _listeners(host: str, port: int) -> Iterator[socket.socket]:
    """A listener for each address of the host that this machine can use, all on the same port."""
    found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    unusable = []
    for family, _, _, _, address in (addresses := dict.fromkeys(found)):
        try:
            listener = socket.create_server((address[0], port, *address[2:]), family=family)
        except OSError as error:
            unusable.append(error)
            is_absent = error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
            if not is_absent or len(unusable) == len(addresses):
                raise
        else:
            port = listener.getsockname()[1]
            yield listener
