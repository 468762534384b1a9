"""Plays livenessprobe: /healthz says whether the driver answers Probe. It outlives the driver."""

import asyncio

from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.model.timings import REGISTRAR_PATIENCE
from pluginwatcher.rpc.connection import Method
from pluginwatcher.rpc.messages.csi import ProbeResponse
from pluginwatcher.sandbox.stock.driver import FOREVER, connect, driver_name
from pluginwatcher.sandbox.stock.health import Page, serve_http

_PROBE = Method("/csi.v1.Identity/Probe", ProbeResponse, "getplugininfo-failed")


async def run(sidecar: Sidecar, flags: Flags) -> None:
    address, timeout = flags.text("csi-address"), sidecar.call_timeout(flags)
    loop = asyncio.get_running_loop()

    async def healthz() -> tuple[int, str]:
        give_up = loop.time() + timeout
        try:
            async with connect(address, timeout) as driver:
                reply = await driver.call(_PROBE, None, round(give_up - loop.time(), 3))
        except Refusal as refusal:
            return 500, str(refusal)
        if reply.HasField("ready") and not reply.ready.value:
            return 500, "driver responded but is not ready"
        return 200, "ok"

    async def no_metrics() -> tuple[int, str]:
        return 200, ""

    # Only v2.11 has the limit of its library, which the next release turned off again.
    gives_up = sidecar.is_at_least((2, 11)) and not sidecar.is_at_least((2, 12))
    if sidecar.is_at_least((1, 1)):
        await driver_name(sidecar, address, REGISTRAR_PATIENCE if gives_up else FOREVER, FOREVER)
    metrics: dict[str, Page] = {flags.text("metrics-path"): no_metrics}
    if metrics_address := flags.text("metrics-address"):
        await serve_http(metrics_address, metrics, status_on_failure=sidecar.fatal_status)
    pages = (metrics if flags.text("http-endpoint") else {}) | {"/healthz": healthz}
    status = sidecar.status_without_port
    await serve_http(sidecar.health_address(flags), pages, status_on_failure=status)
    await loop.create_future()
