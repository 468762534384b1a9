"""One plugin appears. This runs against the library, the daemon, `check` and a real kubelet."""

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Scenario:
    id: str
    kind: str
    told: bool | None
    """None: it is told nothing."""
    rule: str | None = None
    given: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)
    """What the API server holds for it, in the form of Subject.holdings."""
    retried: bool = False
    """By kubelet 1.34. We retry every failure."""
    says: str | None = None
    """A fragment of the kubelet's refusal, if not the one in the rule's catalogue entry."""

    @property
    def settings(self):
        slug = re.sub(r"[^a-z0-9]+", "-", self.id.lower())
        name = f"example.com/{slug}" if self.kind == "device" else f"{slug}.example.com"
        usual = {"name": name, "file": f"{slug}.sock", "shared": True, "node_id": "n1"}
        return usual | self.given


def entry(node_id="n1", keys=None, count=None, labels=None):
    driver = {"nodeID": node_id, "topologyKeys": keys} | (
        {"allocatable": {"count": count}} if count else {}
    )
    return {"entry": driver, "annotation": node_id} | ({"labels": labels} if labels else {})


def counts(capacity, allocatable):
    return {"devices": (str(capacity), str(allocatable))}


def csi(id_, holds=None, **given):
    return Scenario(id_, "csi", True, None, given, holds or entry())


def device(id_, holds, rule=None, **given):
    return Scenario(id_, "device", True, rule, given, holds)


def refused(id_, rule, kind="csi", retried=False, says=None, **given):
    return Scenario(id_, kind, False, rule, given, retried=retried, says=says)


def silent(id_, rule, retried=True, **given):
    return Scenario(id_, "csi", None, rule, given, retried=retried)


def version(*versions, ok):
    id_ = f"csi-version-{'+'.join(versions) or 'none'}".replace(" ", "space").replace(
        "\n", "newline"
    )
    if ok:
        return csi(id_, versions=versions)
    return refused(id_, "csi-version-unsupported", retried=True, versions=versions)


ZONES = {"a.io/zone": "z1", "a.io/rack": "r1"}
LEGACY = {"route": "kubelet.sock"}

SCENARIOS = [
    csi("csi-plain"),
    csi(
        "csi-limits-topology",
        entry(keys=sorted(ZONES), count=25, labels=ZONES),
        max_volumes=25,
        topology=ZONES,
    ),
    csi("csi-max-negative", max_volumes=-1),
    csi("csi-max-over-int32", entry(count=2**31 - 1), max_volumes=2**40),
    refused("csi-node-id-empty", "node-id-empty", node_id=""),
    csi("csi-node-id-192", entry("n" * 192), node_id="n" * 192),
    csi("csi-node-id-256", entry("n" * 256), node_id="n" * 256),
    refused("csi-node-id-257", "node-id-too-long", node_id="n" * 257),
    refused("csi-node-id-258-bytes", "node-id-too-long", node_id="é" * 129),
    csi("csi-node-id-markup", entry('<é&"\x1b\u2028>'), node_id='<é&"\x1b\u2028>'),
    refused("csi-name-empty", "csi-name-invalid", says="driver name is empty", name=""),
    csi("csi-name-upper", name="Upper.Example.COM"),
    refused("csi-name-underscore", "csi-name-invalid", name="under_score.example.com"),
    csi("csi-name-63", name="a" * 63),
    refused("csi-name-64", "csi-name-invalid", name="a" * 64),
    refused("csi-name-newline", "csi-name-invalid", name="newline.example.com\n"),
    refused("csi-topology-bad-key", "topology-key-invalid", topology={"bad key": "v"}),
    refused("csi-topology-bad-value", "topology-value-invalid", topology={"b.io/zone": "us east"}),
    refused(
        "csi-topology-collision", "topology-collision", topology={"kubernetes.io/hostname": "other"}
    ),
    csi(
        "csi-topology-empty-value",
        entry(keys=["c.io/z"], labels={"c.io/z": ""}),
        topology={"c.io/z": ""},
    ),
    refused("csi-nodegetinfo-fails", "nodegetinfo-failed", faults=["NodeGetInfo=INTERNAL"]),
    refused("csi-nodegetinfo-garbage", "reply-garbled", faults=["NodeGetInfo=garbage"]),
    refused("csi-nodegetinfo-invalid-utf8", "reply-garbled", faults=["NodeGetInfo=invalid-utf8"]),
    csi("csi-nodegetinfo-slow-2s", faults=["NodeGetInfo=2"]),
    refused("csi-endpoint-missing", "endpoint-missing", advertise="/nowhere/csi.sock"),
    csi("csi-endpoint-apart", shared=False),
    refused("csi-endpoint-unix", "endpoint-not-a-path", shared=False, faults=["unix-endpoint"]),
    refused("csi-endpoint-dead", "endpoint-dead", shared=False, faults=["dead-endpoint"]),
    refused("csi-endpoint-108", "socket-path-too-long", endpoint="plugins/" + "e" * 83),
    refused("csi-endpoint-query", "socket-path-misread", endpoint="plugins/a?b.sock"),
    refused("csi-endpoint-percent", "socket-path-misread", endpoint="plugins/a%41.sock"),
    csi("csi-endpoint-107", endpoint="plugins/" + "e" * 82),
    version(ok=False),
    version("0.3.0", ok=False),
    version("1.0", ok=True),
    version("1", ok=False),
    version("v1.2.0", ok=True),
    version("2.0.0", ok=False),
    version("0.3.0", "1.0.0", ok=True),
    version("2.0.0", "1.1.0", ok=True),
    version("junk", "1.0.0", ok=True),
    version("1.0.0-rc1", ok=True),
    version(" 1.00 ", ok=True),
    version("1.2.x", ok=True),
    version("01.0", ok=False),
    version("V1.3", ok=False),
    version("1.0.0\n", ok=False),
    version(f"1.{2**64}", ok=False),
    refused("type-unknown", "unknown-plugin-type", retried=True, type="FooPlugin"),
    refused("type-empty", "unknown-plugin-type", retried=True, type=""),
    silent("getinfo-fails", "getinfo-failed", faults=["GetInfo=INTERNAL"]),
    csi("getinfo-slow-0.5s", faults=["GetInfo=0.5"]),
    silent("getinfo-slow-1.5s", "getinfo-timeout", faults=["GetInfo=1.5"]),
    silent("getinfo-garbage", "reply-garbled", faults=["GetInfo=garbage"]),
    silent("getinfo-invalid-utf8", "reply-garbled", faults=["GetInfo=invalid-utf8"]),
    silent("getinfo-oversized", "reply-too-large", faults=["GetInfo=oversized"]),
    silent("getinfo-no-reply", "reply-garbled", faults=["GetInfo=no-reply"]),
    csi("getinfo-fails-once", faults=["GetInfo=fail-once"]),
    Scenario("notify-fails", "csi", True, "notify-failed", {"faults": ["failing-notify"]}, entry()),
    silent(
        "service-v1beta1", "not-a-registration-socket", registration_service="v1beta1.Registration"
    ),
    csi("bind-before-listen", faults=["bind-before-listen"]),
    silent("not-grpc", "not-grpc", faults=["not-grpc"]),
    silent("file-hidden", "socket-ignored", retried=False, file=".hidden.sock"),
    csi("file-no-suffix", file="nosuffix"),
    csi("file-nested", file="one/two/nested.sock"),
    csi("file-spaces", file="a b,c.sock"),
    silent("file-in-hidden-dir", "socket-ignored", retried=False, file=".dir/inside.sock"),
    device("device-plain", counts(2, 2)),
    device("device-unhealthy", counts(2, 1), devices=[["a", "Healthy"], ["b", "Unhealthy"]]),
    device("device-no-devices", counts(0, 0), devices=[]),
    device("device-duplicate-ids", counts(1, 1), devices=[["a", "Healthy"], ["a", "Healthy"]]),
    device("device-listed-both-ways", counts(2, 1), devices=[["a", "Healthy"], ["a", "Unhealthy"]]),
    device("device-unknown-health", counts(1, 0), devices=[["a", "healthy"]]),
    device("device-1000", counts("1k", "1k"), devices=[[str(n), "Healthy"] for n in range(1000)]),
    device("device-several-versions", counts(2, 2), versions=["v1alpha1", "v1beta1"]),
    device("device-name-k8s.io", counts(2, 2), name="k8s.io/x"),
    refused(
        "device-version-v1alpha", "device-version-unsupported", "device", True, versions=["v1alpha"]
    ),
    refused("device-name-no-domain", "resource-name-invalid", "device", True, name="gpu"),
    refused(
        "device-name-kubernetes.io",
        "resource-name-invalid",
        "device",
        True,
        name="kubernetes.io/gpu",
    ),
    refused("device-name-upper", "resource-name-invalid", "device", True, name="Example.com/gpu"),
    refused(
        "device-options-fail",
        "device-options-failed",
        "device",
        faults=["GetDevicePluginOptions=INTERNAL"],
    ),
    device(
        "device-listandwatch-fails", counts(0, 0), "device-stream-failed", faults=["failing-stream"]
    ),
    device(
        "device-listandwatch-ends", counts(2, 0), "device-stream-failed", faults=["ending-stream"]
    ),
    device("legacy-plain", counts(2, 2), **LEGACY),
    device("legacy-endpoint-with-equals", counts(2, 2), file="gdp-Zm9v=-1.sock", **LEGACY),
    device(
        "legacy-endpoint-absolute", counts(2, 2), file="abs.sock", advertise="/abs.sock", **LEGACY
    ),
    refused(
        "legacy-version",
        "device-version-unsupported",
        "device",
        says="is not supported by kubelet. Supported version is",
        versions=["v1alpha"],
        **LEGACY,
    ),
    refused("legacy-name", "resource-name-invalid", "device", name="nodomain", **LEGACY),
    Scenario("dra-v1", "dra", True),
    Scenario("dra-v1beta1", "dra", True, None, {"versions": ["v1beta1.DRAPlugin"]}),
    Scenario("dra-extra-name", "dra", True, None, {"versions": ["v9.Other", "v1.DRAPlugin"]}),
    Scenario("dra-endpoint-missing", "dra", True, "endpoint-missing", {"advertise": "/nowhere"}),
    refused("dra-version-1.0.0", "dra-service-unsupported", "dra", True, versions=["1.0.0"]),
    refused("dra-version-none", "dra-service-unsupported", "dra", True, versions=[]),
]
