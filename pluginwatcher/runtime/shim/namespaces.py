"""Makes and enters namespaces."""

import ctypes
import os
from collections.abc import Sequence
from contextlib import suppress

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.shim import id_maps
from pluginwatcher.runtime.shim.launch import Launch

_FLAGS = {
    "mnt": 0x20000,
    "uts": 0x4000000,
    "ipc": 0x8000000,
    "user": 0x10000000,
    "pid": 0x20000000,
    "net": 0x40000000,
}
_MS_REC, _MS_SLAVE = 0x4000, 0x80000
_LIBC = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> int:
    words = (ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def prctl(option: int, value: int) -> None:
    libc("prctl", option, value, 0, 0, 0)


def unshare(*names: str) -> None:
    libc("unshare", sum(_FLAGS[name] for name in names))


def forbidden(purpose: str, error: OSError) -> SetupError:
    return SetupError(
        f"{purpose} needs user and mount namespaces, which are forbidden here ({error.strerror}). "
        "On Ubuntu and GitHub's runners, run "
        "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, "
        '`sudo sysctl -w user.max_user_namespaces=15000`. Or put `sudo env "PATH=$PATH"` before '
        "the command. In a container, use `docker run --privileged`"
    )


def enter(launch: Launch) -> None:
    """Join and create the launch's namespaces. A PID namespace applies only to our next child."""
    join(launch.join)
    if not launch.unshare:
        return
    try:
        if launch.node:
            _unshare_user_of_node()
        if launch.visited_node:
            _visit(launch.visited_node)
        try:
            unshare(*launch.unshare)  # root needs no user namespace, and has fewer rights in one
        except PermissionError:
            unshare_user(*((0, 0) if launch.is_root else (os.geteuid(), os.getegid())))
            unshare(*launch.unshare)
        # No mount of ours may reach the machine. A node has seen to that for those who join it.
        if "mnt" in launch.unshare and not launch.join:
            libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    except OSError as error:
        raise forbidden(launch.purpose, error) from None


def join(namespaces: Sequence[tuple[str, int]]) -> None:
    # All are opened first, because another mount namespace has another /proc.
    others = [
        os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY)
        for name, pid in namespaces
        if not os.path.samefile(f"/proc/{pid}/ns/{name}", f"/proc/self/ns/{name}")
    ]
    for fd in others:
        libc("setns", fd, 0)
        os.close(fd)


def unshare_user(uid: int, gid: int) -> None:
    """Enter a new user namespace, whose only user and group are ours, with these ids."""
    maps = {"uid_map": f"{uid} {os.geteuid()} 1", "gid_map": f"{gid} {os.getegid()} 1"}
    unshare("user")
    id_maps.write("self", setgroups="deny", **maps)


def _visit(node: int) -> None:
    """Enter a node's mount namespace, and remain the same user."""
    try:
        join([("mnt", node)])
    except PermissionError:
        ids = os.geteuid(), os.getegid()
        join([("user", node), ("mnt", node)])
        unshare_user(*ids)


def _unshare_user_of_node() -> None:
    """Root makes one too, so that a privileged container has no privilege over the machine.

    Where none can be made, root goes on without, and its containers get no privilege.
    """
    # A user namespace can mount /proc only if it has one that no other mount partly covers.
    with suppress(OSError):
        unshare("mnt")
        libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
        libc("mount", b"proc", b"/proc", b"proc", 0, None)
    uids, gids = id_maps.own_ranges("uid"), id_maps.own_ranges("gid")
    with suppress(OSError):
        if not uids:
            unshare_user(0, 0)
            return
        # Only a process outside a namespace can give it more than one id.
        with NewUserNamespace() as pid:
            id_maps.write(pid, uid_map=id_maps.identity(uids), gid_map=id_maps.identity(gids))
            join([("user", pid)])


class NewUserNamespace:
    """For the length of a `with`, a child that is in a new user namespace with no ids yet."""

    def __enter__(self) -> int:
        (reader, made), (release, self._release) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            try:
                os.close(self._release)
                unshare("user")
                os.write(made, b".")
                os.read(release, 1)
            finally:
                os._exit(0)
        self._pid = pid
        os.close(made)
        os.close(release)
        with open(reader, "rb", buffering=0) as pipe:
            if not pipe.read(1):
                self.__exit__()
                raise PermissionError("no user namespace can be made")
        return pid

    def __exit__(self, *_: object) -> None:
        os.close(self._release)
        os.waitpid(self._pid, 0)
