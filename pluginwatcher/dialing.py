"""Connects as the kubelet does, and names the cause when that fails."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from pluginwatcher.errors import Refusal
from pluginwatcher.rpc import Connection
from pluginwatcher.sockets import Reach, explain_missing, knock, reach_of
from pluginwatcher.text import quote
from pluginwatcher.validation import check_dialable


def pauses(longest: float = 1) -> Iterator[float]:
    """Start at 1 ms, since a socket usually listens just after it is bound, and slow down."""
    started = time.monotonic()
    while True:
        yield min(max((time.monotonic() - started) / 4, 0.001), longest)


def unreachable(path: str, reach: Reach, dead_rule: str) -> Refusal:
    rule, message = {
        "missing": ("endpoint-missing", f"cannot dial {quote(path)}: {explain_missing(path)}"),
        "refused": (dead_rule, f"nobody listens on {path}: connection refused"),
        "denied": ("socket-denied", f"cannot connect to {path}: permission denied"),
        "timed out": ("socket-unresponsive", f"{path} takes connections but does not answer"),
        "listening": ("not-grpc", f"{path} takes connections but does not speak plaintext gRPC"),
        "no descriptors": ("descriptors-exhausted", f"no descriptor is free to dial {path}"),
    }[reach]
    return Refusal(message, rule=rule)


async def dial(
    connection: Connection,
    deadline: float,
    on_slow: Callable[[Refusal], None] = lambda _: None,
) -> None:
    """Keep trying a registration socket until the deadline. After a second, say why not yet."""
    reach: Reach = "timed out"

    def cause() -> Refusal:
        return unreachable(connection.path, reach, "stale-socket")

    slow = asyncio.get_running_loop().call_later(1, lambda: on_slow(cause()))
    try:
        async with asyncio.timeout(deadline):
            was_listening = True
            for pause in pauses():
                # A knock costs a thirtieth of a refused channel.
                if was_listening and await connection.connect():
                    return
                await connection.hang_up()
                await asyncio.sleep(pause)
                reach = knock(connection.pin.address).reach
                was_listening = reach == "listening"
                if reach in ("denied", "no descriptors"):
                    break
    except TimeoutError:
        pass
    finally:
        slow.cancel()
    raise cause()


def endpoint_path(endpoint: str) -> str:
    """The file that a kubelet, whose working directory is /, would dial for this endpoint."""
    if endpoint.startswith("unix:"):
        message = f"the endpoint {quote(endpoint)} is an address, not a path"
        raise Refusal(message, rule="endpoint-not-a-path")
    check_dialable(endpoint)
    return os.path.join("/", endpoint)


@asynccontextmanager
async def dial_path(
    path: str, deadline: float, *, wait: bool, authority: str = "localhost"
) -> AsyncIterator[Connection]:
    """Connect to whichever socket is at a path. With wait, it may appear before the deadline."""
    give_up = time.monotonic() + deadline
    for pause in pauses():
        try:
            connection = Connection(path, authority=authority)
        except (OSError, ValueError) as error:
            reach = reach_of(error)
        else:
            async with connection:
                if (failed := await _try(connection, give_up - time.monotonic())) is None:
                    yield connection
                    return
                reach = failed
        if not wait or reach == "no descriptors" or time.monotonic() + pause >= give_up:
            raise unreachable(path, reach, "endpoint-dead")
        await asyncio.sleep(pause)


async def _try(connection: Connection, seconds: float) -> Reach | None:
    try:
        async with asyncio.timeout(seconds):
            return None if await connection.connect() else knock(connection.pin.address).reach
    except TimeoutError:
        return "timed out"
