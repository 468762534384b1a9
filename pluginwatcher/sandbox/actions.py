"""Carries out one probe or hook in a running container, as a kubelet would."""

import asyncio
import os
import socket
import ssl
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from urllib.parse import quote as quote_url
from urllib.parse import urljoin, urlsplit

import grpc
import h11
from google.protobuf.wrappers_pb2 import Int32Value, StringValue

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import LOCALHOST, POD_IP, Action, Container
from pluginwatcher.model.text import printable, quote, quote_all
from pluginwatcher.runtime.pod_runtime import Runtime
from pluginwatcher.runtime.process import Process, ProgramError
from pluginwatcher.runtime.shim.launch import Launch

_REDIRECTS, _MOST_REDIRECTS, _LONGEST_BODY = (301, 302, 303, 307, 308), 10, 10 * 1024
_HEALTH, _SERVING = "/grpc.health.v1.Health/Check", 1


@dataclass(frozen=True)
class ActionFailure:
    reason: str
    status: int = 0
    """The HTTP status, if there was an answer."""
    is_final: bool = False
    """It follows from the manifest, and no wait or file of an image would change it."""
    has_run: bool = True
    """False if its program could not be started. A kubelet then discards a probe's result."""
    has_arrived: bool = True
    """False if nothing listened, so that no program can have noticed it."""


async def perform_hook(
    hook: Action, runtime: Runtime, container: Container, pid: int, timeout: float | None
) -> ActionFailure | None:
    """A kubelet takes any answer to an httpGet hook for a success. Raises TimeoutError."""
    if hook.kind == "tcpSocket":
        return ActionFailure("a kubelet cannot run a tcpSocket hook", is_final=True)
    try:
        failure = await perform(hook, runtime, container, pid, timeout)
        if failure and not failure.status and hook.scheme == "HTTPS":  # a kubelet falls back too
            failure = await perform(replace(hook, scheme="HTTP"), runtime, container, pid, timeout)
    except SetupError as error:
        return ActionFailure(str(error), has_run=False)
    return None if failure and failure.status else failure


async def perform(
    action: Action, runtime: Runtime, container: Container, pid: int, timeout: float | None
) -> ActionFailure | None:
    """Return why it failed, or None. Raises TimeoutError, or SetupError if it cannot be tried."""
    if action.kind == "exec":
        if container.is_stand_in and action.command[:1] != container.command[:1]:
            # The upstream images hold nothing but their own program.
            program = quote("".join(action.command[:1]))
            raise ProgramError(f"exec: {program}: executable file not found in $PATH")
        return await _exec(runtime.launch_in(container, pid, action.command), timeout)
    async with asyncio.timeout(timeout):
        if action.kind == "sleep":
            await asyncio.sleep(action.seconds)
            return None
        for _ in range(_MOST_REDIRECTS):
            if not isinstance(result := await _connect(action, runtime), Action):
                return result
            action = result
        return ActionFailure(f"stopped after {_MOST_REDIRECTS} redirects")


async def _connect(action: Action, runtime: Runtime) -> ActionFailure | Action | None:
    is_local = action.host in (*LOCALHOST, "0.0.0.0")
    address = "127.0.0.1" if is_local else POD_IP
    dial = f"dial tcp {address}:{action.port}: connect"
    if is_local and not runtime.has_host_network:
        reason = f"connection refused; without hostNetwork, {action.host} is not the pod"
        return ActionFailure(f"{dial}: {reason}", is_final=True, has_arrived=False)
    try:
        connection = await _dial(runtime, address, action.port)
    except (OSError, OverflowError) as error:
        reason = os.strerror(error.errno or 0) if isinstance(error, OSError) else "invalid port"
        with suppress(OSError, OverflowError), await _dial(runtime, "127.0.0.1", action.port):
            reason += "; it listens only on 127.0.0.1, but a kubelet dials the pod's address"
        return ActionFailure(f"{dial}: {reason.lower()}", has_arrived=False)
    with connection:
        if action.kind == "tcpSocket":
            return None
        try:
            return await (_http_get if action.kind == "httpGet" else _grpc)(action, connection)
        except (OSError, ValueError) as error:
            return ActionFailure(printable(f"no valid answer from port {action.port}: {error}"))


async def _dial(runtime: Runtime, address: str, port: int) -> socket.socket:
    try:
        connection = await runtime.tcp_socket()
    except OSError as error:
        raise SetupError(f"cannot make a socket: {error.strerror}") from None
    with ExitStack() as undo:
        undo.enter_context(connection).setblocking(False)
        await asyncio.get_running_loop().sock_connect(connection, (address, port))
        undo.pop_all()
    return connection


async def _exec(launch: Launch, timeout: float | None) -> ActionFailure | None:
    process = Process(launch)
    try:
        await process.started()  # the time that we take to start it is not the pod's
        # In Python 3.11, wait_for loses a cancellation that comes just as the process ends.
        async with asyncio.timeout(timeout):
            code = await process.ended()
        if code:
            output = " ".join(process.last_lines(3))
            reason = f"command {quote_all(launch.command)} exited with {code}: {output}"
            return ActionFailure(reason.rstrip(": "))
        return None
    finally:
        await process.end()


async def _http_get(action: Action, connection: socket.socket) -> ActionFailure | Action | None:
    """A redirect that a kubelet would follow gives the next request."""
    context = None
    if action.scheme == "HTTPS":  # a kubelet checks no certificate
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    host = action.host or POD_IP
    usual = {"Host": f"{host}:{action.port}", "User-Agent": "kube-probe", "Accept": "*/*"}
    given = {name.title() for name, _ in action.headers}
    headers = [*(each for each in usual.items() if each[0] not in given), *action.headers]
    path = quote_url(f"/{action.path.removeprefix('/')}", safe="/?&=%:,+@")
    reader, writer = await asyncio.open_connection(
        sock=connection.dup(), ssl=context, server_hostname="" if context else None
    )
    try:
        response = await _exchange(path, [*headers, ("Connection", "close")], reader, writer)
    except h11.ProtocolError as error:
        raise ValueError(f"it is not HTTP: {error}") from None
    finally:
        writer.transport.abort()
    status, location = response.status_code, dict(response.headers).get(b"location", b"")
    if status in _REDIRECTS and location:
        url = urlsplit(urljoin(f"{action.scheme}://{host}:{action.port}{path}", location.decode()))
        if url.hostname == host:
            port = url.port or (443 if url.scheme == "https" else 80)
            target = f"{url.path}?{url.query}".rstrip("?")
            return replace(action, scheme=url.scheme.upper(), port=port, path=target)
    if 200 <= status < 400:
        return None
    asked = f"for {printable(path)} on port {action.port}"
    return ActionFailure(f"HTTP probe failed with statuscode: {status}, {asked}", status)


async def _exchange(
    path: str,
    headers: list[tuple[str, str]],
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> h11.Response:
    """As a kubelet does, wait for the start of the body too."""
    http, response, size = h11.Connection(h11.CLIENT), None, 0
    encoded = [(name.encode(), value.strip().encode()) for name, value in headers]
    writer.write(http.send(h11.Request(method="GET", target=path, headers=encoded)) or b"")
    while size < _LONGEST_BODY and not isinstance(event := http.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            http.receive_data(await reader.read(_LONGEST_BODY))
        elif isinstance(event, h11.Response):
            response = event
        elif isinstance(event, h11.Data):
            size += len(event.data)
        elif not isinstance(event, h11.InformationalResponse):
            break
    if not response:
        raise ValueError("it is not HTTP")
    return response


async def _grpc(action: Action, connection: socket.socket) -> ActionFailure | None:
    """Call Health.Check. grpcio cannot take over a socket, so it dials a relay to this one."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")  # an abstract name that the kernel chooses
        listener.listen()
        listener.setblocking(False)
        address = f"unix-abstract:{listener.getsockname()[1:].decode()}"
        options = [("grpc.default_authority", f"{POD_IP}:{action.port}")]
        async with asyncio.TaskGroup() as tasks, grpc.aio.insecure_channel(address, options) as to:
            relay = tasks.create_task(_relay(listener, connection))
            # The health messages have the same encoding as these two wrappers.
            check = to.unary_unary(_HEALTH, StringValue.SerializeToString, Int32Value.FromString)
            try:
                reply = await check(StringValue(value=action.path))
            except grpc.aio.AioRpcError as error:
                reason = f"health rpc probe failed: {error.code().name}: {error.details()}"
                return ActionFailure(printable(reason))
            finally:
                relay.cancel()
    status = reply.value if reply else 0  # grpcio gives None for what it cannot decode
    if status == _SERVING:
        return None
    return ActionFailure(f"service unhealthy (responded with status {status})")


async def _relay(listener: socket.socket, server: socket.socket) -> None:
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := await loop.sock_recv(source, 65536):
                await loop.sock_sendall(sink, data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    with suppress(OSError), closing((await loop.sock_accept(listener))[0]) as client:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(copy(client, server))
            tasks.create_task(copy(server, client))
