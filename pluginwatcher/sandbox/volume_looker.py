"""Looks at a volume's target from the node, and from the containers of the driver's pod."""

import time
from contextlib import suppress

from pluginwatcher.host.mount_table import count_mounts, filesystem_types, place_of
from pluginwatcher.model.volume_sights import Sight
from pluginwatcher.model.volumes import PodVolume
from pluginwatcher.runtime.files import Files
from pluginwatcher.sandbox.sandbox import Sandbox

FILE = "pluginwatcher-was-here"
"""The file that our pods write."""


class Looker:
    def __init__(self, sandbox: Sandbox, files: Files) -> None:
        self._sandbox, self._files = sandbox, files
        self._began = time.time()
        self._earlier: set[str] = set()
        """The devices of the file systems that no volume call has made."""
        self._of_containers: dict[str, str] = {}
        """By its device, the container whose own files a file system holds."""

    async def note_start(self) -> None:
        """Call this after each start of the driver, and before any volume call to it."""
        of_node = filesystem_types(await self._files.pid())
        for name, pid in self._containers():
            types, root = filesystem_types(pid), place_of(pid, "/")
            own = {d for d, type_ in types.items() if type_ == "overlay"} - of_node.keys()
            self._of_containers |= dict.fromkeys([*own, *([root.device] if root else [])], name)
            self._earlier |= types.keys() - of_node.keys()

    async def note_boot(self) -> None:
        """The numbers of devices are used again, so all that was known of them is void."""
        self._earlier, self._of_containers = set(filesystem_types(await self._files.pid())), {}
        await self.note_start()

    async def look(self, use: PodVolume) -> Sight:
        do, target = self._files.do, use.target_path
        exists, error, has_files, changed_at, text, real = True, "", False, 0, None, target
        try:
            real = await do("realpath", target)
            changed_at, has_files = await do("getmtime", target), True
            with suppress(NotADirectoryError):  # a runtime can give a pod a single file too
                has_files = bool(await do("names", target))
            with suppress(FileNotFoundError, NotADirectoryError):
                text = await do("read", f"{target}/{FILE}")
        except FileNotFoundError:
            exists = False
        except OSError as failure:
            error = str(failure.strerror)
        pid = await self._files.pid()
        place, staging = place_of(pid, real), use.staging_path
        device = place.device if place else ""
        is_bare = not count_mounts(pid, staging) and place == place_of(pid, staging)
        is_in_memory = filesystem_types(pid).get(device) in ("tmpfs", "ramfs")
        mounting = (name for name, its in self._containers() if count_mounts(its, target))
        return Sight(
            exists=exists,
            link=real if real != target else "",
            error=error,
            has_files=has_files,
            has_new_files=has_files and changed_at > self._began,
            mounts=count_mounts(pid, target),
            mounted_in=next(mounting, ""),
            text=text,
            is_bare_staging=is_bare,
            is_in_memory=is_in_memory and device not in self._earlier,
            kept_in=self._of_containers.get(device, ""),
        )

    async def count_mounts(self, use: PodVolume) -> int:
        """At the target and the staging directory together."""
        pid = await self._files.pid()
        return sum(count_mounts(pid, each) for each in (use.target_path, use.staging_path))

    def _containers(self) -> list[tuple[str, int]]:
        return [
            (each.name, pid)
            for pod in self._sandbox.pods
            for each in pod.spec.containers
            if not each.is_stand_in and (pid := pod.pid_of(each.name))
        ]
