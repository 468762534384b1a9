"""The role that the guide gives, and users who have it or a part of it."""

import re
import uuid

import yaml

from tests.support import CHECKOUT, until

ROLES = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
BINDINGS = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
ROLE = yaml.safe_load(
    re.findall(r"```yaml(.*?)```", (CHECKOUT / "docs/all-nodes.md").read_text(), re.DOTALL)[0]
)


def kubeconfig_of(cluster, rules):
    """One for a new user with these rights."""
    user = f"reader-{uuid.uuid4()}"
    cluster.create(ROLES, user, rules=rules)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user}
    cluster.create(BINDINGS, user, roleRef=role, subjects=[{"kind": "User", "name": user}])
    rule = {
        "verb": "list",
        "group": rules[-1]["apiGroups"][0],
        "resource": rules[-1]["resources"][0],
    }
    review = {"spec": {"user": user, "resourceAttributes": rule}}
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: cluster.http.post(reviews, json=review).json()["status"]["allowed"])
    return cluster.kubeconfig(credentials={"token": cluster.token("admin"), "as": user})
