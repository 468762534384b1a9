"""What must hold before we write for a node: permission, a Node, and no live kubelet."""

from datetime import UTC, datetime

from pluginwatcher.errors import SetupError
from pluginwatcher.kube.client import CSINODES, LEASES, NODES, Reader, Writer
from pluginwatcher.kube.objects import at
from pluginwatcher.kube.settings import NodeSettings


async def preflight(api: Writer, settings: NodeSettings) -> None:
    """Raise SetupError unless we may act as this node. Nothing is written."""
    name = settings.name
    node = await api.get(NODES, name)
    if node is None and not settings.register:
        raise SetupError(f"the Node {name} does not exist: create it, or pass --register-node")
    await refuse_live_kubelet(api, name)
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


async def refuse_live_kubelet(api: Reader, name: str) -> None:
    lease = at(await api.get(LEASES, name), "spec")
    if "renewTime" not in lease:
        return
    age = (datetime.now(UTC) - datetime.fromisoformat(lease["renewTime"])).total_seconds()
    if (left := lease.get("leaseDurationSeconds", 40) - age) > 0:
        raise SetupError(
            f"a live kubelet owns the Node {name}: it renewed its lease {max(age, 0):.0f} s ago. "
            f"Choose another --node-name or, if it has stopped, wait {left:.0f} s more"
        )
