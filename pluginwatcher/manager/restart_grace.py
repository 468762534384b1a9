"""After a start, tracks which plugins from before the restart may still register again.

Their entries stay in the API server meanwhile. So a restart never briefly removes a running CSI
driver from the CSINode, or sets a running device plugin's count to 0.
"""

import asyncio

from pluginwatcher.manager.context import ManagerContext
from pluginwatcher.model import timings
from pluginwatcher.model.instance import Instance
from pluginwatcher.model.plugin import CSI, DEVICE

_RULES_OF_NON_PLUGINS = ("stale-socket", "not-grpc", "not-a-registration-socket")


async def await_earlier_plugins(context: ManagerContext, *, expects_register: bool) -> None:
    """Keep the node's awaited drivers and resources current, and return once there are none.

    `expects_register` means that a running device plugin has yet to call kubelet.sock.
    """
    loop, node = asyncio.get_running_loop(), context.node
    started, found = loop.time(), list(context.instances)
    while node.awaited != frozenset() or node.awaited_resources != frozenset():
        age = loop.time() - started
        is_in_grace = age < timings.RESTART_GRACE
        found = [each for each in found if not each.is_gone and _is_undecided(each, is_in_grace)]
        drivers = resources = None
        if all(each.plugin for each in found):
            drivers = frozenset(each.info.name for each in found if each.info.type == CSI)
            if not (expects_register and is_in_grace):
                awaiting_list = filter(
                    _awaits_device_list,
                    context.instances if age < timings.RESTART_DEVICE_LIST_GRACE else (),
                )
                resources = frozenset(each.info.name for each in awaiting_list)
        node.set_awaited(drivers, resources)
        await asyncio.sleep(timings.RESTART_GRACE_POLL if is_in_grace else timings.LONGEST_POLL)


def _is_undecided(instance: Instance, is_in_grace: bool) -> bool:
    """Whether a socket that was there at the start may still end up registered."""
    if instance.state == "pending":
        return True
    may_yet_answer = not (
        instance.plugin or (instance.cause and instance.cause.rule in _RULES_OF_NON_PLUGINS)
    )
    is_our_fault = bool(instance.cause and instance.cause.rule == "descriptors-exhausted")
    return is_our_fault or (may_yet_answer and is_in_grace)


def _awaits_device_list(instance: Instance) -> bool:
    is_device_plugin = instance.plugin is not None and instance.plugin.type == DEVICE
    return is_device_plugin and instance.state != "rejected" and not instance.has_answered
