"""Requests with an account's rights. tests/e2e/test_rights.py sends more to a real server too."""

import pytest

from pluginwatcher.model.release import RELEASES
from tests.api_requests import MERGE
from tests.apiserver.protobuf import protobuf, wire
from tests.rbac import account, binding, client_with, named, rights, role, rule, subject

MAPS = "/api/v1/namespaces/ns/configmaps"
REVIEWS = "/apis/authorization.k8s.io/v1"
RULES = rule("patch", "configmaps"), rule("list", "configmaps", resourceNames=["m"])
JUDGED = rights(account(), role(*RULES), binding(subject(), subject("other")))
UNJUDGED = rights(account())


@pytest.mark.parametrize(
    ("method", "path", "denied"),
    [
        ("GET", f"{MAPS}?fieldSelector=metadata.name%3Dm", None),
        ("GET", f"{MAPS}?fieldSelector=metadata.name!%3Dm", "list"),
        ("GET", f"{MAPS}?fieldSelector=metadata.name%3Dm&watch=1", "watch"),
        ("GET", f"{MAPS}/m", "get"),
        ("DELETE", MAPS, "deletecollection"),
        ("PATCH", f"{MAPS}/m", "create"),
        ("GET", "/apis", None),
    ],
)
async def test_a_request(method, path, denied):
    body, headers = (
        named("ConfigMap", "m", "", "v1"),
        {"Content-Type": "application/apply-patch+yaml"},
    )
    async with client_with(JUDGED) as http:
        reply = await http.request(method, path, json=body, headers=headers)
    assert reply.status_code == (403 if denied else 200)
    assert not denied or f'cannot {denied} resource "configmaps"' in reply.json()["message"]


@pytest.mark.parametrize(
    ("given", "verb", "is_allowed"),
    [(JUDGED, "patch", True), (JUDGED, "get", False), (UNJUDGED, "get", True), (None, "get", True)],
)
async def test_an_account_is_told_what_it_may_do(given, verb, is_allowed):
    spec = wire((1, wire((2, verb.encode()), (5, b"configmaps"))))
    body = protobuf(b"authorization.k8s.io/v1", b"SelfSubjectAccessReview", (2, spec))
    async with client_with(given) as http:
        reply = await http.post(f"{REVIEWS}/selfsubjectaccessreviews", content=body)
        question = {"spec": {"namespace": "ns"}}
        listed = (await http.post(f"{REVIEWS}/selfsubjectrulesreviews", json=question)).json()
    assert (reply.status_code, reply.json()["status"]) == (201, {"allowed": is_allowed})
    verbs = {each for found in listed["status"]["resourceRules"] for each in found["verbs"]}
    assert bool(verbs & {verb, "*"}) is is_allowed


@pytest.mark.parametrize(("verb", "code"), [("patch", 201), ("get", 501)])
async def test_of_another_account_only_what_the_input_grants_is_known(verb, code):
    asker = role(*RULES, rule("create", "subjectaccessreviews", "authorization.k8s.io"))
    attributes = {"verb": verb, "resource": "configmaps"}
    spec = {"user": "system:serviceaccount:ns:other", "resourceAttributes": attributes}
    async with client_with(rights(asker, binding(subject(), subject("other")))) as http:
        reply = await http.post(f"{REVIEWS}/subjectaccessreviews", json={"spec": spec})
    assert reply.status_code == code


@pytest.mark.parametrize(
    ("release", "verb", "driver", "code"),
    [
        ("1.35", "patch", "a.io", 200),
        ("1.36", "patch", "a.io", 422),
        ("1.36", "associated-node:patch", "a.io", 200),
        ("1.36", "arbitrary-node:patch", "a.io", 200),
        ("1.36", "associated-node:patch", "b.io", 422),
    ],
)
async def test_the_status_of_a_device_takes_a_right_for_its_driver(release, verb, driver, code):
    group, claims = "resource.k8s.io", "/apis/resource.k8s.io/v1/namespaces/ns/resourceclaims"
    of_driver = rule(verb, "resourceclaims/driver", group, resourceNames=[driver])
    granted = role(rule("create patch", "resourceclaims resourceclaims/status", group), of_driver)
    patch = {"status": {"devices": [{"driver": "a.io", "pool": "p", "device": "d"}]}}
    async with client_with(rights(granted, binding()), RELEASES[release]) as http:
        await http.post(claims, json={"metadata": {"name": "c"}})
        reply = await http.patch(f"{claims}/c/status", json=patch, headers={"Content-Type": MERGE})
    assert reply.status_code == code
