"""Whether a DRA driver serves the service that the release would call for a pod."""

from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Run
from pluginwatcher.manager.dra import dra_method
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.plugin import DRA, Plugin
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.validation import dra_service as chosen_service
from pluginwatcher.rpc.connection import CallError

_OBJECTIONS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "UNKNOWN")
"""A kubelet never sends an empty request, so a driver may well object to ours.

Kubernetes' Go library hands the request to the driver, whose plain error then arrives as UNKNOWN.
"""


@check(
    "dra-service", "It serves what it advertises", "dra-service-missing", "working plugin", type=DRA
)
async def dra_service(run: Run) -> list[Finding]:
    findings = []
    for plugin in (each.info for each in run.working if each.info.type == DRA):
        chosen = chosen_service(plugin.versions, run.release)
        listed = (each for each in plugin.versions if each in run.release.dra_services)
        for service in dict.fromkeys([chosen, *listed]):
            try:
                await _prepare_nothing(run, plugin, service)
            except Refusal as refusal:
                objects = isinstance(refusal, CallError) and refusal.code in _OBJECTIONS
                lead = (
                    f"it advertises {service}"
                    if service in plugin.versions
                    else f"it lists no service that this kubelet knows, so that calls {service}"
                )
                message = f"{lead}, but with no claims, {refusal}"
                is_fatal = service == chosen and not objects
                findings.append(
                    finding(
                        "dra-service-missing", plugin.name, message, None if is_fatal else "warning"
                    )
                )
    return findings


async def _prepare_nothing(run: Run, plugin: Plugin, service: str) -> None:
    method = dra_method(service, "NodePrepareResources")
    deadline = min(timings.DRA_CALL, run.plan.timeout or timings.DRA_CALL)
    async with run.dial(plugin, wait=timings.LEEWAY) as connection:
        await connection.call(method, None, deadline, run.calls.append)
