"""`run` and `check` on a Node that a kubelet has written, with a server that logs each request."""

import itertools
import socket

import pytest

from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.model.objects import merged
from tests.kube.servers import ApiServer, Reply, status
from tests.kube.test_holders import HERE, PUBLISHER_OF_0_1_0, STOPPED, lease, with_publisher
from tests.support import Service, cli, until

NODE = "/api/v1/nodes/n"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/n"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
SHORT = {"spec": {"leaseDurationSeconds": 1}}


@pytest.fixture
def objects():
    """What the server answers, by path. It takes no write."""
    [write] = STOPPED["metadata"]["managedFields"]
    metadata = {
        "name": "n",
        "uid": "u",
        "resourceVersion": "1",
        "annotations": {NODE_ID: '{"ids.example.com":"n"}'},
        "managedFields": [write | {"fieldsV1": {"f:status": {"f:capacity": {"f:a.io/gpu": {}}}}}],
    }
    return {
        NODE: STOPPED | {"metadata": metadata},
        LEASE: merged(lease(), SHORT),
        "/apis/storage.k8s.io/v1/csinodes/n": {"spec": {"drivers": [{"name": "csi.example.com"}]}},
        "/apis/resource.k8s.io": {"versions": [{"version": "v1"}]},
        "/apis/resource.k8s.io/v1": {"resources": [{"name": "resourceslices"}]},
        SLICES: {"items": [{"metadata": {"name": "n-gpus"}}]},
        REVIEWS: {"status": {"allowed": True}},
    }


@pytest.fixture
def server(objects):
    def answer(seen):
        found = objects.get(seen.path) or status(404)
        found = found() if callable(found) else found
        return found if isinstance(found, Reply) else Reply(body=found)

    with ApiServer() as running:
        running.answer = answer
        yield running


@pytest.fixture
def flags(server, tmp_path):
    return [f"--kubeconfig={server.kubeconfig(tmp_path)}", "--node-name=n"]


def writes(server):
    return [each for each in server.seen if each.method != "GET" and each.path != REVIEWS]


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_silent_kubelets_node_is_refused_at_once(server, objects, flags, root, command):
    objects[LEASE] = merged(lease(), {"spec": {"leaseDurationSeconds": 3600}})
    done = cli(command, *flags, *(["--root-dir", root] if command == "run" else ["--", "true"]))
    assert (done.returncode, writes(server)) == (2, [])
    assert "--node-name" in done.stderr and "run --take-over" in done.stderr


def test_a_take_over_says_what_it_erases_before_it_writes(server, flags, root):
    with Service("run", "--root-dir", root, "--take-over", *flags) as service:
        warning = until(lambda: service.lines)[0]
        assert writes(server) == []
        until(lambda: writes(server))
    names = ("csi.example.com", NODE_ID, "ids.example.com", "a.io/gpu", "n-gpus")
    assert [each for each in names if each not in warning] == []


def test_a_take_over_needs_no_right_to_list_slices(server, objects, flags, root):
    objects[SLICES] = status(403)
    with Service("run", "--root-dir", root, "--take-over", *flags) as service:
        until(lambda: writes(server))
    assert "ResourceSlices (all of them" in service.lines[0]


def test_a_living_kubelet_is_not_taken_over(server, objects, flags, root):
    times = itertools.count()
    objects[LEASE] = lambda: lease(str(next(times)))
    done = cli("run", "--root-dir", root, "--take-over", *flags)
    assert (done.returncode, writes(server)) == (2, [])
    assert "a live kubelet owns the Node" in done.stderr


def test_a_daemon_goes_on_with_the_node_that_0_1_0_took_over(server, objects, flags, root):
    publisher = PUBLISHER_OF_0_1_0.replace(HERE, f"{socket.gethostname()}:{root.resolve()}")
    objects[NODE] = with_publisher(publisher, objects[NODE])
    with Service("run", "--root-dir", root, *flags) as service:
        assert until(lambda: writes(server))[0].path == f"{NODE}/status"
    assert '"watching"' in service.lines[0]


def test_only_run_with_an_api_server_takes_over(root):
    done = cli("run", "--root-dir", root, "--take-over")
    assert (done.returncode, "needs an API server" in done.stderr) == (2, True)
    done = cli("check", "--take-over", "--", "true")
    assert (done.returncode, "No such option" in done.stderr) == (2, True)
