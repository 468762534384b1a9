"""The kinds of API object that we use, and their URLs. This needs no HTTP library."""

from dataclasses import dataclass
from urllib.parse import quote


@dataclass(frozen=True)
class Kind:
    group: str
    plural: str
    namespace: str = ""
    version: str = "v1"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def url(self, *rest: str) -> str:
        base = f"{'apis' if self.group else 'api'}/{self.api_version}"
        scope = ("namespaces", self.namespace) if self.namespace else ()
        return "/".join((base, *(quote(each, safe=":") for each in (*scope, self.plural, *rest))))


NODES = Kind("", "nodes")
CSINODES = Kind("storage.k8s.io", "csinodes")
CSIDRIVERS = Kind("storage.k8s.io", "csidrivers")
SLICES = Kind("resource.k8s.io", "resourceslices")
RESOURCE_CLAIMS = Kind("resource.k8s.io", "resourceclaims", "default")
LEASES = Kind("coordination.k8s.io", "leases", "kube-node-lease")
CLAIMS = Kind("", "persistentvolumeclaims")
VOLUMES = Kind("", "persistentvolumes")
PODS = Kind("", "pods")
EVENTS = Kind("", "events")
DAEMONSETS = Kind("apps", "daemonsets")
DEPLOYMENTS = Kind("apps", "deployments")
NAMESPACES = Kind("", "namespaces")
CLUSTER_ROLES = Kind("rbac.authorization.k8s.io", "clusterroles")
SERVICE_ACCOUNTS = Kind("", "serviceaccounts")

SYSTEM_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")
"""The namespaces that an API server makes by itself."""
