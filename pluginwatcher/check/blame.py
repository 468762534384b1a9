"""Tells a limit of pluginwatcher's from a fault of the plugin's. This is pure.

If something that pluginwatcher lacks may have stopped the plugin, the plugin cannot be judged.
"""

from collections.abc import Collection, Sequence

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.check.observation import Observation
from pluginwatcher.model import timings
from pluginwatcher.model.errors import Shortage
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import RULES, Finding, finding

UNSERVED = "api-request-unserved"


def our_limit(seen: Observation, timeout: float | None) -> str | None:
    """Why there is no verdict, if one of pluginwatcher's own limits has stopped the manager."""
    causes = list(seen.problems)
    longest_wait = timings.Deadlines.dial + (timeout or timings.OPTIONS_WAIT)
    for instance in seen.instances:
        causes += [each.finding for each in instance.earlier_failures]
        causes += filter(None, [instance.stream_end])
        is_awaited = instance.is_current and instance.awaits_verdict
        is_overdue = not instance.earlier_failures and seen.time - instance.found_at > longest_wait
        if is_awaited and is_overdue and instance.info.type == DEVICE:
            return (
                f"cannot judge {seen.name}: GetDevicePluginOptions has not answered in "
                f"{longest_wait:g} s, and a kubelet would go on waiting. Raise --timeout"
            )
    ours = (each for each in causes if RULES[each.rule].blames == "pluginwatcher")
    return next((at_our_limit(seen.name, each) for each in ours), None)


def at_our_limit(name: str, cause: Finding | Shortage) -> str:
    return f"cannot judge {name}, since pluginwatcher has met a limit of its own: {cause}"


def unserved_findings(seen: Observation, reported: Collection[Refused]) -> list[Finding]:
    return [
        finding(UNSERVED, seen.name, str(each)) for each in seen.unserved if each not in reported
    ]


def unserved_cause(
    findings: Sequence[Finding], requests: Sequence[Refused], *, has_kubeconfig: bool
) -> str | None:
    """Why there is no verdict, if an error may have come of a request that we could not serve."""
    errors = [each for each in findings if each.severity == "error"]
    if not (requests and errors) or any(each.has("intrinsic") for each in errors):
        return None
    remedy = (
        "Provide that on the server of --kubeconfig"
        if has_kubeconfig
        else "Add it, or its definition, to the input of -f, or give a cluster with --kubeconfig"
    )
    return (
        f"cannot judge the plugin, which failed after a request that the API server could not "
        f"serve ({UNSERVED}): {'; '.join(map(str, requests[-3:]))}. Then came {errors[0].rule}: "
        f"{errors[0].message}. {remedy}; --skip {UNSERVED} gives the verdict all the same"
    )
