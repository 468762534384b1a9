"""What the client does when a server refuses, stalls, pages or has other versions."""

import asyncio
import gzip
import json
import socket
from contextlib import closing
from itertools import pairwise

import pytest

from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import CSINODES, NODES, SLICES
from pluginwatcher.model import timings
from tests.kube.servers import Reply, status
from tests.support import until


def gaps(server):
    return [later.time - earlier.time for earlier, later in pairwise(server.seen)]


def event(type_, object_):
    return json.dumps({"type": type_, "object": object_}, ensure_ascii=False).encode() + b"\n"


async def watch_until(api, is_done):
    """The changes that a watch has reported by then."""
    changes = []
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(api.watch(NODES, "", changes.append))
        await asyncio.to_thread(until, lambda: is_done(changes))
        watching.cancel()
    return changes


@pytest.mark.parametrize(("disabled", "asked"), [(False, "gzip"), (True, None)])
async def test_compression_is_asked_for_unless_disabled(server, tmp_path, disabled, asked):
    server.answer = lambda _: Reply(200, gzip.compress(b'{"a": 1}'), {"Content-Encoding": "gzip"})
    async with connect(server.kubeconfig(tmp_path, **{"disable-compression": disabled})) as link:
        assert await Reader(link).get(NODES, "n") == {"a": 1}
    assert server.seen[0].headers["Accept-Encoding"] == asked


@pytest.mark.parametrize(("size", "complaint"), [(0, "not valid gzip"), (65, "larger than 64")])
async def test_a_bad_compressed_reply_is_refused(server, client, size, complaint):
    body = gzip.compress(bytes(size << 20), 1) if size else b"{}"
    server.answer = lambda _: Reply(200, body, {"Content-Encoding": "gzip"})
    with pytest.raises(ApiError, match=complaint):
        await (await client()).get(NODES, "n")


async def test_a_short_retry_after_is_waited_out(server, client):
    server.answer = lambda _: Reply() if server.seen[1:] else status(429, Retry_After="1")
    assert await (await client()).create(NODES, {}) == {}
    assert gaps(server)[0] >= 1


@pytest.mark.parametrize(
    "reply",
    [
        status(429, Retry_After="300"),
        status(503, Retry_After="Mon, 01 Jan 2001 00:05:00 GMT", Date="1 Jan 2001 00:00:00 GMT"),
        Reply(504, {"details": {"retryAfterSeconds": 300}}),
    ],
)
async def test_a_long_retry_after_holds_back_every_request(server, client, reply, monkeypatch):
    monkeypatch.setattr(timings, "API_FIRST_BACKOFF", 0.001)
    server.answer = lambda _: reply
    api = await client()
    for request in (api.get(NODES, "n"), api.get(CSINODES, "n"), api.delete_all(SLICES, "")):
        with pytest.raises(ApiError) as raised:
            await request
        assert (raised.value.code, raised.value.retry_after) == (reply.code, 300)
    await watch_until(api, lambda changes: changes)
    assert len(server.seen) == 1


@pytest.mark.parametrize("code", [401, 403, 429, 500, 503])
async def test_a_caller_that_insists_makes_ever_fewer_requests(server, client, code, monkeypatch):
    monkeypatch.setattr(timings, "API_FIRST_BACKOFF", 0.05)
    server.answer = lambda _: Reply() if server.seen[3:] else status(code, Retry_After="soon")
    api = await client()
    while True:
        try:
            await api.get(NODES, "n")
            break
        except ApiError as error:
            assert error.code == code
        await asyncio.sleep(0.005)
    assert [gap >= 0.05 * 2**turn for turn, gap in enumerate(gaps(server))] == [True] * 3


@pytest.mark.parametrize(
    ("reply", "refuses_data"),
    [
        (status(422), True),
        (status(403, 'nodes "n" is forbidden: is not allowed to modify labels: a'), True),
        (status(500, "etcdserver: request is too large"), True),
        (status(403, 'nodes is forbidden: User "u" cannot create resource "nodes"'), False),
        (status(500), False),
    ],
)
async def test_a_refusal_holds_back_only_its_like(server, client, reply, refuses_data, monkeypatch):
    monkeypatch.setattr(timings, "API_FIRST_BACKOFF", 30)
    server.answer = lambda seen: reply if seen.method == "POST" else Reply()
    api = await client()
    for _ in range(2):
        with pytest.raises(ApiError) as raised:
            await api.create(NODES, {})
        assert raised.value.refuses_data is refuses_data
        assert await api.get(NODES, "n") == {}
    assert sum(seen.method == "POST" for seen in server.seen) == 1 + refuses_data


@pytest.mark.parametrize(
    "reply",
    [
        *map(status, (400, 401, 429, 500)),
        Reply(body=b""),
        Reply(body=b"<html>\n"),
        Reply(body=event("ADDED", {"a": 1})),
        Reply(body=event("ERROR", {"code": 410})),
    ],
)
async def test_a_watch_that_does_not_last_backs_off(server, client, reply, monkeypatch):
    monkeypatch.setattr(timings, "API_FIRST_BACKOFF", 0.05)
    server.answer = lambda _: reply
    await watch_until(await client(), lambda _: server.seen[3:])
    assert [gap >= 0.05 * 2**turn for turn, gap in enumerate(gaps(server)[:3])] == [True] * 3


async def test_a_watch_waits_as_its_error_event_says(server, client, monkeypatch):
    monkeypatch.setattr(timings, "API_FIRST_BACKOFF", 0.001)
    state = {"text": "\x85" * 100_000}
    error = {"code": 429, "details": {"retryAfterSeconds": 1}}
    server.answer = lambda _: Reply(body=event("MODIFIED", state) + event("ERROR", error))
    changes = await watch_until(await client(), lambda _: server.seen[1:])
    assert changes[:3] == [None, state, None]
    assert gaps(server)[0] >= 1


async def test_each_way_of_not_reaching_the_server_has_its_reason(server, client, monkeypatch):
    async def reason(**cluster):
        with pytest.raises(ApiError) as raised:
            await (await client(**cluster)).get(NODES, "n")
        assert (raised.value.code, raised.value.is_misconfigured) == (0, False)
        return str(raised.value)

    with socket.socket() as frozen:
        frozen.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{frozen.getsockname()[1]}"
        assert (await reason(server=f"https://{address}")).endswith(
            f"{address}: Connection refused"
        )
        proxied = await reason(**{"proxy-url": f"socks5://me:SECRET@{address}"})
        assert proxied.endswith(f"through the proxy {address}: Connection refused")
        frozen.listen()
        monkeypatch.setattr(timings, "API_CONNECT", 0.2)
        monkeypatch.setattr(timings, "API_SILENCE", 0.2)
        assert (await reason(server=f"https://{address}")).endswith(": the request timed out")
    server.answer = lambda _: None
    assert (await reason()).endswith(": the request timed out")


@pytest.mark.parametrize(
    ("scheme", "answer", "reason"),
    [
        ("http", b"SSH-2.0\r\n\r\n", "does not speak the protocol"),
        ("http", b"HTTP/1.1 407 Log in\r\n\r\n", "the proxy refused: 407"),
        ("socks5", b"SSH-2.0\r\n\r\n", "does not speak the protocol"),
        ("socks5", b"\5\xff", "the proxy refused"),
    ],
)
async def test_a_proxy_that_gives_no_tunnel_is_hung_up_on(client, scheme, answer, reason):
    hung_up = asyncio.Event()

    async def serve(reader, writer):
        with closing(writer):
            await reader.read(1)
            writer.write(answer)
            await reader.read()
            hung_up.set()

    async with await asyncio.start_server(serve, "127.0.0.1") as proxy:
        url = f"{scheme}://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        with pytest.raises(ApiError, match=reason):
            await (await client(**{"proxy-url": url})).get(NODES, "n")
        await asyncio.wait_for(hung_up.wait(), 30)


async def test_a_gateway_that_quotes_the_token(server, client):
    server.answer = lambda seen: status(400, f"bad header {seen.headers['Authorization']}")
    with pytest.raises(ApiError, match=r"^bad header Bearer \.\.\.$"):
        await (await client({"token": "a-long-SECRET"})).get(NODES, "n")


async def test_the_served_version_is_one_that_has_the_kind(server, client):
    group = "/apis/resource.k8s.io"
    plurals = {"v1alpha3": "devicetaintrules", "v1beta2": SLICES.plural, "v1beta1": SLICES.plural}
    pages = {f"{group}/{v}": {"resources": [{"name": name}]} for v, name in plurals.items()}
    pages[group] = {"versions": [{"version": version} for version in plurals]}
    server.answer = lambda seen: Reply(body=pages[seen.path]) if pages else status(404)
    api = await client()
    assert (await api.served(SLICES, prefer="v1")).version == "v1beta2"
    assert (
        await api.served(SLICES, prefer="v1beta1")
    ).url() == f"{group[1:]}/v1beta1/resourceslices"
    pages.clear()
    assert await api.served(SLICES) is None
