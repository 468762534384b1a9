"""The embedded server's HTTP: the secret, the framing of bodies, keep-alive and the limits."""

import json
import re
import socket

import pytest

from pluginwatcher.apiserver.http import MAX_BODY, MAX_HEAD
from tests.api_requests import MAPS, NODES

NODE = f"{NODES}/node-1"
BODY = '{"metadata":{"name":"a"}}'
CHUNKED = "Transfer-Encoding: chunked\r\n\r\n"


@pytest.fixture
def client(http):
    with socket.create_connection((http.base_url.host, http.base_url.port), timeout=30) as raw:
        yield raw


@pytest.fixture
def start(http):
    """Gives the request line and the Host header of a request that has the secret."""

    def lines(method, path, version="1.1"):
        return f"{method} {http.base_url.path}{path[1:]} HTTP/{version}\r\nHost: a\r\n"

    return lines


def until_closed(client):
    with client.makefile("rb") as stream:
        return stream.read().decode()


def codes_in(text):
    return [int(code) for code in re.findall(r"HTTP/1\.1 (\d+)", text)]


def test_it_needs_the_token_or_the_path(running):
    kubelet, http = running
    token = json.loads(kubelet.kubeconfig.read_text())["users"][0]["user"]["token"]
    bare = f"http://127.0.0.1:{http.base_url.port}{NODE}"
    given = [{}, {"Authorization": "Bearer other"}, {"Authorization": f"Bearer {token}"}]
    assert [http.get(bare, headers=each).status_code for each in given] == [401, 401, 200]
    assert kubelet.kubeconfig.stat().st_mode & 0o077 == 0


def test_a_client_without_the_secret_is_not_asked_for_its_body(client):
    client.sendall(
        b"POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n"
    )
    assert codes_in(until_closed(client)) == [401]


def test_an_answer_says_whether_its_connection_ends(http):
    """Otherwise a client sends its next request there, and is reset."""
    urls = (NODE, f"{NODES}?watch=1&fieldSelector=a", http.base_url.copy_with(path="/"))
    assert [(r.status_code, r.headers.get("connection")) for r in map(http.get, urls)] == [
        *((200, None), (400, "close"), (401, "close"))
    ]


BODIES = {
    "too large": (f"Content-Length: {MAX_BODY + 1}\r\n\r\n", 413),
    "too large to ask for": (f"Expect: 100-continue\r\nContent-Length: {10**15}\r\n\r\n", 413),
    "too large in chunks": (f"{CHUNKED}{MAX_BODY + 1:x}\r\n{' ' * (MAX_BODY + 1)}", 413),
    "as large as allowed": (f"Content-Length: {MAX_BODY}\r\n\r\n{BODY:{MAX_BODY}}", 201),
    "endless headers": (f"A: {'a' * MAX_HEAD}", 431),
    "a length that is no number": ("Content-Length: many\r\n\r\n", 400),
    "a length of many digits": (f"Content-Length: {'9' * 5000}\r\n\r\n", 400),
    "a negative length": ("Content-Length: -1\r\n\r\n", 400),
    "two lengths": (f"Content-Length: 1\r\nContent-Length: {len(BODY)}\r\n\r\n{BODY}", 400),
    "a list": ("Content-Length: 2\r\n\r\n[]", 400),
    "a wrong type": ('Content-Length: 14\r\n\r\n{"metadata":1}', 400),
    "deep nesting": (f"Content-Length: 100000\r\n\r\n{'[' * 100000}", 400),
    "chunks": (f"{CHUNKED}c\r\n{BODY[:12]}\r\nd;a=b\r\n{BODY[12:]}\r\n0\r\n\r\n", 201),
    "chunks and trailers": (f"{CHUNKED}19\r\n{BODY}\r\n0\r\nA: b\r\nC: d\r\n\r\n", 201),
    "a chunk size that is no number": (f"{CHUNKED}many\r\n", 400),
    "an unknown encoding": ("Transfer-Encoding: gzip\r\n\r\n", 501),
}


@pytest.mark.parametrize("name", BODIES)
def test_odd_requests(http, client, start, name):
    rest, code = BODIES[name]
    client.sendall(f"{start('POST', MAPS)}{rest}".encode())
    assert client.recv(12) == f"HTTP/1.1 {code}".encode()
    assert http.get(NODE).is_success


def test_a_malformed_request_line_is_not_quoted(http, client, start):
    client.sendall(f"{start('GET', '/a b')}\r\n".encode())
    answer = until_closed(client)
    assert codes_in(answer) == [400]
    assert http.base_url.path.strip("/") not in answer


def test_a_body_that_is_cut_short_is_not_stored(http, client, start):
    client.sendall(f"{start('POST', MAPS)}Content-Length: 99\r\n\r\n{BODY}".encode())
    client.shutdown(socket.SHUT_WR)
    assert codes_in(until_closed(client)) == [400]
    assert http.get(MAPS).json()["items"] == []


def test_a_client_that_waits_is_asked_for_its_body(client, start):
    headers = f"Expect: 100-continue\r\nConnection: close\r\nContent-Length: {len(BODY)}\r\n\r\n"
    client.sendall(f"{start('POST', MAPS)}{headers}".encode())
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.sendall(BODY.encode())
    assert codes_in(until_closed(client)) == [201]


def test_one_connection_serves_many_requests(client, start):
    requests = [
        f"{start('POST', MAPS)}{CHUNKED}19\r\n{BODY}\r\n0\r\n\r\n",
        f"{start('GET', f'{NODES}/absent')}\r\n",
        f"{start('HEAD', '/version')}\r\n",
        f"{start('GET', '/healthz')}Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        f"{start('GET', '/healthz', '1.0')}\r\n",
    ]
    client.sendall("".join(requests).encode())
    answers = until_closed(client)
    assert codes_in(answers) == [201, 404, 200, 200, 200]
    assert "gitVersion" not in answers, "the answer to HEAD has no body"


def test_it_opens_no_tunnel(client, start):
    client.sendall(f"{start('CONNECT', '/version')}\r\n".encode())
    assert codes_in(until_closed(client)) == [405]


def test_a_watch_that_times_out_ends_its_stream_and_its_connection(client, start):
    client.sendall(f"{start('GET', f'{NODES}?watch=1&timeoutSeconds=1')}\r\n".encode())
    answer = until_closed(client)
    assert '"ADDED"' in answer and answer.endswith("\r\n0\r\n\r\n")
