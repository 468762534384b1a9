"""Which namespace the objects that name none are installed in.

kubectl and Helm take it from their command line, which a manifest does not show. With --namespace,
every object has one by the time that it gets here.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from pluginwatcher.model.rbac import ACCOUNTS_GROUP, Account

if TYPE_CHECKING:
    from pluginwatcher.manifest import Manifests
    from pluginwatcher.manifest.workloads import Workload


def namespace_of(workload: "Workload", manifests: "Manifests") -> str:
    """The namespace of the workload's pods, and of the objects beside it that name none.

    For a workload that names none, it is the one in which the input expects the pod's account.
    """
    return next(filter(None, _hints(workload, manifests)), "default")


def _hints(workload: "Workload", manifests: "Manifests") -> Iterator[str]:
    yield workload.namespace
    for account in manifests.of_kind("ServiceAccount"):
        if account["metadata"]["name"].text() == workload.service_account:
            yield account["metadata"]["namespace"].text()
    of_groups = []
    for binding in (*manifests.of_kind("ClusterRoleBinding"), *manifests.of_kind("RoleBinding")):
        for subject in binding["subjects"].items():
            kind, name = subject["kind"].text(), subject["name"].text()
            if (kind, name) == ("ServiceAccount", workload.service_account):
                yield subject["namespace"].text(binding["metadata"]["namespace"].text())
            elif kind == "User" and (user := Account.of(name)):
                yield user.namespace if user.name == workload.service_account else ""
            elif kind == "Group" and name.startswith(f"{ACCOUNTS_GROUP}:"):
                of_groups.append(name.rpartition(":")[2])
    yield from of_groups
