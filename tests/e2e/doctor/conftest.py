import itertools
import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.rig import Program
from tests.support import cli_json, rules_in

PODS = "/api/v1/namespaces/default/pods"
LISTENER = Path(__file__).parents[1] / "plugins/listener.py"
_serial = itertools.count()


@pytest.fixture
def doctor(node, cluster):
    """With no --root-dir or --node-name: both come from the running kubelet."""

    def run(*words, user="admin"):
        code, report = cli_json("doctor", "--kubeconfig", cluster.kubeconfig(user), *words)
        assert code == (2 if user == "nobody" else bool(rules_in(report, "error")))
        assert (report["root_dir"], report["node_name"]) == (str(node.root), node.name)
        return report

    return run


@pytest.fixture
def start(node, stack):
    """A fake in a process of its own. It has a registrar's flag if it is given one."""

    def run(kind, *words, root=None, prefix=(), flag=None, wait=True):
        code = f"import sys; sys.argv[1:] = sys.argv[{2 if flag else 1}:]\n"
        code += "from fakeplugin.cli import main; main()"
        flags = [f"--kubelet-registration-path={flag}"] if flag else []
        command = [sys.executable, "-c", code, *flags, kind, f"--root-dir={root or node.root}"]
        log = node.cluster.directory / f"fake-{next(_serial)}.log"
        program = Program([*prefix, *command, *words], log)
        stack.callback(program.process.wait)
        stack.callback(program.process.terminate)
        if wait:
            program.wait_for(lambda: "NotifyRegistrationStatus" in log.read_text())
        return program

    return run


@pytest.fixture
def listen(stack):
    def run(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        process = subprocess.Popen([sys.executable, LISTENER, path], stdout=subprocess.PIPE)
        stack.enter_context(process)
        stack.callback(path.unlink, missing_ok=True)
        stack.callback(process.kill)
        assert process.stdout.readline() == b"listening\n"
        return process

    return run


@pytest.fixture
def make_pod(cluster, node, stack):
    """A Pod object on the node. The kubelet has no runtime for it, so its status is ours to set."""
    cluster.http.post(
        "/api/v1/namespaces/default/serviceaccounts", json={"metadata": {"name": "default"}}
    )

    def make(name, *host_paths):
        volumes = [
            {"name": f"v{n}", "hostPath": {"path": str(p)}} for n, p in enumerate(host_paths)
        ]
        mounts = [{"name": each["name"], "mountPath": f"/{each['name']}"} for each in volumes]
        spec = {
            "nodeName": node.name,
            "automountServiceAccountToken": False,
            "volumes": volumes,
            "containers": [{"name": "main", "image": "x", "volumeMounts": mounts}],
        }
        stack.callback(cluster.delete, PODS, f"{name}?gracePeriodSeconds=0")
        return cluster.create(PODS, name, spec=spec)["metadata"]["uid"]

    return make
