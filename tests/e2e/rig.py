"""A real etcd, API server and kubelet, which start only inside scripts/jail.sh."""

import json
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import httpx2 as httpx

from pluginwatcher.host.sockets import knock
from pluginwatcher.model.release import RELEASES
from tests.support import until

API_SERVER = os.environ.get("KUBE_APISERVER") or "kube-apiserver"
SERVER = "https://127.0.0.1:6443"
NODES = "/api/v1/nodes"
CSINODES = "/apis/storage.k8s.io/v1/csinodes"
CSIDRIVERS = "/apis/storage.k8s.io/v1/csidrivers"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
NODE_IDENTITIES = (
    *("real", "watcher", "restricted", "poller"),
    *(f"{kind}-{version}" for kind in ("real", "ours") for version in RELEASES),
)
KUBELET_SETTINGS = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "enforceNodeAllocatable": [],
    "address": "127.0.0.1",
    "authentication": {"webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "nodeStatusUpdateFrequency": "1s",
    "evictionHard": {"memory.available": "1Mi"},
}


def require_jail():
    is_jailed = (
        b"jail.sh\0--inside" in Path("/proc/1/cmdline").read_bytes()
        and os.statvfs("/proc/sys").f_flag & os.ST_RDONLY
    )
    if not is_jailed:
        raise SystemExit("A kubelet may start only inside scripts/jail.sh: use `make e2e`.")
    if missing := [
        n for n in ("etcd", "kube-apiserver", "kubelet", "kubectl") if not shutil.which(n)
    ]:
        raise SystemExit(f"{', '.join(missing)} must be on PATH: use `make e2e`.")


class Exited(AssertionError):
    """A program ended before it was ready. The message is the end of its log."""


class Program:
    def __init__(self, words, log):
        with log.open("ab") as output:
            self.process = subprocess.Popen(words, stdout=output, stderr=output, cwd="/")
        self._log = log

    def wait_for(self, is_ready):
        def probe():
            if self.process.poll() is not None:
                raise Exited(self._log.read_text()[-3000:])
            return is_ready()

        until(probe, timeout=120)

    def kill(self):
        self.process.kill()
        self.process.wait()


class Cluster:
    """etcd and an API server with RBAC, the Node authorizer and NodeRestriction."""

    def __init__(self, audit=True):
        require_jail()
        self._audit = audit
        self.directory = Path("/var/lib/rig")
        self.directory.mkdir()
        users = {"admin": "system:masters", "nobody": "none"}
        users |= {f"system:node:{name}": "system:nodes" for name in NODE_IDENTITIES}
        rows = [f"{self.token(user)},{user},{user},{group}\n" for user, group in users.items()]
        (self.directory / "tokens.csv").write_text("".join(rows))
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["ResponseStarted", "ResponseComplete"],
        }
        rules = [{"level": "None", "users": ["system:apiserver"]}, {"level": "Metadata"}]
        (self.directory / "audit.json").write_text(json.dumps(policy | {"rules": rules}))
        subprocess.run(
            ["openssl", "genrsa", "-out", self.directory / "sa.key", "2048"],
            check=True,
            capture_output=True,
        )
        self.http = httpx.Client(
            base_url=SERVER,
            verify=False,
            trust_env=False,
            timeout=30,
            headers={"Authorization": f"Bearer {self.token('admin')}"},
        )
        client, peer = "http://127.0.0.1:2379", "http://127.0.0.1:2380"
        self._etcd = Program(
            [
                *("etcd", f"--data-dir={self.directory}/etcd", f"--listen-peer-urls={peer}"),
                *(f"--listen-client-urls={client}", f"--advertise-client-urls={client}"),
            ],
            self.directory / "etcd.log",
        )
        self.start_api_server()

    @staticmethod
    def token(user):
        return f"secret-{user.replace(':', '-')}-token"

    def restart_api_server(self, *more_flags, unready=None):
        self.api_server.kill()
        self.start_api_server(*more_flags, unready=unready)

    def start_api_server(self, *more_flags, unready=None):
        here = self.directory
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "cert-dir": here / "certs",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "token-auth-file": here / "tokens.csv",
            "service-account-key-file": here / "sa.key",
            "service-account-signing-key-file": here / "sa.key",
            "service-account-issuer": SERVER,
            "service-cluster-ip-range": "10.0.0.0/24",
            "allow-privileged": "true",
            "authorization-mode": "Node,RBAC",
            "enable-admission-plugins": "NodeRestriction",
            # It would add a taint that no controller is here to remove.
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        if self._audit:
            flags |= {
                "audit-policy-file": here / "audit.json",
                "audit-log-path": here / "audit.log",
            }
        words = [API_SERVER, *(f"--{name}={value}" for name, value in flags.items())]
        self.api_server = Program([*words, *more_flags], here / "apiserver.log")
        self.api_server.wait_for(lambda: self._is_ready({"exclude": unready} if unready else {}))

    def _is_ready(self, params):
        with suppress(httpx.HTTPError):
            namespace = self.http.get("/api/v1/namespaces/kube-node-lease")
            return self.http.get("/readyz", params=params).is_success and namespace.is_success

    def close(self):
        self.http.close()
        self.api_server.kill()
        self._etcd.kill()
        shutil.rmtree(self.directory, ignore_errors=True)  # the benchmark starts several in turn

    def kubeconfig(self, user="admin", credentials=None, **cluster):
        path = self.directory / f"{time.monotonic_ns()}.kubeconfig"
        trust = {"certificate-authority": str(self.directory / "certs/apiserver.crt")}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "rig",
            "contexts": [{"name": "rig", "context": {"cluster": "rig", "user": "rig"}}],
            "clusters": [{"name": "rig", "cluster": cluster or {"server": SERVER, **trust}}],
            "users": [{"name": "rig", "user": credentials or {"token": self.token(user)}}],
        }
        path.write_text(json.dumps(config))
        return path

    def get(self, collection, name=""):
        reply = self.http.get(f"{collection}/{name}")
        return None if reply.status_code == 404 else _checked(reply)

    def create(self, collection, name, **fields):
        metadata = fields.pop("metadata", {}) | {"name": name}
        return _checked(self.http.post(collection, json={"metadata": metadata, **fields}))

    def patch(self, collection, name, patch):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _checked(self.http.patch(f"{collection}/{name}", json=patch, headers=headers))

    def delete(self, collection, name):
        assert self.http.delete(f"{collection}/{name}").status_code in (200, 404)

    def delete_node(self, name):
        """Delete a Node and all that belongs to it, so that no later test sees any of it."""
        for collection in (CSINODES, NODES, LEASES):
            self.delete(collection, name)
        reply = self.http.delete(SLICES, params={"fieldSelector": f"spec.nodeName={name}"})
        assert reply.status_code in (200, 404), reply.text

    def kubectl(self, *words, may_fail=False, **options):
        command = [
            "kubectl",
            "--kubeconfig",
            self.kubeconfig(),
            "--cache-dir",
            self.directory / "cache",
            *words,
        ]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert may_fail or done.returncode == 0, done.stderr
        return done

    @contextmanager
    def policy(self, resource, allowed, path, probe):
        """While inside, admission refuses what fails the CEL expression.

        `probe` is such a patch to the object at `path`. It shows when the server has caught up.
        """

        def is_refused():
            headers = {"Content-Type": "application/merge-patch+json"}
            reply = self.http.patch(f"{path}?dryRun=All", json=probe, headers=headers)
            return reply.is_error and name in reply.text

        policies = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
        bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
        name = f"policy-{time.monotonic_ns()}"
        rule = {key: ["*"] for key in ("apiGroups", "apiVersions", "operations")}
        spec = {
            "matchConstraints": {"resourceRules": [rule | {"resources": [resource]}]},
            "validations": [{"expression": allowed, "message": "not that one"}],
        }
        self.create(policies, name, spec=spec)
        self.create(bindings, name, spec={"policyName": name, "validationActions": ["Deny"]})
        try:
            until(is_refused)
            yield
        finally:
            self.delete(bindings, name)
            self.delete(policies, name)
            until(is_refused, expected=False)

    def history(self, collection, since):
        """Each state that an object has had, from the given one to the present one."""
        name = since["metadata"]["name"]
        first, last = (
            o["metadata"]["resourceVersion"] for o in (since, self.get(collection, name))
        )
        params = {"watch": "1", "fieldSelector": f"metadata.name={name}", "resourceVersion": first}
        states = [since]
        with self.http.stream("GET", collection, params=params) as stream:
            lines = stream.iter_lines()
            while states[-1]["metadata"]["resourceVersion"] != last:
                states.append(json.loads(next(lines))["object"])
            lines.close()
        return states

    def add_slice(self, node, driver="d.example.com", slices=SLICES):
        """Publish a ResourceSlice, and return a function that tells whether it is still there."""
        spec = {"driver": driver, "nodeName": node, "pool": {"name": "p", "resourceSliceCount": 1}}
        spec["devices"] = [{"name": "d"} | ({"basic": {}} if "v1beta1" in slices else {})]
        name = f"{node}-{time.monotonic_ns()}"
        self.create(slices, name, spec=spec)
        return lambda: bool(self.get(slices, name))

    def requests(self):
        """The requests of pluginwatcher so far, from the audit log, as (verb, URI)."""
        records = map(json.loads, (self.directory / "audit.log").read_text().split("\n")[:-1])
        return [
            (r["verb"], r["requestURI"]) for r in records if r.get("userAgent") == "pluginwatcher"
        ]


def _checked(reply):
    assert reply.is_success, reply.text
    return reply.json()


def _message(*fields):
    """Protobuf from (number, value) pairs, for the few replies that a container runtime owes."""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    def encode(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        return varint(number << 3 | 2) + varint(len(value)) + value

    return b"".join(encode(*field) for field in fields)


class _EmptyRuntime(grpc.GenericRpcHandler):
    def service(self, details):
        usage = _message(
            (1, time.time_ns()),
            (2, _message((1, b"/var/lib"))),
            (3, _message((1, 1))),
            (4, _message((1, 1))),
        )
        conditions = [
            (1, _message((1, name), (2, 1))) for name in (b"RuntimeReady", b"NetworkReady")
        ]
        replies = {
            "Version": _message((1, b"0.1.0"), (2, b"empty"), (3, b"1.0.0"), (4, b"v1")),
            "Status": _message((1, _message(*conditions))),
            "ImageFsInfo": _message((1, usage), (2, usage)),
        }
        method = details.method.rpartition("/")[2]
        if method in replies or method.startswith("List") or method == "UpdateRuntimeConfig":
            return grpc.unary_unary_rpc_method_handler(lambda *_: replies.get(method, b""))
        return None


class RealKubelet:
    root = Path("/var/lib/kubelet")
    name = "real"
    command = ("kubelet",)

    def __init__(self, cluster, user="system:node:real", runtime=None):
        """`runtime` is a gRPC handler that is asked before the empty runtime is."""
        require_jail()
        self._cluster, self._user = cluster, user
        self._stack = ExitStack()
        handlers = [runtime, _EmptyRuntime()] if runtime else [_EmptyRuntime()]
        runtime = grpc.server(self._stack.enter_context(ThreadPoolExecutor(4)), handlers)
        runtime.add_insecure_port(f"unix:/run/{self.name}.sock")
        runtime.start()
        self._stack.callback(lambda: runtime.stop(0).wait())
        self._config = cluster.directory / f"{self.name}.json"
        endpoint = {"containerRuntimeEndpoint": f"unix:///run/{self.name}.sock"}
        self._config.write_text(json.dumps(KUBELET_SETTINGS | endpoint))
        self.start()

    def start(self, *flags):
        words = [
            *(*self.command, f"--config={self._config}", f"--hostname-override={self.name}"),
            *(
                f"--kubeconfig={self._cluster.kubeconfig(self._user)}",
                "--node-ip=127.0.0.1",
                *flags,
            ),
        ]
        self._program = Program(words, self._cluster.directory / f"{self.name}.log")
        self.pid = self._program.process.pid
        self._program.wait_for(
            lambda: knock(str(self.root / "device-plugins/kubelet.sock")).reach == "listening"
        )
        self._program.wait_for(lambda: self._cluster.get(CSINODES, self.name))

    def kill(self):
        self._program.kill()

    def close(self):
        self.kill()
        self._stack.close()
        self._cluster.delete_node(self.name)
        for name in ("plugins_registry", "old_registry", "plugins", "device-plugins"):
            shutil.rmtree(self.root / name, ignore_errors=True)
