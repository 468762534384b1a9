"""Gives CSI volumes to the pods of a sandbox, and plays the controller's sidecars for them.

A volume is provisioned and attached only if the socket on the node offers that. Otherwise it is
taken to be attached by a controller in another pod.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from pluginwatcher.kube.kinds import PODS, VOLUMES
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.manager.volumes import VolumeFailure, VolumeManager, capability_of
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.objects import Object
from pluginwatcher.model.volumes import Consumer, CsiVolume, PodVolume
from pluginwatcher.rpc.connection import Method
from pluginwatcher.rpc.messages import csi
from pluginwatcher.runtime.files import Files
from pluginwatcher.runtime.node import Node
from pluginwatcher.sandbox.sandbox import Sandbox

_SERVICE, _RULE = "/csi.v1.Controller", "volume-not-repeatable"
_CAPABILITIES = Method(
    f"{_SERVICE}/ControllerGetCapabilities", csi.ControllerGetCapabilitiesResponse, _RULE
)
_CREATE = Method(f"{_SERVICE}/CreateVolume", csi.CreateVolumeResponse, _RULE)
_ATTACH = Method(f"{_SERVICE}/ControllerPublishVolume", csi.ControllerPublishVolumeResponse, _RULE)
_DETACH = Method(f"{_SERVICE}/ControllerUnpublishVolume", csi.Empty, _RULE)
_DELETE = Method(f"{_SERVICE}/DeleteVolume", csi.Empty, _RULE)
_Offer = csi.ControllerServiceCapability.RPC


class Storage:
    """The methods raise VolumeFailure where a cluster would leave the pod waiting and retry."""

    def __init__(self, sandbox: Sandbox, node: Node | None) -> None:
        """Without a node, the drivers are processes of this machine, and are given its paths."""
        self._sandbox, self._node_name = sandbox, sandbox.kubelet.state.name
        self.root = node.kubelet_root if node else str(sandbox.layout.root)
        self.files = Files(node)
        self.manager = VolumeManager(lambda: sandbox.kubelet.csi, self.files.do, self._node_name)
        self._offers: dict[str, set[int]] = {}
        self._attached: dict[tuple[str, str], Mapping[str, str]] = {}
        """The publish context of each volume that we have attached."""
        self._created: list[CsiVolume] = []

    async def can_provision(self, driver: str) -> bool:
        return _Offer.CREATE_DELETE_VOLUME in await self._offered(driver)

    async def provision(self, volume: CsiVolume) -> CsiVolume:
        """The volume with its handle. One that comes from no StorageClass is returned as it is."""
        if volume.handle or not (wanted := volume.provisioning):
            return volume
        if not await self.can_provision(volume.driver):
            message = (
                "its socket on the node does not offer CreateVolume, so give a PersistentVolume"
            )
            raise VolumeFailure(message, _CREATE.name)
        request = csi.CreateVolumeRequest(
            name=volume.name,
            capacity_range=csi.CapacityRange(required_bytes=wanted.size),
            volume_capabilities=[await self._capability(volume)],
            parameters=wanted.parameters,
            secrets=wanted.secrets,
        )
        if topology := self._sandbox.kubelet.csi.driver(volume.driver).topology:
            request.accessibility_requirements.requisite.add(segments=topology)
            request.accessibility_requirements.preferred.add(segments=topology)
        made = (await self.manager.call(volume.driver, _CREATE, request)).volume
        if not made.volume_id:
            raise VolumeFailure("CreateVolume gave no volume_id", _CREATE.name)
        volume = replace(volume, handle=made.volume_id, attributes=dict(made.volume_context))
        self._created.append(volume)
        return volume

    def use(self, volume: CsiVolume, pod: Consumer) -> PodVolume:
        return PodVolume(volume, pod, self.root)

    async def announce(self, use: PodVolume) -> None:
        """Store the pod and its volume on the embedded API server, since some drivers read them."""
        api, volume = self._sandbox.api, use.volume
        if api.is_given and api.is_embedded:
            with suppress(ApiError):  # it is there already
                await api.create(replace(PODS, namespace=use.pod.namespace), self._pod(use.pod))
            with suppress(ApiError):
                if volume.provisioning:
                    await api.create(VOLUMES, _persistent_volume(volume, volume.provisioning.size))

    async def mount(self, use: PodVolume) -> None:
        volume = use.volume
        needs_attaching = volume.settings.attach_required and not volume.is_inline
        is_due = needs_attaching and volume.key not in self._attached
        if is_due and _Offer.PUBLISH_UNPUBLISH_VOLUME in await self._offered(volume.driver):
            request = csi.ControllerPublishVolumeRequest(
                volume_id=volume.handle,
                node_id=self._node_id(volume),
                volume_capability=await self._capability(volume),
                secrets=volume.attach_secrets,
                volume_context=volume.attributes,
            )
            reply = await self.manager.call(volume.driver, _ATTACH, request)
            self._attached[volume.key] = dict(reply.publish_context)
        await self.manager.mount(use, self._attached.get(volume.key, {}))

    async def unmount(self, use: PodVolume) -> None:
        volume = use.volume
        await self.manager.unmount(use)
        if volume.key in self._attached and not self.manager.is_in_use(volume):
            request = csi.ControllerUnpublishVolumeRequest(
                volume_id=volume.handle,
                node_id=self._node_id(volume),
                secrets=volume.attach_secrets,
            )
            await self.manager.call(volume.driver, _DETACH, request)
            del self._attached[volume.key]

    async def delete(self, volume: CsiVolume) -> None:
        """Only a volume that we have made is deleted, and only once no pod has it."""
        if volume in self._created and volume.provisioning and not self.manager.is_in_use(volume):
            secrets = volume.provisioning.secrets
            request = csi.DeleteVolumeRequest(volume_id=volume.handle, secrets=secrets)
            await self.manager.call(volume.driver, _DELETE, request)
            self._created.remove(volume)

    async def close(self) -> None:
        """Undo what is left, as far as the drivers still answer."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timings.LEEWAY):
                    await self._undo()
        finally:
            await self.files.close()

    async def _undo(self) -> None:
        for use in list(self.manager.published):
            with suppress(Refusal):
                await self.unmount(use)
        for volume in list(self._created):
            with suppress(Refusal):
                await self.delete(volume)

    async def _offered(self, driver: str) -> set[int]:
        """What the Controller service offers. Many a node's socket has none, or one that fails."""
        if driver not in self._offers:
            try:
                reply = await self.manager.call(driver, _CAPABILITIES)
            except VolumeFailure as failure:
                if failure.is_uncertain:
                    raise
                reply = csi.ControllerGetCapabilitiesResponse()
            self._offers[driver] = {each.rpc.type for each in reply.capabilities}
        return self._offers[driver]

    async def _capability(self, volume: CsiVolume) -> csi.VolumeCapability:
        offered = await self._offered(volume.driver)
        return capability_of(volume, is_multi_writer=_Offer.SINGLE_NODE_MULTI_WRITER in offered)

    def _node_id(self, volume: CsiVolume) -> str:
        return self._sandbox.kubelet.csi.driver(volume.driver).node_id

    def _pod(self, pod: Consumer) -> Object:
        spec = {
            "nodeName": self._node_name,
            "serviceAccountName": pod.service_account,
            "containers": [{"name": "main", "image": "pluginwatcher"}],
        }
        metadata = {"name": pod.name, "namespace": pod.namespace, "uid": pod.uid}
        head = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
        return {**head, "spec": spec, "status": {"phase": "Pending"}}


def _persistent_volume(volume: CsiVolume, size: int) -> Object:
    source = {"driver": volume.driver, "volumeHandle": volume.handle}
    spec = {
        "accessModes": [volume.access_mode],
        "capacity": {"storage": str(size)},
        "csi": {**source, "volumeAttributes": dict(volume.attributes)},
    }
    head = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume.name}}
    return {**head, "spec": spec, "status": {"phase": "Bound"}}
