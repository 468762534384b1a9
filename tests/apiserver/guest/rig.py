"""Runs `check --kubeconfig` on a server, and plays the others who write to that server."""

import asyncio
import itertools
import json
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2 as httpx

from fakeplugin import FakePlugin
from pluginwatcher.apiserver.guest.cluster import cluster_of
from pluginwatcher.kube import kinds
from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.model.objects import at
from pluginwatcher.sandbox.sandbox import Sandbox
from tests.api_requests import LEASES, MAPS, slice_
from tests.checking import fake_command
from tests.support import PLUGINWATCHER, cli, until

NODES = "/api/v1/nodes"
NAMESPACES = "/api/v1/namespaces"
CSINODES = "/apis/storage.k8s.io/v1/csinodes"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
CSI = "fake.csi.example.com"
MERGE, APPLY = "application/merge-patch+json", "application/apply-patch+yaml"
THEIRS = {"name": "theirs", "nodeID": "t", "topologyKeys": None}

_serial = itertools.count()
_WRITER = """
import json, os, sys, urllib.error, urllib.request
server = json.load(open(os.environ["KUBECONFIG"]))["clusters"][0]["cluster"]["server"]
for code, method, path, body, *media in json.load(open(sys.argv[1])):
    headers = {"Content-Type": media[0] if media else "application/json"}
    data = json.dumps(body).encode()
    request = urllib.request.Request(server + path, data, headers, method=method)
    try:
        answer = urllib.request.urlopen(request)
    except urllib.error.HTTPError as error:
        answer = error
    assert answer.status == code, (method, path, answer.status, answer.read())
os.execv(sys.argv[2], sys.argv[2:])
"""


@dataclass
class Server:
    """An API server as somebody else uses it."""

    http: httpx.Client
    kubeconfig: Path

    def get(self, collection, name):
        reply = self.http.get(f"{collection}/{name}")
        return None if reply.status_code == 404 else _checked(reply)

    def create(self, collection, name, metadata=None, **fields):
        body = fields | {"metadata": {**(metadata or {}), "name": name}}
        return _checked(self.http.post(collection, json=body))

    def patch(self, collection, name, **patch):
        headers = {"Content-Type": MERGE}
        return _checked(self.http.patch(f"{collection}/{name}", json=patch, headers=headers))

    def items(self, collection):
        return _checked(self.http.get(collection))["items"]

    def delete(self, collection, name):
        _checked(self.http.delete(f"{collection}/{name}"))


def _checked(reply):
    assert reply.is_success, reply.text
    return reply.json()


def essence(found):
    """The objects and fields that a check must leave as they were."""
    kept = ("uid", "labels", "annotations", "ownerReferences")
    metadata = {key: value for key in kept if (value := found["metadata"].get(key))}
    parts = {part: {k: v for k, v in at(found, part).items() if v} for part in ("spec", "status")}
    return metadata, parts


class Guest:
    """Runs `check` on a Node name of its own."""

    def __init__(self, server, folder, stack):
        self.server, self.name = server, f"guest{next(_serial)}x"
        self._folder, self._stack = folder, stack
        self.flags = [f"--kubeconfig={server.kubeconfig}", f"--node-name={self.name}"]
        self._gate = folder / "gate"

    def plugin(self, *requests, fake="csi --topology=a.io/z=z"):
        """A plugin that first sends these: the expected status, method, path, body and media."""
        file = self._folder / f"requests{next(_serial)}"
        file.write_text(json.dumps(requests))
        return ["--", sys.executable, "-c", _WRITER, file, *fake_command(fake)]

    def check(self, *words, only="registration"):
        done = cli("check", "--format=json", "--settle=0", f"--only={only}", *self.flags, *words)
        assert done.returncode == 0, done.stderr + done.stdout
        return json.loads(done.stdout)

    def start(self, *words, only="registration"):
        """Returns once the plugin is registered. The check goes on when `finish` is called."""
        waiting = self._folder / "waiting"
        then = f"sh -c 'touch {waiting}; until test -e {self._gate}; do sleep 0.05; done'"
        flags = ["--format=json", "--settle=0", f"--only={only},then", f"--then={then}"]
        self.process = subprocess.Popen(
            [*PLUGINWATCHER, "check", *flags, "--timeout=100", *self.flags, *words],
            stdout=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(self.process)
        self._stack.callback(self.process.kill)
        self._stack.callback(self._gate.touch)
        until(lambda: waiting.exists() or self.process.poll() is not None, timeout=60)
        assert self.process.poll() is None, self.process.stdout.read()

    def finish(self):
        self._gate.touch()
        output, _ = self.process.communicate(timeout=100)
        assert self.process.returncode == 0, output
        return json.loads(output)

    def kill(self):
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()

    def node(self):
        return self.server.get(NODES, self.name)

    def csinode(self):
        return self.server.get(CSINODES, self.name)

    def wait_for_driver(self):
        until(lambda: CSI in str(at(self.csinode(), "spec")) and CSI in str(self.node()))

    def slice(self, name, **metadata):
        return slice_(f"{self.name}-{name}", metadata, nodeName=self.name)

    def add_slice(self, name="theirs", **metadata):
        return _checked(self.server.http.post(SLICES, json=self.slice(name, **metadata)))

    def objects(self):
        return [
            (collection, each["metadata"]["name"])
            for collection in (NODES, CSINODES, SLICES, CLAIMS, LEASES, MAPS)
            for each in self.server.items(collection)
            if self.name in each["metadata"]["name"]
        ]

    def remains(self):
        found = (f"{collection.rpartition('/')[2]}/{name}" for collection, name in self.objects())
        return sorted(each.replace(self.name, "N") for each in found)

    def cluster(self):
        """The server as `check` holds it, but in this process."""
        return cluster_of(self.server.kubeconfig, self.name, print, needs_no_slices=False)

    @asynccontextmanager
    async def sandbox(self, cluster, version):
        """A sandbox whose CSI driver has been written to the server."""
        async with Sandbox(cluster=cluster, node_name=self.name, kubelet_version=version) as box:
            with FakePlugin("csi", box.layout.root, topology={"a.io/z": "z"}):
                assert await box.until(lambda: box.kubelet.state.drivers, 30, polls=True)
                await box.api.list(kinds.NODES)
                await asyncio.to_thread(self.wait_for_driver)
                yield box

    def lend(self):
        """A Node and a CSINode that were made by hand."""
        metadata = {
            "labels": {"kubernetes.io/hostname": "other", "old": "1", "doomed": "1"},
            "annotations": {NODE_ID: '{"theirs": "t"}'},
        }
        status = {part: {"a.io/dongle": "4"} for part in ("capacity", "allocatable")}
        return (
            self.server.create(NODES, self.name, metadata, status=status),
            self.server.create(CSINODES, self.name, spec={"drivers": [THEIRS]}),
        )

    def creations(self):
        """Requests that create something, in each of the ways there are."""
        name = self.name
        applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"{name}-apply"}}
        return [
            (201, "POST", SLICES, self.slice("its")),
            (201, "POST", MAPS, {"metadata": {"name": f"{name}-empty"}}),
            (201, "PUT", f"{LEASES}/{name}", {"metadata": {"name": name}, "spec": {}}),
            (200, "PATCH", f"{LEASES}/{name}", {"spec": {"holderIdentity": "me"}}, MERGE),
            *(
                (code, "PATCH", f"{MAPS}/{name}-apply?fieldManager=p", applied | data, APPLY)
                for code, data in [(201, {"data": {"a": "1"}}), (200, {"data": {"a": "2"}})]
            ),
        ]

    def changes(self):
        """Requests that change the Node."""
        path, head = f"{NODES}/{self.name}", {"apiVersion": "v1", "kind": "Node"}
        taint = {"key": "its", "effect": "NoSchedule"}
        applied = (head | {"metadata": {"name": self.name, "labels": {"ssa": v}}} for v in "12")
        return [
            (200, "PATCH", path, {"metadata": {"labels": {"its": "1", "old": "2"}}}, MERGE),
            (200, "PATCH", path, {"spec": {"taints": [taint]}}, MERGE),
            (200, "PATCH", f"{path}/status", {"status": {"capacity": {"a.io/its": "1"}}}, MERGE),
            *((200, "PATCH", f"{path}?fieldManager=p", each, APPLY) for each in applied),
        ]
