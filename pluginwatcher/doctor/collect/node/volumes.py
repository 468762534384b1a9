"""Reads what is mounted for the CSI volumes of a node's pods.

It goes by mount tables, and never touches a mount: one whose server is gone would hang us.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from pluginwatcher.doctor.evidence.volumes import Content, SeenTarget, SeenVolumes
from pluginwatcher.host import links, proc
from pluginwatcher.host.layout import POD_LOGS
from pluginwatcher.host.mount_table import Mount, all_mounts, covered_points, visible_mounts
from pluginwatcher.model.volumes import STAGING, CsiVolume

_CSI = "volumes/kubernetes.io~csi"
_LONGEST_RECORD = 64 << 10
_TARGET = re.compile(rf"/([^/]+/{re.escape(_CSI)}/[^/]+/mount)(?:/|$)")
_STAGING = re.compile(r"/csi/((?:[^/]+/){2}globalmount)(?:/|$)")
_OWN_FILE = re.compile(r"/([^/]+)/(?:etc-hosts|containers/[^/]+/[^/]+)$")
"""A kubelet gives each container a hosts file and a termination log from its pod's directory."""

_Table = dict[str, Mount]
"""The topmost mount at each mount point."""


@dataclass
class _Processes:
    """What the mount tables of all processes show."""

    by_pod: dict[str, dict[int, list[Mount]]] = field(default_factory=lambda: defaultdict(dict))
    """For each pod's UID, a process of each container, and the mounts that it was given."""
    mounted: set[str] = field(default_factory=set)
    """The targets that have a mount in any table, each from its pod's UID on."""


def read_volumes(root: str, kubelet_pid: int | None, kubelet_root: str) -> SeenVolumes:
    """`root` is our path to the kubelet's root, and `kubelet_root` is the node's path to it."""
    try:
        if kubelet_pid and all_mounts(kubelet_pid):
            return _Node(root, kubelet_pid, kubelet_root).read()
        has_targets = any(_targets(f"{root}/pods", os.listdir(f"{root}/pods")))
    except OSError as error:
        why = f"cannot list {kubelet_root}/pods: {error.strerror}"
        return SeenVolumes(unread=why, may_have_targets=isinstance(error, PermissionError))
    return SeenVolumes(unread="the kubelet's mounts are not visible", may_have_targets=has_targets)


class _Node:
    def __init__(self, root: str, pid: int, kubelet_root: str) -> None:
        self._pid, self._top = pid, f"/proc/{pid}/root"
        # A monitor's container does not mount the pods' directories, so use the kubelet's view.
        if not os.path.exists(self._top):
            self._top = root.removesuffix(kubelet_root) if root.endswith(kubelet_root) else ""
        self._root = self._resolve(kubelet_root)
        self._pods = self._resolve(f"{self._root}/pods")
        self._table: _Table = {}
        self._covered: dict[str, str] = {}

    def _resolve(self, path: str) -> str:
        return links.resolve(path, lambda step: links.read_link(self._top + step))

    def read(self) -> SeenVolumes:
        uids = os.listdir(self._top + self._pods)
        if not (targets := list(_targets(self._top + self._pods, uids))):
            return SeenVolumes()
        # A volume is mounted before its containers start and after they end. So a container that
        # runs both before and after we read the kubelet's table must have its volume in it.
        processes = _read_processes(set(uids))
        self._table, self._covered = _read_table(self._pid), covered_points(self._pid)
        if not self._table:
            return SeenVolumes(unread="the kubelet has ended", may_have_targets=True)
        names = self._pod_names()
        return SeenVolumes(
            tuple(self._target(uid, name, processes, names.get(uid, "")) for uid, name in targets),
            sees_containers=bool(processes.by_pod),
            pods_directory=f"{self._root}/pods",
            pods_link="" if self._pods == f"{self._root}/pods" else self._pods,
        )

    def _target(self, uid: str, name: str, processes: _Processes, pod: str) -> SeenTarget:
        tail = f"{uid}/{_CSI}/{name}/mount"
        path = f"{self._pods}/{tail}"
        record = _record(f"{self._top}{os.path.dirname(path)}/vol_data.json")
        staging = _staging_of(record)
        mount = self._table.get(path)
        content: Content = "directory"
        if mount:
            content = _content(mount, tail, None)
        elif os.path.islink(self._top + path):
            content = "link"
        containers = [
            mounts
            for pid, mounts in processes.by_pod.get(uid, {}).items()
            if os.path.exists(f"/proc/{pid}")
        ]
        bare = [m for each in containers for m in each if _content(m, tail, staging) != "volume"]
        return SeenTarget(
            uid,
            name,
            record.get("driverName", ""),
            record.get("volumeLifecycleMode") == "Ephemeral",
            content,
            has_container=bool(containers),
            given=_content(bare[0], tail, staging) if bare else None,
            is_read_only=all(m.is_read_only for m in bare)
            if bare
            else bool(mount and mount.is_read_only),
            has_files=self._has_files(path, content),
            is_mounted_elsewhere=not mount and tail in processes.mounted,
            covered_by="" if mount else self._covered.get(path, ""),
            pod=pod if bare or content in ("directory", "staging") else "",
        )

    def _has_files(self, path: str, content: Content) -> bool:
        if content == "staging" and (match := _STAGING.search(self._table[path].source)):
            path = f"{self._resolve(f'{self._root}/{STAGING}')}/{match[1]}"
        elif content != "directory":
            return False
        with suppress(OSError):
            if path not in self._table and not os.path.islink(self._top + path):
                with os.scandir(self._top + path) as entries:
                    return any(True for _ in entries)
        return False

    def _pod_names(self) -> dict[str, str]:
        """By UID. A pod's log directory is named NAMESPACE_NAME_UID."""
        with suppress(OSError):
            parts = (e.split("_") for e in os.listdir(self._top + self._resolve(POD_LOGS)))
            return {each[2]: f"{each[0]}/{each[1]}" for each in parts if len(each) == 3}
        return {}


def _targets(pods: str, uids: list[str]) -> Iterator[tuple[str, str]]:
    """The UID of each pod and the name of each of its CSI volumes. Block volumes lie elsewhere."""
    for uid in sorted(uids):
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from ((uid, name) for name in sorted(os.listdir(f"{pods}/{uid}/{_CSI}")))


def _record(path: str) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError, RecursionError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                record = json.loads(file.read(_LONGEST_RECORD))
            return {key: value for key, value in record.items() if isinstance(value, str)}
    return {}


def _staging_of(record: dict[str, str]) -> str:
    """The end of the volume's staging path, as _STAGING matches it."""
    handle = record.get("volumeHandle", "").encode(errors="replace").decode()
    volume = CsiVolume(driver=record.get("driverName", ""), name="", handle=handle)
    return volume.staging_path("").removeprefix(f"/{STAGING}/")


def _content(mount: Mount, target: str, staging: str | None) -> Content:
    """A mount names a kubelet's directory as its source only if nothing was mounted on that.

    With `staging`, only that staging directory counts.
    """
    if (match := _TARGET.search(mount.source)) and match[1] == target:
        return "directory"
    match = _STAGING.search(mount.source)
    return "staging" if match and staging in (None, match[1]) else "volume"


def _read_table(pid: int) -> _Table:
    return {each.point: each for each in visible_mounts(pid)}


def _read_processes(uids: set[str]) -> _Processes:
    found, namespaces = _Processes(), set()
    for pid in proc.process_ids():
        namespace = links.read_link(f"/proc/{pid}/ns/mnt")
        if namespace and namespace in namespaces:
            continue
        table, given, owner = _read_table(pid), [], None
        namespaces.add(namespace if table else None)
        for point, mount in table.items():
            if match := _TARGET.search(point):
                found.mounted.add(match[1])
            # The node's own mounts show in each container that has the kubelet's root.
            elif "/volume-subpaths/" not in point and not _STAGING.search(point):
                given.append(mount)
                if (match := _OWN_FILE.search(mount.source)) and match[1] in uids:
                    owner = match[1]
        if owner:
            found.by_pod[owner][pid] = given
    return found
