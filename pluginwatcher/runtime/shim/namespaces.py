"""Makes and enters namespaces, and gives up the capabilities that would undo them."""

import ctypes
import os
from collections.abc import Sequence

from pluginwatcher.model.errors import SetupError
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
_PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 24, 38
_CAPABILITY_VERSION = 0x20080522
# containerd's default capabilities, without MKNOD. Our containers have no device cgroup, so with
# MKNOD they could make a node for one of the machine's disks.
_KEPT_CAPABILITIES = {
    0: "CHOWN",
    1: "DAC_OVERRIDE",
    3: "FOWNER",
    4: "FSETID",
    5: "KILL",
    6: "SETGID",
    7: "SETUID",
    8: "SETPCAP",
    10: "NET_BIND_SERVICE",
    13: "NET_RAW",
    18: "SYS_CHROOT",
    29: "AUDIT_WRITE",
    31: "SETFCAP",
}
_LIBC = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object) -> None:
    words = (ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments)
    if getattr(_LIBC, function)(*words) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def prctl(option: int, value: int) -> None:
    libc("prctl", option, value, 0, 0, 0)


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
    _join(launch.join_pid, launch.join)
    if not launch.unshare:
        return
    flags = sum(_FLAGS[name] for name in launch.unshare)
    try:
        try:
            libc("unshare", flags)  # root needs no user namespace, and has fewer rights in one
        except PermissionError:
            _unshare_user(launch.is_root)
            libc("unshare", flags)
        if "mnt" in launch.unshare:  # so that no mount of ours reaches the machine
            libc("mount", None, b"/", None, _MS_REC | _MS_SLAVE, None)
    except OSError as error:
        raise forbidden(launch.purpose, error) from None


def _join(pid: int, names: Sequence[str]) -> None:
    # All are opened first, because another mount namespace has another /proc.
    others = [
        os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY)
        for name in names
        if not os.path.samefile(f"/proc/{pid}/ns/{name}", f"/proc/self/ns/{name}")
    ]
    for fd in others:
        libc("setns", fd, 0)
        os.close(fd)


def _unshare_user(is_root: bool) -> None:
    uid, gid = os.geteuid(), os.getegid()
    libc("unshare", _FLAGS["user"])
    for name, text in {
        "setgroups": "deny",
        "uid_map": f"{0 if is_root else uid} {uid} 1",
        "gid_map": f"{0 if is_root else gid} {gid} 1",
    }.items():
        with open(f"/proc/self/{name}", "wb", buffering=0) as file:
            file.write(text.encode())


def confine() -> None:
    """Keep only a container's capabilities, and see to it that no program gains more."""
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in set(range(int(last.read()) + 1)) - set(_KEPT_CAPABILITIES):
            prctl(_PR_CAPBSET_DROP, capability)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc("capget", header, sets)
    # The effective, permitted and inheritable sets of the first 32 capabilities, then of the rest.
    kept = sum(1 << capability for capability in _KEPT_CAPABILITIES)
    sets[:] = [sets[0] & kept, sets[1] & kept, 0, 0, 0, 0]
    libc("capset", header, sets)
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
