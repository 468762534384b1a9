"""The handshake with one socket in plugins_registry, with its rollback and retries."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from pluginwatcher.host.sockets import changed_at, is_dead, knock, reach_of
from pluginwatcher.manager.backoff import Backoff
from pluginwatcher.manager.context import Runtime, blame
from pluginwatcher.manager.dispatch import Dispatcher, Stopped
from pluginwatcher.manager.handshake_limiter import Lane
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.validation import bounded, check_dialable
from pluginwatcher.rpc.connection import GET_INFO, NOTIFY, CallError, Connection
from pluginwatcher.rpc.dialing import dial, encoded_authority, refuses_authority, unreachable
from pluginwatcher.rpc.messages.registration import PluginInfo, RegistrationStatus


@dataclass
class Handshake:
    """Registers one instance, and keeps it so until it is cancelled."""

    runtime: Runtime
    dispatcher: Dispatcher
    instance: Instance
    backoff: Backoff
    _dead_since: int | None = None
    """While the socket is dead, and so not pinned: when its file last changed."""

    def has_lost_its_socket(self) -> bool:
        """Whether another socket has taken the dead one's place, even under its inode number."""
        path = self.runtime.layout.locate(self.instance.socket)
        return self._dead_since is not None and self._dead_since != changed_at(path)

    async def serve(self, retries: Lane) -> None:
        runtime, lane = self.runtime, self.runtime.first_tries
        if not runtime.release.rescans_registry:
            await asyncio.sleep(timings.RENAME)
        while True:
            async with AsyncExitStack() as stack:
                try:
                    connection = await self._open(stack)
                    if is_dead(connection.pin.address):
                        self._dead_since = changed_at(connection.pin.address)
                        await stack.aclose()
                        await self._until_listening()
                        continue
                    await self.backoff.sit_out()
                    async with lane.place():
                        await self._identify(connection)
                    await self._register(connection)
                except Stopped as stopped:
                    await self._after_failure(stopped, stack)
            lane = retries

    async def _open(self, stack: AsyncExitStack) -> Connection:
        runtime, instance = self.runtime, self.instance
        path, authority = instance.socket, "localhost"
        try:
            if not runtime.release.dials_any_path:
                check_dialable(runtime.layout.on_node(path))
                authority = encoded_authority(runtime.layout.on_node(path))
            connection = Connection(runtime.layout.locate(path), authority=authority, name=path)
        except Refusal as refusal:
            raise Stopped("dial", refusal) from None
        except OSError as error:
            if reach_of(error) == "missing":  # the watcher is probably about to say so
                await asyncio.sleep(timings.SLOW_DIAL)
            reach = "refused" if reach_of(error) == "missing" else reach_of(error)
            raise Stopped("dial", unreachable(path, reach, "stale-socket")) from None
        instance.identity = connection.pin.identity
        runtime.connections[instance] = await stack.enter_async_context(connection)
        stack.callback(runtime.connections.pop, instance)
        return connection

    async def _until_listening(self) -> None:
        """A dead socket waits here, where it holds no descriptor and no place in a lane."""
        runtime, instance, loop = self.runtime, self.instance, asyncio.get_running_loop()

        def is_worth_opening() -> bool:
            reach = knock(runtime.layout.locate(instance.socket)).reach
            return reach not in ("refused", "no descriptors")

        cause = blame(unreachable(instance.socket, "refused", "stale-socket"), instance)
        started, deadline = loop.time(), runtime.deadlines.dial
        timers = [
            loop.call_later(
                min(timings.SLOW_DIAL, deadline / 2),
                lambda: runtime.report(instance, "unreachable", cause, step="dial"),
            ),
            loop.call_later(
                deadline,
                lambda: runtime.report(
                    instance, "failed", cause, step="dial", retry_in=timings.LONGEST_POLL
                ),
            ),
        ]
        try:
            await runtime.idle_poller.until(is_worth_opening)
        finally:
            self._dead_since = None
            for timer in timers:
                timer.cancel()
            if not runtime.release.resets_backoff:
                self.backoff.fail_dials_since(started)

    async def _register(self, connection: Connection) -> None:
        """End only by raising Stopped, after the rollback, or by being cancelled."""
        runtime, instance = self.runtime, self.instance
        try:
            async with self.dispatcher.registration(instance):
                try:
                    await self._notify(connection, RegistrationStatus(plugin_registered=True))
                except Stopped as stopped:
                    if stopped.is_ours or runtime.release.undoes_failed_notify:
                        raise
                    runtime.report(instance, "problem", blame(stopped.refusal, instance))
                self.backoff.clear()
                runtime.report(instance, "registered")
                await self._keep(connection)
        finally:
            if instance.state == "registered":
                runtime.report(instance, "deregistered")

    async def _identify(self, connection: Connection) -> None:
        runtime, instance = self.runtime, self.instance

        def slow(refusal: Refusal) -> None:
            runtime.report(instance, "unreachable", blame(refusal, instance), step="dial")

        try:
            await dial(connection, runtime.deadlines.dial, slow)
        except Refusal as refusal:
            raise Stopped("dial", refusal) from None
        try:
            info = await self._get_info(connection)
        except Refusal as refusal:
            raise Stopped("get_info", refusal) from None
        path, versions = instance.socket, tuple(info.supported_versions)
        plugin = Plugin(info.type, info.name, info.endpoint or path, versions, path)
        instance.plugin = bounded(plugin) if runtime.release.limits_plugins else plugin
        runtime.report(instance, "identified")

    async def _get_info(self, connection: Connection) -> PluginInfo:
        runtime, authority = self.runtime, connection.authority
        try:
            return await runtime.call(
                connection, self.instance, GET_INFO, runtime.deadlines.get_info
            )
        except CallError as error:
            is_suspect = error.is_of_transport and authority != "localhost"
            if is_suspect and await refuses_authority(connection.pin.address, authority):
                message = f"with :authority {authority}, {error}"
                raise Refusal(message, rule="authority-rejected") from None
            raise

    async def _notify(self, connection: Connection, status: RegistrationStatus) -> None:
        deadline = self.runtime.deadlines.notify
        try:
            await self.runtime.call(connection, self.instance, NOTIFY, deadline, status)
        except Shortage as shortage:
            raise Stopped("notify", shortage) from None
        except Refusal as refusal:
            raise Stopped("notify", Refusal(str(refusal), rule="notify-failed")) from None

    async def _keep(self, connection: Connection) -> None:
        """Wait to be interrupted. As in the kubelet, only the socket's removal deregisters."""
        instance = self.instance
        await connection.until_dead()
        cause = blame(unreachable(instance.socket, "refused", "stale-socket"), instance)
        self.runtime.report(instance, "unreachable", cause)
        await connection.hang_up()
        await asyncio.Future()

    async def _after_failure(self, stopped: Stopped, stack: AsyncExitStack) -> None:
        """Tell the plugin, report, and wait until the next attempt is due, if there is one."""
        runtime, instance = self.runtime, self.instance
        cause, connection = blame(stopped.refusal, instance), runtime.connections.get(instance)
        is_stuck = (
            stopped.step == "register"
            and stopped.is_verdict
            and not runtime.release.retries_register
        )
        retry_in: float | None = None
        if is_stuck:
            stack.push_async_callback(self.dispatcher.deregister_refused, instance)
            self.backoff.clear()
        elif stopped.is_ours:
            retry_in = timings.SHORTAGE_RETRY
        try:
            if connection and stopped.is_verdict:
                # A registrar exits inside this call, so its failure means nothing.
                with suppress(Stopped):
                    await self._notify(connection, RegistrationStatus(error=str(cause)))
        finally:
            if not (is_stuck or stopped.is_ours):
                self.backoff.fail()
                retry_in = self.backoff.pause
            runtime.report(
                instance,
                "rejected" if stopped.is_verdict else "failed",
                cause,
                step=stopped.step,
                retry_in=retry_in,
            )
        if connection:
            await connection.hang_up()
        await (asyncio.Future() if retry_in is None else asyncio.sleep(retry_in))
