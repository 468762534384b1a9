"""The handshake with one socket in plugins_registry, with its rollback and retries."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass

from pluginwatcher.host.clock import now
from pluginwatcher.host.sockets import changed_at, is_dead, knock, reach_of
from pluginwatcher.manager.backoff import SocketBackoff
from pluginwatcher.manager.context import ManagerContext, finding_about
from pluginwatcher.manager.dispatch import Dispatcher, RegistrationFailed
from pluginwatcher.manager.handshake_limiter import HandshakeLimiter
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
    """Registers one instance, and keeps it registered until the task is cancelled."""

    context: ManagerContext
    dispatcher: Dispatcher
    instance: Instance
    backoff: SocketBackoff
    _dead_since: int | None = None
    """The change time of the socket file, while nobody listens on it.

    We hold no descriptor for a dead socket, so its inode number could be reused.
    """

    def has_lost_its_socket(self) -> bool:
        """Whether another socket has taken the dead one's place, even under its inode number."""
        path = self.context.layout.locate(self.instance.socket)
        return self._dead_since is not None and self._dead_since != changed_at(path)

    async def serve(self, retries: HandshakeLimiter) -> None:
        context, limiter = self.context, self.context.first_attempts
        if not context.release.rescans_registry:
            await asyncio.sleep(timings.SOCKET_RENAME)
        while True:
            async with AsyncExitStack() as stack:
                try:
                    connection = await self._open(stack)
                    if is_dead(connection.pin.address):
                        self._dead_since = changed_at(connection.pin.address)
                        await stack.aclose()
                        await self._until_listening()
                        continue
                    await self.backoff.wait()
                    async with limiter.slot():
                        await self._identify(connection)
                    await self._register(connection)
                except RegistrationFailed as failure:
                    await self._after_failure(failure, stack)
            limiter = retries

    async def _open(self, stack: AsyncExitStack) -> Connection:
        context, instance = self.context, self.instance
        path, authority = instance.socket, "localhost"
        try:
            if not context.release.dials_any_path:
                check_dialable(context.layout.on_node(path))
                authority = encoded_authority(context.layout.on_node(path))
            connection = Connection(context.layout.locate(path), authority=authority, name=path)
        except Refusal as refusal:
            raise RegistrationFailed("dial", refusal) from None
        except OSError as error:
            if reach_of(error) == "missing":  # the watcher will probably report its removal
                await asyncio.sleep(timings.SLOW_DIAL)
            reach = "refused" if reach_of(error) == "missing" else reach_of(error)
            raise RegistrationFailed("dial", unreachable(path, reach, "stale-socket")) from None
        instance.identity = connection.pin.identity
        context.connections[instance] = await stack.enter_async_context(connection)
        stack.callback(context.connections.pop, instance)
        return connection

    async def _until_listening(self) -> None:
        """Wait until somebody listens on the socket, holding no descriptor and no limiter slot."""
        context, instance, loop = self.context, self.instance, asyncio.get_running_loop()

        def is_worth_opening() -> bool:
            reach = knock(context.layout.locate(instance.socket)).reach
            return reach not in ("refused", "no descriptors")

        cause = finding_about(unreachable(instance.socket, "refused", "stale-socket"), instance)
        started, deadline = loop.time(), context.deadlines.dial
        timers = [
            loop.call_later(
                min(timings.SLOW_DIAL, deadline / 2),
                lambda: context.report(instance, "unreachable", cause, step="dial"),
            ),
            loop.call_later(
                deadline,
                lambda: context.report(
                    instance, "failed", cause, step="dial", retry_in=timings.LONGEST_POLL
                ),
            ),
        ]
        try:
            await context.idle_poller.until(is_worth_opening)
        finally:
            self._dead_since = None
            for timer in timers:
                timer.cancel()
            if not context.release.resets_backoff:
                self.backoff.fail_dials_since(started)

    async def _register(self, connection: Connection) -> None:
        """Register the plugin, and never return.

        This ends by cancellation, or by raising RegistrationFailed after the rollback.
        """
        context, instance = self.context, self.instance
        try:
            async with self.dispatcher.registration(instance):
                try:
                    await self._notify(connection, RegistrationStatus(plugin_registered=True))
                except RegistrationFailed as failure:
                    if failure.is_shortage or context.release.undoes_failed_notify:
                        raise
                    context.report(instance, "problem", finding_about(failure.refusal, instance))
                self.backoff.clear()
                context.report(instance, "registered")
                await self._stay_registered(connection)
        finally:
            if instance.state == "registered":
                context.report(instance, "deregistered")

    async def _identify(self, connection: Connection) -> None:
        context, instance = self.context, self.instance

        def slow(refusal: Refusal) -> None:
            context.report(instance, "unreachable", finding_about(refusal, instance), step="dial")

        try:
            await dial(connection, context.deadlines.dial, slow)
        except Refusal as refusal:
            raise RegistrationFailed("dial", refusal) from None
        try:
            info = await self._get_info(connection)
        except Refusal as refusal:
            raise RegistrationFailed("get_info", refusal) from None
        path, versions = instance.socket, tuple(info.supported_versions)
        plugin = Plugin(info.type, info.name, info.endpoint or path, versions, path)
        instance.plugin = bounded(plugin) if context.release.limits_plugins else plugin
        context.report(instance, "identified")

    async def _get_info(self, connection: Connection) -> PluginInfo:
        context, authority = self.context, connection.authority
        try:
            return await context.call(
                connection, self.instance, GET_INFO, context.deadlines.get_info
            )
        except CallError as error:
            may_be_authority = error.may_be_of_transport and authority != "localhost"
            if may_be_authority and await refuses_authority(connection.pin.address, authority):
                message = f"with :authority {authority}, {error}"
                raise Refusal(message, rule="authority-rejected") from None
            raise

    async def _notify(self, connection: Connection, status: RegistrationStatus) -> None:
        deadline = self.context.deadlines.notify
        try:
            await self.context.call(connection, self.instance, NOTIFY, deadline, status)
        except Shortage as shortage:
            raise RegistrationFailed("notify", shortage) from None
        except Refusal as refusal:
            raise RegistrationFailed(
                "notify", Refusal(str(refusal), rule="notify-failed")
            ) from None

    async def _stay_registered(self, connection: Connection) -> None:
        """Report if the plugin dies, and wait to be cancelled.

        As in the kubelet, only the removal of its socket deregisters a plugin.
        """
        instance = self.instance
        leave_slot = await self.context.first_attempts.after_handshakes()
        leave_slot()
        await connection.until_dead()
        cause = finding_about(unreachable(instance.socket, "refused", "stale-socket"), instance)
        self.context.report(instance, "unreachable", cause)
        await connection.hang_up()
        await asyncio.Future()

    async def _after_failure(self, failure: RegistrationFailed, stack: AsyncExitStack) -> None:
        """Notify the plugin, report the failure, and wait for the next attempt, if there is one."""
        context, instance = self.context, self.instance
        cause, connection = (
            finding_about(failure.refusal, instance),
            context.connections.get(instance),
        )
        is_never_retried = (
            failure.step == "register"
            and failure.is_rejection
            and not context.release.retries_register
        )
        retry_in: float | None = None
        if is_never_retried:
            stack.push_async_callback(self.dispatcher.deregister_refused, instance)
            self.backoff.clear()
        elif failure.is_shortage:
            retry_in = timings.SHORTAGE_RETRY
        # A plugin may exit as it is notified, and its refusal must be seen to come before that.
        failed_at = now()
        try:
            if connection and failure.is_rejection:
                # node-driver-registrar exits during this call, so a failure is expected.
                with suppress(RegistrationFailed):
                    await self._notify(connection, RegistrationStatus(error=str(cause)))
        finally:
            if not (is_never_retried or failure.is_shortage):
                self.backoff.fail()
                retry_in = self.backoff.pause
            context.report(
                instance,
                "rejected" if failure.is_rejection else "failed",
                cause,
                at=failed_at,
                step=failure.step,
                retry_in=retry_in,
            )
        if connection:
            await connection.hang_up()
        await (asyncio.Future() if retry_in is None else asyncio.sleep(retry_in))
