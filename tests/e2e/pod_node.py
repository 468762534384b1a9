"""A real kubelet that can start pods, on a runtime of the test's own."""

import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.e2e.rig import NODES, RealKubelet

PODS = "/api/v1/namespaces/default/pods"
HOST_IP = "192.0.2.1"
_ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"


@contextmanager
def kubelet_for_pods(cluster, runtime, **settings):
    """Afterwards, the pods of the default namespace are gone, and so are their directories."""
    with ExitStack() as stack:
        stack.callback(_remove_pod_directories)
        stack.callback(cluster.http.delete, PODS, params={"gracePeriodSeconds": 0})
        stack.enter_context(closing(RealKubelet(cluster, runtime=runtime, **settings)))
        # The jail has only loopback, which a kubelet will not take for its node's address.
        addresses = [{"type": "InternalIP", "address": HOST_IP}]
        cluster.patch(NODES, f"{RealKubelet.name}/status", {"status": {"addresses": addresses}})
        if not cluster.get(_ACCOUNTS, "default"):
            cluster.create(_ACCOUNTS, "default")
        yield


def _remove_pod_directories():
    directory = RealKubelet.root / "pods"
    for line in reversed(Path("/proc/self/mounts").read_text().splitlines()):
        if (point := line.split()[1]).startswith(f"{directory}/"):
            subprocess.run(["umount", "--lazy", point], check=True)
    shutil.rmtree(directory)
