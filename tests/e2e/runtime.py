"""A container runtime that accepts pods and runs nothing. It keeps what the kubelet asked for."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, message_factory

POD_IP = "10.1.2.3"
FINISHES = "example.com/finishes:v1"
"""A container of this image exits 0 at once. Every other one keeps running."""

_CREATED, _RUNNING, _EXITED = 0, 1, 2


def _compile():
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{Path(__file__).parent}", "cri.proto"]
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run([*protoc, f"--descriptor_set_out={output.name}"], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(output.read()).file
    return message_factory.GetMessages(files)


def _common(config, id_, created_at):
    labels = {"labels": dict(config.labels), "annotations": dict(config.annotations)}
    return {"id": id_, "metadata": config.metadata, "created_at": created_at} | labels


def _selected(things, request):
    wanted = dict(request.filter.labels).items()
    return [thing for thing in list(things.values()) if wanted <= thing["labels"].items()]


class Runtime(grpc.GenericRpcHandler):
    def __init__(self):
        self.sandboxes = {}
        """The configuration of each pod's sandbox, by the pod's name."""
        self.created = {}
        """The configuration of each container, by "POD.CONTAINER", in the order of creation."""
        self.executed = set()
        """Each hook and exec probe that was run, as ("POD.CONTAINER", command)."""
        self._messages = _compile()
        self._pods, self._containers, self._owners, self._states = {}, {}, {}, {}

    def service(self, details):
        methods = {
            "RunPodSandbox": ("RunRequest", self._run, "Id"),
            "ListPodSandbox": ("SandboxesRequest", self._list_sandboxes, "Sandboxes"),
            "PodSandboxStatus": ("Id", self._sandbox_status, "SandboxStatusReply"),
            "CreateContainer": ("CreateRequest", self._create, "Id"),
            "StartContainer": ("Id", self._start, "Empty"),
            "ListContainers": ("ContainersRequest", self._list_containers, "Containers"),
            "ContainerStatus": ("Id", self._container_status, "ContainerStatusReply"),
            "ExecSync": ("ExecRequest", self._exec, "Empty"),
            "ImageStatus": (
                "Empty",
                lambda _: {"image": {"id": "x", "size": 1}},
                "ImageStatusReply",
            ),
        }
        if not (method := methods.get(details.method.rpartition("/")[2])):
            return None
        request, answer, reply = method
        return grpc.unary_unary_rpc_method_handler(
            lambda asked, _: self._messages[f"cri.{reply}"](**answer(asked)).SerializeToString(),
            request_deserializer=self._messages[f"cri.{request}"].FromString,
        )

    def _run(self, request):
        name = request.config.labels["io.kubernetes.pod.name"]
        self.sandboxes[name] = request.config
        self._pods[name] = _common(request.config, name, time.time_ns())
        return {"id": name}

    def _list_sandboxes(self, request):
        return {"items": _selected(self._pods, request)}

    def _sandbox_status(self, request):
        options = self.sandboxes[request.id].linux.security.namespaces
        ip = "" if options.network else POD_IP
        more = {"network": {"ip": ip}, "linux": {"namespaces": {"options": options}}}
        return {"status": self._pods[request.id] | more}

    def _create(self, request):
        config = request.config
        id_ = f"{request.sandbox_id}.{config.labels['io.kubernetes.container.name']}"
        self._owners[id_], self._states[id_], self.created[id_] = (
            request.sandbox_id,
            _CREATED,
            config,
        )
        self._containers[id_] = _common(config, id_, time.time_ns()) | {"image": config.image}
        return {"id": id_}

    def _start(self, request):
        finishes = FINISHES.encode() in self.created[request.id].image
        self._states[request.id] = _EXITED if finishes else _RUNNING
        return {}

    def _list_containers(self, request):
        return {
            "items": [
                each | {"sandbox_id": self._owners[each["id"]], "state": self._states[each["id"]]}
                for each in _selected(self._containers, request)
            ]
        }

    def _container_status(self, request):
        container, state = self._containers[request.id], self._states[request.id]
        times = dict.fromkeys(("started_at", "finished_at")[:state], container["created_at"])
        return {"status": container | times | {"state": state, "image_ref": "x"}}

    def _exec(self, request):
        self.executed.add((request.id, tuple(request.command)))
        return {}
