"""What the checks of devices and claims do differently when nobody has required their stage.

They wait only briefly, and they fail a plugin only for what absent hardware cannot explain.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass

from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, Trait, finding
from pluginwatcher.sandbox.hostpaths import in_containers

_WAITS_LONGER = "--allocate waits longer"


class Unanswered(Skipped):
    """We have stopped waiting before a kubelet would."""

    def __init__(self, what: str, seconds: float) -> None:
        super().__init__(f"{what} within {seconds:g} s. {_WAITS_LONGER}")


@dataclass(frozen=True)
class Proved(Finding):
    """Its rule may come of absent hardware, but here the plugin is surely at fault."""

    def has(self, trait: Trait) -> bool:
        return trait == "intrinsic"


@dataclass(frozen=True)
class Unproved(Finding):
    """Its rule usually blames the plugin, but here what comes with the hardware may be absent."""

    def has(self, trait: Trait) -> bool:
        return trait == "may-lack-hardware" or super().has(trait)


def marked(kind: type[Proved | Unproved], found: Finding) -> Finding:
    return kind(**asdict(found))


def missing_path(session: Session, rule: str, subject: str, message: str, path: str) -> Finding:
    """A path that the plugin sees, and the node lacks, has been given as the container has it."""
    if path and in_containers(session.sandbox, path):
        message = f"{message}. Only the plugin's own container has that path"
        return marked(Proved, finding(rule, subject, message))
    return finding(rule, subject, message)


def patience(session: Session) -> float:
    """How long a driver has for its slices."""
    plan = session.plan
    return plan.patience if plan.requires_serve else plan.timeout or timings.UNASKED_SLICES


@asynccontextmanager
async def brief_call(session: Session, method: str) -> AsyncIterator[None]:
    """Unless the stage is required, this raises Unanswered before the call's own deadline."""
    seconds = min(timings.UNASKED_CALL, session.plan.patience)
    try:
        async with asyncio.timeout(None if session.plan.requires_serve else seconds):
            yield
    except TimeoutError:
        raise Unanswered(f"it has not answered {method}", seconds) from None
