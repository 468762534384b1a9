"""A fake plugin's life: making its sockets, registering, recovering and stopping."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import grpc

from fakeplugin.csi import CsiDriver
from fakeplugin.dra import DraDriver
from fakeplugin.faults import Faults, build_spec
from fakeplugin.listener import SOCKET_FAULTS, Listener, is_abstract, require_socket_or_nothing
from fakeplugin.mounts import Linker
from fakeplugin.services import Call, Services
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest

_REHEARSED_REFUSAL = "pluginwatcher check refuses this once"
"""The fake recovers from this refusal. After others it waits, to show what a kubelet does alone."""


class FakePlugin:
    """A plugin in this process, on threads of its own. Settings are the fields of Spec."""

    _binder = Linker()

    def __init__(
        self, kind: str, root_dir: str | os.PathLike[str], *, faults: Faults = (), **settings: Any
    ) -> None:
        self._spec = spec = build_spec(kind, faults, settings)
        self.name = spec.name
        self.calls: list[Call] = []
        self.verdicts: list[tuple[bool, str]] = []
        """Each registration result that it received: whether it is registered, and the error."""
        self.on_call: Callable[[Call], None] = lambda _: None
        self.on_exit: Callable[[], None] = self._die
        self._listeners: dict[Path, Listener] = {}
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._maintainer = threading.Thread(target=self._maintain, name="fakeplugin", daemon=True)
        self._publisher = threading.Thread(target=self._publish, name="fakeplugin", daemon=True)
        self._is_dead = False
        self._needs_new_socket = False
        self._answered = 0

        root = Path(root_dir).absolute()
        stem = spec.name.replace("/", "_").replace("\0", "")[:64].lstrip(".") or "unnamed"
        self._driver = DraDriver(spec, root / "plugins" / stem / "claims", lambda: self.on_exit())
        uid = f"-{spec.pod_uid}" if spec.pod_uid and kind == "dra" else ""
        self._kubelet_socket = root / (spec.device_plugin_dir or "device-plugins") / "kubelet.sock"
        self.socket = root / "plugins_registry" / (spec.file or f"{stem}{uid}-reg.sock")
        self._link = self.socket if "link-first" in spec.faults else None
        if self._link:
            self.socket = root / "plugins" / stem / "registration.sock"
        self.endpoint = root / "plugins" / stem / f"{kind}{uid}.sock"
        if spec.route == "kubelet.sock":
            self.socket = self._kubelet_socket.parent / (spec.file or f"{stem}.sock")
            self.endpoint = self.socket
        elif spec.endpoint:
            given = Path(spec.endpoint.removeprefix("unix://"))
            self.endpoint = given if is_abstract(given) else root / given
        elif spec.shared or kind == "device":
            self.endpoint = self.socket
        home = root / "plugins" / stem if is_abstract(self.endpoint) else self.endpoint.parent
        volumes = CsiDriver(spec, home, self._binder, lambda: self.on_exit())
        self._services = Services(
            spec, self._driver, volumes, self._record, self._on_verdict, self._count_answer
        )

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> Self:
        try:
            if self._link:
                require_socket_or_nothing(self._link)
                self._link.parent.mkdir(parents=True, exist_ok=True)
                self._link.unlink(missing_ok=True)
                self._link.symlink_to(self.socket)
                self._stopping.wait(0.3)
            for path in self._services_by_socket():
                self._listen(path)
        except BaseException:
            self.stop()
            raise
        self._maintainer.start()
        if self._driver.is_connected:
            self._publisher.start()
        return self

    def publish(self, kubeconfig: str, cdi_root: str, node_name: str) -> None:
        """Give these settings to a running DRA driver that has none. Other plugins ignore it."""
        if self._spec.kind == "dra" and not (self._driver.is_connected or self._stopping.is_set()):
            self._driver.connect(kubeconfig, cdi_root, node_name)
            self._publisher.start()

    def stop(self) -> None:
        """Stop as on SIGTERM: remove the sockets."""
        self._end(unlink="leave-socket" not in self._spec.faults)

    def kill(self) -> None:
        """Stop as on SIGKILL: leave dead sockets."""
        self._end(unlink=False)

    @property
    def devices(self) -> Sequence[Sequence[str]]:
        return self._services.devices

    def set_devices(self, devices: Sequence[Sequence[str]]) -> None:
        """Send a new list of (ID, health) pairs."""
        self._services.set_devices(devices)

    def set_health(self, device_id: str, health: str) -> None:
        if device_id not in [id_ for id_, _ in self.devices]:
            raise ValueError(f"{self.name} has no device {device_id!r}")
        self.set_devices([(id_, health if id_ == device_id else old) for id_, old in self.devices])

    def wait_verdict(self, count: int = 1, timeout: float = 10) -> tuple[bool, str]:
        """Block until it has had, and answered, this many verdicts. Return the last of those."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._answered >= count, timeout):
                raise TimeoutError(f"{self.name} had no verdict; its calls were {self.calls}")
        return self.verdicts[count - 1]

    def _services_by_socket(self) -> dict[Path, list[grpc.GenericRpcHandler]]:
        """What each socket serves, in the order in which they are made."""
        spec = self._spec
        if "no-socket" in spec.faults:
            return {}
        services = {self.endpoint: self._services.plugin_services()}
        if spec.route == "registry":
            twin = [self.socket.with_suffix(".twin")] if "twin" in spec.faults else []
            advertised = self._advertised(
                "" if self.endpoint == self.socket else str(self.endpoint)
            )
            for path in [self.socket, *twin]:
                services.setdefault(path, []).extend(self._services.registration(advertised))
        return services

    def _advertised(self, usual: str) -> str:
        odd = self._spec.advertise
        return usual if odd is None else odd.replace("{endpoint}", str(self.endpoint))

    def _listen(self, path: Path) -> None:
        faults = self._spec.faults
        if path != self.socket and self._spec.route != "none":
            dead = {"never-listens"} if "dead-endpoint" in faults else set()
            faults = (faults - SOCKET_FAULTS) | dead
        if old := self._listeners.pop(path, None):
            old.close()
        self._listeners[path] = Listener(path, self._services_by_socket()[path], faults)

    def _recreate_lost_sockets(self) -> bool:
        files = (path for path in self._listeners if not is_abstract(path))
        lost = [path for path in files if path.parent.is_dir() and not path.exists()]
        for path in lost:
            self._listen(path)
        return bool(lost)

    def _publish(self) -> None:
        self._driver.keep_published(lambda: self.devices, self._stopping)

    def _maintain(self) -> None:
        with suppress(OSError, RuntimeError):  # its directory went while it was binding
            if self._spec.route == "kubelet.sock":
                self._keep_registering()
            else:
                self._keep_serving()
        self._stopping.wait()
        for listener in self._listeners.values() if self._is_dead else ():
            listener.close()

    def _keep_serving(self) -> None:
        while not self._stopping.wait(0.5):
            if self._needs_new_socket:
                self._needs_new_socket = False
                self._listen(self.socket)
            elif "no-recreate" not in self._spec.faults and not self._recreate_lost_sockets():
                self._replace_socket_of_lost_stream()

    def _replace_socket_of_lost_stream(self) -> None:
        """Recreate the registration socket, which makes a kubelet reopen a closed ListAndWatch.

        A restarting kubelet reopens the stream by itself, so this first waits for a moment.
        """
        streams = self._services.streams
        if self._has_lost_stream() and not self._stopping.wait(0.5):
            is_running = self._kubelet_socket.exists()
            if is_running and self._services.streams == streams and self._has_lost_stream():
                self._listen(self.socket)
                self._services.is_stream_lost = False

    def _keep_registering(self) -> None:
        """Register, and again whenever the kubelet deletes our socket or closes our stream."""
        faults, is_due = self._spec.faults, True
        if "no-wait-for-kubelet" in faults and not self._kubelet_socket.exists():
            return
        while not self._stopping.is_set():
            # Test these in this order, or we might register a deleted socket. A stopping kubelet
            # removes its socket and then ends the stream. A starting one deletes our socket and
            # then creates its own.
            is_due = self._has_lost_stream() or is_due
            has_kubelet = self._kubelet_socket.exists()
            is_due = self._recreate_lost_sockets() or is_due
            if is_due and has_kubelet:
                is_due = not self._register()
                if not is_due and "register-once" in faults:
                    return
            self._stopping.wait(0.02)

    def _has_lost_stream(self) -> bool:
        """Whether the kubelet has closed our stream.

        False once a newer instance has our socket path.
        """
        listener = self._listeners.get(self.socket)
        reacts = listener and listener.is_in_place and "ignore-stream-end" not in self._spec.faults
        return bool(reacts) and self._services.is_stream_lost

    def _register(self) -> bool:
        spec = self._spec
        self._services.is_stream_lost = False
        request = RegisterRequest(
            version=next(iter(spec.versions), ""),
            endpoint=self._advertised(self.socket.name),
            resource_name=spec.name,
        )
        if "other-options" in spec.faults:
            request.options.get_preferred_allocation_available = not spec.preferred_allocation
        package = "deviceplugin" if "alpha-register" in spec.faults else "v1beta1"
        fresh = [("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{self._kubelet_socket}", fresh) as channel:
            method: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            method = channel.unary_unary(f"/{package}.Registration/Register")
            call = method.future(request.SerializeToString(), timeout=60)
            while not call.done():
                if self._stopping.wait(0.002):
                    return False
            code, details = call.code(), call.details()
        if code in (grpc.StatusCode.OK, grpc.StatusCode.UNKNOWN):
            self._on_verdict(code is grpc.StatusCode.OK, details or "")
            self._count_answer()
        if code in (grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNIMPLEMENTED):
            self._stopping.wait(1)
        return code is grpc.StatusCode.OK

    def _record(self, call: Call) -> None:
        self.calls.append(call)
        self.on_call(call)

    def _on_verdict(self, is_registered: bool, error: str) -> None:
        if self._spec.route == "kubelet.sock":
            self.on_call(Call.of("Register", {"plugin_registered": is_registered, "error": error}))
        self.verdicts.append((is_registered, error))
        if not is_registered and "exit-when-refused" in self._spec.faults:
            self.on_exit()
        elif not is_registered and "hang-when-refused" in self._spec.faults:
            self._die()
        elif "ignore-refusal" not in self._spec.faults:
            self._needs_new_socket = _REHEARSED_REFUSAL in error

    def _count_answer(self) -> None:
        with self._changed:
            self._answered += 1
            self._changed.notify_all()

    def _die(self) -> None:
        """Make another thread stop the servers, since a call cannot wait for its own server."""
        self._is_dead = True
        self._stopping.set()

    def _end(self, *, unlink: bool) -> None:
        self._stopping.set()
        for thread in (self._maintainer, self._publisher):
            if thread.is_alive():
                thread.join()
        while self._listeners:
            _, listener = self._listeners.popitem()
            if unlink and not self._is_dead:
                listener.unlink()
            listener.close()
