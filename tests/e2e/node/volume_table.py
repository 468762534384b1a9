"""Reads the rows in volumes.yaml, and makes each one's driver, volumes and pods."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import yaml

from fakeplugin import FAULTS
from tests.e2e.node.images import Image
from tests.e2e.node.layers import PROGRAMS
from tests.e2e.node.table import Row, merged

POD_IMAGE = Image("shell")
_WITH_MOUNT_PROGRAM = {
    "files": {"/bin/mount.fake": {"text": (PROGRAMS / "mount.fake.sh").read_text(), "mode": 0o755}}
}
# Each start of a pod adds the pod's name, which is one letter, to a file in its volume.
_POD_SCRIPT = """
trap exit TERM
printf $0 >>/volume/file
echo "reads [$(cat /volume/file)]"
sleep 86400 & wait
"""


@dataclass(frozen=True)
class VolumeRow:
    """The fake driver with a volume, and what comes of it. With no `fails`, all goes well."""

    name: str
    """If it is the name of a fault, the driver has that fault."""
    faults: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)

    # Patches, as `merged` reads them.
    container: dict = field(default_factory=dict)
    driver: dict = field(default_factory=dict)
    """For the CSIDriver's spec."""
    pv: dict = field(default_factory=dict)
    claim: dict = field(default_factory=dict)
    """For the pod's `persistentVolumeClaim`."""
    inline: dict | None = None
    """For the pod's `csi`. With this, the pod has an inline volume and no PersistentVolume."""
    has_attacher: bool = False
    """Whether the test does an attacher's work on the node."""

    compares_calls: bool = False
    """Then one pod has both kinds of volume, and the driver prints all that it is given."""
    fails: str = ""
    """The first step of `VolumeTrial` to fail on the node. If there are two, either may."""
    says: str = ""
    """A pattern for the error that the kubelet then logs again and again."""
    rule: str = ""
    """What `check` must find. If there are two, either will do."""
    also: str = ""
    """The other errors and warnings of `check`, which come from the manifest alone."""
    check: str = ""
    """The check that finds it, where that does not follow from `fails`."""
    serve: str = ""
    """The status that `check` gives the stage, where that does not follow from `fails`."""

    @property
    def driver_name(self):
        return f"{self.name}.example.com"

    @property
    def all_faults(self):
        if self.compares_calls:
            return ["needs-mount-program"]
        return [self.name] if self.name in FAULTS else self.faults

    @property
    def has_pv(self):
        return self.compares_calls or self.inline is None

    @property
    def is_read_only(self):
        return bool((self.claim if self.has_pv else self.inline).get("readOnly"))

    @cached_property
    def plugin(self):
        """The driver's workload, with each object but the pods."""
        settings = self.settings | {"print_secrets": self.compares_calls}
        args = [
            *(f"--fault={each}" for each in self.all_faults),
            f"--settings={json.dumps(settings)}",
        ]
        return Row(
            name=self.name,
            number=0,
            base="fake",
            containers={"fake": self.container | {"args": args}},
            images={"fake": _WITH_MOUNT_PROGRAM} if self.compares_calls else {},
            objects=[self._csi_driver(), *self._secrets(), *self._pv_and_claim()],
        )

    @property
    def image(self):
        return self.plugin.container_images["fake"]

    @property
    def manifest(self):
        """What `check` is given: all that the node is, with the first pod."""
        return yaml.safe_dump_all([*self.plugin.documents, self.pod("a")])

    def pod(self, name):
        volumes = []
        if self.has_pv:
            volumes += [{"name": "pv", "persistentVolumeClaim": {"claimName": "pv"} | self.claim}]
        if self.compares_calls or not self.has_pv:
            source = {"driver": self.driver_name} | (self.inline or {})
            volumes += [{"name": "inline", "csi": source}]
        paths = zip(volumes, ("/volume", "/other"), strict=False)
        container = {
            "name": "user",
            "image": POD_IMAGE.reference,
            "command": ["sh", "-c", _POD_SCRIPT, name],
            "volumeMounts": [{"name": each["name"], "mountPath": path} for each, path in paths],
        }
        spec = {"containers": [container], "volumes": volumes, "hostNetwork": True}
        spec["automountServiceAccountToken"] = False
        return _object("Pod", name, self.name, spec=spec)

    def _csi_driver(self):
        spec = {"attachRequired": False, "volumeLifecycleModes": ["Persistent"]}
        if self.compares_calls or not self.has_pv:
            spec["volumeLifecycleModes"].append("Ephemeral")
        driver = _object("CSIDriver", self.driver_name, spec=spec | self.driver)
        return driver | {"apiVersion": "storage.k8s.io/v1"}

    def _secrets(self):
        return [
            _object("Secret", name, self.name, stringData={f"{name}-key": secret_of(name)})
            for name in (("stage", "publish") if self.compares_calls else ())
        ]

    def _pv_and_claim(self):
        if not self.has_pv:
            return []
        size = {"storage": "1Mi"}
        shared = {"accessModes": self.pv.get("accessModes", ["ReadWriteOnce"])}
        pv = {"capacity": size, "csi": {"driver": self.driver_name, "volumeHandle": "handle"}}
        claim = {"resources": {"requests": size}, "volumeName": self.name}
        return [
            _object("PersistentVolume", self.name, spec=merged(pv, self.pv) | shared),
            _object("PersistentVolumeClaim", "pv", self.name, spec=claim | shared),
        ]


def secret_of(name):
    return f"sesame for {name}"


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _object(kind, name, namespace=None, **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}


VOLUME_ROWS = {
    entry["name"]: VolumeRow(**entry)
    for entry in yaml.safe_load(Path(__file__).with_name("volumes.yaml").read_text())
}
