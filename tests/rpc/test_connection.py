"""A plugin's own status is not taken for a limit of gRPC, nor a busy machine for a slow plugin."""

import asyncio
from contextlib import asynccontextmanager, suppress

import grpc
import pytest

from pluginwatcher.host.clock import Stopwatch
from pluginwatcher.rpc.connection import GET_INFO, NODE_GET_INFO, CallError
from pluginwatcher.rpc.dialing import dial_path


@asynccontextmanager
async def connected(root, method, answer):
    methods = {method.name: grpc.unary_unary_rpc_method_handler(answer)}
    service = method.path.split("/")[1]
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, methods)])
    server.add_insecure_port(f"unix:{root}/csi.sock")
    await server.start()
    try:
        async with dial_path(f"{root}/csi.sock", 30, wait=False) as connection:
            yield connection
    finally:
        await server.stop(None)


async def failure_of(root, answer, deadline=30):
    async with connected(root, NODE_GET_INFO, answer) as connection:
        with pytest.raises(CallError) as raised:
            await connection.call(NODE_GET_INFO, None, deadline)
    return raised.value


@pytest.mark.parametrize(
    ("code", "details", "rule", "shown"),
    [
        ("DEADLINE_EXCEEDED", "cloud: Deadline Exceeded", "nodegetinfo-failed", "cloud"),
        ("RESOURCE_EXHAUSTED", "the metadata server is busy", "nodegetinfo-failed", "busy"),
        ("INTERNAL", "x" * 20_000, "reply-too-large", "RESOURCE_EXHAUSTED"),
    ],
    ids=["its own deadline", "its own limit", "a long error"],
)
async def test_a_status_gets_its_rule(root, code, details, rule, shown):
    async def refuse(_, context):
        await context.abort(grpc.StatusCode[code], details)

    failure = await failure_of(root, refuse)
    assert failure.rule == rule
    assert shown in str(failure)


@pytest.mark.parametrize(
    ("is_busy", "slow_tries", "code"),
    [
        (False, 1, "DEADLINE_EXCEEDED"),
        (True, 1, "OK"),
        (True, 99, "DEADLINE_EXCEEDED"),
    ],
    ids=["an idle machine", "a busy machine", "a slow plugin on a busy machine"],
)
async def test_a_slow_call_is_repeated_only_in_doubt(root, monkeypatch, is_busy, slow_tries, code):
    async def answer(*_):
        received.append(None)
        return await asyncio.Future() if len(received) <= slow_tries else b""

    received, recorded = [], []
    monkeypatch.setattr(Stopwatch, "is_in_doubt", is_busy)
    async with connected(root, GET_INFO, answer) as connection:
        with suppress(CallError):
            await connection.call(GET_INFO, None, 0.5, recorded.append)
    assert [each.code for each in recorded] == [code]
    assert (len(received) > 1) == is_busy


async def test_our_own_deadline_is_named(root):
    async def hang(*_):
        await asyncio.Future()

    failure = await failure_of(root, hang, deadline=0.2)
    assert str(failure) == "NodeGetInfo did not answer within 0.2 s"
