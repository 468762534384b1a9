"""Takes a CSI volume to a pod and back, with the kubelet's calls, directories and clean-up.

Paths, fields and order are the same in every release that we model. Nothing is retried here.
"""

import errno
import json
import posixpath
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

from google.protobuf.message import Message

from pluginwatcher.manager.csi import CsiHandler
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, Shortage
from pluginwatcher.model.text import printable
from pluginwatcher.model.tokens import tokens_for
from pluginwatcher.model.volumes import PREFIX, CsiVolume, PodVolume
from pluginwatcher.rpc.connection import CallError, Method, R
from pluginwatcher.rpc.messages import csi

FileOperation = Callable[..., Awaitable[Any]]
"""Takes the name of an operation on the node's files, and a path. It raises OSError."""

_NODE, _RULE = "/csi.v1.Node", "volume-not-repeatable"
CAPABILITIES = Method(f"{_NODE}/NodeGetCapabilities", csi.NodeGetCapabilitiesResponse, _RULE)
STAGE, PUBLISH, UNPUBLISH, UNSTAGE = (
    Method(f"{_NODE}/Node{verb}Volume", csi.Empty, _RULE)
    for verb in ("Stage", "Publish", "Unpublish", "Unstage")
)
STAGES = csi.NodeServiceCapability.RPC.STAGE_UNSTAGE_VOLUME
MULTI_WRITER = csi.NodeServiceCapability.RPC.SINGLE_NODE_MULTI_WRITER
_UNCERTAIN = ("CANCELLED", "DEADLINE_EXCEEDED", "UNAVAILABLE", "RESOURCE_EXHAUSTED", "ABORTED")
_Mode = csi.VolumeCapability.AccessMode
_MODES = {
    "ReadWriteOnce": (_Mode.SINGLE_NODE_WRITER, _Mode.SINGLE_NODE_MULTI_WRITER),
    "ReadWriteOncePod": (_Mode.SINGLE_NODE_WRITER, _Mode.SINGLE_NODE_SINGLE_WRITER),
    "ReadOnlyMany": (_Mode.MULTI_NODE_READER_ONLY,) * 2,
    "ReadWriteMany": (_Mode.MULTI_NODE_MULTI_WRITER,) * 2,
}
"""For a driver without SINGLE_NODE_MULTI_WRITER, and for one with it."""


class VolumeFailure(Refusal):
    """A step after which a kubelet would leave the pod waiting, or Terminating, and try again."""

    def __init__(self, message: str, method: str, code: str = "", details: str = "") -> None:
        """There is no code if the call has succeeded, and the kubelet's own part has failed."""
        super().__init__(message, rule=_RULE)
        self.method, self.code, self.details = method, code, details

    @property
    def is_uncertain(self) -> bool:
        """Whether the driver may still be at work on the call."""
        return self.code in _UNCERTAIN


def capability_of(volume: CsiVolume, *, is_multi_writer: bool) -> csi.VolumeCapability:
    mode = _MODES.get(volume.access_mode, (_Mode.UNKNOWN,) * 2)[is_multi_writer]
    mount = csi.VolumeCapability.MountVolume(
        fs_type=volume.fs_type, mount_flags=volume.mount_options
    )
    return csi.VolumeCapability(mount=mount, access_mode=_Mode(mode=mode))


class VolumeManager:
    """The volumes of one node. As on a kubelet's disk, they are kept across its restarts."""

    def __init__(
        self, drivers: Callable[[], CsiHandler], files: FileOperation, node_name: str
    ) -> None:
        self.deadline: float = timings.VOLUME_CALL
        self.published: list[PodVolume] = []
        """Those that may be mounted, and so must be unpublished."""
        self.leftovers: list[str] = []
        """The empty targets that a driver has left, and that the kubelet has removed."""
        self._drivers, self._files, self._node_name = drivers, files, node_name
        self._staged: dict[tuple[str, str], bool] = {}
        """For each volume that must be unstaged, whether it is known to be staged."""

    async def call(self, driver: str, method: Method[R], request: Message | None = None) -> R:
        try:
            return await self._drivers().call(driver, method, request, self.deadline)
        except Shortage:
            raise
        except CallError as error:
            # A driver's error often has several long paths, and its cause only after them.
            words = f'{method.name} failed with {error.code}: "{printable(error.details, 900)}"'
            message = words if error.details else str(error)
            raise VolumeFailure(message, method.name, error.code, error.details) from None
        except Refusal as refusal:
            message = f"{method.name} could not be called: {refusal}"
            raise VolumeFailure(message, method.name, "UNAVAILABLE") from None

    async def capabilities(self, driver: str) -> set[int]:
        return {each.rpc.type for each in (await self.call(driver, CAPABILITIES)).capabilities}

    def forget_staging(self) -> None:
        """A kubelet that starts does not know what is still mounted, so it stages again."""
        self._staged = dict.fromkeys(self._staged, False)

    async def mount(self, use: PodVolume, publish_context: Mapping[str, str]) -> None:
        """Stage the volume, unless that is known to be done, and publish it."""
        if not (use.volume.is_inline or self._staged.get(use.volume.key)):
            await self._stage(use, publish_context)
        await self._publish(use, publish_context)

    async def unmount(self, use: PodVolume) -> None:
        """Unpublish the volume, and unstage it if no other pod has it."""
        await self.unpublish(use)
        if use.volume.key in self._staged and not self.is_in_use(use.volume):
            await self._unstage(use)

    async def unpublish(self, use: PodVolume) -> None:
        """The volume stays staged, as it does while another pod waits for it."""
        if use in self.published:
            await self.send_unpublish(use)
            if await self._remove_directories(use.target_path, UNPUBLISH):
                self.leftovers.append(use.target_path)
            self.published.remove(use)
        with suppress(OSError):  # the pod has other volumes
            for directory in ("volumes/kubernetes.io~csi", "volumes", ""):
                await self._files("remove", f"{use.pod_directory}/{directory}")

    def is_in_use(self, volume: CsiVolume) -> bool:
        return any(each.volume.key == volume.key for each in self.published)

    async def send_unpublish(self, use: PodVolume) -> None:
        request = csi.NodeUnpublishVolumeRequest(
            volume_id=use.volume_id, target_path=use.target_path
        )
        await self.call(use.volume.driver, UNPUBLISH, request)

    async def _stage(self, use: PodVolume, publish_context: Mapping[str, str]) -> None:
        """The directory and its file are made even for a driver that does not stage."""
        volume, path = use.volume, use.staging_path
        offered, was_tried = await self.capabilities(volume.driver), volume.key in self._staged
        data = {"driverName": volume.driver, "volumeHandle": volume.handle}
        await self._make_directories(path, path, data, STAGE)
        self._staged[volume.key] = False
        request = csi.NodeStageVolumeRequest(
            volume_id=volume.handle,
            publish_context=publish_context,
            staging_target_path=path,
            volume_capability=capability_of(volume, is_multi_writer=MULTI_WRITER in offered),
            secrets=volume.stage_secrets,
            volume_context=volume.attributes,
        )
        try:
            if STAGES in offered:
                await self.call(volume.driver, STAGE, request)
        except VolumeFailure as failure:
            if not (failure.is_uncertain or was_tried):
                del self._staged[volume.key]
                with suppress(VolumeFailure):
                    await self._remove_directories(path, STAGE)
            raise
        self._staged[volume.key] = True

    async def _publish(self, use: PodVolume, publish_context: Mapping[str, str]) -> None:
        volume, settings, path = use.volume, use.volume.settings, use.target_path
        offered, was_tried = await self.capabilities(volume.driver), use in self.published
        data = use.volume_data(self._node_name)
        await self._make_directories(posixpath.dirname(path), path, data, PUBLISH)
        request = csi.NodePublishVolumeRequest(
            volume_id=use.volume_id,
            publish_context=publish_context,
            staging_target_path=use.staging_path * (STAGES in offered and not volume.is_inline),
            target_path=path,
            volume_capability=capability_of(volume, is_multi_writer=MULTI_WRITER in offered),
            readonly=volume.read_only,
            secrets=volume.publish_secrets,
            volume_context={
                **volume.attributes,
                **(use.pod_info if settings.pod_info_on_mount else {}),
            },
        )
        if settings.token_audiences:
            fields = request.secrets if settings.tokens_in_secrets else request.volume_context
            fields[f"{PREFIX}serviceAccount.tokens"] = tokens_for(use.pod, settings.token_audiences)
        self.published += [] if was_tried else [use]
        try:
            await self.call(volume.driver, PUBLISH, request)
        except VolumeFailure as failure:
            if not (failure.is_uncertain or was_tried):
                self.published.remove(use)
                with suppress(VolumeFailure):
                    await self._remove_directories(path, PUBLISH)
            raise

    async def _unstage(self, use: PodVolume) -> None:
        volume, path = use.volume, use.staging_path
        self._staged[volume.key] = False
        if STAGES in await self.capabilities(volume.driver):
            request = csi.NodeUnstageVolumeRequest(
                volume_id=volume.handle, staging_target_path=path
            )
            await self.call(volume.driver, UNSTAGE, request)
        await self._remove_directories(path, UNSTAGE)
        del self._staged[volume.key]

    async def _make_directories(
        self, directory: str, path: str, data: Mapping[str, str], before: Method[csi.Empty]
    ) -> None:
        try:
            await self._files("make_directory", directory)
            await self._files(
                "write", _data_file(path), json.dumps(data, separators=(",", ":")) + "\n"
            )
        except OSError as error:
            message = f"before {before.name}, the kubelet cannot make {error.filename}"
            raise VolumeFailure(f"{message}: {error.strerror}", before.name) from None

    async def _remove_directories(self, path: str, after: Method[csi.Empty]) -> bool:
        """Say whether the path was still there. A mount or a file in it stops a kubelet too."""
        try:
            was_there = await self._files("remove", path)
            await self._files("remove", _data_file(path))
            await self._files("remove", posixpath.dirname(path))
        except OSError as error:
            left = {errno.EBUSY: "is still mounted", errno.ENOTEMPTY: "still has files"}
            why = left.get(error.errno or 0, f"cannot be removed: {error.strerror}")
            message = f"{after.name} succeeded, but {error.filename} {why}"
            raise VolumeFailure(message, after.name) from None
        return bool(was_there)


def _data_file(path: str) -> str:
    return f"{posixpath.dirname(path)}/vol_data.json"
