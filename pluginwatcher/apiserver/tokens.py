"""Asks a real API server for a ServiceAccount's token, as a kubelet does for a pod."""

from dataclasses import replace

from pluginwatcher.kube.client import Writer
from pluginwatcher.kube.kinds import SERVICE_ACCOUNTS
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object


async def request_token(api: Writer, namespace: str, account: str, bound_to: Object | None) -> str:
    """A token bound to a Pod or a Node carries the Node's name, and ends with the object."""
    spec: Object = {"expirationSeconds": timings.TOKEN_LIFETIME}
    if bound_to:
        identity = {key: bound_to["metadata"][key] for key in ("name", "uid")}
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": bound_to["kind"], **identity}
    accounts = replace(SERVICE_ACCOUNTS, namespace=namespace)
    return str((await api.create(accounts, {"spec": spec}, account, "token"))["status"]["token"])
