"""Plays node-driver-registrar: it asks the driver's name once, and then serves registration.

Like the real one, it never looks at the driver again, and never makes its socket a second time.
"""

import asyncio
import os
import signal
import stat
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from pluginwatcher.model.broken_releases import (
    HEALTHZ_EXPIRES,
    HEALTHZ_MISSING,
    PROBE_FILE_MISSING,
    broken_release,
)
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.model.timings import REGISTRAR_PATIENCE
from pluginwatcher.model.validation import MAX_SOCKET_PATH
from pluginwatcher.rpc.connection import GET_INFO
from pluginwatcher.rpc.messages.registration import RegistrationStatus
from pluginwatcher.sandbox.registration_server import serve_registration
from pluginwatcher.sandbox.stock.driver import FOREVER, connect, driver_name
from pluginwatcher.sandbox.stock.health import serve_http
from pluginwatcher.sandbox.stock.startup import exit_with, log, probe_file


async def run(sidecar: Sidecar, flags: Flags) -> None:
    if file := probe_file(sidecar, flags):
        with suppress(OSError):
            os.unlink(file)
    timeout = sidecar.call_timeout(flags)
    directory = flags.values.get("plugin-registration-path", "/registration")
    give_up_after = REGISTRAR_PATIENCE if sidecar.is_at_least((2, 9)) else FOREVER
    name = await driver_name(sidecar, flags.text("csi-address"), give_up_after, timeout)
    await _Registrar(sidecar, flags, name, f"{directory}/{name}-reg.sock", timeout).run()


@dataclass(frozen=True)
class _Registrar:
    sidecar: Sidecar
    flags: Flags
    name: str
    socket: str
    timeout: float
    started_at: float = field(default_factory=time.monotonic)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        if self.sidecar.is_at_least((2, 0)):
            loop.add_signal_handler(signal.SIGTERM, self._terminate)
        async with AsyncExitStack() as stack:
            await self._listen(stack)
            log(f"Registration Server started at {self.socket}")
            if address := self.sidecar.health_address(self.flags):
                is_missing = broken_release(self.sidecar) is HEALTHZ_MISSING
                pages = {} if is_missing else {"/healthz": self._healthz}
                await serve_http(address, pages, status_on_failure=self.sidecar.status_without_port)
            await loop.create_future()

    async def _listen(self, stack: AsyncExitStack) -> None:
        failed = f"Failed to listen on socket {self.socket}: bind"
        if len(os.fsencode(self.socket)) > MAX_SOCKET_PATH or "\0" in self.socket:
            exit_with(1, f"{failed}: invalid argument: a path may have {MAX_SOCKET_PATH} bytes")
        usual = os.umask(0o077)
        try:
            if self._has_socket():
                os.unlink(self.socket)
            await stack.enter_async_context(
                serve_registration(
                    Path(self.socket),
                    self.name,
                    self.flags.text("kubelet-registration-path"),
                    on_get_info=self._on_get_info,
                    on_status=self._on_status,
                )
            )
        except OSError as error:
            exit_with(1, f"{failed}: {str(error.strerror).lower()}")
        except (Refusal, SetupError) as error:
            exit_with(1, f"Failed to listen on socket: {error}")
        os.umask(usual)

    def _has_socket(self) -> bool:
        try:
            mode = os.stat(self.socket).st_mode
        except FileNotFoundError:
            return False
        if not stat.S_ISSOCK(mode):
            raise Refusal(f"the file {self.socket} exists, but is not a socket")
        return True

    def _on_get_info(self) -> None:
        endpoint = self.flags.text("kubelet-registration-path")
        log(f"Received GetInfo call: advertising {endpoint}")
        if file := probe_file(self.sidecar, self.flags):
            try:
                if broken_release(self.sidecar) is not PROBE_FILE_MISSING:
                    Path(file).parent.mkdir(parents=True, exist_ok=True)
                Path(file).touch()
            except OSError as error:
                log(f"Failed to create registration probe file {file}: {error.strerror}")

    def _on_status(self, status: RegistrationStatus) -> None:
        if not status.plugin_registered:
            exit_with(1, f"Registration process failed with error: {status.error}")
        log("Received NotifyRegistrationStatus call: registered")

    async def _healthz(self) -> tuple[int, str]:
        try:
            if not self._has_socket():
                return 404, "registration socket does not exist"
            has_expired = time.monotonic() > self.started_at + self.timeout
            if has_expired and broken_release(self.sidecar) is HEALTHZ_EXPIRES:
                return 500, f"cannot connect to {self.socket}: context deadline exceeded"
            if self.sidecar.is_at_least((2, 9)):
                async with connect(f"unix:{self.socket}", REGISTRAR_PATIENCE) as connection:
                    name = (await connection.call(GET_INFO, None, self.timeout)).name
                if name != self.name:
                    return 500, f"invalid driver name {name}"
        except (Refusal, OSError) as error:
            return 500, str(error)
        return 200, "ok"

    def _terminate(self) -> None:
        # Like the real one, delete whatever is at the path, even the socket of a newer pod.
        try:
            Path(self.socket).unlink(missing_ok=True)
        except OSError as error:
            exit_with(1, f"Failed to remove socket {self.socket}: {error.strerror}")
        exit_with(0, f"Removed {self.socket} on SIGTERM")
