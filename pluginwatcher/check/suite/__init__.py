"""Every check, with the sandbox that it runs in, in the order of the report."""

from pluginwatcher.check.scenario import Scenario, Suite
from pluginwatcher.check.suite import (
    api_requests,
    csi_spec,
    deadlines,
    device_allocation,
    dra_classes,
    dra_lifecycles,
    dra_pod,
    dra_service,
    lifecycles,
    lint,
    pod,
    registration,
    then,
    upgrade,
)
from pluginwatcher.check.suite.volumes import needs, story

SUITE = Suite(
    on_input=(lint.lint,),
    start=registration.start,
    on_start=registration.STEPS,
    on_working_plugin=(
        pod.command,
        pod.pod,
        pod.csidriver,
        csi_spec.csi_spec,
        dra_service.dra_service,
        needs.csi_node,
        device_allocation.allocate,
        device_allocation.preference,
        device_allocation.pre_start,
        device_allocation.device_reuse,
        device_allocation.device_paths,
        dra_pod.slices,
        dra_pod.prepare,
        dra_pod.cdi,
        dra_pod.repeat,
        dra_pod.unprepare,
        dra_pod.two_claims,
        dra_classes.classes,
        dra_pod.health,
        dra_pod.unknown_claim,
    ),
    afterwards=(deadlines.deadlines, api_requests.api_requests),
    scenarios=(
        Scenario((then.then,), awaits_first_run=True),
        Scenario((lifecycles.kubelet_restart,)),
        # These three judge one replacement of a pod.
        Scenario((lifecycles.sigterm, lifecycles.restart, upgrade.without_overlap)),
        Scenario((lifecycles.sigkill,)),
        Scenario((lifecycles.plugin_first,)),
        Scenario((lifecycles.socket_deleted,), is_long=True),
        Scenario((lifecycles.refusal,), is_long=True),
        Scenario((upgrade.with_overlap,)),
        Scenario(
            (story.publish, story.repeat, story.restart, story.unpublish, story.reboot),
            is_long=True,
        ),
        Scenario((dra_lifecycles.restart,), awaits_first_run=True, is_long=True),
        Scenario((dra_lifecycles.kubelet_restart,), awaits_first_run=True),
        Scenario((dra_lifecycles.reboot,), awaits_first_run=True, is_long=True),
        Scenario((dra_lifecycles.upgrade,), awaits_first_run=True),
        Scenario((dra_lifecycles.republish,), awaits_first_run=True, mostly_waits=True),
    ),
)
