"""The check of what the plugin has asked of the API server, at the end of the first sandbox."""

from collections.abc import Sequence

from pluginwatcher.check import denials
from pluginwatcher.check.plan import Plan
from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import DRA, Plugin
from pluginwatcher.model.rules import Finding


def _is_given_a_server(plan: Plan, plugins: Sequence[Plugin]) -> object:
    if plan.subject.manifest or "kubeconfig" in plan.subject.placeholders:
        return True
    has_dra = any(each.type == DRA for each in plugins)
    allocates = plan.tries_serve and plan.turns_on("--allocate")
    return plan.subject.make_pod and (plan.cluster or (allocates and has_dra))


@check(
    "api-requests",
    "No further API request is denied",
    " ".join(denials.RULE_OF.values()),
    "register",
    when=_is_given_a_server,
)
async def api_requests(session: Session) -> list[Finding]:
    api = session.sandbox.api

    def awaits_slices() -> bool:
        published = {each["spec"]["driver"] for each in api.slices}
        is_denied = any(map(denials.stops_slices, api.denials.standing))
        return is_denied and not published >= set(session.dra_drivers)

    # It may yet publish without that request, or with another version of the API.
    await session.until(lambda: not awaits_slices(), min(timings.LEEWAY, session.plan.patience))
    seen, must_serve = session.observe(), session.has_yet_to_serve
    return [*denials.standing(seen, must_serve=must_serve, awaits_slices=awaits_slices())]
