"""Runs a throwaway etcd and kube-apiserver, as envtest does. Neither outlives pluginwatcher.

etcd listens only on Unix sockets in a private directory. kube-apiserver listens on loopback, serves
no anonymous request, and can dial nothing but etcd.
"""

import asyncio
import json
import os
import re
import secrets
import shutil
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from pluginwatcher.host.layout import private_root
from pluginwatcher.host.tasks import uninterrupted
from pluginwatcher.kube.client import ApiError, Reader, connect
from pluginwatcher.kube.kinds import NAMESPACES, SYSTEM_NAMESPACES
from pluginwatcher.kube.transport.connection import Request
from pluginwatcher.manifest.schema import DRA
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import Object
from pluginwatcher.model.podspec import API_HOST, API_NAMES
from pluginwatcher.model.redaction import MASK, conceal
from pluginwatcher.model.release import DRA_GATE, RELEASES, Release
from pluginwatcher.model.text import printable
from pluginwatcher.model.versions import minor_of
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shim.launch import Launch

ETCD, API_SERVER = "etcd", "kube-apiserver"
ASSETS = "KUBEBUILDER_ASSETS"

_KEPT_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH", "ETCD_UNSUPPORTED_ARCH")
"""Any other could change a setting, as ETCD_DATA_DIR does, or name a proxy."""
# etcd takes a Unix socket only in the form HOST:PORT, which is then a file in its directory.
_CLIENT_URL, _PEER_URL = "unix://localhost:2379", "unix://localhost:2380"
_ETCD_FLAGS = {
    "data-dir": "etcd",
    "listen-client-urls": _CLIENT_URL,
    "advertise-client-urls": _CLIENT_URL,
    "listen-peer-urls": _PEER_URL,
    "initial-advertise-peer-urls": _PEER_URL,
    "initial-cluster": f"default={_PEER_URL}",
    # The only member waits out one election before it serves.
    "heartbeat-interval": "10",
    "election-timeout": "100",
}


@dataclass(frozen=True)
class ControlPlane:
    kubeconfig: Path
    """That of an administrator."""
    version: str
    """kube-apiserver's, such as v1.34.3."""


def find_programs() -> dict[str, str]:
    """Each program's path. As in envtest, KUBEBUILDER_ASSETS is the only place if it is set."""
    assets = os.environ.get(ASSETS) or None
    found = {name: shutil.which(name, path=assets) for name in (ETCD, API_SERVER)}
    if missing := [name for name, path in found.items() if not path]:
        place = f"in {ASSETS}, which is {printable(assets)}" if assets else "on PATH"
        raise SetupError(
            f"--apiserver real cannot find {' or '.join(missing)} {place}. Get both with "
            f"`export {ASSETS}=$(setup-envtest use -p path)`, or install conda-forge's "
            "kubernetes-server and etcd"
        )
    return {name: os.path.abspath(path) for name, path in found.items() if path}


@asynccontextmanager
async def control_plane(
    releases: Sequence[Release], log_dir: Path | None = None
) -> AsyncIterator[ControlPlane]:
    """Start both, and wait until they serve. With `log_dir`, their output is kept there."""
    programs, servers = find_programs(), dict[str, Process]()
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(private_root()))
        env = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}

        def start(name: str, flags: Mapping[str, str], log_dir: Path | None) -> Process:
            command = [programs[name], *(f"--{flag}={value}" for flag, value in flags.items())]
            process = Process(
                Launch(command, env, str(directory)), log_dir and log_dir / f"{name}.log"
            )
            stack.push_async_callback(lambda: uninterrupted(process.end()))
            return process

        servers[ETCD] = start(ETCD, _ETCD_FLAGS, log_dir)
        version = await _version_from(start(API_SERVER, {"version": "true"}, None))
        port = stack.enter_context(_reserved_port()).getsockname()[1]
        kubeconfig = _write_files(directory, port)
        # kube-apiserver would wait a whole second before it dialled again.
        async for _ in _polls(servers, ETCD):
            if (directory / _CLIENT_URL.removeprefix("unix://")).exists():
                break
        flags = _api_server_flags(port) | dra_flags(version, releases)
        servers[API_SERVER] = start(API_SERVER, flags, log_dir)
        async for _ in _polls(servers, API_SERVER):
            if await _is_ready(kubeconfig):
                break
        try:
            yield ControlPlane(kubeconfig, version)
        except SetupError:
            await _require_running(servers)
            raise
        await _require_running(servers)


async def _version_from(process: Process) -> str:
    await process.started()
    with suppress(TimeoutError):
        async with asyncio.timeout(timings.CONTROL_PLANE_START):
            await process.exited()
    if found := re.search(r"Kubernetes (v\d+\.\d+\.\d+)", process.output):
        return found[1]
    raise SetupError(f"{printable(process.args[0])} does not say its version: {_said(process)}")


def _reserved_port() -> socket.socket:
    """A port that nobody else is given, but that a server with SO_REUSEADDR may listen on."""
    holder = socket.socket()
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((API_HOST, 0))
    except OSError as error:
        holder.close()
        raise SetupError(f"cannot get a port on {API_HOST}: {error.strerror}") from None
    return holder


def _api_server_flags(port: int) -> dict[str, str]:
    return {
        "etcd-servers": _CLIENT_URL,
        "cert-dir": "certs",
        "bind-address": API_HOST,
        "secure-port": str(port),
        # Without these two, it would look for the default route, and refuse a loopback address.
        "advertise-address": API_HOST,
        "endpoint-reconciler-type": "none",
        "egress-selector-config-file": "egress.json",
        "kubelet-preferred-address-types": "InternalIP",  # it would look up a Node's name in DNS
        "anonymous-auth": "false",
        "token-auth-file": "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{API_NAMES[0]}",
        "service-account-key-file": "accounts.key",
        "service-account-signing-key-file": "accounts.key",
        "service-cluster-ip-range": "10.96.0.0/16,fd00:10:96::/112",
        "allow-privileged": "true",
        # It would give the Node a taint that no controller is here to remove.
        "disable-admission-plugins": "TaintNodesByCondition",
    }


def dra_flags(version: str, asked: Sequence[Release]) -> dict[str, str]:
    """Turn on DRA where it is off by default, and each of its betas that the user has turned on."""
    if not (own := RELEASES.get(minor_of(version))):
        return {}
    added = {v for r in asked for v in r.resource_versions if v in r.optional_resource_versions}
    versions = [*own.resource_versions, *(v for v in own.optional_resource_versions if v in added)]
    flags = {"runtime-config": ",".join(f"{DRA}/{each}=true" for each in versions)}
    return flags if own.has_dra else flags | {"feature-gates": f"{DRA_GATE}=true"}


def _write_files(directory: Path, port: int) -> Path:
    """Write what kube-apiserver's flags name, and return the administrator's kubeconfig."""
    token, name = secrets.token_hex(16), "pluginwatcher"
    conceal([(token.encode(), MASK)])
    key = ec.generate_private_key(ec.SECP256R1())
    server = {
        "server": f"https://{API_HOST}:{port}",
        "certificate-authority": "certs/apiserver.crt",
    }
    kubeconfig = {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": server}],
        "users": [{"name": name, "user": {"token": token}}],
    }
    files = {
        "tokens.csv": f"{token},{name},{name},system:masters\n".encode(),
        "accounts.key": key.private_bytes(
            Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption()
        ),
        "egress.json": json.dumps(_no_egress(directory)).encode(),
        "kubeconfig": json.dumps(kubeconfig).encode(),
    }
    try:
        for file, content in files.items():
            (directory / file).write_bytes(content)
    except OSError as error:
        raise SetupError(f"cannot write in {directory}: {error.strerror}") from None
    return directory / "kubeconfig"


def _no_egress(directory: Path) -> Object:
    """Send its calls to webhooks, pods and nodes through a proxy that does not exist."""
    nowhere = {"uds": {"udsName": str(directory / "no-egress")}}
    connection = {"proxyProtocol": "HTTPConnect", "transport": nowhere}
    return {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [
            {"name": name, "connection": connection} for name in ("cluster", "controlplane")
        ],
    }


async def _is_ready(kubeconfig: Path) -> bool:
    with suppress(SetupError, ApiError):  # at first, it has not even written its certificate
        async with connect(kubeconfig) as connection:
            await connection.read(Request("GET", "readyz"))
            made = {each["metadata"]["name"] async for each in Reader(connection).items(NAMESPACES)}
            return made.issuperset(SYSTEM_NAMESPACES)
    return False


async def _polls(servers: Mapping[str, Process], awaited: str) -> AsyncIterator[None]:
    """Yield at each interval, until a server has ended or the time is up."""
    clock = asyncio.get_running_loop().time
    give_up = clock() + timings.CONTROL_PLANE_START
    while clock() < give_up:
        await _require_running(servers)
        yield
        await asyncio.sleep(timings.CONTROL_PLANE_POLL)
    raise SetupError(
        f"{awaited} is not ready after {timings.CONTROL_PLANE_START} s: {_said(servers[awaited])}"
    )


async def _require_running(servers: Mapping[str, Process]) -> None:
    for name, process in servers.items():
        await process.started()
        if process.returncode is not None:
            raise SetupError(f"{name} has exited with {process.returncode}: {_said(process)}")


def _said(process: Process) -> str:
    return " | ".join(process.last_words()) or "it printed nothing"
