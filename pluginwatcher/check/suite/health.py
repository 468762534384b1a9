"""Says when a pod's probes have had their time, and which of them have failed. This is pure."""

from collections.abc import Sequence

from pluginwatcher.check.observation import Observation
from pluginwatcher.check.plan import Plan
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.sandbox.probes import ProbeState
from pluginwatcher.sandbox.stalls import lost_since


def is_decided(plan: Plan, seen: Observation, since: float) -> bool:
    """A probe has the patience from `since` on and, if that is longer, what its manifest allows."""
    assert seen.pod
    unpassed = [each for each in seen.pod.probes if not each.is_passing]
    if any(map(_is_hopeless, unpassed)) or (seen.pod.is_ready and not unpassed):
        return True
    end = since + plan.patience + lost_since(seen.pod.stalls, since)

    def has_time_left(probe: ProbeState) -> bool:
        is_awaited = probe.failing_since <= end if probe.has_passed else plan.timeout is None
        return is_awaited and not probe.is_spent

    return seen.time > end and not any(map(has_time_left, unpassed))


def faults(plan: Plan, seen: Observation, unready: Sequence[str]) -> list[Finding]:
    """What is wrong once that is decided. `unready` names the containers that are not up."""
    assert seen.pod
    unpassed = [each for each in seen.pod.probes if not each.is_passing]
    if hopeless := list(filter(_is_hopeless, unpassed)):  # the others have not had their time
        return [_fault(each, "it can never pass") for each in hopeless]
    waited = f"it has not passed in {plan.patience:g} s; if it is slow, raise --timeout"
    spent = "it has not passed in the time that it allows; if it is slow, raise --timeout"
    findings = [
        _fault(each, spent if each.is_spent else waited)
        for each in unpassed
        if each.is_spent or not each.has_passed
    ]
    message = f"it is not up after {plan.patience:g} s; if it is slow, raise --timeout"
    return findings or [finding("probe-failed", name, message) for name in unready]


def _is_hopeless(probe: ProbeState) -> bool:
    return bool(probe.failure and probe.failure.is_final)


def _fault(probe: ProbeState, verdict: str) -> Finding:
    failure = probe.failure
    has_run = not failure or failure.has_run
    reason = failure.reason if failure else "it has no answer yet, or too few successes in a row"
    what = f"{'failed' if has_run else 'errored'}: {reason}"
    rule = "probe-failed" if has_run and probe.kind != "readiness" else "never-ready"
    return finding(rule, probe.container, f"{probe.kind.title()} probe {what}; {verdict}")
