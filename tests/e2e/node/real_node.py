"""A whole node and its control plane, which start only inside `scripts/jail.sh --node`."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from pluginwatcher.host.sockets import knock
from tests.e2e.node.images import PAUSE, archive
from tests.e2e.rig import CSINODES, KUBELET_SETTINGS, NODES, Cluster, Program, require_jail
from tests.support import until

NAME = "real"
ADDRESS = "192.0.2.1"
ROOT = Path("/var/lib/kubelet")
_PROGRAMS = (
    *("kube-controller-manager", "kube-scheduler"),
    *("containerd", "containerd-shim-runc-v2", "ctr", "runc", "loopback", "busybox"),
)
_CONTROLLERS = (
    "daemonset,deployment,replicaset,garbagecollector,serviceaccount,root-ca-cert-publisher,"
    "persistentvolume-binder,attachdetach"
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
    return done.stdout


def mount_points():
    """The mounts below the kubelet's root, oldest first."""
    paths = (line.split()[4] for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return [path for path in paths if path.startswith(f"{ROOT}/")]


class Node:
    def __init__(self, cluster):
        self.cluster = cluster
        self.kubelet_log = cluster.directory / "kubelet.log"
        self._kubelet = self._runtime = self._node_controller = None

    def start_runtime(self):
        here = self.cluster.directory
        words = ["containerd", f"--config={here / 'containerd.toml'}"]
        self._runtime = Program(words, here / "containerd.log")
        self._runtime.wait_for(lambda: knock(_SOCKET).reach == "listening")

    def stop_runtime(self):
        """The containers go on."""
        if self._runtime:
            self._runtime.kill()

    def start_node_controller(self):
        """It soon calls a silent node unreachable, so it would misjudge one on a busy machine."""
        flags = "--controllers=nodelifecycle", "--node-monitor-period=1s"
        flags += "--node-monitor-grace-period=3s", *_control_plane_flags(self.cluster)
        log = self.cluster.directory / "node-controller.log"
        self._node_controller = Program(["kube-controller-manager", *flags], log)

    def stop_node_controller(self):
        if self._node_controller:
            self._node_controller.kill()

    def start_kubelet(self):
        cluster, socket = self.cluster, ROOT / "device-plugins/kubelet.sock"
        files = (
            f"--kubeconfig={cluster.kubeconfig()}",
            f"--config={_kubelet_config(cluster.directory)}",
        )
        identity = f"--hostname-override={NAME}", f"--node-ip={ADDRESS}"
        self._kubelet = Program(["kubelet", *files, *identity], self.kubelet_log)
        self._kubelet.wait_for(lambda: knock(str(socket)).reach == "listening")
        self._kubelet.wait_for(lambda: cluster.get(CSINODES, NAME) and _is_ready(cluster))

    def stop_kubelet(self):
        if self._kubelet:
            self._kubelet.kill()

    def power_off(self):
        """Leave what a reboot would: the files, but no kubelet, no container and no mount."""
        self.stop_kubelet()
        until(lambda: not _kill_containers(), timeout=120)
        while mounts := mount_points():
            subprocess.run(["umount", "--no-canonicalize", "--lazy", mounts[-1]], check=True)


def _kill_containers():
    """Returns whether this node's containerd had any that were running."""
    tasks = [line.split() for line in ctr("tasks", "list", text=True).splitlines()]
    pids = [int(pid) for _, pid, status in tasks if status == "RUNNING"]
    for pid in filter(None, pids):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return bool(pids)


@contextmanager
def real_node(images):
    """Yields the Node. Containers are left running, to end with the jail."""
    require_jail()
    if not os.statvfs("/sys").f_flag & os.ST_RDONLY:
        raise SystemExit("A container runtime may start only inside scripts/jail.sh --node.")
    os.umask(0o022)
    subprocess.run(["ip", "address", "add", ADDRESS, "dev", "lo"], check=True)
    # The API server finds the kubelet, and the pull of a missing image is refused with no look-up.
    with Path("/etc/hosts").open("a") as hosts:  # in the jail's overlay
        hosts.write(f"\n127.0.0.1 {NAME} example.com\n")
    with ExitStack() as stack:
        cluster = stack.enter_context(closing(Cluster(audit=False)))
        here = cluster.directory

        def start(name, *flags):
            program = Program([name, *flags], here / f"{name}.log")
            stack.callback(program.kill)

        shared = _control_plane_flags(cluster)
        start("kube-scheduler", *shared)
        start(
            "kube-controller-manager",
            *shared,
            f"--controllers={_CONTROLLERS}",
            "--pvclaimbinder-sync-period=2s",
            f"--root-ca-file={here / 'certs/apiserver.crt'}",
        )
        node = Node(cluster)
        for stop in (node.stop_runtime, node.stop_kubelet, node.stop_node_controller):
            stack.callback(stop)
        _configure_containerd(here)
        node.start_runtime()
        ctr("images", "import", "-", input=archive([PAUSE, *images]))
        node.start_kubelet()
        yield node


def _control_plane_flags(cluster):
    kubeconfig = f"--kubeconfig={cluster.kubeconfig()}"
    return kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500"


def _is_ready(cluster):
    conditions = cluster.get(NODES, NAME)["status"]["conditions"]
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def _configure_containerd(directory):
    (cni := directory / "cni").mkdir()
    (cni / "loopback").symlink_to(shutil.which("loopback"))
    (cni / "address").write_text(_ADDRESS_PLUGIN)
    (cni / "address").chmod(0o755)
    network = {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "address"}]}
    (cni / "pods.conflist").write_text(json.dumps(network))
    (directory / "containerd.toml").write_text(_CONTAINERD.format(pause=PAUSE.reference, cni=cni))


def _kubelet_config(directory):
    settings = {
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "volumePluginDir": str(directory / "volume-plugins"),
        "resolvConf": "",
        "authentication": {"webhook": {"enabled": False}, "anonymous": {"enabled": True}},
        "imageGCHighThresholdPercent": 100,
        "eventRecordQPS": 0,
        "kubeAPIQPS": 500,
        "maxPods": 250,
    }
    path = directory / "kubelet.json"
    path.write_text(json.dumps(KUBELET_SETTINGS | settings))
    return path
