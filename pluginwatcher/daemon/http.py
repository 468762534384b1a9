"""The read-only HTTP endpoint of `run` and `monitor`."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from pluginwatcher.daemon.control import Status
from pluginwatcher.daemon.logs import Log
from pluginwatcher.errors import SetupError
from pluginwatcher.rules import Finding


class Observed(Protocol):
    def status(self) -> Status: ...

    def health(self) -> Finding | None:
        """Why sockets may be going unseen, if they may."""

    def is_ready(self) -> bool: ...


@asynccontextmanager
async def serve_http(
    endpoint: tuple[str, int], daemon: Observed, metrics: CollectorRegistry, log: Log
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        problem = daemon.health()
        # Past a limit the watch still works, and a restart would mend nothing.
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
    runner = web.AppRunner(app, access_log=None, logger=silent, shutdown_timeout=0.2)
    await runner.setup()
    try:
        host, port = endpoint
        try:
            await web.TCPSite(runner, host or None, port).start()
        except (OSError, UnicodeError) as error:
            raise SetupError(f"cannot listen on {host}:{port}: {error}") from None
        log.info("serving HTTP", host=host, port=runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()
