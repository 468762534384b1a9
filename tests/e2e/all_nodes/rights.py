"""The roles that the guide gives, and users who have them or a part of them."""

import re
import uuid

import yaml

from tests.support import CHECKOUT, until

RBAC = "rbac.authorization.k8s.io"
ROLE, MONITORS_ROLE = map(
    yaml.safe_load,
    re.findall(r"```yaml(.*?)```", (CHECKOUT / "docs/all-nodes.md").read_text(), re.DOTALL),
)


def kubeconfig_of(cluster, rules, monitors_in=""):
    """One for a new user with these rights, who may also ask the monitors of one namespace."""
    user = f"reader-{uuid.uuid4()}"
    _grant(cluster, user, rules)
    if monitors_in:
        _grant(cluster, user, MONITORS_ROLE["rules"], monitors_in)
    return cluster.kubeconfig(credentials={"token": cluster.token("admin"), "as": user})


def _grant(cluster, user, rules, namespace=""):
    kind, scope = ("Role", f"namespaces/{namespace}/") if namespace else ("ClusterRole", "")
    path = f"/apis/{RBAC}/v1/{scope}{kind.lower()}"
    cluster.create(f"{path}s", user, rules=rules)
    role = {"apiGroup": RBAC, "kind": kind, "name": user}
    cluster.create(f"{path}bindings", user, roleRef=role, subjects=[{"kind": "User", "name": user}])
    last = rules[-1]
    resource, _, subresource = last["resources"][0].partition("/")
    rule = {"verb": last["verbs"][0], "group": last["apiGroups"][0], "namespace": namespace}
    rule |= {"resource": resource, "subresource": subresource}
    review = {"spec": {"user": user, "resourceAttributes": rule}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: cluster.http.post(reviews, json=review).json()["status"]["allowed"])
