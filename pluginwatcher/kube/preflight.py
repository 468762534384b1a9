"""Checks, before the first write, that the Node exists and that we have the permissions."""

from pluginwatcher.kube.client import Writer
from pluginwatcher.kube.kinds import CSINODES, NODES
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.model.errors import SetupError


async def preflight(api: Writer, settings: NodeSettings) -> None:
    """Raise SetupError unless we can act as this node. Nothing is written."""
    name = settings.name
    node = await api.get(NODES, name)
    if node is None and not settings.register:
        raise SetupError(f"the Node {name} does not exist: create it, or pass --register-node")
    needs = [("patch", NODES, name, "status"), ("get", CSINODES, name, "")]
    needs += [("patch", CSINODES, name, ""), ("create", CSINODES, "", "")]
    if node is None:
        needs.append(("create", NODES, "", ""))
    missing = [
        f"{verb} {kind.plural}/{subresource}".rstrip("/")
        for verb, kind, target, subresource in needs
        if not await api.may(verb, kind, target, subresource)
    ]
    if missing:
        raise SetupError(f"these credentials lack the permission to {', '.join(missing)}")
