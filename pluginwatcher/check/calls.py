"""The deadline that a kubelet or a registrar gives each call, whatever --timeout has made of it."""

from collections.abc import Iterable
from dataclasses import replace

from pluginwatcher.model import timings
from pluginwatcher.model.events import Call
from pluginwatcher.model.timings import Deadlines

_OF_REGISTRAR = {"GetInfo": Deadlines.get_info, "NotifyRegistrationStatus": Deadlines.notify}
_OF_SERVICE = {
    "NodeGetInfo": Deadlines.node_get_info,
    "GetDevicePluginOptions": Deadlines.device_call,
    "GetPreferredAllocation": Deadlines.device_call,
    "Allocate": Deadlines.device_call,
    "PreStartContainer": Deadlines.device_call,
    "GetPluginInfo": timings.GET_PLUGIN_INFO,
    "NodePrepareResources": timings.DRA_CALL,
    "NodeUnprepareResources": timings.DRA_CALL,
}


def with_deadlines(calls: Iterable[Call], *, has_stand_in: bool) -> tuple[Call, ...]:
    """A stand-in's own answers say nothing about the plugin, so those calls are left out."""
    limits = _OF_SERVICE if has_stand_in else _OF_SERVICE | _OF_REGISTRAR
    return tuple(replace(c, deadline=limits[c.method]) for c in calls if c.method in limits)
