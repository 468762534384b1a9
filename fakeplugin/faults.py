"""The named faults, and the METHOD=EFFECT form for a fault in one call."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import grpc

from fakeplugin.spec import DEFAULTS, DRA_SETTINGS, ROUTES, Spec

Faults = str | Iterable[str] | Mapping[str, object]

VOLUME_METHODS = (
    *("NodeStageVolume", "NodePublishVolume", "NodeUnpublishVolume", "NodeUnstageVolume"),
    *("CreateVolume", "ControllerPublishVolume", "ControllerUnpublishVolume", "DeleteVolume"),
)
METHODS = (
    *("GetInfo", "NotifyRegistrationStatus"),
    *("GetPluginInfo", "GetPluginCapabilities", "Probe", "NodeGetInfo", "NodeGetCapabilities"),
    *("ControllerGetCapabilities", *VOLUME_METHODS),
    *("GetDevicePluginOptions", "ListAndWatch", "GetPreferredAllocation", "Allocate"),
    *("PreStartContainer", "NodePrepareResources", "NodeUnprepareResources", "NodeWatchResources"),
)
EFFECTS = ("hang", "garbage", "invalid-utf8", "oversized", "no-reply", "fail-once")


@dataclass(frozen=True)
class Fault:
    description: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    call: str | None = None


_ZONE = "example.com/zone"
_PID = os.getpid()
_WITH_HEALTH = {"versions": ["v1.DRAPlugin", "v1alpha1.DRAResourceHealth"]}

FAULTS = {
    # Replies
    "slow-getinfo": Fault("GetInfo takes 1.5 s", call="GetInfo=1.5"),
    "sluggish-getinfo": Fault("GetInfo takes 0.6 s", call="GetInfo=0.6"),
    "failing-getinfo": Fault("GetInfo fails", call="GetInfo=INTERNAL"),
    "flaky-getinfo": Fault("GetInfo fails the first time", call="GetInfo=fail-once"),
    "garbled-getinfo": Fault("GetInfo returns no protobuf", call="GetInfo=garbage"),
    "invalid-utf8": Fault(
        "GetInfo returns a string that is not UTF-8", call="GetInfo=invalid-utf8"
    ),
    "oversized-reply": Fault("GetInfo returns 5 MiB", call="GetInfo=oversized"),
    "failing-notify": Fault("Notification fails", call="NotifyRegistrationStatus=INTERNAL"),
    "bad-type": Fault("The type is unknown", {"type": "FooPlugin"}),
    "bad-name": Fault("The name is invalid for CSI and for a resource", {"name": "bad_name"}),
    "bad-version": Fault("No version is supported", {"versions": ["0.3.0"]}),
    # Sockets
    "bind-before-listen": Fault("Listens 0.5 s after it binds"),
    "never-listens": Fault("Binds, and never listens"),
    "never-answers": Fault("Listens, and never says a word"),
    "not-grpc": Fault("Answers in HTTP/1"),
    "strict-authority": Fault("Refuses an :authority with % in it, as some HTTP/2 servers do"),
    "no-socket": Fault("Runs, and makes no socket"),
    "hidden-socket": Fault("Its socket's name starts with a dot", {"file": ".fake-reg.sock"}),
    "long-path": Fault("Its socket's path is over 107 bytes", {"file": "x" * 100 + ".sock"}),
    "url-path": Fault("Its socket's name has a #", {"file": "fake#1.sock"}),
    "longish-path": Fault("Its path is too long under MicroK8s", {"file": "x" * 55 + ".sock"}),
    "wrong-service": Fault(
        "Uses another proto package", {"registration_service": "v1.Registration"}
    ),
    "service-in-registry": Fault(
        "Its service socket is in the registry", {"endpoint": "plugins_registry/fake/csi.sock"}
    ),
    "missing-endpoint": Fault(
        "Advertises a path that does not exist", {"advertise": "{endpoint}.d/csi.sock"}
    ),
    "unix-endpoint": Fault("Advertises unix://PATH", {"advertise": "unix://{endpoint}"}),
    "dead-endpoint": Fault("Nobody listens on its service socket"),
    "escaping-endpoint": Fault(
        "Gives Register an endpoint outside the directory",
        {"route": "kubelet.sock", "file": "../fake.sock", "advertise": "../fake.sock"},
    ),
    "abstract-endpoint": Fault(
        "Its service is in the abstract namespace", {"endpoint": f"@fakeplugin-{_PID}"}
    ),
    "link-first": Fault("Links to its socket from the registry 0.3 s before it makes it"),
    "many-versions": Fault("Lists 101 versions more than it needs"),
    "twin": Fault("Has a second registration socket"),
    # CSI
    "failing-nodegetinfo": Fault("NodeGetInfo fails", call="NodeGetInfo=INTERNAL"),
    "flaky-nodegetinfo": Fault("NodeGetInfo fails the first time", call="NodeGetInfo=fail-once"),
    "failing-getplugininfo": Fault("GetPluginInfo fails", call="GetPluginInfo=INTERNAL"),
    "failing-probe": Fault("Probe fails", call="Probe=INTERNAL"),
    "csi-v0": Fault("Serves only CSI 0.3"),
    "empty-node-id": Fault("The node ID is empty", {"node_id": ""}),
    "long-node-id": Fault("The node ID has 257 bytes", {"node_id": "n" * 257}),
    "longish-node-id": Fault("The node ID has 200 bytes", {"node_id": "n" * 200}),
    "negative-limit": Fault("The volume limit is -1", {"max_volumes": -1}),
    "other-name": Fault("GetPluginInfo gives another name", {"driver_name": "other.example.com"}),
    "no-vendor-version": Fault("GetPluginInfo gives no version", {"vendor_version": ""}),
    "bad-topology-key": Fault("A topology key has two slashes", {"topology": {"a.io/b/c": "v"}}),
    "bad-topology-value": Fault("A topology value has a space", {"topology": {_ZONE: "us east"}}),
    "colliding-topology": Fault(
        "Reports another host name", {"topology": {"kubernetes.io/hostname": "other"}}
    ),
    "restricted-label": Fault(
        "Reports a label that a node may not set",
        {"topology": {"topology.kubernetes.io/rack": "a"}},
    ),
    "mixed-topology": Fault(
        "Topology keys differ in prefix", {"topology": {"a.io/x": "1", "b.io/y": "2"}}
    ),
    "undeclared-topology": Fault("Has topology but not its capability", {"topology": {_ZONE: "a"}}),
    "unstable-node-id": Fault("Each process has a new node ID", {"node_id": f"node-{_PID}"}),
    "unstable-topology": Fault("Each process has a new zone", {"topology": {_ZONE: f"z{_PID}"}}),
    "unstable-limit": Fault("Each process has a new volume limit", {"max_volumes": _PID}),
    # A CSI driver's volumes
    "failing-capabilities": Fault("NodeGetCapabilities fails", call="NodeGetCapabilities=INTERNAL"),
    "no-controller": Fault("Has no Controller service"),
    "unserved-publish": Fault("Lacks NodePublishVolume", call="NodePublishVolume=UNIMPLEMENTED"),
    "flaky-publish": Fault("Publish fails the first time", call="NodePublishVolume=fail-once"),
    "crash-on-publish": Fault("Exits inside Publish"),
    "needs-pod-info": Fault("Publish fails without the pod's name"),
    "needs-target": Fault("Publish does not make the target, and fails without it"),
    "needs-backend": Fault("Stage and Publish fail, as if its server were unreachable"),
    "needs-read-only": Fault("Publish refuses a volume that is not read-only"),
    "needs-mount-program": Fault("Runs `mount.fake` from PATH before each mount"),
    "no-target": Fault("Publish does nothing"),
    "empty-target": Fault("Publish only makes the target's directory"),
    "strict-stage": Fault("Stage fails for a volume that is staged"),
    "strict-publish": Fault("Publish fails for a target that is mounted"),
    "forgetful-stage": Fault("Publish fails for a volume that this process has not staged"),
    "single-writer": Fault("Refuses a volume a second target, with FAILED_PRECONDITION"),
    "stack-mounts": Fault("Each Publish adds a mount to the target"),
    "trust-state": Fault("Publish mounts nothing if its own file says that it has done so"),
    "data-in-container": Fault("Keeps the volumes' data in its container's own files"),
    "wipe-on-unpublish": Fault("Unpublish deletes the volume's data"),
    "failing-unpublish": Fault("Unpublish fails", call="NodeUnpublishVolume=INTERNAL"),
    "failing-unstage": Fault("Unstage fails", call="NodeUnstageVolume=INTERNAL"),
    "strict-unpublish": Fault("Unpublish fails for a target that is there, but not mounted"),
    "unpublish-once": Fault("Answers a second Unpublish with NOT_FOUND"),
    "leave-mount": Fault("Unpublish leaves the target mounted"),
    "leave-target": Fault("Unpublish leaves the target's empty directory"),
    # Devices and DRA
    "failing-options": Fault("Has no options", call="GetDevicePluginOptions=UNIMPLEMENTED"),
    "failing-stream": Fault("ListAndWatch fails", call="ListAndWatch=INTERNAL"),
    "silent-stream": Fault("ListAndWatch sends nothing", call="ListAndWatch=hang"),
    "ending-stream": Fault("ListAndWatch returns after one list"),
    "empty-first-list": Fault("ListAndWatch sends an empty list, and the real one 0.1 s later"),
    "flooding-stream": Fault("ListAndWatch sends changing lists without a pause"),
    "duplicate-devices": Fault("Two devices share an ID", {"devices": [("a", "Healthy")] * 2}),
    "unknown-health": Fault(
        "A health is misspelt", {"devices": [("a", "Healthy"), ("b", "healthy")]}
    ),
    "unhealthy-devices": Fault("No device is healthy", {"devices": [("a", "Unhealthy")]}),
    "unserved-dra": Fault("Does not serve DRA", call="NodePrepareResources=UNIMPLEMENTED"),
    "other-options": Fault("Register has other options", {"route": "kubelet.sock"}),
    "alpha-register": Fault("Calls the Register of v1alpha", {"route": "kubelet.sock"}),
    # Allocation by a device plugin
    "failing-preference": Fault(
        "Offers GetPreferredAllocation, and lacks it",
        {"preferred_allocation": True},
        "GetPreferredAllocation=UNIMPLEMENTED",
    ),
    "unknown-preference": Fault("Prefers a device that it lacks", {"preferred_allocation": True}),
    "forgetful-preference": Fault(
        "Leaves out the devices that it must include", {"preferred_allocation": True}
    ),
    "failing-allocate": Fault("Allocate fails", call="Allocate=INTERNAL"),
    "empty-allocation": Fault("Allocate returns no response for the container"),
    "response-per-device": Fault("Allocate returns a response for each device"),
    "allocate-once": Fault("Allocate refuses a device that it has allocated before"),
    "one-device-only": Fault("Allocate refuses a container more than one device"),
    "failing-pre-start": Fault(
        "Requires PreStartContainer, and lacks it",
        {"pre_start": True},
        "PreStartContainer=UNIMPLEMENTED",
    ),
    "missing-device-path": Fault("Allocate names a device that the host lacks"),
    "missing-mount-source": Fault("Allocate names a mount source that the host lacks"),
    "undefined-cdi-device": Fault("Allocate names a CDI id that no spec defines"),
    # A DRA driver that has an API server
    "no-slices": Fault("Publishes no ResourceSlice"),
    "misnamed-slices": Fault("Its slice has another driver", {"driver_name": "other.example.com"}),
    "invalid-slice": Fault("An attribute's name has a dash"),
    "duplicate-in-pool": Fault("Two slices of its pool list the same devices"),
    "incomplete-pool": Fault("Publishes one of its pool's two slices"),
    "publish-once": Fault("Does not publish again after its slices are wiped"),
    "failing-prepare": Fault("NodePrepareResources fails", call="NodePrepareResources=INTERNAL"),
    "failing-claim": Fault("Prepare gives each claim an error"),
    "refuse-config": Fault("Prepare refuses a claim that has any config for it"),
    "demand-config": Fault("Prepare refuses a claim that has no config for it"),
    "omit-claim": Fault("Prepare leaves the claims out of its reply"),
    "extra-claim": Fault("Prepare answers for a claim that it was not asked about"),
    "first-claim-only": Fault("Prepare answers only for the first claim of a call"),
    "one-claim-at-a-time": Fault("Refuses a claim while another is prepared"),
    "one-spec-file": Fault("Writes each claim's CDI spec over the last"),
    "remove-all-specs": Fault("Unprepare removes the CDI specs of other claims too"),
    "unreadable-checkpoint": Fault("Cannot start once it has prepared a claim"),
    "wrong-pool": Fault("Prepare names another pool than the claim does"),
    "no-cdi-ids": Fault("Prepare gives no CDI ids"),
    "malformed-id": Fault("Its CDI ids have no vendor and class"),
    "invalid-spec": Fault("Its CDI specs state too early a version"),
    "missing-device-node": Fault("Its CDI specs name a device node that the host lacks"),
    "missing-cdi-mount": Fault("Its CDI specs mount a path that the host lacks"),
    "new-cdi-version": Fault("Its CDI specs have cdiVersion 1.1.0, which they do not need"),
    "prepare-once": Fault("Refuses to prepare a claim a second time"),
    "unstable-ids": Fault("Each prepare replaces the claim's CDI ids"),
    "trust-checkpoint": Fault("Writes no CDI spec for a claim that its checkpoint has"),
    "failing-unprepare": Fault("Unprepare fails", call="NodeUnprepareResources=INTERNAL"),
    "strict-unprepare": Fault("Unprepare fails for a claim that this process does not hold"),
    "leave-spec": Fault("Unprepare leaves the CDI spec"),
    "keep-devices": Fault("Unprepare does not free the devices"),
    "accept-unknown-claim": Fault("Prepares a claim that the API server lacks"),
    "crash-on-unknown-claim": Fault("Exits on a claim that the API server lacks"),
    "failing-health": Fault("Its health stream fails", _WITH_HEALTH, "NodeWatchResources=INTERNAL"),
    "silent-health": Fault("Its health stream is silent", _WITH_HEALTH, "NodeWatchResources=hang"),
    "health-of-strangers": Fault("Reports the health of devices in another pool", _WITH_HEALTH),
    # Lifecycle
    "crash-on-restart": Fault("Exits with 2 when a second kubelet calls it (as a command)"),
    "crash": Fault("Exits at once (as a command)"),
    "ignore-sigterm": Fault("Ignores SIGTERM (as a command)"),
    "exit-when-refused": Fault("Exits inside a refusal, as node-driver-registrar does"),
    "ignore-refusal": Fault("Keeps its socket after the refusal that `check` rehearses"),
    "hang-when-refused": Fault("Stops serving after a refusal, but does not exit"),
    "leave-socket": Fault("Leaves its socket behind when it stops"),
    "no-recreate": Fault("Never makes a deleted socket again, like node-driver-registrar"),
    "unlink-successor": Fault("On stopping, deletes whichever socket has its path"),
    "no-unlink": Fault("Cannot start over a dead socket"),
    "ignore-stream-end": Fault("Does not register again when the kubelet closes its stream"),
    "register-once": Fault("Never calls Register a second time", {"route": "kubelet.sock"}),
    "no-wait-for-kubelet": Fault("Gives up if kubelet.sock is missing", {"route": "kubelet.sock"}),
}


def build_spec(kind: str, faults: Faults, settings: Mapping[str, Any]) -> Spec:
    """Raise ValueError, naming the choices, for a kind, fault or route that does not exist."""
    if kind not in DEFAULTS:
        raise ValueError(f"the kind {kind!r} is not one of {', '.join(DEFAULTS)}")
    if isinstance(faults, Mapping):
        names = [f"{method}={getattr(effect, 'name', effect)}" for method, effect in faults.items()]
    else:
        names = [faults] if isinstance(faults, str) else list(faults)
    given: dict[str, Any] = DEFAULTS[kind] | {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in settings.items()
        if value is not None
    }
    _check_settings(given)
    if missing := [name for name in DRA_SETTINGS if not given.get(name)]:
        if len(missing) < len(DRA_SETTINGS):
            raise ValueError(f"{', '.join(DRA_SETTINGS)} go together, but {missing[0]} is missing")
    elif kind != "dra":
        raise ValueError(f"{', '.join(DRA_SETTINGS)} are for the kind dra")
    elif settings.get("versions") is None:
        given |= _WITH_HEALTH
    spec = Spec(kind=kind, faults=frozenset(names), **given)
    for name in names:
        if name not in FAULTS and "=" not in name:
            raise ValueError(
                f"the fault {name!r} is not METHOD=EFFECT or one of {', '.join(FAULTS)}"
            )
        fault = FAULTS.get(name, Fault("", call=name))
        calls = {**spec.call_faults, **(_call_fault(fault.call) if fault.call else {})}
        spec = replace(spec, call_faults=calls, **fault.settings)
    if "many-versions" in spec.faults:
        spec = replace(spec, versions=[*spec.versions, *(f"0.{minor}" for minor in range(101))])
    if spec.route not in ROUTES or (spec.route == "kubelet.sock" and kind != "device"):
        raise ValueError(f"the route is one of {', '.join(ROUTES)}; kubelet.sock is for devices")
    return spec


def _check_settings(given: Mapping[str, Any]) -> None:
    kinds: dict[str, Any] = {"versions": list | tuple, "devices": list | tuple, "topology": Mapping}
    kinds["numa_nodes"] = Mapping
    kinds |= dict.fromkeys(("max_volumes", "shared", "preferred_allocation", "pre_start"), int)
    kinds |= dict.fromkeys(("stages", "multi_writer", "print_secrets"), int)
    known = {each.name for each in fields(Spec)} - {"kind", "faults", "call_faults"}
    for name, value in given.items():
        if name not in known:
            raise ValueError(f"the setting {name!r} is not one of {', '.join(sorted(known))}")
        if not isinstance(value, kinds.get(name, str)):
            raise ValueError(f"the setting {name} cannot be {value!r}")
    if any(isinstance(pair, str) or len(pair) != 2 for pair in given.get("devices", ())):
        raise ValueError("the setting devices is a list of (ID, health) pairs")


def is_delay(effect: str) -> bool:
    return effect.replace(".", "", 1).isdecimal()


def _call_fault(text: str) -> dict[str, str]:
    method, _, effect = text.partition("=")
    if method not in METHODS:
        raise ValueError(f"the method {method!r} is not one of {', '.join(METHODS)}")
    if not (effect in EFFECTS or effect in grpc.StatusCode.__members__ or is_delay(effect)):
        choices = f"seconds, a gRPC status such as INTERNAL, or one of {', '.join(EFFECTS)}"
        raise ValueError(f"the effect {effect!r} is not {choices}")
    return {method: effect}
