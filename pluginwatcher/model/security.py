"""Who a container runs as, and what it may do, as a kubelet and containerd work that out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from pluginwatcher.model.text import quote

CAPABILITIES = (
    *("CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"),
    *("SETPCAP", "LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW"),
    *("IPC_LOCK", "IPC_OWNER", "SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT"),
    *("SYS_ADMIN", "SYS_BOOT", "SYS_NICE", "SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD"),
    *("LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP", "MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG"),
    *("WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF", "CHECKPOINT_RESTORE"),
)
"""Linux's capabilities, each at the place of its number."""
DEFAULT_CAPABILITIES = frozenset(
    {
        *("CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP"),
        *("NET_BIND_SERVICE", "NET_RAW", "SYS_CHROOT", "MKNOD", "AUDIT_WRITE", "SETFCAP"),
    }
)
"""What containerd gives a container that neither adds nor drops any."""
READ, WRITE = 4, 2
_LARGEST_ID = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class SecurityContext:
    """A container's own securityContext, over that of its pod."""

    run_as_user: int | None = None
    run_as_group: int | None = None
    run_as_non_root: bool = False
    supplemental_groups: tuple[int, ...] = ()
    """These include the pod's fsGroup."""
    has_strict_groups: bool = False
    """With the policy Strict, the image's /etc/group adds no group."""
    privileged: bool = False
    added: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    read_only_root: bool = False
    allows_escalation: bool = True

    @property
    def capabilities(self) -> frozenset[str]:
        """A runtime reads ALL before the single names, and ignores a name that it does not know."""
        every = frozenset(CAPABILITIES)
        if self.privileged:
            return every
        base = every if "ALL" in self.added else DEFAULT_CAPABILITIES
        base = frozenset() if "ALL" in self.dropped else base
        return (base | (self.added & every)) - self.dropped


@dataclass(frozen=True)
class User:
    uid: int = 0
    gid: int = 0
    groups: tuple[int, ...] = (0,)
    """All of its groups, the primary one included."""
    home: str = "/root"

    def access(self, uid: int, gid: int, mode: int) -> int:
        """The three bits of a file's mode that hold for it, if it has no capability."""
        return mode >> (6 if uid == self.uid else 3 if gid in self.groups else 0) & 7


@dataclass(frozen=True)
class Accounts:
    """What an image says about users: its USER, and the text of /etc/passwd and /etc/group."""

    user: str = ""
    passwd: str = ""
    group: str = ""


WITHOUT_IMAGE = Accounts(passwd="root:x:0:0::/root:")
"""What is assumed of a container whose image is not read."""


def is_upstream_sidecar(image: str) -> bool:
    """Whether this is Kubernetes' own image of a stock sidecar. Those have no USER."""
    return bool(
        re.search(r"sig-storage[-/](csi-node-driver-registrar|livenessprobe)[:@]", f"{image}:")
    )


class NoUser(Exception):
    """A node would not create the container. The message says why."""


def non_root_refusal(security: SecurityContext, image_user: str | None) -> str:
    """Why runAsNonRoot makes a kubelet refuse the container. None stands for an unknown image."""
    if not security.run_as_non_root:
        return ""
    if security.run_as_user is not None:
        return "" if security.run_as_user else "it has runAsNonRoot, and runAsUser is 0"
    if image_user is None:
        return ""
    name = image_user.partition(":")[0]
    if name and _id(name) is None:
        return (
            f"it has runAsNonRoot, and its image has the non-numeric user {quote(name)}, "
            "which a kubelet cannot verify"
        )
    return "" if _id(name) else "it has runAsNonRoot, and its image will run as root"


def user_of(security: SecurityContext, accounts: Accounts) -> User:
    """A kubelet passes on only the user of the image's USER, and never its group."""
    named = accounts.user.partition(":")[0] or "0"
    uid = _id(named) if security.run_as_user is None else security.run_as_user
    rows = [row for row in _rows(accounts.passwd, 7) if None not in (_id(row[2]), _id(row[3]))]
    if uid is None:
        if not (row := next((each for each in rows if each[0] == named), None)):
            raise NoUser(f"its image has USER {quote(named)}, but no such user in /etc/passwd")
        uid = int(row[2])
    else:
        row = next((each for each in rows if int(each[2]) == uid), None)
    gid = (int(row[3]) if row else 0) if security.run_as_group is None else security.run_as_group
    groups = {gid, *security.supplemental_groups}
    if row and not security.has_strict_groups:
        having = (each for each in _rows(accounts.group, 4) if row[0] in each[3].split(","))
        groups.update(int(each[2]) for each in having if _id(each[2]) is not None)
    return User(uid, gid, tuple(sorted(groups)), (row and row[5]) or "/")


def _id(text: str) -> int | None:
    is_number = text.isascii() and text.isdecimal() and len(text) <= 10
    return int(text) if is_number and int(text) <= _LARGEST_ID else None


def _rows(text: str, width: int) -> Iterator[list[str]]:
    return ((line.strip().split(":") + [""] * width)[:width] for line in text.split("\n"))
