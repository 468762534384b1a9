"""A plugin's own status is not taken for one of gRPC's limits."""

import asyncio

import grpc
import pytest

from pluginwatcher.rpc.connection import NODE_GET_INFO, CallError
from pluginwatcher.rpc.dialing import dial_path


async def failure_of(root, answer, deadline=30):
    methods = {"NodeGetInfo": grpc.unary_unary_rpc_method_handler(answer)}
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("csi.v1.Node", methods)]
    )
    server.add_insecure_port(f"unix:{root}/csi.sock")
    await server.start()
    try:
        async with dial_path(f"{root}/csi.sock", 30, wait=False) as connection:
            with pytest.raises(CallError) as raised:
                await connection.call(NODE_GET_INFO, None, deadline)
        return raised.value
    finally:
        await server.stop(None)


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


async def test_our_own_deadline_is_named(root):
    async def hang(*_):
        await asyncio.Future()

    failure = await failure_of(root, hang, deadline=0.2)
    assert str(failure) == "NodeGetInfo did not answer within 0.2 s"
