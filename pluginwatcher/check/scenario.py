"""What a check is: an id, the rules that it can cite, and one function that returns findings."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.check.plan import Option, Plan
from pluginwatcher.check.session import Run
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.rules import Finding

Function = Callable[[Run], Awaitable[list[Finding]]]
Needs = Literal["first run", "working plugin", "own sandbox"]
"""It looks at the first run, whatever came of it; or only if the plugin works; or acts alone."""

NOT_REACHED = "the plugin does not work, so this was not reached"


class Skipped(Exception):
    """The check cannot be made. The message says why."""


class NothingToJudge(Skipped):
    """The plugin does not have the optional part that the check is about."""


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    rules: tuple[str, ...]
    function: Function
    needs: Needs
    type: str | None = None
    """The only plugin type that it applies to."""
    option: Option | None = None
    """The option without which it does not apply."""
    when: Callable[[Plan, list[Plugin]], object] = lambda *_: True
    mostly_waits: bool = False
    """Its own sandbox is idle for a long time, so the other checks go on meanwhile."""
    replaces_pod: Callable[[Plan], object] = lambda _: False
    """It only stops a pod and starts another. Such checks judge one replacement, in one sandbox."""

    def applies_to(self, plan: Plan, plugins: list[Plugin]) -> bool:
        has_type = self.type is None or any(plugin.type == self.type for plugin in plugins)
        return has_type and self.option in (None, *plan.options) and bool(self.when(plan, plugins))


def check(
    id_: str,
    title: str,
    rules: str,
    needs: Needs,
    *,
    type: str | None = None,
    option: Option | None = None,
    when: Callable[[Plan, list[Plugin]], object] = lambda *_: True,
    mostly_waits: bool = False,
    replaces_pod: Callable[[Plan], object] = lambda _: False,
) -> Callable[[Function], Check]:
    """Make a check of a function. It takes effect in any module that checks.py names."""
    cited = tuple(rules.split())
    return lambda function: Check(
        id_, title, cited, function, needs, type, option, when, mostly_waits, replaces_pod
    )
