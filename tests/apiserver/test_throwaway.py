"""What is sent to a throwaway server, and whose fault its refusals are. No server is needed."""

import json

import pytest

from pluginwatcher.apiserver.forwarding import Forwarder, Response
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.status import Unserved
from pluginwatcher.apiserver.throwaway import supplied
from pluginwatcher.apiserver.throwaway.objects import in_phases, input_objects, stored_form
from tests.manifests import DRA, edited, parsed

ADMISSION = "admissionregistration.k8s.io/v1"
POLICY = supplied.named(
    ADMISSION,
    "ValidatingAdmissionPolicy",
    "p",
    spec={"paramKind": {"apiVersion": "v1", "kind": "ConfigMap"}},
)
BINDING = supplied.named(
    ADMISSION,
    "ValidatingAdmissionPolicyBinding",
    "b",
    spec={"policyName": "p", "paramRef": {"name": "m"}},
)
MAP = supplied.named("v1", "ConfigMap", "m")


def objects(*bodies):
    return input_objects(parsed("\n---\n".join(map(json.dumps, bodies))), "ns")


def test_a_later_copy_wins_and_a_charts_test_is_not_installed():
    hook = {"metadata": {"name": "t", "annotations": {"helm.sh/hook": "test"}}}
    [found] = objects(MAP, MAP | hook, MAP | {"data": {"a": "b"}})
    assert (str(found), found.namespace, found.body["data"]) == ("ConfigMap/m", "ns", {"a": "b"})


@pytest.mark.parametrize(("address", "kept"), [("172.20.0.9", None), ("None", "None")])
def test_what_another_cluster_has_given_is_left_out(address, kept):
    metadata = {"name": "s", "uid": "1", "resourceVersion": "2"}
    service = {"apiVersion": "v1", "kind": "Service", "metadata": metadata}
    [found] = objects(service | {"spec": {"clusterIP": address}})
    assert (found.body["metadata"], found.body["spec"].get("clusterIP")) == ({"name": "s"}, kept)


@pytest.mark.parametrize(
    ("bodies", "reason"),
    [
        ([BINDING, POLICY, MAP], ""),
        ([BINDING, POLICY], "parameters"),
        ([BINDING, POLICY, supplied.named("v1", "ConfigMap", "other")], "parameters"),
        ([BINDING, MAP], "its policy"),
        ([supplied.named(ADMISSION, "MutatingWebhookConfiguration", "w")], "backend"),
        ([supplied.named("apiregistration.k8s.io/v1", "APIService", "v1.a.io")], "backend"),
        ([supplied.named("v1", "ResourceQuota", "q")], "what else runs"),
    ],
)
def test_what_is_not_stored(bodies, reason):
    every = objects(*bodies)
    body, why = stored_form(every[0], every)
    assert (body is None, bool(why), reason in why) == (bool(reason), bool(reason), True)


def test_a_policy_governs_what_follows_it_but_not_what_it_needs():
    before, after = (supplied.named("v1", "Secret", name) for name in ("before", "after"))
    account, namespace = (
        supplied.named("v1", kind, "n") for kind in ("ServiceAccount", "Namespace")
    )
    phases = in_phases(objects(before, POLICY, BINDING, after, MAP, account, namespace))
    assert [[each.name for each in phase] for phase in phases] == [
        ["n"],
        ["before", "m", "n"],
        ["p", "b"],
        ["after"],
        [],
    ]


def test_a_definition_is_stored_without_its_webhook():
    spec = {"group": "a.io", "conversion": {"strategy": "Webhook"}}
    every = objects(
        supplied.named("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a", spec=spec)
    )
    body, why = stored_form(every[0], every)
    assert (body["spec"], "conversion webhook" in why) == ({"group": "a.io"}, True)


@pytest.mark.parametrize(
    ("kind", "name", "controller", "is_owner"),
    [
        ("DaemonSet", {"generateName": "gpu-dra-"}, "daemon-set-controller", True),
        ("Deployment", {"generateName": "gpu-dra-"}, "replicaset-controller", False),
        ("StatefulSet", {"name": "gpu-dra-0"}, "statefulset-controller", True),
    ],
)
def test_the_pod_is_as_its_controller_makes_it(kind, name, controller, is_owner):
    [workload] = input_objects(parsed(edited(DRA, "DaemonSet", kind)), "ns")
    pod = supplied.pod_of(workload, {"metadata": {"name": "gpu-dra", "uid": "1"}}, "n")
    assert pod["metadata"].items() >= (name | {"namespace": "ns"}).items()
    assert (pod["metadata"]["labels"]["app"], pod["spec"]["nodeName"]) == ("gpu", "n")
    assert supplied.controller_of(workload) == controller
    assert ("ownerReferences" in pod["metadata"]) == is_owner


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"priorityClassName": "system-nope"}, ["ServiceAccount/default"]),
        (
            {"serviceAccount": "a", "priorityClassName": "high", "runtimeClassName": "nvidia"},
            ["ServiceAccount/a", "PriorityClass/high", "RuntimeClass/nvidia"],
        ),
    ],
)
def test_what_a_pod_names_is_supplied(spec, expected):
    made = supplied.for_pod({"spec": spec}, "ns")
    assert [f"{each['kind']}/{each['metadata']['name']}" for each in made] == expected


def test_aggregated_roles_gather_through_each_other():
    def role(name, selects=None, rules=None):
        rule = selects and {"clusterRoleSelectors": [{"matchLabels": {"is": selects}}]}
        return {"metadata": {"labels": {"is": name}}, "aggregationRule": rule, "rules": rules}

    roles = [role("a", "b", ["stale"]), role("b", "c"), role("c", rules=["r"]), role("d", "d")]
    assert [each["rules"] for each in supplied.aggregated(roles)] == [["r"], ["r"], []]


DENIED = 'nodes is forbidden: User "a" cannot watch resource "nodes"'
NO_CLAIM = "denied request: no such key: authentication.kubernetes.io/pod-name"


@pytest.mark.parametrize(
    ("who", "code", "message", "is_ours"),
    [
        ({}, 403, DENIED, True),
        ({"is_own_account": True}, 403, DENIED, False),
        ({"is_own_account": True}, 401, "Unauthorized", True),
        ({"is_own_account": True}, 422, NO_CLAIM, False),
        ({"is_own_account": True, "excuse": "io/pod-"}, 422, NO_CLAIM, True),
    ],
)
def test_whose_fault_a_refusal_is(who, code, message, is_ours):
    place, answer = RequestPath.of(["api", "v1", "nodes"]), Response(code, {"message": message})
    assert isinstance(Forwarder(None, **who).refusal("GET", place, answer), Unserved) == is_ours
