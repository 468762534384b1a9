"""The work of a fake DRA driver: it publishes its devices, and writes a CDI spec for each claim.

With no API server it does neither, and prepares any claim with no devices.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from fakeplugin.spec import Spec
from pluginwatcher.rpc.messages import dra

if TYPE_CHECKING:
    from fakeplugin.kubeapi import Client

_GROUP = "resource.k8s.io"
_VERSIONS = ("v1", "v1beta2", "v1beta1", "v1alpha3")
_HEALTH = {"Healthy": dra.DeviceHealth.HEALTHY, "Unhealthy": dra.DeviceHealth.UNHEALTHY}
_PUBLISH_PERIOD = 0.5

Devices = Sequence[Sequence[str]]
_CDI_VERSIONS = (("invalid-spec", "0.3.0"), ("new-cdi-version", "1.1.0"))


class _ClaimFailed(Exception):
    """The message is the claim's `error` in the reply."""


class DraDriver:
    def __init__(self, spec: Spec, data: Path, crash: Callable[[], None]) -> None:
        """`data` is the checkpoint directory, which the next process of this driver also uses."""
        self._spec, self._faults, self._data, self._crash = spec, spec.faults, data, crash
        if "unreadable-checkpoint" in spec.faults and any(data.glob("*-*-*-*-*")):
            raise ValueError("the checkpoint of a claim cannot be read")
        self._client: Client | None = None
        self._node = self._version = ""
        self._written: dict[str, object] = {}
        self._prepared: dict[str, list[str]] = {}
        """The devices of each claim that this process has prepared."""
        self._lock = threading.Lock()
        if spec.kubeconfig and spec.cdi_root and spec.node_name:
            self.connect(spec.kubeconfig, spec.cdi_root, spec.node_name)

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    def connect(self, kubeconfig: str, cdi_root: str, node_name: str) -> None:
        self._cdi_root, self._node = Path(cdi_root), node_name
        from fakeplugin.kubeapi import Client  # the other fakes start sooner without it

        self._client = Client(kubeconfig)

    def keep_published(self, devices: Callable[[], Devices], stopping: threading.Event) -> None:
        """Publish, and again whenever the devices change or the slices have been wiped."""
        complaint = ""
        while "no-slices" not in self._faults and not stopping.is_set():
            try:
                self._publish([id_ for id_, _ in devices()])
            except (OSError, ValueError) as error:
                if complaint != (complaint := f"cannot publish: {error}"):
                    print(complaint, file=sys.stderr)
            stopping.wait(_PUBLISH_PERIOD)

    def prepare(self, request: dra.NodePrepareResourcesRequest) -> dra.NodePrepareResourcesResponse:
        reply = dra.NodePrepareResourcesResponse()
        claims = request.claims[: 1 if "first-claim-only" in self._faults else None]
        for claim in () if "omit-claim" in self._faults else claims:
            result = reply.claims[claim.uid]
            try:
                with self._lock:
                    result.devices.extend(self._prepare(claim) if self._client else ())
            except (_ClaimFailed, OSError) as error:
                result.error = str(error)
        if request.claims and "extra-claim" in self._faults:
            reply.claims["another-uid"].SetInParent()
        return reply

    def unprepare(
        self, request: dra.NodeUnprepareResourcesRequest
    ) -> dra.NodeUnprepareResourcesResponse:
        reply = dra.NodeUnprepareResourcesResponse()
        for claim in request.claims:
            result = reply.claims[claim.uid]
            with self._lock:
                if "keep-devices" not in self._faults:
                    is_known = self._prepared.pop(claim.uid, None) is not None
                    if not is_known and "strict-unprepare" in self._faults:
                        result.error = "this process has not prepared the claim"
                if self._client and "leave-spec" not in self._faults:
                    self._spec_file(claim.uid).unlink(missing_ok=True)
                if self._client and "remove-all-specs" in self._faults:
                    for uid in self._prepared:
                        self._spec_file(uid).unlink(missing_ok=True)
        return reply

    def health(self, devices: Devices) -> dra.NodeWatchResourcesResponse:
        reply = dra.NodeWatchResourcesResponse()
        pool = "another-pool" if "health-of-strangers" in self._faults else self._node
        for id_, health in devices if self._client else ():
            device = dra.DeviceIdentifier(pool_name=pool, device_name=id_)
            reply.devices.add(device=device, health=_HEALTH.get(health, dra.DeviceHealth.UNKNOWN))
        return reply

    def _send(self, method: str, path: str, body: object = None) -> Any:
        assert self._client
        if not self._version:
            group = self._client.send("GET", f"/apis/{_GROUP}") or {}
            served = [each["version"] for each in group.get("versions", ())]
            self._version = next((each for each in _VERSIONS if each in served), "")
        if not self._version:
            raise OSError(f"the API server does not serve {_GROUP}")
        if isinstance(body, dict):
            body = {"apiVersion": f"{_GROUP}/{self._version}", **body}
        return self._client.send(method, f"/apis/{_GROUP}/{self._version}/{path}", body)

    def _publish(self, ids: list[str]) -> None:
        for index in range(2 if "duplicate-in-pool" in self._faults else 1):
            name = f"{self._node}-{self._spec.name}-{index}".lower()
            if name in self._written and "publish-once" in self._faults:
                continue
            path = f"resourceslices/{quote(name, safe='')}"
            stored = self._send("GET", path)
            if stored and self._written.get(name) == ids:
                continue
            metadata = stored["metadata"] if stored else {"name": name}
            body = {"kind": "ResourceSlice", "metadata": metadata, "spec": self._slice_spec(ids)}
            self._send(*(("PUT", path) if stored else ("POST", "resourceslices")), body)
            self._written[name] = ids

    def _slice_spec(self, ids: list[str]) -> dict[str, Any]:
        faults = self._faults
        key = "bad-key" if "invalid-slice" in faults else "index"
        devices = []
        for index, id_ in enumerate(ids):
            fields: dict[str, Any] = {"attributes": {key: {"int": index}}}
            is_nested = self._version in ("v1beta1", "v1alpha3")
            devices.append({"name": id_} | ({"basic": fields} if is_nested else fields))
        count = 2 if faults & {"duplicate-in-pool", "incomplete-pool"} else 1
        return {
            "driver": self._spec.driver_name or self._spec.name,
            "nodeName": self._node,
            "pool": {"name": self._node, "generation": 1, "resourceSliceCount": count},
            "devices": devices,
        }

    def _prepare(self, claim: dra.Claim) -> list[dra.Device]:
        faults, results = self._faults, self._results(claim)
        names = [each["device"] for each in results]
        others = {n for uid, held in self._prepared.items() if uid != claim.uid for n in held}
        if "failing-claim" in faults:
            raise _ClaimFailed("the claim fails on purpose")
        if "prepare-once" in faults and not self._is_first_time(claim.uid):
            raise _ClaimFailed("the claim is already prepared")
        if "keep-devices" in faults and others & set(names):
            raise _ClaimFailed("the device is in use")
        if "one-claim-at-a-time" in faults and others:
            raise _ClaimFailed("another claim is prepared")
        if "unreadable-checkpoint" in faults:
            self._is_first_time(claim.uid)
        self._prepared[claim.uid] = names
        stem = os.urandom(4).hex() if "unstable-ids" in faults else claim.uid
        kind = f"{self._spec.name}/device"
        if names and ("trust-checkpoint" not in faults or self._is_first_time(claim.uid)):
            self._write_spec(claim.uid, kind, stem, names)
        prefix = "" if "malformed-id" in faults else f"{kind}="
        return [
            dra.Device(
                request_names=[each["request"].partition("/")[0]],
                pool_name="another-pool" if "wrong-pool" in faults else each["pool"],
                device_name=each["device"],
                cdi_device_ids=[] if "no-cdi-ids" in faults else [f"{prefix}{stem}-{name}"],
            )
            for each, name in zip(results, names, strict=True)
        ]

    def _results(self, claim: dra.Claim) -> list[dict[str, Any]]:
        """This driver's part of the claim's allocation."""
        namespace, name = (quote(each, safe="") for each in (claim.namespace, claim.name))
        found = self._send("GET", f"namespaces/{namespace}/resourceclaims/{name}")
        if found and found["metadata"]["uid"] == claim.uid:
            if not (allocation := found.get("status", {}).get("allocation")):
                raise _ClaimFailed("the claim is not allocated")
            self._check_config(allocation.get("devices", {}).get("config", ()))
            results = allocation.get("devices", {}).get("results", ())
            return [each for each in results if each["driver"] == self._spec.name]
        if "crash-on-unknown-claim" in self._faults:
            self._crash()
        if "accept-unknown-claim" in self._faults:
            return []
        raise _ClaimFailed(f"the API server has no claim {claim.namespace}/{claim.name}")

    def _check_config(self, config: Sequence[dict[str, Any]]) -> None:
        own = [each["opaque"] for each in config if each["opaque"]["driver"] == self._spec.name]
        if own and "refuse-config" in self._faults:
            raise _ClaimFailed(f"the config {json.dumps(own[0]['parameters'])} is refused")
        if not own and "demand-config" in self._faults:
            raise _ClaimFailed("the claim has no config")

    def _is_first_time(self, uid: str) -> bool:
        """Record a claim in the checkpoint, and say whether it is new there.

        Only faults use the checkpoint, since a healthy driver reads the claim each time.
        """
        mark = self._data / quote(uid, safe="")
        is_first = not mark.exists()
        self._data.mkdir(parents=True, exist_ok=True)
        mark.touch()
        return is_first

    def _spec_file(self, uid: str) -> Path:
        stem = "claim" if "one-spec-file" in self._faults else uid
        return self._cdi_root / quote(f"{self._spec.name}-{stem}.json", safe="")

    def _write_spec(self, uid: str, kind: str, stem: str, names: list[str]) -> None:
        node = "/dev/absent-on-purpose" if "missing-device-node" in self._faults else "/dev/null"
        source = "/absent-on-purpose" if "missing-cdi-mount" in self._faults else "/tmp"
        mount = {"hostPath": source, "containerPath": "/opt/fake", "options": ["ro", "bind"]}
        devices = [
            {
                "name": f"{stem}-{name}",
                "containerEdits": {
                    "env": [f"FAKE_DEVICE_{re.sub(r'[^A-Z0-9]', '_', name.upper())}={uid}"],
                    "deviceNodes": [{"path": f"/dev/{name}", "hostPath": node}],
                },
            }
            for name in names
        ]
        spec = {
            "cdiVersion": next((v for f, v in _CDI_VERSIONS if f in self._faults), "0.5.0"),
            "kind": kind,
            "devices": devices,
            "containerEdits": {"env": [f"FAKE_DEVICES={','.join(names)}"], "mounts": [mount]},
        }
        self._cdi_root.mkdir(parents=True, exist_ok=True)
        draft = self._spec_file(uid).with_suffix(".tmp")
        draft.write_text(json.dumps(spec))
        draft.rename(self._spec_file(uid))
