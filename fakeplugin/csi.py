"""The work of a fake CSI driver: each volume is a directory, which it stages and publishes.

A healthy driver remembers nothing. It looks at what is bound, so each call can be repeated, also
by the next process and after a reboot.
"""

import atexit
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from google.protobuf.message import Message
from grpc import StatusCode

from fakeplugin.mounts import Linker
from fakeplugin.spec import Spec, is_in_pod
from pluginwatcher.rpc.messages import csi

Methods = dict[str, tuple[type[Message], Callable[[Any], Message]]]

_INLINE_ID = re.compile(r"csi-[0-9a-f]{64}")
"""The IDs that a kubelet gives to inline volumes. Unpublish is told nothing else about them."""
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_POD_NAME = "csi.storage.k8s.io/pod.name"
_MOUNT_PROGRAM = "mount.fake"


class VolumeRefused(Exception):
    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class CsiDriver:
    def __init__(self, spec: Spec, home: Path, binder: Linker, crash: Callable[[], None]) -> None:
        """`home` is where it keeps its files, which the next process of this driver also uses."""
        self._spec, self._faults, self._home = spec, spec.faults, home
        self._binder, self._crash = binder, crash
        self._staged: set[str] = set()
        """The volumes that this process has staged. Only a fault relies on it."""
        self._lock = threading.Lock()

    def node_methods(self) -> Methods:
        return self._one_at_a_time(
            NodeStageVolume=(csi.NodeStageVolumeRequest, self._stage),
            NodePublishVolume=(csi.NodePublishVolumeRequest, self._publish),
            NodeUnpublishVolume=(csi.NodeUnpublishVolumeRequest, self._unpublish),
            NodeUnstageVolume=(csi.NodeUnstageVolumeRequest, self._unstage),
        ) | {"NodeGetCapabilities": (csi.NodeGetCapabilitiesRequest, self._node_capabilities)}

    def controller_methods(self) -> Methods:
        return self._one_at_a_time(
            CreateVolume=(csi.CreateVolumeRequest, self._create),
            ControllerPublishVolume=(csi.ControllerPublishVolumeRequest, self._attach),
            ControllerUnpublishVolume=(csi.ControllerUnpublishVolumeRequest, lambda _: None),
            DeleteVolume=(csi.DeleteVolumeRequest, lambda request: self._delete(request.volume_id)),
        ) | {"ControllerGetCapabilities": (csi.Empty, self._controller_capabilities)}

    def _one_at_a_time(
        self, **methods: tuple[type[Message], Callable[[Any], Message | None]]
    ) -> Methods:
        def answer(work: Callable[[Any], Message | None], request: Message) -> Message:
            try:
                with self._lock:
                    return work(request) or csi.Empty()
            except OSError as error:
                raise VolumeRefused(StatusCode.INTERNAL, str(error)) from None

        return {name: (type_, partial(answer, work)) for name, (type_, work) in methods.items()}

    def _node_capabilities(self, _: Message) -> Message:
        reply, rpc = csi.NodeGetCapabilitiesResponse(), csi.NodeServiceCapability.RPC
        if self._spec.stages:
            reply.capabilities.add().rpc.type = rpc.STAGE_UNSTAGE_VOLUME
        if self._spec.multi_writer:
            reply.capabilities.add().rpc.type = rpc.SINGLE_NODE_MULTI_WRITER
        return reply

    def _stage(self, request: csi.NodeStageVolumeRequest) -> None:
        staging = _absolute(request.staging_target_path, "staging_target_path")
        self._require_mountable(request.volume_capability)
        if not self._binder.is_bound(staging):
            self._bind(self._make_data(request.volume_id), staging)
        elif "strict-stage" in self._faults:
            raise VolumeRefused(StatusCode.ALREADY_EXISTS, f"{staging} is already mounted")
        self._staged.add(request.volume_id)

    def _unstage(self, request: csi.NodeUnstageVolumeRequest) -> None:
        self._binder.unbind(_absolute(request.staging_target_path, "staging_target_path"))
        self._staged.discard(request.volume_id)

    def _publish(self, request: csi.NodePublishVolumeRequest) -> None:
        target = _absolute(request.target_path, "target_path")
        self._require_mountable(request.volume_capability)
        self._refuse_by_fault(request, target)
        record = self._record(request.volume_id, target)
        is_done = self._binder.is_bound(target) and "stack-mounts" not in self._faults
        is_believed_done = "trust-state" in self._faults and record.exists()
        if is_done or is_believed_done or "no-target" in self._faults:
            return
        source = self._source(request)
        if "needs-target" not in self._faults:
            target.mkdir(0o750, exist_ok=True)
        if "empty-target" not in self._faults:
            # The bind is never read-only, since the runtime sees to that.
            self._bind(source, target)
        if self._faults & {"trust-state", "single-writer"}:
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(str(target))

    def _source(self, request: csi.NodePublishVolumeRequest) -> Path:
        if not request.staging_target_path:
            return self._make_data(request.volume_id)
        staging = _absolute(request.staging_target_path, "staging_target_path")
        if not self._binder.is_bound(staging):
            raise VolumeRefused(StatusCode.FAILED_PRECONDITION, f"nothing is staged at {staging}")
        return staging

    def _refuse_by_fault(self, request: csi.NodePublishVolumeRequest, target: Path) -> None:
        faults, id_ = self._faults, request.volume_id
        if "crash-on-publish" in faults:
            os.write(2, b"panic: crashing on purpose in NodePublishVolume\n")
            self._crash()
            raise VolumeRefused(StatusCode.UNAVAILABLE, "the driver has crashed")
        if "needs-pod-info" in faults and _POD_NAME not in request.volume_context:
            raise VolumeRefused(StatusCode.INVALID_ARGUMENT, "the volume's pod is unknown")
        if "needs-read-only" in faults and not request.readonly:
            raise VolumeRefused(StatusCode.INVALID_ARGUMENT, "the volume must be read-only")
        if "strict-publish" in faults and self._binder.is_bound(target):
            raise VolumeRefused(StatusCode.ALREADY_EXISTS, f"{target} is already mounted")
        if "forgetful-stage" in faults and request.staging_target_path and id_ not in self._staged:
            raise VolumeRefused(StatusCode.FAILED_PRECONDITION, f"{id_} has not been staged")
        if "single-writer" in faults:
            recorded = {Path(each.read_text()) for each in self._records(id_).glob("*")}
            if any(map(self._binder.is_bound, recorded - {target})):
                raise VolumeRefused(StatusCode.FAILED_PRECONDITION, f"another pod has {id_}")

    def _unpublish(self, request: csi.NodeUnpublishVolumeRequest) -> None:
        faults, id_ = self._faults, request.volume_id
        target = _absolute(request.target_path, "target_path")
        record = self._record(id_, target)
        if "unpublish-once" in faults and not target.exists():
            raise VolumeRefused(StatusCode.NOT_FOUND, f"{id_} is not published")
        if "strict-unpublish" in faults and target.exists() and not self._binder.is_bound(target):
            raise VolumeRefused(StatusCode.INTERNAL, f"umount: {target}: not mounted")
        if "leave-mount" in faults:
            return
        self._binder.unbind(target)
        record.unlink(missing_ok=True)
        if "leave-target" not in faults:
            with suppress(FileNotFoundError):
                target.rmdir()
        if _INLINE_ID.fullmatch(id_):
            self._delete(id_)
        elif "wipe-on-unpublish" in faults:
            # The directory itself stays, since it may still be staged.
            for entry in self._data(id_).glob("*"):
                is_tree = entry.is_dir() and not entry.is_symlink()
                shutil.rmtree(entry) if is_tree else entry.unlink()

    def _controller_capabilities(self, _: Message) -> Message:
        reply, rpc = csi.ControllerGetCapabilitiesResponse(), csi.ControllerServiceCapability.RPC
        reply.capabilities.add().rpc.type = rpc.CREATE_DELETE_VOLUME
        reply.capabilities.add().rpc.type = rpc.PUBLISH_UNPUBLISH_VOLUME
        if self._spec.multi_writer:
            reply.capabilities.add().rpc.type = rpc.SINGLE_NODE_MULTI_WRITER
        return reply

    def _create(self, request: csi.CreateVolumeRequest) -> Message:
        self._make_data(request.name)
        size = request.capacity_range.required_bytes
        volume = csi.Volume(
            volume_id=request.name, capacity_bytes=size, volume_context=request.parameters
        )
        return csi.CreateVolumeResponse(volume=volume)

    def _attach(self, request: csi.ControllerPublishVolumeRequest) -> Message:
        return csi.ControllerPublishVolumeResponse(publish_context={"node": request.node_id})

    def _delete(self, id_: str) -> None:
        for directory in (self._data(id_), self._records(id_)):
            with suppress(FileNotFoundError):
                shutil.rmtree(directory)

    def _require_mountable(self, capability: csi.VolumeCapability) -> None:
        if not capability.HasField("mount"):
            raise VolumeRefused(StatusCode.INVALID_ARGUMENT, "volume_capability must have mount")
        if "needs-backend" in self._faults:
            message = "dial tcp: lookup storage.example.com: no such host"
            raise VolumeRefused(StatusCode.INTERNAL, message)

    def _bind(self, source: Path, path: Path) -> None:
        if "needs-mount-program" in self._faults:
            if not shutil.which(_MOUNT_PROGRAM):
                message = f'exec: "{_MOUNT_PROGRAM}": executable file not found in $PATH'
                raise VolumeRefused(StatusCode.INTERNAL, f"mount failed: {message}")
            if status := subprocess.call([_MOUNT_PROGRAM, source, path]):
                raise VolumeRefused(StatusCode.INTERNAL, f"mount failed: exit status {status}")
        self._binder.bind(source, path)

    def _make_data(self, id_: str) -> Path:
        data = self._data(id_)
        if not data.is_dir():
            data.mkdir(parents=True)
            data.chmod(0o777)  # a pod may run as any user
        return data

    def _data(self, id_: str) -> Path:
        home = self._own_files if "data-in-container" in self._faults else self._home
        return home / "volumes" / _file_name(id_)

    @cached_property
    def _own_files(self) -> Path:
        """A directory that no later process finds. A container's files go with the container."""
        directory = tempfile.mkdtemp(prefix="fakeplugin-")
        if not is_in_pod():
            atexit.register(shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)

    def _records(self, id_: str) -> Path:
        """Where some faults keep a file for each target of a volume."""
        return self._home / "targets" / _file_name(id_)

    def _record(self, id_: str, target: Path) -> Path:
        return self._records(id_) / _file_name(str(target))


def _absolute(path: str, field: str) -> Path:
    if not path.startswith("/") or "\0" in path:
        raise VolumeRefused(StatusCode.INVALID_ARGUMENT, f"{field} must be an absolute path")
    return Path(path)


def _file_name(id_: str) -> str:
    """The ID itself if it is a plain name, so that no ID can lead out of its directory."""
    if not id_:
        raise VolumeRefused(StatusCode.INVALID_ARGUMENT, "the volume has no ID or name")
    return id_ if _PLAIN_NAME.fullmatch(id_) else hashlib.sha256(id_.encode()).hexdigest()
