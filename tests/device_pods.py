"""Pods that ask for devices, and a client of the pod resources API."""

import grpc
from google.protobuf.json_format import MessageToDict

from pluginwatcher.rpc.messages import podresources as api

RESOURCE = "example.com/fake"
CALLS = ("GetPreferredAllocation", "Allocate", "PreStartContainer")


def pod_of(*, name="pod", resource=RESOURCE, **counts):
    """Each keyword is a container, whose name says whether it is an init container or a sidecar."""
    spec = {"initContainers": [], "containers": []}
    for container, count in counts.items():
        item = {"name": container, "resources": {"limits": {"cpu": "10m", resource: count}}}
        item |= {"restartPolicy": "Always"} if container.startswith("sidecar") else {}
        is_init = container.startswith(("init", "sidecar"))
        spec["initContainers" if is_init else "containers"].append(item)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def healthy(count):
    return [(f"d{n}", "Healthy") for n in range(count)]


def allocation_calls(fake):
    """Each as its method and its request's values, with the IDs in order."""
    requests = ((c, c.request.get("container_requests", [c.request])[0]) for c in fake.calls)
    return [
        (call.method, *(sorted(v) if isinstance(v, list) else v for v in request.values()))
        for call, request in requests
        if call in CALLS
    ]


def ask(root, method, package="v1", **request):
    """The reply as a dict, or the status and its text."""
    reply = {
        "List": api.ListPodResourcesResponse,
        "Get": api.GetPodResourcesResponse,
        "GetAllocatableResources": api.AllocatableResourcesResponse,
    }[method]
    fresh = [("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"unix:{root}/pod-resources/kubelet.sock", fresh) as channel:
        call = channel.unary_unary(f"/{package}.PodResourcesLister/{method}")
        try:
            data = call(api.GetPodResourcesRequest(**request).SerializeToString(), timeout=30)
        except grpc.RpcError as error:
            return error.code().name, error.details()
    return MessageToDict(reply.FromString(data), preserving_proto_field_name=True)


def statuses_of_a_burst(root):
    with grpc.insecure_channel(f"unix:{root}/pod-resources/kubelet.sock") as channel:
        method = channel.unary_unary("/v1.PodResourcesLister/List")
        return {call.code().name for call in [method.future(b"") for _ in range(200)]}
