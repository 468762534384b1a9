"""The fixtures' CSI volumes: those of `mount`, and those of an admitted pod."""

import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.host.sockets import knock
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.csi_volumes import VolumeReader, VolumeSource
from pluginwatcher.manifest.fields import Field, FieldError, Value
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.allocation import Mount, PodRequest
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.text import printable, quote
from pluginwatcher.model.volume_sights import not_mounted
from pluginwatcher.model.volumes import Consumer, CsiVolume, PodVolume
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.sandbox.storage import Storage
from pluginwatcher.sandbox.volume_looker import Looker

Objects = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Volume:
    """A CSI volume that a driver has published for a pod."""

    path: Path
    """Where the test can read and write it."""
    target_path: str
    """Where the node has it, which is the path that the driver was given."""
    volume_id: str
    driver: str


class MountedVolumes:
    """Its coroutines run on the sandbox's event loop, and raise Refusal."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.applied: list[Manifests] = []
        """The inputs of `apply`, whose objects are in the cluster."""
        self._sandbox, self._numbers = sandbox, itertools.count(1)
        self._storages: dict[bool, Storage] = {}
        """For the drivers in containers, and for the others."""
        self._mounted: dict[Volume, tuple[Storage, PodVolume]] = {}
        self._of_pods: dict[str, dict[str, tuple[Storage, PodVolume]]] = {}
        """By a pod's UID, and then by the volume's name in it."""
        self._bound: dict[str, CsiVolume] = {}
        """By a claim's name, the volume that was provisioned for it."""

    def source_of(self, volume: Mapping[str, Any], objects: Objects) -> VolumeSource:
        with _reading():
            given, reader = _field(volume, "the volume"), self._reader(objects)
            pod, kind = Consumer(name=f"mount-{next(self._numbers)}"), given["kind"].text()
            if kind in ("PersistentVolume", "StorageClass"):
                source = reader.of_object(given, pod)
            else:
                source = reader.inline(given["name"].text("volume"), given["csi"] or given, pod)
        if not (source and source.volume.driver and source.volume.name):
            raise ValueError(
                "give a named PersistentVolume or StorageClass of a CSI driver, or an inline "
                "volume such as {'csi': {'driver': NAME}}"
            )
        if kind == "PersistentVolume" and not source.volume.handle:
            raise ValueError("the PersistentVolume has no spec.csi.volumeHandle")
        return source

    def sources_of(self, pod: Mapping[str, Any], objects: Objects) -> dict[str, VolumeSource]:
        with _reading():
            user = Workload(_field({**pod, "apiVersion": "v1", "kind": "Pod"}, "the pod"))
            found = self._reader(objects).of_pod(user)
        for name in (name for name, source in found.items() if not source):
            raise Refusal(
                f"the claim of its volume {quote(name)} is unbound: give it, and its "
                "PersistentVolume or StorageClass, as objects"
            )
        return {name: source for name, source in found.items() if source}

    async def mount(self, source: VolumeSource) -> Volume:
        storage, use = await self._use(source, source.pod)
        await storage.announce(use)
        await self._publish(storage, use, source)
        path = self.local_path(use.target_path)
        volume = Volume(path, use.target_path, use.volume_id, use.volume.driver)
        self._mounted[volume] = storage, use
        return volume

    async def unmount(self, volume: Volume) -> None:
        if volume in self._mounted:
            storage, use = self._mounted[volume]
            await storage.unmount(use)
            await storage.delete(use.volume)
            del self._mounted[volume]

    async def mount_for_pod(
        self, request: PodRequest, sources: Mapping[str, VolumeSource]
    ) -> dict[str, list[Mount]]:
        """Return each container's mounts of them."""
        held = self._of_pods.setdefault(request.uid, {})
        for name, source in sources.items():
            if name not in held:
                held[name] = await self._use(source, replace(source.pod, uid=request.uid))
            if not request.claims:  # the whole Pod is stored when its claims are reserved
                await held[name][0].announce(held[name][1])
            await self._publish(*held[name], source)
        uses = {name: use for name, (_, use) in held.items()}
        return {each.name: list(_mounts(each.mounts, uses)) for each in request.containers}

    async def unmount_for_pod(self, request: PodRequest) -> None:
        for storage, use in self._of_pods.get(request.uid, {}).values():
            await storage.unmount(use)
            if use.volume not in self._bound.values():  # a claim outlives its pods
                await storage.delete(use.volume)
        self._of_pods.pop(request.uid, None)

    def local_path(self, node_path: str) -> Path:
        layout, node = self._sandbox.layout, self._sandbox.node
        if not os.path.isabs(node_path):
            raise ValueError(f"a path of the node starts with /, unlike {quote(node_path)}")
        if Path(node_path).is_relative_to(layout.root):
            return Path(node_path)
        if node and node.pid:
            return Path(node.seen(node_path))
        return Path(replace(layout, pod_root=layout.pod_root or DEFAULT_ROOT).locate(node_path))

    def kubelet_restarts(self) -> None:
        for storage in self._storages.values():
            storage.manager.forget_staging()

    async def close(self) -> None:
        for storage in self._storages.values():
            await storage.close()

    def _reader(self, objects: Objects) -> VolumeReader:
        given = Manifests.of(_field(each, "objects") for each in objects)
        for each in given.objects:
            given.require_types(each)
        every = (*self.applied, given)
        return VolumeReader(Manifests({k: v for each in every for k, v in each.decoded.items()}))

    async def _use(self, source: VolumeSource, pod: Consumer) -> tuple[Storage, PodVolume]:
        volume = source.volume
        if source.obstacle:
            raise Refusal(f"{source.title} cannot be mounted: {source.obstacle}")
        if volume.settings.is_given and not volume.has_supported_mode:
            mode = f"volume mode {quote(volume.lifecycle_mode)}"
            raise Refusal(f"{mode} not supported by driver {printable(volume.driver)}")
        storage = self._storage_of(volume.driver)
        if bound := self._bound.get(source.claim):
            return storage, storage.use(replace(bound, read_only=volume.read_only), pod)
        volume = await storage.provision(volume)
        if source.claim:
            self._bound[source.claim] = volume
        return storage, storage.use(volume, pod)

    async def _publish(self, storage: Storage, use: PodVolume, source: VolumeSource) -> None:
        """A kubelet would start the pod on an empty target too, but no test should pass by that."""
        await storage.mount(use)
        sight = await Looker(self._sandbox, storage.files).look(use)
        lead, is_inline = f"{source.title} was published", use.volume.is_inline
        found = not_mounted(sight, use.volume.driver, lead, needs_more=not is_inline)
        if found and found.severity == "error":
            raise Refusal(str(found))

    def _storage_of(self, driver: str) -> Storage:
        """A driver outside the node's containers must be given no path but those of our root."""
        sandbox, is_contained = self._sandbox, False
        endpoint = sandbox.layout.locate(os.path.join("/", sandbox.kubelet.csi.endpoint(driver)))
        with suppress(OSError):
            is_contained = not os.path.samefile(f"/proc/{knock(endpoint).pid}/root", "/")
        node = sandbox.node if is_contained else None
        if bool(node) not in self._storages:
            self._storages[bool(node)] = Storage(sandbox, node)
        return self._storages[bool(node)]


def _mounts(wanted: Iterable[tuple[str, Mount]], uses: Mapping[str, PodVolume]) -> Iterator[Mount]:
    for name, mount in wanted:
        if use := uses.get(name):
            host_path = os.path.join(use.target_path, mount.host_path).rstrip("/")
            yield Mount(mount.container_path, host_path, mount.read_only or use.volume.read_only)


def _field(value: object, name: str) -> Field:
    return Field(Value.of(json.loads(json.dumps(value, default=str))), name)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise ValueError(str(error)) from None
