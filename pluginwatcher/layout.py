"""Where a kubelet keeps things under its root, and which roots running kubelets have."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from pluginwatcher.errors import SetupError

DEFAULT_ROOT = "/var/lib/kubelet"
KNOWN_ROOTS = {
    "kubeadm": DEFAULT_ROOT,
    "k0s": "/var/lib/k0s/kubelet",
    "MicroK8s": "/var/snap/microk8s/common/var/lib/kubelet",
}


@dataclass(frozen=True)
class Layout:
    root: Path
    device_plugins: Path

    @classmethod
    def of(cls, root: str | Path, device_plugins: str | Path | None = None) -> "Layout":
        devices = device_plugins or Path(root, "device-plugins")
        return cls(Path(os.path.abspath(root)), Path(os.path.abspath(devices)))

    @property
    def registry(self) -> Path:
        return self.root / "plugins_registry"

    @property
    def plugins(self) -> Path:
        return self.root / "plugins"

    @property
    def csi_socket(self) -> Path:
        """Where `check` and the fixtures ask a CSI driver to listen."""
        return self.plugins / "csi.sock"

    @property
    def kubelet_socket(self) -> Path:
        return self.device_plugins / "kubelet.sock"

    @property
    def status_socket(self) -> Path:
        return self.root / "pluginwatcher.sock"


def private_root() -> TemporaryDirectory[str]:
    """A temporary root as long as /var/lib/kubelet, so that the same socket paths fit under it."""
    try:
        return TemporaryDirectory(prefix="pw-", dir="/tmp")
    except OSError as error:
        raise SetupError(f"cannot make a directory in /tmp: {error.strerror}") from None


@dataclass(frozen=True)
class RunningKubelet:
    pid: int
    root: str
    """As the kubelet sees it, in its own mount namespace."""
    node_name: str | None

    def has_root(self, directory: Path) -> bool:
        try:
            return directory.samefile(f"/proc/{self.pid}/root{self.root}")
        except OSError:  # if it is another user's, so is its root, and that stops us too
            return False


def process_ids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit())


def running_kubelets() -> Iterator[RunningKubelet]:
    for pid in process_ids():
        try:
            program, *arguments = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
            if os.path.basename(program) != "kubelet":
                continue
            root = _flag(arguments, "--root-dir") or DEFAULT_ROOT
            if not os.path.isabs(root):
                root = os.path.join(os.readlink(f"/proc/{pid}/cwd"), root)
        except OSError:
            continue  # it has just exited
        yield RunningKubelet(pid, os.path.normpath(root), _flag(arguments, "--hostname-override"))


def _flag(arguments: list[str], name: str) -> str | None:
    """The last value of a flag, in either of the spellings that a kubelet takes."""
    words = [word for argument in arguments for word in argument.split("=", 1)]
    values = [value for flag, value in pairwise(words) if flag == name]
    return values[-1] if values else None
