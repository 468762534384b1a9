"""A whole node and its control plane, which start only inside `scripts/jail.sh --node`."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from tests.e2e.node.images import PAUSE, archive
from tests.e2e.rig import CSINODES, KUBELET_SETTINGS, NODES, Cluster, Program, require_jail

NAME = "real"
ADDRESS = "192.0.2.1"
_PROGRAMS = (
    *("kube-controller-manager", "kube-scheduler"),
    *("containerd", "containerd-shim-runc-v2", "ctr", "runc", "loopback", "busybox"),
)
_CONTROLLERS = (
    "daemonset,deployment,replicaset,garbagecollector,serviceaccount,root-ca-cert-publisher"
)
_SOCKET = "/run/containerd/containerd.sock"
_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
sandbox_image = "{pause}"
cni = {{bin_dir = "{cni}", conf_dir = "{cni}"}}
"""
# Nothing reaches this address, so a pod with network probes needs hostNetwork.
_ADDRESS_PLUGIN = """#!/bin/sh
cat >/dev/null
echo '{"cniVersion": "0.4.0", "interfaces": [{"name": "eth0", "sandbox": "pod"}],
    "ips": [{"version": "4", "interface": 0, "address": "192.0.2.2/24"}]}'
"""


def require_means():
    """Fail with the reason if this machine cannot run the node."""
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        raise AssertionError(f"{', '.join(missing)} must be on PATH: use `make e2e`.")
    if int(Path("/proc/self/uid_map").read_text().split()[2]) < 65536:
        raise AssertionError("The node needs 65536 ids, which only root's jail has.")


def ctr(*words, **options):
    command = ["ctr", f"--address={_SOCKET}", "--namespace=k8s.io", *words]
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 0, done.stderr


@contextmanager
def real_node(images):
    """Yields the cluster. Containers are left running, to end with the jail."""
    require_jail()
    if not os.statvfs("/sys").f_flag & os.ST_RDONLY:
        raise SystemExit("A container runtime may start only inside scripts/jail.sh --node.")
    os.umask(0o022)
    subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(audit=False)))
        here, kubeconfig = cluster.directory, f"--kubeconfig={cluster.kubeconfig()}"

        def start(name, *flags):
            program = Program([name, *flags], here / f"{name}.log")
            stack.callback(program.kill)
            return program

        shared = kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"
        start("kube-scheduler", *shared)
        start("kube-controller-manager", *shared, f"--controllers={_CONTROLLERS}")
        start("containerd", f"--config={_containerd_config(here)}").wait_for(Path(_SOCKET).exists)
        ctr("images", "import", "-", input=archive([PAUSE, *images]))
        identity = f"--hostname-override={NAME}", f"--node-ip={ADDRESS}"
        kubelet = start("kubelet", kubeconfig, f"--config={_kubelet_config(here)}", *identity)
        kubelet.wait_for(lambda: cluster.get(CSINODES, NAME) and _is_ready(cluster))
        yield cluster


def _is_ready(cluster):
    conditions = cluster.get(NODES, NAME)["status"]["conditions"]
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def _containerd_config(directory):
    (cni := directory / "cni").mkdir()
    (cni / "loopback").symlink_to(shutil.which("loopback"))
    (cni / "address").write_text(_ADDRESS_PLUGIN)
    (cni / "address").chmod(0o755)
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "address"}]}
    (cni / "pods.conflist").write_text(json.dumps(network))
    path = directory / "containerd.toml"
    path.write_text(_CONTAINERD.format(pause=PAUSE.reference, cni=cni))
    return path


def _kubelet_config(directory):
    settings = {
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "volumePluginDir": str(directory / "volume-plugins"),
        "resolvConf": "",
        "imageGCHighThresholdPercent": 100,
        "eventRecordQPS": 0,
        "kubeAPIQPS": 500,
    }
    path = directory / "kubelet.json"
    path.write_text(json.dumps(KUBELET_SETTINGS | settings))
    return path
