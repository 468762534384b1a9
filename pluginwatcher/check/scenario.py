"""What the suite is made of: checks, and scenarios in which checks share a sandbox."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pluginwatcher.check.outcome import Outcome, Skip
from pluginwatcher.check.plan import SERVING_OPTIONS, Option, Plan
from pluginwatcher.check.session import Session
from pluginwatcher.model.plugin import Plugin
from pluginwatcher.model.rules import RULES, Finding, Stage

T = TypeVar("T", Plan, Session)
Function = Callable[[T], Awaitable[list[Finding]]]
Condition = Callable[[Plan, Sequence[Plugin]], object]

NOT_REACHED = "the plugin does not work, so this was not reached"


class Skipped(Exception):
    """The check cannot be made. The message says why."""

    def __init__(
        self, reason: str, skip: Skip = "impossible", findings: Sequence[Finding] = ()
    ) -> None:
        """`findings` are those that it has made up to here."""
        super().__init__(reason)
        self.skip, self.findings = skip, list(findings)


class DoesNotStartAgain(Skipped):
    """The plugin worked in the first sandbox, but does not in a new one. That is a fault too."""

    def __init__(self, findings: list[Finding]) -> None:
        super().__init__("it did not work when it was started again", "not reached", findings)


@dataclass(frozen=True)
class Check(Generic[T]):
    id: str
    title: str
    """What holds if it passes."""
    rules: tuple[str, ...]
    stage: Stage
    function: Function[T]
    type: str | None = None
    """The only plugin type that it applies to."""
    option: Option | None = None
    """The option without which it does not apply."""
    when: Condition = lambda *_: True
    """Any further condition for it to apply."""
    is_slow: bool = False
    """It must wait for over 10 s, so it is not tried by default."""

    def applies_to(self, plan: Plan, plugins: Sequence[Plugin]) -> bool:
        has_type = self.type is None or any(plugin.type == self.type for plugin in plugins)
        is_on = self.is_turned_on(plan.options, plan.implied_options)
        return has_type and is_on and bool(self.when(plan, plugins))

    def is_turned_on(self, given: frozenset[Option], implied: frozenset[Option]) -> bool:
        is_affordable = not self.is_slow or bool(given & SERVING_OPTIONS)
        return is_affordable and self.option in (None, *given, *implied)

    def outcome(self, **fields: Any) -> Outcome:
        can_fail = any(RULES[rule].severity == "error" for rule in self.rules)
        return Outcome(id=self.id, title=self.title, stage=self.stage, can_fail=can_fail, **fields)


Outcomes = dict[Check[Any], Outcome]


def skipped(checks: Iterable[Check[Any]], reason: str, skip: Skip = "not reached") -> Outcomes:
    return {each: each.outcome(skip=skip, reason=reason) for each in checks}


def check(
    id_: str,
    title: str,
    rules: str,
    stage: Stage,
    *,
    type: str | None = None,
    option: Option | None = None,
    when: Condition = lambda *_: True,
    is_slow: bool = False,
) -> Callable[[Function[T]], Check[T]]:
    """Make a check of a function. It takes effect once suite/__init__.py lists it."""
    cited = tuple(rules.split())
    return lambda function: Check(id_, title, cited, stage, function, type, option, when, is_slow)


@dataclass(frozen=True)
class Scenario:
    """Checks that run in order in one new sandbox, and so can share a pod or a claim.

    If the plugin fails one of them, the whole scenario is repeated.
    """

    checks: tuple[Check[Session], ...]
    awaits_first_run: bool = False
    """It needs what the first run's last checks find, or acts outside its sandbox.

    The others may begin while the first run is still settling.
    """
    is_long: bool = False
    """It takes longer than most, so it begins before those that run beside it."""
    mostly_waits: bool = False
    """Its sandbox is idle for a long time, so it need not wait for a place among the others."""


@dataclass(frozen=True, kw_only=True)
class Suite:
    """Every check, in the order of the report."""

    on_input: tuple[Check[Plan], ...]
    """These read only the input, and run nothing. Each is given a plan for one release."""
    start: Callable[[Session], Awaitable[bool]]
    """Starts the plugin in the first sandbox, and says whether it works."""
    on_start: tuple[Check[Session], ...]
    """These say what came of that. They run even if not selected: they may hold why it failed."""
    on_working_plugin: tuple[Check[Session], ...]
    """These go on in the first sandbox."""
    afterwards: tuple[Check[Session], ...]
    """These end the first sandbox, whether or not the plugin works."""
    scenarios: tuple[Scenario, ...]

    @property
    def longest_first(self) -> list[Scenario]:
        return sorted(self.scenarios, key=lambda each: not (each.is_long or each.mostly_waits))

    @property
    def in_sandboxes(self) -> tuple[Check[Session], ...]:
        later = (each for scenario in self.scenarios for each in scenario.checks)
        return *self.on_start, *self.on_working_plugin, *self.afterwards, *later

    @property
    def checks(self) -> tuple[Check[Any], ...]:
        return *self.on_input, *self.in_sandboxes
