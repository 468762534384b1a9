"""Connects as the kubelet does, and names the cause when that fails."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote as percent_encode

from pluginwatcher.host.sockets import (
    Reach,
    explain_missing,
    is_abstract,
    is_short_of_descriptors,
    knock_at,
    reach_of,
)
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import check_dialable
from pluginwatcher.rpc.connection import CallError, Connection, Method
from pluginwatcher.rpc.messages.registration import InfoRequest

_NO_SUCH_METHOD = Method("/pluginwatcher.Probe/Authority", InfoRequest, "")


def pauses() -> Iterator[float]:
    """Pauses between dials. They start short, as a socket usually listens just after its bind."""
    loop = asyncio.get_running_loop()
    started = loop.time()
    while True:
        yield min(max((loop.time() - started) / 4, timings.SHORTEST_POLL), timings.LONGEST_POLL)


def unreachable(
    path: str, reach: Reach, dead_rule: str, locate: Callable[[str], str] = str
) -> Refusal:
    """The error for a socket that cannot be dialled. `dead_rule` applies if nobody listens."""
    if reach == "no descriptors":
        return Shortage(f"no descriptor is free to dial {path}")
    if reach == "missing":
        message = f"cannot dial {quote(path)}: {explain_missing(path, locate)}"
        return Refusal(message, rule="endpoint-missing")
    rule, message = {
        "refused": (dead_rule, f"nobody listens on {path}: connection refused"),
        "denied": ("socket-denied", f"cannot connect to {path}: permission denied"),
        "timed out": ("socket-unresponsive", f"{path} takes connections but does not answer"),
        "listening": ("not-grpc", f"{path} takes connections but does not speak plaintext gRPC"),
    }[reach]
    return Refusal(message, rule=rule)


async def dial(connection: Connection, deadline: float, on_slow: Callable[[Refusal], None]) -> None:
    """Dial a registration socket until the deadline. After a second, tell `on_slow` the cause."""
    reach: Reach = "timed out"

    def cause() -> Refusal:
        return unreachable(connection.path, reach, "stale-socket")

    slow = asyncio.get_running_loop().call_later(timings.SLOW_DIAL, lambda: on_slow(cause()))
    try:
        async with asyncio.timeout(deadline):
            for pause in pauses():
                if (failed := await _connect(connection)) is None:
                    return
                if (reach := failed) in ("denied", "no descriptors"):
                    break
                await asyncio.sleep(pause)
    except TimeoutError:
        pass
    finally:
        slow.cancel()
    raise cause()


def endpoint_path(endpoint: str) -> str:
    """The socket that a kubelet, whose working directory is /, would dial for this endpoint."""
    if endpoint.startswith("unix:"):
        message = f"the endpoint {quote(endpoint)} is an address, not a path"
        raise Refusal(message, rule="endpoint-not-a-path")
    check_dialable(endpoint)
    return endpoint if is_abstract(endpoint) else os.path.join("/", endpoint)


@asynccontextmanager
async def dial_path(
    path: str,
    deadline: float,
    *,
    wait: bool,
    authority: str = "localhost",
    locate: Callable[[str], str] = str,
) -> AsyncIterator[Connection]:
    """Connect to the socket at a path. With `wait`, keep trying until the deadline."""
    loop = asyncio.get_running_loop()
    give_up = loop.time() + deadline
    for pause in pauses():
        reach: Reach | None = "timed out"
        try:
            connection = Connection(locate(path), authority=authority, name=path)
        except (OSError, ValueError) as error:
            reach = reach_of(error)
        else:
            async with connection:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(give_up):
                        reach = await _connect(connection)
                if reach is None:
                    yield connection
                    return
        if not wait or reach == "no descriptors" or loop.time() + pause >= give_up:
            raise unreachable(path, reach, "endpoint-dead", locate)
        await asyncio.sleep(pause)


async def _connect(connection: Connection) -> Reach | None:
    """Connect and return None, or return why that failed.

    The plugin is said not to speak gRPC only if two attempts fail while we have free descriptors.
    """
    for _ in range(2):
        if await connection.connect():
            return None
        await connection.hang_up()
        if (reach := knock_at(connection.pin.address).reach) != "listening":
            return reach
        if is_short_of_descriptors():
            return "no descriptors"
    return "listening"


async def refuses_authority(path: str, authority: str) -> bool:
    """Whether a server answers under localhost, but not under this :authority.

    It is asked for a method that no server has, so that none of the plugin's own code runs.
    """

    async def answers(name: str) -> bool:
        try:
            async with dial_path(
                path, timings.AUTHORITY_PROBE, wait=False, authority=name
            ) as server:
                await server.call(_NO_SUCH_METHOD, None, timings.AUTHORITY_PROBE)
        except Refusal as refusal:
            return isinstance(refusal, CallError) and refusal.code == "UNIMPLEMENTED"
        return True

    return not await answers(authority) and await answers("localhost")


def encoded_authority(path: str) -> str:
    """What a kubelet sends as :authority to a registration socket."""
    return percent_encode(os.fsencode(path), safe="")
