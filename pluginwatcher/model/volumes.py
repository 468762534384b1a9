"""A CSI volume, a pod's use of one, and the paths and names that a kubelet derives from them."""

import hashlib
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field

PREFIX = "csi.storage.k8s.io/"
"""Starts the keys that Kubernetes keeps for itself among a volume's attributes and parameters."""
STAGING = "plugins/kubernetes.io/csi"
"""The directory under the kubelet's root in which volumes are staged."""

Secrets = Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class DriverSettings:
    """What a CSIDriver object says. The defaults hold for a driver that has none."""

    is_given: bool = False
    attach_required: bool = True
    pod_info_on_mount: bool = False
    lifecycle_modes: tuple[str, ...] = ("Persistent",)
    token_audiences: tuple[str, ...] = ()
    tokens_in_secrets: bool = False


@dataclass(frozen=True, kw_only=True)
class Provisioning:
    """What a StorageClass and a claim on it ask of CreateVolume."""

    parameters: Mapping[str, str] = field(default_factory=dict)
    size: int = 2**30
    secrets: Secrets = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True)
class CsiVolume:
    driver: str
    name: str
    """The name of the PersistentVolume, or that of an inline volume in its pod."""
    handle: str = ""
    """An inline volume has none, and nor has one that is still to be provisioned."""
    provisioning: Provisioning | None = None
    settings: DriverSettings = DriverSettings()
    access_mode: str = "ReadWriteOnce"
    read_only: bool = False
    fs_type: str = ""
    mount_options: tuple[str, ...] = ()
    attributes: Mapping[str, str] = field(default_factory=dict)
    attach_secrets: Secrets = field(default_factory=dict, repr=False)
    stage_secrets: Secrets = field(default_factory=dict, repr=False)
    publish_secrets: Secrets = field(default_factory=dict, repr=False)

    @property
    def is_inline(self) -> bool:
        return not (self.handle or self.provisioning)

    @property
    def lifecycle_mode(self) -> str:
        return "Ephemeral" if self.is_inline else "Persistent"

    @property
    def has_supported_mode(self) -> bool:
        return self.lifecycle_mode in self.settings.lifecycle_modes

    @property
    def is_writable(self) -> bool:
        is_read_only = self.access_mode == "ReadOnlyMany" or "ro" in self.mount_options
        return not (self.read_only or is_read_only)

    @property
    def key(self) -> tuple[str, str]:
        """Identifies a PersistentVolume on a node."""
        return self.driver, self.handle

    def staging_path(self, root: str) -> str:
        return f"{root}/{STAGING}/{self.driver}/{_sha256(self.handle)}/globalmount"


@dataclass(frozen=True, kw_only=True)
class Consumer:
    """A pod that uses a volume."""

    name: str
    namespace: str = "default"
    service_account: str = "default"
    uid: str = field(default_factory=lambda: str(uuid.uuid4()))

    def another(self, name: str) -> "Consumer":
        return Consumer(name=name, namespace=self.namespace, service_account=self.service_account)


@dataclass(frozen=True, eq=False)
class PodVolume:
    """One pod's use of one volume, on a node whose kubelet has this root."""

    volume: CsiVolume
    pod: Consumer
    root: str

    @property
    def volume_id(self) -> str:
        return self.volume.handle or f"csi-{_sha256(self.pod.uid + self.volume.name)}"

    @property
    def pod_directory(self) -> str:
        return f"{self.root}/pods/{self.pod.uid}"

    @property
    def target_path(self) -> str:
        name = self.volume.name.replace("/", "~")
        return f"{self.pod_directory}/volumes/kubernetes.io~csi/{name}/mount"

    @property
    def staging_path(self) -> str:
        return self.volume.staging_path(self.root)

    @property
    def pod_info(self) -> dict[str, str]:
        pod = self.pod
        facts = {"pod.name": pod.name, "pod.namespace": pod.namespace, "pod.uid": pod.uid}
        facts["serviceAccount.name"] = pod.service_account
        facts["ephemeral"] = str(self.volume.is_inline).lower()
        return {PREFIX + key: value for key, value in facts.items()}

    def volume_data(self, node_name: str) -> dict[str, str]:
        """What a kubelet keeps in vol_data.json beside the target."""
        volume = self.volume
        return {
            "attachmentID": f"csi-{_sha256(self.volume_id + volume.driver + node_name)}",
            "driverName": volume.driver,
            "nodeName": node_name,
            "specVolID": volume.name,
            "volumeHandle": self.volume_id,
            "volumeLifecycleMode": volume.lifecycle_mode,
        }


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
