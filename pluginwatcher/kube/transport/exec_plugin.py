"""Runs a kubeconfig's exec plugin, and reads the ExecCredential that it prints.

Its arguments and output may hold secrets, so messages name only its command.
"""

import asyncio
import base64
import json
import os
import shutil
import signal
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from subprocess import DEVNULL, SubprocessError

from pluginwatcher.host.limits import restore_limits
from pluginwatcher.kube.transport.config import ClusterConfig, Exec, Source
from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.fields import Fields
from pluginwatcher.model import timings
from pluginwatcher.model.text import quote

MAX_OUTPUT = 1 << 20


@dataclass(frozen=True)
class ExecCredential:
    token: Source | None
    client: tuple[Source, Source] | None
    expiry: datetime | None

    @property
    def is_expired(self) -> bool:
        # The plugin gives an absolute time, so this must use the wall clock.
        return self.expiry is not None and self.expiry <= datetime.now(UTC)


async def run_plugin(plugin: Exec, cluster: ClusterConfig, ca: Source | None) -> ExecCredential:
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    spec: dict[str, object] = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        trust = {"certificate-authority-data": base64.b64encode(ca.data).decode()} if ca else {}
        spec["cluster"] = {**cluster.exec_info, **trust}
    info = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = {**os.environ, **plugin.env, "KUBERNETES_EXEC_INFO": json.dumps(info)}
    try:
        if plugin.interactive_mode == "Always" and not is_interactive:
            raise ConfigError("its interactiveMode is Always, but standard input is no terminal")
        return _parse(await _output_of(plugin, env, is_interactive=is_interactive), plugin)
    except ConfigError as error:
        raise ConfigError(f"the exec plugin {quote(plugin.command)} failed: {error}") from None


async def _output_of(plugin: Exec, env: dict[str, str], *, is_interactive: bool) -> bytes:
    deadline = timings.EXEC_PLUGIN_INTERACTIVE if is_interactive else timings.EXEC_PLUGIN
    # We make the pipe ourselves. With asyncio's, waiting for the plugin would also wait for any
    # child process that it left running.
    ours, theirs = os.pipe()
    with open(ours, "rb", buffering=0) as pipe:
        try:
            process = await _start(plugin, env, theirs, is_interactive=is_interactive)
        finally:
            os.close(theirs)
        try:
            async with asyncio.timeout(deadline):
                output = await _read_all(pipe)
                status = await process.wait()
        except BaseException as error:
            with suppress(ProcessLookupError):
                if is_interactive:  # it then shares our process group
                    process.kill()
                else:
                    os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            if isinstance(error, TimeoutError):
                raise ConfigError(f"it did not finish in {deadline:g} s, and was killed") from None
            raise
    if status:
        ending = f"exit status {status}" if status > 0 else f"signal {-status}"
        raise ConfigError(f"it ended with {ending}. Run it in a terminal to see what it says")
    return output


async def _start(
    plugin: Exec, env: dict[str, str], stdout: int, *, is_interactive: bool
) -> asyncio.subprocess.Process:
    def prepare() -> None:
        restore_limits()
        # A node's plugin needs the node's libraries and files.
        if plugin.root:
            os.chroot(plugin.root)
            os.chdir("/")

    try:
        # As in kubectl, our PATH finds the command, even if the plugin's env has another.
        is_found_by_exec = "/" in plugin.command or plugin.root
        if not (program := plugin.command if is_found_by_exec else shutil.which(plugin.command)):
            raise FileNotFoundError
        return await asyncio.create_subprocess_exec(
            program,
            *plugin.args,
            env=env,
            stdin=None if is_interactive else DEVNULL,
            stdout=stdout,
            # Standard error may have a login prompt or a secret, so it goes only to a terminal.
            stderr=None if os.isatty(2) else DEVNULL,
            start_new_session=not is_interactive,
            preexec_fn=prepare,
        )
    except FileNotFoundError:
        hint = " ".join(plugin.install_hint.split())
        raise ConfigError(f"it is not installed. {hint}".removesuffix(". ")) from None
    except OSError as error:
        raise ConfigError(f"it cannot be started: {error.strerror}") from None
    except SubprocessError:
        raise ConfigError(
            f"it is the node's program, and pluginwatcher may not chroot to {plugin.root} to run "
            "it. Run as root with the capability SYS_CHROOT (kubectl debug --profile=sysadmin), "
            "or give a kubeconfig with a token"
        ) from None
    except ValueError:
        raise ConfigError("its args or env have a character that no process can be given") from None


async def _read_all(pipe: object) -> bytes:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), pipe
    )
    with closing(transport):
        try:
            await reader.readexactly(MAX_OUTPUT + 1)
        except asyncio.IncompleteReadError as end:
            return end.partial
    raise ConfigError(f"it printed more than {MAX_OUTPUT >> 20} MiB")


def _parse(output: bytes, plugin: Exec) -> ExecCredential:
    try:
        reply = Fields(json.loads(output))
    except (ValueError, RecursionError, ConfigError):
        raise ConfigError("it did not print an ExecCredential in JSON") from None
    for key, value in (("apiVersion", plugin.api_version), ("kind", "ExecCredential")):
        if reply.text(key) not in ("", value):
            raise ConfigError(f"the {key} that it printed is not {value}")
    status = reply.mapping("status")
    token, certificate, private_key = (
        Source(f"the exec plugin's {key}", text.encode(errors="replace"))
        if (text := status.text(key))
        else None
        for key in ("token", "clientCertificateData", "clientKeyData")
    )
    client = (certificate, private_key) if certificate and private_key else None
    if not client and (certificate or private_key or not token):
        raise ConfigError("its status needs a token, or clientCertificateData with clientKeyData")
    return ExecCredential(token, client, _expiry(status.text("expirationTimestamp")))


def _expiry(stamp: str) -> datetime | None:
    try:
        expiry = datetime.fromisoformat(stamp) if stamp else None
        if expiry and not expiry.tzinfo:
            raise ValueError
    except ValueError:
        raise ConfigError("its expirationTimestamp is not an RFC 3339 time") from None
    # Go prints the year 1 for a time that was never set.
    return expiry if expiry and expiry.year > 1 else None
