"""The deadline that a kubelet or a registrar gives each call, whatever --timeout has made of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model import timings
from pluginwatcher.model.events import Call
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE, REGISTRAR
from pluginwatcher.model.timings import Deadlines

_REGISTRAR_DEADLINES = {"GetInfo": Deadlines.get_info, "NotifyRegistrationStatus": Deadlines.notify}
_VOLUME_METHODS = (
    *("NodeGetCapabilities", "NodeStageVolume", "NodePublishVolume"),
    *("NodeUnpublishVolume", "NodeUnstageVolume", "CreateVolume", "DeleteVolume"),
    *("ControllerPublishVolume", "ControllerUnpublishVolume"),
)
_SERVICE_DEADLINES = {
    "NodeGetInfo": Deadlines.node_get_info,
    "GetDevicePluginOptions": Deadlines.device_call,
    "GetPreferredAllocation": Deadlines.device_call,
    "Allocate": Deadlines.device_call,
    "PreStartContainer": Deadlines.device_call,
    "NodePrepareResources": timings.DRA_CALL,
    "NodeUnprepareResources": timings.DRA_CALL,
    **dict.fromkeys(_VOLUME_METHODS, timings.VOLUME_CALL),
}


@dataclass(frozen=True)
class SidecarDeadlines:
    """The time that the pod's own sidecars give the driver."""

    get_plugin_info: float = timings.GET_PLUGIN_INFO
    probe: float = timings.CSI_PROBE

    @classmethod
    def of(cls, pod: PluginPod) -> "SidecarDeadlines":
        def shortest(program: str, default: float) -> float:
            own = (each for each in pod.sidecars if each.sidecar.program == program)
            given = (each.sidecar.call_timeout(each.flags) for each in own)
            return min((seconds for seconds in given if seconds > 0), default=default)

        # If livenessprobe allows less, the pod's probe fails, and that is reported.
        probe = max(shortest(LIVENESS_PROBE, cls.probe), cls.probe)
        return cls(shortest(REGISTRAR, cls.get_plugin_info), probe)


def with_deadlines(
    calls: Iterable[Call], sidecars: SidecarDeadlines, *, has_stand_in: bool
) -> tuple[Call, ...]:
    """A stand-in's own answers say nothing about the plugin, so those calls are left out."""
    limits = _SERVICE_DEADLINES | {"GetPluginInfo": sidecars.get_plugin_info}
    limits |= {} if has_stand_in else _REGISTRAR_DEADLINES
    return tuple(replace(c, deadline=limits[c.method]) for c in calls if c.method in limits)
