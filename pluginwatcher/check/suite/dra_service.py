"""Whether a DRA driver serves the service that the release would call for a pod."""

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.manager.dra import dra_method
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.plugin import DRA, Plugin
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.validation import dra_service as chosen_service
from pluginwatcher.rpc.connection import CallError

_OBJECTIONS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION", "UNKNOWN")
"""A kubelet never sends an empty request, so a driver may well object to ours.

Kubernetes' Go library hands the request to the driver, whose plain error then arrives as UNKNOWN.
"""


@check("dra-service", "It serves what it advertises", "dra-service-missing", "register", type=DRA)
async def dra_service(session: Session) -> list[Finding]:
    findings = []
    for plugin in (each.info for each in session.working if each.info.type == DRA):
        chosen = chosen_service(plugin.versions, session.release)
        listed = (each for each in plugin.versions if each in session.release.dra_services)
        for service in dict.fromkeys([chosen, *listed]):
            try:
                await _prepare_nothing(session, plugin, service)
            except Shortage as shortage:
                raise SetupError(at_our_limit(plugin.name, shortage)) from None
            except Refusal as refusal:
                findings.append(_missing(plugin, service, refusal, is_called=service == chosen))
    return findings


def _missing(plugin: Plugin, service: str, refusal: Refusal, *, is_called: bool) -> Finding:
    """It is an error only for the service that this kubelet calls."""
    lead = f"it advertises {service}"
    if service not in plugin.versions:
        lead = f"it lists no service that this kubelet knows, so the kubelet calls {service}"
    message = f"{lead}, but with no claims, {refusal}"
    may_be_objection = isinstance(refusal, CallError) and refusal.code in _OBJECTIONS
    is_fatal = is_called and not may_be_objection
    return finding("dra-service-missing", plugin.name, message, None if is_fatal else "warning")


async def _prepare_nothing(session: Session, plugin: Plugin, service: str) -> None:
    method = dra_method(service, "NodePrepareResources")
    deadline = min(timings.DRA_CALL, session.plan.timeout or timings.DRA_CALL)
    async with session.dial(plugin, wait=timings.LEEWAY) as connection:
        await connection.call(method, None, deadline, session.recorder.add_call)
