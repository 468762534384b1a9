"""Which checks the user has asked for, and whether all that was asked for has been judged."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pluginwatcher.check.crashes import CRASHED, untold_crashes
from pluginwatcher.check.outcome import Outcome
from pluginwatcher.check.plan import SERVING_OPTIONS, Option, Plan, stages_until
from pluginwatcher.check.report import Report
from pluginwatcher.check.scenario import Check, Suite
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import RULES, Stage, unknown_id


@dataclass(frozen=True)
class Selection:
    """--only and --skip each take the ids of checks and of rules."""

    checks: tuple[Check[Any], ...]
    """All that there are."""
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    options: frozenset[Option] = frozenset()
    """The options that turn checks on, as far as they were given."""
    until: Stage = "serve"
    strict: bool = False
    implied_options: frozenset[Option] = frozenset()

    @classmethod
    def of(cls, plan: Plan, suite: Suite) -> "Selection":
        chosen = plan.only, plan.skip, plan.options, plan.until
        return cls(suite.checks, *chosen, plan.strict, plan.implied_options)

    def validate(self) -> None:
        """Refuse at once a request that no run could fulfil."""
        known = [*(check.id for check in self.checks), *RULES]
        for id_ in (*self.only, *self.skip):
            if id_ not in known:
                raise unknown_id(id_, known)
        if self.until == "apply" and "-f" not in self.options:
            raise SetupError("--until apply needs -f")
        for request, checks in self._requests():
            if not checks:
                raise SetupError(f"{request} could not fail: no check looks for that rule")
            if not any(map(self._reaches, checks)):
                raise SetupError(f"--until {self.until} stops before what {request} asks for")
            if not (wanted := list(filter(self.wants, checks))):
                raise SetupError(f"--skip leaves out all that {request} asks for")
            if not any(each.is_turned_on(self.options, self.implied_options) for each in wanted):
                raise SetupError(f"{request} needs {wanted[0].option}")
        if not any(map(self.wants, self.checks)):
            raise SetupError("--only and --skip leave no check to run")

    def apply(self, check: Check[Any], outcome: Outcome, *, is_essential: bool = False) -> Outcome:
        """Leave out of an outcome what the user has not asked for.

        The errors of an essential check are why the plugin does not work at all, so --only does
        not leave them out. --skip does.
        """
        blockers = outcome.errors if is_essential else []
        unwaived = [each for each in blockers if not self.waives(check, each.rule)]
        kept = tuple(f for f in outcome.findings if self.keeps(check, f.rule) or f in unwaived)
        if self.keeps(check, CRASHED):
            kept += tuple(untold_crashes(outcome.findings, kept))
        outcome = replace(
            outcome,
            findings=kept,
            tries=tuple(self.apply(check, each) for each in outcome.tries),
            is_selected=bool(unwaived) or self.wants(check),
            waived=tuple(each for each in outcome.errors if each not in kept),
            strict=self.strict,
        )
        if blockers and not unwaived:
            reason = f"it fails with {blockers[0].rule}, which --skip leaves out"
            return replace(outcome, findings=(), skip="waived", reason=reason)
        return outcome

    def why_unjudged(self, report: Report) -> str:
        """Why a pass would not cover what was asked for, if so. A failure stands in any case."""
        if all(check.status == "skipped" for check in report.checks):
            reason = report.checks[0].reason if report.checks else "none applies to this plugin"
            return f"no check ran: {reason}"
        if not report.ok:
            return ""
        every = (each for verdict in report.releases for each in verdict.checks)
        judged = {each.id for each in every if each.skip in (None, "needless")}
        for request, checks in self._requests():
            ids = {each.id for each in checks}
            outcomes = [each for each in report.checks if each.id in ids]
            if outcomes and ids.isdisjoint(judged):
                return f"what {request} asks for was not judged: {outcomes[0].reason}"
        serve = report.stages[-1]
        if (asking := sorted(self.options & SERVING_OPTIONS)) and serve.status == "not-judged":
            return f"what {asking[-1]} asks for was not judged: {serve.reason}"
        return ""

    def notes(self, report: Report) -> Iterator[str]:
        """Name each request that no check of this plugin could judge.

        That is no error, since one list of ids may serve for plugins of several types.
        """
        present = {each.id for each in report.checks}
        for request, checks in self._requests() if report.plugins and not report.error else ():
            if present.isdisjoint(each.id for each in checks):
                yield f"There is nothing for {request} to judge in this plugin."

    def wants(self, check: Check[Any]) -> bool:
        # Any check may see a crash, but none runs for that alone unless --only asks for it.
        rules = [*check.rules, *({CRASHED} & set(self.only))]
        return any(self.keeps(check, rule) for rule in rules)

    def keeps(self, check: Check[Any], rule: str) -> bool:
        is_named = check.id in self.only or rule in self.only or check.option in self._run_in_full
        is_asked_for = self._reaches(check) and (is_named or not self.only)
        return is_asked_for and not self.waives(check, rule)

    def waives(self, check: Check[Any], rule: str) -> bool:
        return check.id in self.skip or rule in self.skip

    def _reaches(self, check: Check[Any]) -> bool:
        return check.stage in stages_until(self.until)

    @cached_property
    def _run_in_full(self) -> frozenset[Option]:
        """--only can choose among an option's checks, but cannot leave out all of them."""
        narrowed = {c.option for c in self.checks if not {c.id, *c.rules}.isdisjoint(self.only)}
        return self.options - narrowed - {"-f"}

    def _requests(self) -> Iterator[tuple[str, list[Check[Any]]]]:
        """Each thing that the user asked for by name, with the checks that can judge it."""
        for id_ in (each for each in self.only if each not in self.skip):
            yield f"--only {id_}", [c for c in self.checks if id_ in (c.id, *c.rules, CRASHED)]
        for option in sorted(self.options - {"-f"}):
            yield option, [check for check in self.checks if check.option == option]
