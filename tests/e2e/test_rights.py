"""Our authoriser, and the embedded server's 403s, beside those of a real API server."""

import random

import httpx2 as httpx
import pytest

from pluginwatcher.apiserver.resources import plural_of
from pluginwatcher.model.rbac import Access, Account
from tests.checking import raises
from tests.e2e.rig import SERVER, require_jail
from tests.e2e.test_real_apiserver import CHART, check, errors
from tests.rbac import account, binding, client_with, named, rights, role, rule, subject
from tests.support import until

SEED, WORLDS, REQUESTS = 20, 40, 100
NAMESPACES = ("rights-a", "rights-b")
VERBS = ("get", "list", "watch", "create", "patch")
GROUPS = ("", "a.io")
RESOURCES = ("nodes", "pods", "pods/status", "nodes/proxy")
NAMES = ("x", "y")
PATHS = (
    "/metrics",
    "/metrics/slis",
    "/logs",
    "/apis/a.io",
    "/version",
    "/healthz",
    "/healthz/etcd",
)
PATHS += ("/openid/v1/jwks", "/openapi/v3", "/")


def collection_of(body):
    root = "/api/v1" if body["apiVersion"] == "v1" else f"/apis/{body['apiVersion']}"
    scope = f"/namespaces/{ns}" if (ns := body["metadata"].get("namespace")) else ""
    return f"{root}{scope}/{plural_of(body['kind'])}"


@pytest.fixture
def apply(cluster, stack):
    for name in NAMESPACES:
        cluster.http.post("/api/v1/namespaces", json=named("Namespace", name, "", "v1"))

    def create(objects):
        for each in objects:
            reply = cluster.http.post(collection_of(each), json=each)
            assert reply.status_code == 201, reply.text
            stack.callback(cluster.delete, collection_of(each), each["metadata"]["name"])

    return create


def really_allows(cluster, who, access):
    resource, _, subresource = access.resource.partition("/")
    attributes = {"verb": access.verb, "resource": resource, "subresource": subresource}
    attributes |= {"group": access.group, "namespace": access.namespace, "name": access.name}
    spec = {"resourceAttributes": attributes}
    if access.path:
        spec = {"nonResourceAttributes": {"verb": access.verb, "path": access.path}}
    spec |= {"user": who.user, "groups": who.groups}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return cluster.http.post(path, json={"spec": spec}).json()["status"]["allowed"]


def apply_and_wait(cluster, apply, objects, mark):
    """The server learns of each kind in order, so one more object of each shows when it is done."""
    who, ns = Account(NAMESPACES[0], mark), NAMESPACES[0]
    last = subject(mark, ns)
    apply(
        [
            *objects,
            role(rule("get", "a"), name=mark),
            role(rule("get", "b"), name=mark, namespace=ns),
            binding(last, to=f"ClusterRole/{mark}", name=mark),
            binding(last, to=f"Role/{mark}", name=mark, namespace=ns),
        ]
    )
    marks = [Access(verb="get", resource=each, namespace=ns) for each in "ab"]
    until(lambda: all(really_allows(cluster, who, each) for each in marks))


def random_world(rng, who):
    """Roles and bindings around one account. Its namespace is its own, so no two worlds meet."""

    def some(*choices):
        return rng.sample(choices, rng.randint(1, 2))

    def random_rule(is_of_cluster):
        verbs = some(*VERBS, "*")
        if is_of_cluster and rng.random() < 0.2:
            return {"verbs": verbs, "nonResourceURLs": some("*", "/metrics", "/metrics/*", "/lo*")}
        resources = some(*RESOURCES, "*", "*/status", "pods/*", "*/*")
        names = {"resourceNames": some(*NAMES, "*", "")} if rng.random() < 0.3 else {}
        return {"verbs": verbs, "apiGroups": some(*GROUPS, "*"), "resources": resources, **names}

    subjects = [
        *(subject(name, who.namespace) for name in (who.name, who.name, "other")),
        subject(who.name, "elsewhere"),
        *(subject(name, kind="User") for name in (who.user, who.name)),
        *(subject(name, kind="Group") for name in (who.groups[1], who.user)),
    ]
    objects = []
    for n in range(6):
        name, namespace = f"{who.namespace}-{n}", rng.choice(("", *NAMESPACES))
        is_of_cluster = not namespace or rng.random() < 0.5
        rules = [random_rule(is_of_cluster) for _ in range(rng.randint(1, 4))]
        found = role(*rules, name=name, namespace="" if is_of_cluster else namespace)
        to = f"{found['kind']}/{name}"
        objects += [found, binding(*some(*subjects), to=to, name=name, namespace=namespace)]
    return objects


def random_access(rng):
    if rng.random() < 0.15:
        return Access(verb=rng.choice(("get", "get", "post")), path=rng.choice(PATHS))
    return Access(
        verb=rng.choice(VERBS),
        group=rng.choice(GROUPS),
        resource=rng.choice(RESOURCES),
        namespace=rng.choice(("", *NAMESPACES)),
        name=rng.choice(("", *NAMES)),
    )


def test_the_authoriser_agrees_with_subject_access_review(cluster, apply, capsys):
    rng = random.Random(SEED)
    accounts = [Account(f"world-{n}", "node") for n in range(WORLDS)]
    worlds = {who: random_world(rng, who) for who in accounts}
    apply_and_wait(cluster, apply, [each for w in worlds.values() for each in w], "last-world")
    allowed, differences = 0, []
    for who, objects in worlds.items():
        ours = rights(*objects, namespace=who.namespace)
        for access in (random_access(rng) for _ in range(REQUESTS)):
            allowed += (is_allowed := really_allows(cluster, who, access))
            differences += [(who, access, is_allowed)] * (ours.allows(access) != is_allowed)
    total = WORLDS * REQUESTS
    with capsys.disabled():
        print(f"\n{total - len(differences)} of {total} reviews agree; {allowed} are allowed")
    assert differences == []
    assert total / 10 < allowed < total * 9 / 10


NS = NAMESPACES[0]
MAPS = f"/api/v1/namespaces/{NS}/configmaps"
LEASE = f"/apis/coordination.k8s.io/v1/namespaces/{NS}/leases/l"
DENIED = [
    *((method, f"{MAPS}/m") for method in ("GET", "PUT", "DELETE")),
    *((method, MAPS) for method in ("GET", "POST", "DELETE")),
    *(("GET", f"{MAPS}?watch={flag}") for flag in ("true", "1", "false", "0")),
    ("GET", f"{MAPS}/m?watch=true"),
    *(
        ("GET", f"{MAPS}?watch=1&fieldSelector={terms}")
        for terms in (
            "metadata.name=m",
            "a=b,metadata.name==m",
            "metadata.name!=m",
            "metadata.name=",
        )
    ),
    ("DELETE", f"{MAPS}?fieldSelector=metadata.name=m"),
    ("GET", f"/api/v1/watch/namespaces/{NS}/configmaps/m"),
    *(("GET", f"/api/v1/namespaces{rest}") for rest in ("", f"/{NS}", f"/{NS}/status")),
    ("PUT", f"/api/v1/namespaces/{NS}/finalize"),
    ("GET", "/api/v1/pods"),
    ("PATCH", "/api/v1/nodes/n/status"),
    ("GET", "/api/v1/nodes/n/proxy/stats/summary"),
    ("POST", f"/api/v1/namespaces/{NS}/pods/p/eviction"),
    ("POST", "/apis/resource.k8s.io/v1/resourceslices"),
    ("GET", "/apis/resource.k8s.io/v1beta1/resourceslices"),
    ("PUT", f"/apis/resource.k8s.io/v1/namespaces/{NS}/resourceclaims/c/status"),
    ("GET", "/apis/a.io/v1/things/t"),
    ("GET", "/metrics"),
    ("POST", "/apis"),
]


async def test_the_same_denials(cluster, apply):
    rules = rule("patch", "configmaps"), rule("update", "leases", "coordination.k8s.io")
    objects = [account("node", NS), role(*rules, name="few")]
    objects.append(binding(subject("node", NS), to="ClusterRole/few", name="few"))
    apply_and_wait(cluster, apply, objects, "last-role")
    request = cluster.http.post(f"{collection_of(objects[0])}/node/token", json={"spec": {}})
    token = {"Authorization": f"Bearer {request.json()['status']['token']}"}
    making = [
        (
            "PATCH",
            f"{MAPS}/m?fieldManager=a",
            named("ConfigMap", "m", NS, "v1"),
            "apply-patch+yaml",
        ),
        ("PUT", LEASE, named("Lease", "l", NS, "coordination.k8s.io/v1"), "json"),
    ]
    async with (
        client_with(rights(*objects, namespace=NS)) as ours,
        httpx.AsyncClient(base_url=SERVER, verify=False, trust_env=False, headers=token) as real,
    ):
        for method, path, body, media in [*((*each, {}, "json") for each in DENIED), *making]:
            options = {"json": body, "headers": {"Content-Type": f"application/{media}"}}
            replies = [await each.request(method, path, **options) for each in (real, ours)]
            theirs, mine = ([r.json()[k] for k in ("code", "reason", "message")] for r in replies)
            assert (mine, mine[0]) == (theirs, 403), (method, path)
        path = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
        theirs, mine = [(await c.post(path, json={})).json()["status"] for c in (real, ours)]
        assert mine["userInfo"].items() <= theirs["userInfo"].items()


@pytest.mark.parametrize(
    ("change", "expected", "words"),
    [
        pytest.param(
            ("int(params.data.most)", "0"),
            "api-policy-denied",
            "a node has too many devices",
            marks=raises("api-policy-denied"),
        ),
        (
            ("resources: [resourceslices]", "resources: [a]"),
            "api-request-denied",
            "get resourceslices",
        ),
    ],
    ids=["policy", "role"],
)
def test_a_real_servers_denial_is_the_one_finding(change, expected, words):
    require_jail()
    flags = "--apiserver=real", "--allocate", "--only=dra-slices,api-requests"
    code, report = check(CHART.replace(*change, 1), *flags)
    [found] = errors(report)
    assert (code, found["rule"]) == (1, expected)
    assert words in found["message"] and "That caused dra-slices-missing" in found["message"]
