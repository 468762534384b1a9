"""gRPC calls to one Unix socket. They never reach a later socket at the same path.

Replies are parsed here, because gRPC turns a parse failure into a silent None. No gRPC error or
call object leaves this module: while one is referenced, a closed channel keeps its descriptor.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar
from urllib.parse import quote as percent_encode

import grpc
from google.protobuf.message import DecodeError, Message

from pluginwatcher.host.clock import Stopwatch
from pluginwatcher.host.sockets import Pin, is_short_of_descriptors, knock_at
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.events import Call
from pluginwatcher.model.text import printable, quote
from pluginwatcher.rpc.messages import csi, deviceplugin, registration

R = TypeVar("R", bound=Message)

STREAM_REPLIES_PER_SECOND = 5000
STREAM_BYTES_PER_SECOND = 50 * 2**20

_READY = grpc.ChannelConnectivity.READY
_FAILED = grpc.ChannelConnectivity.TRANSIENT_FAILURE
_OPTIONS = (
    # gRPC's global pool reuses connections by address, and could give us one to an earlier socket.
    ("grpc.use_local_subchannel_pool", 1),
    # An idle timeout would look just like the plugin's death.
    ("grpc.client_idle_timeout_ms", 2**31 - 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_channelz", 0),
    ("grpc.enable_http_proxy", 0),
    ("grpc.http2.bdp_probe", 0),
)


@dataclass(frozen=True)
class Method(Generic[R]):
    path: str
    reply: type[R]
    rule: str
    """The ID of the rule that is reported if this call fails."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


_REGISTRATION, _DEVICE = "/pluginregistration.Registration", "/v1beta1.DevicePlugin"
GET_INFO = Method(f"{_REGISTRATION}/GetInfo", registration.PluginInfo, "getinfo-failed")
NOTIFY = Method(
    f"{_REGISTRATION}/NotifyRegistrationStatus",
    registration.RegistrationStatusResponse,
    "notify-failed",
)
NODE_GET_INFO = Method("/csi.v1.Node/NodeGetInfo", csi.NodeGetInfoResponse, "nodegetinfo-failed")
DEVICE_OPTIONS = Method(
    f"{_DEVICE}/GetDevicePluginOptions", deviceplugin.DevicePluginOptions, "device-options-failed"
)
LIST_AND_WATCH = Method(
    f"{_DEVICE}/ListAndWatch", deviceplugin.ListAndWatchResponse, "device-stream-failed"
)

_RULE_BY_CODE = {
    (GET_INFO.path, "DEADLINE_EXCEEDED"): "getinfo-timeout",
    (GET_INFO.path, "UNIMPLEMENTED"): "not-a-registration-socket",
}
_REPEATABLE, _MOST_TRIES = ("GetInfo", "GetPluginInfo"), 5
"""These calls change nothing, and their deadline is so short that a busy machine can use it up."""
_TOO_LARGE = ("larger than max", "metadata size exceeds")
"""gRPC's messages for its size limits. Only these tell them from a plugin's RESOURCE_EXHAUSTED."""


class CallError(Refusal):
    def __init__(self, message: str, *, rule: str, code: str, details: str = "") -> None:
        """`details` are the plugin's own words, whole and not yet safe to print."""
        super().__init__(message, rule=rule)
        self.code, self.details = code, details

    @property
    def may_be_of_transport(self) -> bool:
        """Whether the connection or the HTTP/2 stream may have failed, and not the method."""
        return self.code in ("UNAVAILABLE", "INTERNAL", "UNKNOWN", "CANCELLED")

    @property
    def is_like_a_shutdown(self) -> bool:
        """Whether a stream ended as it does when its server stops."""
        return self.code in ("OK", "UNAVAILABLE", "CANCELLED")


def parse(method: Method[R], data: bytes) -> R:
    try:
        return method.reply.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        message = (
            f"the reply to {method.name} is not a valid {method.reply.__name__}, "
            f"or has a string that is not UTF-8: {printable(repr(data[:5000]), 200)}"
        )
    raise CallError(message, rule="reply-garbled", code="INTERNAL")


class Connection:
    """A descriptor that pins one socket file, and at most one channel to that socket.

    It may be entered with `async with` several times, and closes when the last user leaves.
    """

    def __init__(self, path: str, *, authority: str = "localhost", name: str | None = None) -> None:
        """`name` is the socket's path on the node, if that differs from its path here."""
        self.path = name or path
        self.pin = Pin(path)
        self.authority = authority
        self._options = (*_OPTIONS, ("grpc.default_authority", authority))
        self._channel: grpc.aio.Channel | None = None
        self._waiter: asyncio.Task[None] | None = None
        self._holders = 0

    async def __aenter__(self) -> Self:
        self._holders += 1
        return self

    async def __aexit__(self, *_: object) -> None:
        self._holders -= 1
        if not self._holders:
            try:
                await self._close_channel()
            finally:
                self.pin.close()

    @property
    def is_open(self) -> bool:
        return self._holders > 0

    @property
    def is_ready(self) -> bool:
        return self._channel is not None and self._channel.get_state() is _READY

    async def connect(self) -> bool:
        """Try once to connect. It waits for as long as the listener stays silent."""
        if self.is_ready:
            return True
        # Use a new channel each time, since gRPC makes a failed one wait a second to reconnect.
        await self._close_channel()
        self._channel = grpc.aio.insecure_channel(_target(self.pin.address), self._options)
        await self._wait(_connected(self._channel))
        return self.is_ready

    async def hang_up(self) -> None:
        """Close the channel, unless another holder is using it."""
        if self._holders == 1:
            await self._close_channel()

    async def until_dead(self) -> None:
        """Return once nobody listens on the socket. A dropped connection alone does not count."""
        while True:
            if self._channel and self.is_ready:
                await self._wait(_disconnected(self._channel))
            await asyncio.sleep(timings.PROCESS_TEARDOWN)
            if knock_at(self.pin.address).reach == "refused":
                return
            # Reconnecting would replace the channel, so do not while another user may have a stream
            # on it.
            if self._holders > 1 or not await self.connect():
                await asyncio.sleep(timings.LONGEST_POLL)
            await asyncio.sleep(timings.RECONNECT)

    async def call(
        self,
        method: Method[R],
        request: Message | None,
        deadline: float,
        record: Callable[[Call], None] = lambda _: None,
    ) -> R:
        was_ready = self.is_ready
        data = request.SerializeToString() if request is not None else b""
        reply, seconds = await self._fairly_timed(method, data, deadline)
        code = reply.code if isinstance(reply, CallError) else "OK"
        record(Call(method.name, seconds, deadline, code))
        if code == "UNAVAILABLE" and not was_ready and is_short_of_descriptors():
            raise Shortage(f"no descriptor is free to dial {self.path} again")
        if not isinstance(reply, CallError):
            return parse(method, reply)
        # If this status comes well before our deadline, the plugin sent it, so its own message is
        # kept.
        if code == "DEADLINE_EXCEEDED" and seconds > 0.9 * deadline:
            message = f"{method.name} did not answer within {deadline:g} s"
            raise CallError(message, rule=reply.rule, code=code)
        raise reply

    async def newest(
        self, method: Method[R], on_reply: Callable[[int], None] = lambda _: None
    ) -> AsyncGenerator[bytes]:
        """Yield a stream's replies, unparsed.

        If several arrive while the caller is busy, only the newest is yielded.

        `on_reply` gets the size of every reply. When the stream ends, even cleanly, CallError is
        raised.
        """
        unread: deque[bytes] = deque(maxlen=1)
        has_reply = asyncio.Event()
        begun: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def put(data: bytes) -> None:
            on_reply(len(data))
            unread.append(data)
            if not begun.done():
                begun.set_result(None)
            has_reply.set()

        assert self._channel
        open_stream: grpc.aio.UnaryStreamMultiCallable[bytes, bytes]
        open_stream = self._channel.unary_stream(method.path)
        call = open_stream(b"")
        reader = asyncio.create_task(_read(method, call, put))
        reader.add_done_callback(lambda _: has_reply.set())
        try:
            while unread or not reader.done():
                if unread:
                    yield unread.pop()
                else:
                    has_reply.clear()
                    await has_reply.wait()
            raise reader.result()
        finally:
            try:
                # grpcio leaks a call that is cancelled before the server has begun to answer.
                either: list[asyncio.Future[Any]] = [reader, begun]
                await asyncio.wait(
                    either, timeout=timings.STREAM_START, return_when=asyncio.FIRST_COMPLETED
                )
                del either
            finally:
                # This ends the reader. Cancelling that task would leak grpcio's pending read.
                call.cancel()
                del call
            await asyncio.wait([reader])
            del reader

    async def _fairly_timed(
        self, method: Method[R], data: bytes, deadline: float
    ) -> tuple[bytes | CallError, float]:
        """If the machine may have made a call slow, repeat it, and return the quickest try.

        No time is taken off any try, so a plugin that is slow by itself is slow in each of them.
        """
        tries: list[tuple[bytes | CallError, float]] = []
        while True:
            stopwatch = Stopwatch()
            reply = await self._unary(method, data, deadline)
            tries.append((reply, seconds := stopwatch.seconds))
            has_failed = isinstance(reply, CallError) and reply.code != "DEADLINE_EXCEEDED"
            is_slow = method.name in _REPEATABLE and seconds > deadline / 2 and not has_failed
            if not (is_slow and len(tries) < _MOST_TRIES and stopwatch.is_in_doubt):
                return min(tries, key=lambda each: (isinstance(each[0], CallError), each[1]))

    async def _unary(self, method: Method[R], data: bytes, deadline: float) -> bytes | CallError:
        assert self._channel
        invoke: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        invoke = self._channel.unary_unary(method.path)
        try:
            reply: bytes | None = await invoke(
                data, timeout=None if deadline == math.inf else deadline
            )
        except grpc.aio.AioRpcError as error:
            return _failure(method, error)
        if reply is None:
            message = f"{method.name} ended with the status OK, but no reply"
            return CallError(message, rule="reply-garbled", code="INTERNAL")
        return reply

    async def _wait(self, waiting: Coroutine[Any, Any, None]) -> None:
        # gRPC completes a cancelled wait later, on an event loop that may be closed by then. So the
        # wait is shielded, and ends when the channel closes.
        self._waiter = asyncio.create_task(waiting)
        await asyncio.shield(self._waiter)

    async def _close_channel(self) -> None:
        if self._channel:
            await self._channel.close()
            self._channel = None
        if self._waiter and not self._waiter.done():
            await asyncio.wait([self._waiter], timeout=timings.LONGEST_POLL)


async def _read(
    method: Method[R], call: "grpc.aio.UnaryStreamCall[bytes, bytes]", put: Callable[[bytes], None]
) -> CallError:
    try:
        pause = 0.0
        while isinstance(data := await call.read(), bytes):
            put(data)
            # Past these rates, flow control makes the sender wait.
            pause += 1 / STREAM_REPLIES_PER_SECOND + len(data) / STREAM_BYTES_PER_SECOND
            if pause > timings.STREAM_PAUSE:
                await asyncio.sleep(pause)
                pause = 0
    except grpc.aio.AioRpcError as error:
        return _failure(method, error)
    finally:
        del call
    return CallError(f"{method.name} returned", rule=method.rule, code="OK")


def _target(address: str) -> str:
    if address.startswith("\0"):
        return f"unix-abstract:{percent_encode(address[1:], safe='')}"
    return f"unix:{address}"


async def _connected(channel: grpc.aio.Channel) -> None:
    with suppress(grpc.aio.UsageError):  # it has been closed
        while (state := channel.get_state(try_to_connect=True)) not in (_READY, _FAILED):
            await channel.wait_for_state_change(state)


async def _disconnected(channel: grpc.aio.Channel) -> None:
    with suppress(grpc.aio.UsageError):
        await channel.wait_for_state_change(_READY)


def _failure(method: Method[R], error: grpc.aio.AioRpcError) -> CallError:
    code, details = error.code().name, error.details() or ""
    error.__traceback__ = None
    rule = _RULE_BY_CODE.get((method.path, code), method.rule)
    if code == "RESOURCE_EXHAUSTED" and any(words in details for words in _TOO_LARGE):
        rule = "reply-too-large"
    message = f"{method.name} failed with {code}: {quote(details)}"
    return CallError(message, rule=rule, code=code, details=details)
