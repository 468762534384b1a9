"""What the input lets a pod's account do, whether that can be judged, and how to mend it."""

import pytest

from pluginwatcher.model.rbac import Access
from pluginwatcher.model.rbac_advice import advice
from tests.rbac import account, binding, named, rights, role, rule, subject

GET_NODE = Access(verb="get", resource="nodes", name="n")
GET_MAP = Access(verb="get", resource="configmaps", namespace="ns", name="m")
STATUS = Access(verb="get", resource="nodes/status", name="n")
READER = role(rule("get", "nodes configmaps"))


def aggregated(selector, name="r", **fields):
    rules = rule("get", "configmaps")
    return role(rules, name=name, aggregationRule={"clusterRoleSelectors": [selector]}, **fields)


@pytest.mark.parametrize(
    ("given", "access", "is_allowed"),
    [
        (rule("get", "nodes"), GET_NODE, True),
        (rule("list watch GET", "nodes"), GET_NODE, False),
        (rule("get", "node Nodes"), GET_NODE, False),
        (rule("get", "nodes", "v1"), GET_NODE, False),
        (rule("*", "*", "*"), STATUS, True),
        (rule("get", "nodes nodes/*"), STATUS, False),
        (rule("get", "*/status"), STATUS, True),
        (rule("get", "*/status nodes/status"), GET_NODE, False),
        (rule("get", "nodes", resourceNames=["n"]), GET_NODE, True),
        (rule("get", "nodes", resourceNames=["*"]), GET_NODE, False),
        (rule("list", "nodes", resourceNames=["n"]), Access(verb="list", resource="nodes"), False),
        (rule("*", "*", "*"), Access(verb="get", path="/metrics"), False),
        (
            {"nonResourceURLs": ["/met*"], "verbs": ["get"]},
            Access(verb="get", path="/metrics"),
            True,
        ),
        (rule("get", "pods"), Access(verb="get", path="/apis/a.io/v1"), True),
    ],
)
def test_a_rule(given, access, is_allowed):
    assert rights(role(given), binding()).allows(access) is is_allowed


@pytest.mark.parametrize(
    ("objects", "allowed"),
    [
        ([READER, binding(subject(namespace="other"))], []),
        (
            [READER, binding(subject("system:serviceaccount:ns:node", kind="User"))],
            [GET_NODE, GET_MAP],
        ),
        ([READER, binding(subject("node", kind="User"))], []),
        (
            [READER, binding(subject("system:serviceaccounts:ns", kind="Group"))],
            [GET_NODE, GET_MAP],
        ),
        ([READER, binding(subject("system:serviceaccounts:other", kind="Group"))], []),
        ([READER, binding(subject(namespace=""), namespace="ns")], [GET_MAP]),
        ([READER, binding(namespace="other")], []),
        ([role(*READER["rules"], namespace="ns"), binding(to="Role/r", namespace="ns")], [GET_MAP]),
        ([binding(to="ClusterRole/cluster-admin")], [GET_NODE, GET_MAP]),
        ([READER, role(rule("get", "nodes")), binding()], [GET_NODE]),
        (
            [
                aggregated({"matchLabels": {"a": "1"}}),
                aggregated(
                    {"matchExpressions": [{"key": "b", "operator": "Exists"}]},
                    "s",
                    labels={"a": "1"},
                ),
                role(rule("get", "nodes"), name="t", labels={"b": ""}),
                binding(),
            ],
            [GET_NODE],
        ),
    ],
)
def test_a_binding(objects, allowed):
    found = rights(account(), *objects)
    assert [each for each in (GET_NODE, GET_MAP) if found.allows(each)] == allowed
    assert found.unjudged_scopes == set()


CONTROLLERS = [account("controller"), READER, binding(subject("controller"))]


@pytest.mark.parametrize(
    ("objects", "runs_as", "words"),
    [
        ([account()], "node", "no roles or bindings"),
        ([named("Role", "r", api_version="iam.example.com/v1")], "", "no roles or bindings"),
        ([account(), binding(to="ClusterRole/view")], "node", "names the ClusterRole view"),
        ([account(), role(namespace="a"), binding(to="Role/r", namespace="ns")], "node", "Role r"),
        ([account(), binding(to="Role/r", namespace="kube-system")], "node", ""),
        ([READER, binding(to="ClusterRole/rr")], "node", "may mean the ClusterRole r (f:2)"),
        ([aggregated({}), role(name="s"), binding()], "node", "ClusterRole r"),
        ([aggregated({"matchLabels": {"a": "1"}}), binding()], "node", "ClusterRole r"),
        (CONTROLLERS, "node", "neither makes nor binds the account node"),
        (CONTROLLERS, "", ""),
        ([*CONTROLLERS, account()], "node", ""),
        ([account(), binding(subject("controller"), to="ClusterRole/view")], "node", ""),
        ([READER, binding(subject(namespace="other"))], "node", ""),
    ],
)
def test_whether_rights_are_judged(objects, runs_as, words):
    reason = rights(*objects, runs_as=runs_as).why_unjudged(GET_MAP)
    assert words in reason if words else not reason


@pytest.mark.parametrize(
    ("objects", "is_allowed"),
    [
        ([account(), binding()], True),
        ([account(namespace=""), binding()], True),
        ([binding(subject("system:serviceaccount:ns:node", kind="User"))], True),
        (
            [account(namespace=""), binding(subject("system:serviceaccounts:ns", kind="Group"))],
            True,
        ),
        ([account(), binding(subject(namespace="other"))], False),
    ],
)
def test_a_pod_with_no_namespace_is_where_its_account_is(objects, is_allowed):
    found = rights(READER, *objects, namespace="")
    assert (found.account.namespace, found.allows(GET_NODE)) == ("ns", is_allowed)


RULE = '{apiGroups: [""], resources: ["nodes"], verbs: ["get"]}'


@pytest.mark.parametrize(
    ("objects", "runs_as", "words"),
    [
        (
            [
                role(name="s"),
                role(rule("list", "nodes")),
                binding(to="ClusterRole/s", name="c"),
                binding(),
            ],
            "node",
            f"Add the rule {RULE} to the ClusterRole r (f:4).",
        ),
        (
            [READER, binding(subject(namespace="x"))],
            "node",
            "x/node by the ClusterRoleBinding b (f:4)",
        ),
        ([READER, binding()], "", "(f:6) has no serviceAccountName"),
        ([READER, binding(namespace="ns")], "node", "only in ns: it needs a ClusterRoleBinding"),
        ([role(rule("get", "nodes", resourceNames=["m"])), binding()], "node", "resourceNames m"),
        ([account(), READER], "node", "No binding names the ClusterRole r (f:4)"),
        ([*CONTROLLERS, account()], "node", "The account ns/controller has that right"),
        ([account(), role()], "node", "to a new ClusterRole"),
    ],
)
def test_the_advice(objects, runs_as, words):
    given = advice(rights(*objects, runs_as=runs_as), GET_NODE)
    assert words in given and RULE in given


def test_the_advice_if_a_cluster_denies_what_the_input_grants():
    assert "apply the input's RBAC" in advice(rights(READER, binding()), GET_NODE)
