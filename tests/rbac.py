"""Short ways to write accounts, roles and bindings."""

import json
import socket
from contextlib import asynccontextmanager
from functools import partial

import httpx2 as httpx

from pluginwatcher.apiserver.authorization import Caller
from pluginwatcher.apiserver.embedded import EmbeddedServer
from pluginwatcher.apiserver.http import serving
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents
from pluginwatcher.manifest.rights import rights_of
from pluginwatcher.model.rbac import GROUP
from pluginwatcher.model.release import DEFAULT


def named(kind, name, namespace="", api_version=f"{GROUP}/v1", **fields):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    metadata |= {"labels": fields.pop("labels")} if "labels" in fields else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def account(name="node", namespace="ns"):
    return named("ServiceAccount", name, namespace, "v1")


def rule(verbs, resources, group="", **fields):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **fields}


def role(*rules, name="r", namespace="", **fields):
    return named("Role" if namespace else "ClusterRole", name, namespace, rules=rules, **fields)


def subject(name="node", namespace="ns", kind="ServiceAccount"):
    is_scoped = kind == "ServiceAccount" and namespace
    return {"kind": kind, "name": name} | ({"namespace": namespace} if is_scoped else {})


def binding(*subjects, to="ClusterRole/r", name="b", namespace=""):
    kind, role_name = to.split("/")
    return named(
        "RoleBinding" if namespace else "ClusterRoleBinding",
        name,
        namespace,
        roleRef={"apiGroup": GROUP, "kind": kind, "name": role_name},
        subjects=subjects or [subject()],
    )


def documents(*objects):
    """Each object takes two lines, the first of which is the separator."""
    return "".join(f"---\n{json.dumps(each)}\n" for each in objects)


def rights(*objects, runs_as="node", namespace="ns"):
    """The rights of a pod, which is the last document of the file f."""
    spec = {"containers": [{"name": "c", "image": "i"}], "serviceAccountName": runs_as}
    text = documents(*objects, named("Pod", "p", namespace, "v1", spec=spec))
    manifests = Manifests.of(parse_documents(text, "f"))
    return rights_of(manifests.choose("p"), manifests)


@asynccontextmanager
async def client_with(given, release=DEFAULT):
    """A client of a new embedded server, which has these rights there."""
    server = EmbeddedServer(release, "node-1", lambda _: None)
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/secret"
    async with (
        serving(listener, "secret", partial(server.serve, caller=Caller(given))),
        httpx.AsyncClient(base_url=url, trust_env=False) as http,
    ):
        yield http
