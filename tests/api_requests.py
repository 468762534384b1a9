"""Requests with the status that a real API server gives. They run against ours and a real one."""

import json
import re
from contextlib import contextmanager
from dataclasses import dataclass

import httpx2 as httpx

from pluginwatcher.model.objects import merged
from pluginwatcher.testing import SyncKubelet

BETAS = "resource.k8s.io/v1beta1=true,resource.k8s.io/v1beta2=true"
GROUP = "/apis/resource.k8s.io"
SLICES = f"{GROUP}/v1/resourceslices"
CLAIMS = f"{GROUP}/v1/namespaces/default/resourceclaims"
MAPS = "/api/v1/namespaces/default/configmaps"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
NODES = "/api/v1/nodes"
DRIVER = "table.example.com"
OURS = f"fieldSelector=spec.driver={DRIVER}"
PROTOBUF = "application/vnd.kubernetes.protobuf"
MERGE, STRATEGIC, JSON_PATCH = (
    f"application/{style}-patch+json" for style in ("merge", "strategic-merge", "json")
)


@contextmanager
def embedded(**settings):
    """A kubelet fixture, and a client of its API server."""
    with SyncKubelet(**{"runtime_config": BETAS} | settings) as kubelet:
        server = json.loads(kubelet.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        with httpx.Client(base_url=server, trust_env=False, timeout=30) as http:
            yield kubelet, http


def slice_(name="s", metadata=None, **spec):
    usual = {"driver": DRIVER, "nodeName": "n", "pool": {"name": "p", "resourceSliceCount": 1}}
    return {"metadata": {"name": name, **(metadata or {})}, "spec": merged(usual, spec)}


def device(**fields):
    return {"devices": [{"name": "d", **fields}]}


def attribute(value, key="a"):
    return device(attributes={key: value})


def selecting(*terms):
    return {"nodeName": None, "nodeSelector": {"nodeSelectorTerms": list(terms)}}


def expression(operator, *values, key="a", of="matchExpressions"):
    return {of: [{"key": key, "operator": operator, "values": list(values)}]}


def many(attributes, capacities):
    return device(
        attributes={f"a{n}": {"int": n} for n in range(attributes)},
        capacity={f"c{n}": {"value": "1"} for n in range(capacities)},
    )


EMPTY_SELECTOR = slice_()["spec"] | {"nodeSelector": {}}
PLAIN_DEVICE = {
    "name": "d",
    "attributes": {
        "zero": {"int": 0},
        "least": {"int": -(2**63)},
        "no": {"bool": False},
        "empty": {"string": ""},
        "a.io/_v": {"version": "1.2.3-rc.1+b"},
    },
    "capacity": {"memory": {"value": "80Gi"}},
}
TAINT = {"key": "a", "effect": "NoSchedule", "timeAdded": "2026-01-02T03:04:05Z"}
COUNTERS = {"counters": {"memory": {"value": "1Gi"}}}
POLICY = {"default": "1", "validRange": {"min": "1", "max": "4", "step": "1"}}
NEWER_DEVICE = {
    "name": "d",
    "capacity": {"memory": {"value": "8", "requestPolicy": POLICY}},
    "taints": [TAINT],
    "bindsToNode": True,
    "bindingConditions": ["Ready"],
    "bindingFailureConditions": ["Failed"],
    "allowMultipleAllocations": True,
}

SPECS = {
    201: [
        {},
        {"devices": [PLAIN_DEVICE]},
        {"devices": [NEWER_DEVICE], "unknown": 1},
        {"sharedCounters": [{"name": "c", **COUNTERS}]},
        {"driver": "Upper.Example.com"},
        {"pool": {"name": "a/b.c", "generation": 7}},
        {"nodeName": None, "allNodes": True},
        {"devices": [{"name": f"d{n}"} for n in range(128)]},
        device(nodeName="n", capacity={"c": {"value": 5}, "d": {}}),
        selecting(expression("In", "b")),
        selecting(expression("In", "n", key="metadata.name", of="matchFields")),
        selecting({}),
        many(30, 2),
        attribute({"string": "é" * 32}, "x" * 32),
        attribute({"int": 1}, "a/b/c-d"),
    ],
    400: [
        {"devices": {}},
        {"pool": {"generation": "1"}},
        attribute({"int": "1"}),
        attribute({"int": 2**63}),
        attribute({"int": True}),
        attribute({"bool": "true"}),
        attribute("text"),
        device(capacity={"c": {"value": "80GB"}}),
        device(capacity={"c": "80Gi"}),
    ],
    422: [
        *({"driver": name} for name in (None, "a_b", "a" * 64, "a.io/b")),
        *({"pool": {"name": name}} for name in (None, "P", "a//b", "a/" * 127 + "a")),
        {"pool": {"generation": -1}},
        {"pool": {"resourceSliceCount": 0}},
        {"pool": None},
        *({"nodeName": name} for name in (None, "", "N")),
        {"allNodes": True},
        {"nodeName": None, "allNodes": False},
        {"nodeName": None, "perDeviceNodeSelection": True},
        selecting(),
        selecting({}, {}),
        selecting(expression("In")),
        selecting(expression("Exists", "b")),
        selecting(expression("Is", "b")),
        selecting(expression("In", "b", key="a b")),
        selecting(expression("In", "a b")),
        selecting(expression("In", "n", of="matchFields")),
        {"devices": [{"name": f"d{n}"} for n in range(129)]},
        {"devices": [{"name": "d"}, {"name": "d"}]},
        *(device(name=name) for name in ("", "GPU-0", "eth0.1", "a_b", "a" * 64, "a\n")),
        many(30, 3),
        *(attribute({"int": 1}, k) for k in ("a-b", "a.b", "1a", "x" * 33, "/a", "a/", "a_b/c")),
        device(capacity={"a-b": {"value": "1"}}),
        attribute({}),
        attribute({"intValue": 1}),
        attribute({"ints": [1]}),
        attribute({"int": 1, "bool": True}),
        attribute({"string": "é" * 33}),
        *(attribute({"version": v}) for v in ("v1.2.3", "1.2", "01.2.3", "1.2.3-01", "")),
    ],
}


@dataclass(frozen=True)
class Step:
    code: int
    method: str
    path: str
    body: object = None
    media: str = "application/json"

    def send(self, http):
        content = self.body if isinstance(self.body, bytes | None) else json.dumps(self.body)
        headers = {"Content-Type": self.media} if self.media else {}
        return http.request(self.method, self.path, content=content, headers=headers)


def labelled(name, **labels):
    return {"metadata": {"name": name, "labels": {"table": "yes", **labels}}, "data": {"k": "v"}}


def conditions(*items):
    return {"status": {"conditions": list(items)}}


REQUEST = {"name": "r", "deviceClassName": "c", "allocationMode": "ExactCount", "count": 1}
EXACT = {"name": "r", "exactly": {k: v for k, v in REQUEST.items() if k != "name"}}
CLAIM = {"metadata": {"name": "c"}, "spec": {"devices": {"requests": [EXACT]}}}
RESULT = {"request": "r", "driver": DRIVER, "pool": "p", "device": "d"}
ALLOCATED = CLAIM | {"status": {"allocation": {"devices": {"results": [RESULT]}}}}
BASIC = {"name": "d", "basic": {"attributes": {"a": {"int": 1}}}}
LABEL_SELECTORS = ("a=1", "a!=1", "a", "!a", "a in (1, 2),b", "a notin (1)", "a>1", "a==")

STEPS = [
    *(
        Step(code, "POST", f"{SLICES}?dryRun=All", slice_(**spec))
        for code, specs in SPECS.items()
        for spec in specs
    ),
    Step(422, "POST", SLICES, slice_("S")),
    Step(422, "POST", SLICES, slice_("")),
    Step(422, "POST", SLICES, slice_(metadata={"labels": {"a": "b c"}})),
    Step(422, "POST", SLICES, slice_(metadata={"ownerReferences": [{"kind": "Node"}]})),
    Step(500, "POST", SLICES, slice_(metadata={"resourceVersion": "1"})),
    Step(400, "POST", SLICES, slice_() | {"apiVersion": "resource.k8s.io/v1beta1"}),
    Step(400, "POST", SLICES, b"{"),
    Step(400, "POST", SLICES, b"k8s\0\xff", PROTOBUF),
    Step(404, "GET", f"{SLICES}/s"),
    Step(404, "PUT", f"{SLICES}/s", slice_()),
    Step(201, "POST", SLICES, slice_(devices=[PLAIN_DEVICE]), media=""),
    Step(409, "POST", SLICES, slice_()),
    Step(200, "GET", f"{GROUP}/v1beta1/resourceslices/s"),
    Step(200, "GET", f"{GROUP}/v1beta2/resourceslices/s"),
    Step(404, "GET", f"{GROUP}/v1alpha2/resourceslices/s"),
    Step(
        201, "POST", f"{GROUP}/v1beta1/resourceslices", slice_("t", devices=[BASIC], nodeName="m")
    ),
    Step(201, "POST", f"{GROUP}/v1beta1/resourceslices", slice_("u", nodeName="", allNodes=True)),
    # Unlike an empty nodeName, an empty nodeSelector counts as set in v1beta1.
    Step(422, "POST", f"{GROUP}/v1beta1/resourceslices", slice_("v") | {"spec": EMPTY_SELECTOR}),
    Step(200, "GET", f"{SLICES}?{OURS}&limit=500"),
    *(Step(200, "GET", f"{SLICES}?{OURS},spec.nodeName{each}") for each in ("=n", "=", "!=n")),
    Step(400, "GET", f"{SLICES}?fieldSelector=spec.devices=d"),
    Step(400, "GET", f"{SLICES}?fieldSelector=spec.driver"),
    Step(200, "PUT", f"{SLICES}/s", slice_(pool={"generation": 2})),
    Step(200, "PUT", f"{SLICES}/s", slice_(pool={"generation": 2})),
    Step(409, "PUT", f"{SLICES}/s", slice_(metadata={"resourceVersion": "1"})),
    Step(400, "PUT", f"{SLICES}/s", slice_("other")),
    *(
        Step(422, "PUT", f"{SLICES}/s", slice_(**spec))
        for spec in ({"driver": "b"}, {"nodeName": "m"}, {"pool": {"name": "q"}})
    ),
    Step(200, "PATCH", f"{SLICES}/s", {"spec": device()}, MERGE),
    Step(422, "PATCH", f"{SLICES}/s", {"spec": device(name="D")}, STRATEGIC),
    Step(415, "PATCH", f"{SLICES}/s", {}),
    Step(405, "POST", f"{SLICES}/s", slice_()),
    Step(409, "DELETE", f"{SLICES}/s", {"preconditions": {"uid": "other"}}),
    Step(200, "DELETE", f"{SLICES}/s"),
    Step(404, "DELETE", f"{SLICES}/s"),
    Step(200, "DELETE", f"{SLICES}?{OURS}"),
    Step(200, "GET", f"{SLICES}?{OURS}"),
    Step(201, "POST", CLAIMS, ALLOCATED),
    Step(200, "PUT", f"{CLAIMS}/c/status", ALLOCATED),
    Step(200, "PUT", f"{CLAIMS}/c", CLAIM),
    Step(200, "GET", f"{GROUP}/v1beta1/namespaces/default/resourceclaims/c"),
    Step(404, "GET", f"{GROUP}/v1/namespaces/kube-system/resourceclaims/c"),
    Step(200, "DELETE", f"{CLAIMS}/c"),
    Step(201, "POST", MAPS, labelled("a", a="1")),
    Step(201, "POST", MAPS, labelled("b", a="2", b="")),
    Step(201, "POST", MAPS, labelled("c")),
    Step(400, "POST", MAPS, {"metadata": {"name": "d", "namespace": "kube-system"}}),
    *(Step(200, "GET", f"{MAPS}?labelSelector=table,{each}") for each in LABEL_SELECTORS),
    Step(400, "GET", f"{MAPS}?labelSelector=a b"),
    Step(200, "GET", "/api/v1/configmaps?labelSelector=table&fieldSelector=metadata.name!=a"),
    *(
        Step(code, "PATCH", f"{MAPS}/a", [operation], JSON_PATCH)
        for code, operation in [
            (200, {"op": "add", "path": "/metadata/labels/a.io~1b", "value": "c"}),
            (200, {"op": "copy", "from": "/data/k", "path": "/data/l"}),
            (200, {"op": "move", "from": "/data/l", "path": "/data/m"}),
            (200, {"op": "replace", "path": "/data/k", "value": "w"}),
            (200, {"op": "replace", "path": "/data/new", "value": "w"}),
            (200, {"op": "remove", "path": "/data/m"}),
            (422, {"op": "remove", "path": "/data/m"}),
            (422, {"op": "test", "path": "/data/k", "value": "v"}),
            (422, {"op": "add", "path": "/metadata/annotations/a", "value": "b"}),
        ]
    ),
    Step(200, "PATCH", f"{MAPS}/a", {"data": {"k": None, "n": "1"}}, MERGE),
    Step(200, "DELETE", f"{MAPS}?labelSelector=table"),
    Step(201, "PUT", f"{LEASES}/l", {"metadata": {"name": "l"}, "spec": {"holderIdentity": "a"}}),
    Step(200, "DELETE", f"{LEASES}?fieldSelector=metadata.name=l"),
    Step(201, "POST", NODES, {"metadata": {"name": "table"}, **conditions({"type": "A"})}),
    Step(
        200, "PATCH", f"{NODES}/table/status", conditions({"type": "A", "reason": "r"}), STRATEGIC
    ),
    Step(200, "PATCH", f"{NODES}/table/status", conditions({"type": "B"}), STRATEGIC),
    Step(200, "PATCH", f"{NODES}/table", conditions() | {"spec": {"unschedulable": True}}, MERGE),
    Step(
        200,
        "PATCH",
        f"{NODES}/table/status",
        conditions({"type": "A", "$patch": "delete"}),
        STRATEGIC,
    ),
    Step(200, "DELETE", f"{NODES}?fieldSelector=metadata.name=table"),
]


def essence(reply):
    """What a driver could act on: the object, or the reason and the first field at fault."""
    body = reply.json()
    if reply.is_success:
        return _lasting(body.get("items", body))
    field = re.search(r"is invalid: \[?((metadata|spec)(\.\w+)?(\[\d+\]\.\w+)?)", body["message"])
    return body.get("reason") if reply.status_code != 500 else None, field and field[1]


def _lasting(value):
    """Without what differs from one server to another, and the zero values that Go fills in."""
    if isinstance(value, list):
        items = [_lasting(each) for each in value]
        is_conditions = items and all(isinstance(each, dict) and "type" in each for each in items)
        return sorted(items, key=lambda each: each["type"]) if is_conditions else items
    if not isinstance(value, dict):
        return value
    passing = ("uid", "resourceVersion", "creationTimestamp", "managedFields", "kind", "apiVersion")
    passing += ("nodeInfo", "daemonEndpoints")
    kept = {key: _lasting(each) for key, each in value.items() if key not in passing}
    return {k: v for k, v in kept.items() if v not in (None, {}) and (k, v) != ("status", "")}


def watched(http, *, streams_list=False):
    """The events of a list with its watch, and of one that resumes, as a slice changes."""

    def events(query):
        path = f"{SLICES}?{OURS}&labelSelector=!hidden&watch=true&allowWatchBookmarks=true&{query}"
        with http.stream("GET", path) as reply:
            assert reply.status_code == 200
            for event in map(json.loads, reply.iter_lines()):
                assert event["type"] != "ERROR", event
                metadata = event["object"]["metadata"]
                if event["type"] != "BOOKMARK" or "annotations" in metadata:
                    yield event["type"], metadata.get("name") or metadata["annotations"]

    start = http.post(SLICES, json=slice_("a")).json()["metadata"]["resourceVersion"]
    if streams_list:
        streamed = events("sendInitialEvents=true&resourceVersionMatch=NotOlderThan")
        seen = [next(streamed)]
        assert next(streamed) == ("BOOKMARK", {"k8s.io/initial-events-end": "true"})
    else:
        listing = http.get(f"{SLICES}?{OURS}").json()
        seen = [("ADDED", each["metadata"]["name"]) for each in listing["items"]]
        streamed = events(f"resourceVersion={listing['metadata']['resourceVersion']}")
    http.post(SLICES, json=slice_("other", driver="other.example.com"))
    for labels in ({"a": "b"}, {"a": "b"}, {"hidden": ""}, {}):
        http.put(f"{SLICES}/a", json=slice_("a", {"labels": labels}))
    for name in ("other", "a"):
        http.delete(f"{SLICES}/{name}")
    seen += [next(streamed) for _ in range(4)]
    streamed.close()
    return seen, list(events(f"resourceVersion={start}&timeoutSeconds=1"))


_CHANGES = [(each, "a") for each in ("MODIFIED", "DELETED", "ADDED", "DELETED")]
WATCHED = ([("ADDED", "a"), *_CHANGES], _CHANGES)


def discovered(http):
    """The plural and scope of each kind that discovery lists, and whether it has a status."""
    groups = http.get("/apis").json()["groups"]
    found = {}
    for version in ("v1", *(v["groupVersion"] for each in groups for v in each["versions"])):
        listed = http.get(f"/apis/{version}" if "/" in version else "/api/v1").json()["resources"]
        names = {each["name"] for each in listed}
        for each in (each for each in listed if "/" not in each["name"]):
            facts = each["name"], each["namespaced"], f"{each['name']}/status" in names
            found[version, each["kind"]] = facts
    return found
