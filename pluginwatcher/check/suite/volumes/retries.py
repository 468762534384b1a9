"""Retries a volume's step while time might cure its failure. A kubelet retries for ever."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.host.clock import now
from pluginwatcher.manager.volumes import CAPABILITIES, VolumeFailure
from pluginwatcher.model import timings

Step = Callable[[], Awaitable[None]]

_RETRIES = {"UNIMPLEMENTED": 0, "INVALID_ARGUMENT": 1}
"""The statuses that get fewer retries than the others."""


@dataclass(frozen=True)
class Result:
    has_succeeded: bool
    failure: VolumeFailure | None
    """The first one that was final, or else the first of all."""


async def retried(session: Session, step: Step, deadline: float, is_first: bool) -> Result:
    """A first step gets little time, since its failure is most often a missing backend."""
    failures: list[VolumeFailure] = []
    exits, pauses = session.observe().exits, timings.VOLUME_PAUSES
    give_up = now() + min(session.plan.patience, deadline)

    def result(has_succeeded: bool) -> Result:
        return Result(has_succeeded, min(failures, key=lambda f: f.is_uncertain, default=None))

    while True:
        started, retries = now(), len(failures)
        try:
            await step()
        except VolumeFailure as failure:
            if failure.code == "DEADLINE_EXCEEDED" and now() - started > 0.9 * deadline:
                return _after_hang(session, failure, deadline)
            failures.append(failure)
        else:
            return result(True)
        last = failures[-1]
        may_recover = last.is_uncertain and (not is_first or last.method == CAPABILITIES.name)
        goes_on = now() < give_up if may_recover else retries < _RETRIES.get(last.code, len(pauses))
        if not goes_on or session.observe().exits != exits:
            return result(False)
        await session.pause(pauses[min(retries, len(pauses) - 1)])


def _after_hang(session: Session, failure: VolumeFailure, deadline: float) -> Result:
    """If we have waited less than a kubelet would, that proves nothing."""
    if deadline < timings.VOLUME_CALL:
        more = "Raise --timeout" if session.plan.timeout else "--mount waits as long"
        raise Skipped(f"{failure}, and a kubelet allows {timings.VOLUME_CALL} s. {more}")
    return Result(False, failure)
