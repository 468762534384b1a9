"""Does a container runtime's job for one pod: sets up what is shared, and starts each container."""

import asyncio
import os
import shutil
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pluginwatcher.host.layout import KNOWN_ROOTS, Layout
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import API_NAMES, POD_IP, Container, PodSpec
from pluginwatcher.runtime.command import bare_launch, directories_to_hide
from pluginwatcher.runtime.credentials import credentials_of
from pluginwatcher.runtime.dot_files import dot_files_to_hide, ways_to
from pluginwatcher.runtime.node import PURPOSE, Node, make_directory
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shim.credentials import is_almighty
from pluginwatcher.runtime.shim.launch import PAUSE, Bind, ForkedCall, Launch, Root
from pluginwatcher.runtime.volumes import Volumes

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_NOT_FOR_CONTAINERS = (
    *KNOWN_ROOTS.values(),
    *(f"/var/lib/{name}" for name in ("containerd", "containers", "docker", "rancher")),
)


class Runtime:
    """Runs the pod of a bare command, whose processes have this machine's network and files."""

    def __init__(self, spec: PodSpec, layout: Layout) -> None:
        self._spec, self._layout = spec, layout
        self.has_host_network = spec.host_network

    def start(self) -> None:
        """Make what the containers share. It may raise FailedMount, and be called again."""

    async def stop(self) -> None:
        """End what start() began. The volumes stay."""

    def remove(self) -> None:
        """Delete the pod's own volumes."""

    def spawn(self, container: Container, log: Path | None, log_heading: str) -> Process:
        launch = self.launch_in(container, 0, (*container.command, *container.args))
        return Process(launch, log, log_heading=log_heading)

    def launch_in(self, container: Container, pid: int, command: Sequence[str]) -> Launch:
        """How to run a command, such as a hook, in the container whose main process is `pid`."""
        on_node = self._spec.isolation == "kubelet root"
        launch = bare_launch(command, container.env, self._layout, on_node=on_node)
        return launch._replace(cwd=container.working_dir or None)

    async def tcp_socket(self) -> socket.socket:
        """A new socket in the pod's network."""
        return socket.socket()


class ContainerRuntime(Runtime):
    """Runs a pod with a network of its own, whose containers have their own mounts and PID 1."""

    def __init__(
        self, spec: PodSpec, node: Node, as_call: Callable[[tuple[str, ...]], ForkedCall | None]
    ) -> None:
        """`as_call` recognises a command that is a program of ours, which can start sooner."""
        super().__init__(spec, node.layout)
        self._node, self._as_call = node, as_call
        self._volumes = Volumes(spec, node)
        self._hostname = (spec.hostname or spec.name)[:63]
        self._shared = ["net", "uts", "ipc"]
        # With hostPID the containers see each other's processes, but never this machine's.
        if spec.host_pid or spec.share_process_namespace:
            self._shared.append("pid")
        self._pause: Process | None = None
        self._one_at_a_time = asyncio.Lock()

    def start(self) -> None:
        self._volumes.set_up()
        self._hidden = [os.path.realpath(path) for path in _NOT_FOR_CONTAINERS]
        self._hidden += directories_to_hide(self._layout)
        ours, theirs = socket.socketpair()
        launch = Launch((), {}, purpose=PURPOSE, join=self._of_node, hostname=self._hostname)
        launch = launch._replace(unshare=self._shared)
        if "pid" in self._shared:
            make_directory(empty := str(self._volumes.own("pause")))
            root = Bind(self._node.directory if self._spec.host_pid else empty, empty)
            launch = launch._replace(unshare=[*self._shared, "mnt"], pause_root=root)
        try:
            self._pause = Process(launch, pause_socket=theirs.fileno())
        except SetupError:
            ours.close()
            raise
        finally:
            theirs.close()
        self._channel = ours

    async def stop(self) -> None:
        if pause := self._pause:
            self._channel.close()
            await pause.end()
            self._pause = None

    def remove(self) -> None:
        # What a container has made unreadable is removed later, with the sandbox's root.
        with suppress(OSError, RecursionError):
            shutil.rmtree(self._volumes.own(""), ignore_errors=True)

    def spawn(self, container: Container, log: Path | None, log_heading: str) -> Process:
        assert self._pause
        command = (*container.command, *container.args)
        launch = self._base_launch(container, command)
        assert launch.credentials
        is_imitated = launch.credentials.uid and not launch.credentials.is_real
        binds = self._volumes.binds(container, container.user if is_imitated else None)
        # Volumes under /proc are left out, since no mount point can be made there.
        volumes = [bind for bind in binds if not Path(bind.target).is_relative_to("/proc")]
        stage = self._volumes.own("containers")
        stage.mkdir(parents=True, exist_ok=True)
        has_devices = container.security.privileged or self._spec.is_bare_command
        root = Root(
            str(stage),
            self._node.directory,
            container.image_root,
            container.image_owners,
            container.host_files,
            read_only=container.security.read_only_root,
            devices=self._node.devices if has_devices else (),
            is_locked=self._node.has_user_namespace
            and any("SYS_ADMIN" in each.security.capabilities for each in self._spec.containers),
        )
        if not container.image_root:
            root = root._replace(
                host_files=_programs_hidden_by_volumes(container),
                removed=dot_files_to_hide(container.user_words),
                opened=[] if is_almighty(launch.credentials) else ways_to(container.user_words),
            )
        launch = launch._replace(
            call=self._as_call(command),
            join=[*self._of_node, *((name, PAUSE) for name in self._shared)],
            unshare=["mnt"] if "pid" in self._shared else ["mnt", "pid"],
            hidden=self._hidden,
            binds=[*self._pod_files(container), *volumes],
            root=root,
        )
        return Process(launch, log, log_heading=log_heading, pause=self._pause)

    def launch_in(self, container: Container, pid: int, command: Sequence[str]) -> Launch:
        its_own = ((name, pid) for name in ("net", "uts", "ipc", "pid", "mnt"))
        join = [("user", self._node.pid), *its_own]
        return self._base_launch(container, command)._replace(join=join)

    async def tcp_socket(self) -> socket.socket:
        loop, is_readable = asyncio.get_running_loop(), asyncio.Event()
        assert self._pause
        await self._pause.started()
        async with self._one_at_a_time:
            self._channel.send(b".", socket.MSG_NOSIGNAL)
            loop.add_reader(self._channel, is_readable.set)
            try:
                await is_readable.wait()
            finally:
                loop.remove_reader(self._channel)
            for fd in socket.recv_fds(self._channel, 1, 1)[1]:
                return socket.socket(fileno=fd)
        raise SetupError("cannot make a socket in the pod's network")

    @property
    def _of_node(self) -> list[tuple[str, int]]:
        return [("user", self._node.pid), ("mnt", self._node.pid)]

    def _base_launch(self, container: Container, command: Sequence[str]) -> Launch:
        if not command:
            raise SetupError(f"the container {container.name} has no command")
        env = {"PATH": DEFAULT_PATH, "HOSTNAME": self._hostname, "HOME": container.user.home}
        cwd = os.path.join("/", container.working_dir)
        credentials = credentials_of(container, self._node)
        return Launch(command, env | dict(container.env), cwd, PURPOSE, credentials=credentials)

    def _pod_files(self, container: Container) -> Iterator[Bind]:
        """What a runtime gives to every container. A volume may cover any of it."""
        make_directory(shm := str(self._volumes.own("shm")), 0o1777)
        yield Bind(shm, "/dev/shm")
        names = " ".join(("localhost", *API_NAMES))
        for name, text in {
            "hosts": f"127.0.0.1\t{names}\n::1\tlocalhost\n{POD_IP}\t{self._hostname}\n",
            "hostname": f"{self._hostname}\n",
            "resolv.conf": "",
        }.items():
            if not (file := self._volumes.own(f"etc-{name}")).exists():
                file.write_text(text, encoding="utf-8")
                file.chmod(0o644)
            yield Bind(
                str(file), f"/etc/{name}", container.security.read_only_root and name != "hosts"
            )


def _programs_hidden_by_volumes(container: Container) -> list[str]:
    """What to mount on top of a volume that hides the program, as an emptyDir at /tmp may."""
    programs = [*container.command[:1], *container.host_files]
    if container.is_stand_in:
        programs.append(str(Path(__file__).parents[1] / "__init__.py"))  # our own package
    own, mentioned = _files_among(programs), _files_among(container.command)
    covered = set()
    for mount in container.mounts:
        # An argument may be a script of this machine. But if it lies in a volume that has files
        # of its own, it means the volume's file.
        is_empty = mount.volume.host_path is None and not mount.volume.files
        for file in own | mentioned if is_empty else own:
            if Path(mount.path) in file.parents:
                covered.add(os.path.join(mount.path, file.relative_to(mount.path).parts[0]))
    return sorted(covered)


def _files_among(words: Sequence[str]) -> set[Path]:
    """The words that are files of this machine, both as written and with their links resolved."""
    files = [Path(word) for word in words if os.path.isabs(word) and os.path.isfile(word)]
    return {*files, *map(Path.resolve, files)}
