"""Which checks the user has asked for, and whether all that was asked for has been judged."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.check.checks import CHECKS
from pluginwatcher.check.crashes import CRASHED
from pluginwatcher.check.plan import Option, Plan
from pluginwatcher.check.report import Report
from pluginwatcher.check.scenario import Check
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import RULES, unknown_id


@dataclass(frozen=True)
class Selection:
    """--only and --skip each take the ids of checks and of rules."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    options: frozenset[Option] = frozenset()
    """Those that were given, of the options that turn checks on."""

    @classmethod
    def of(cls, plan: Plan) -> "Selection":
        return cls(plan.only, plan.skip, plan.options)

    def validate(self) -> None:
        """Refuse at once a request that no run could fulfil."""
        known = [*(check.id for check in CHECKS), *RULES]
        for id_ in (*self.only, *self.skip):
            if id_ not in known:
                raise unknown_id(id_, known)
        if not any(map(self.wants, CHECKS)):
            raise SetupError("--only and --skip leave no check to run")
        for request, checks in self._requests():
            if not checks:
                raise SetupError(f"{request} could not fail: no check looks for that rule")
            if not (wanted := list(filter(self.wants, checks))):
                raise SetupError(f"--skip leaves out all that {request} asks for")
            if all(each.option and each.option not in self.options for each in wanted):
                raise SetupError(f"{request} needs {wanted[0].option}")

    def require_judged(self, report: Report) -> None:
        """Refuse a pass that does not cover what was asked for. A failure stands in any case."""
        if all(check.status == "skipped" for check in report.checks):
            reason = report.checks[0].reason if report.checks else "none applies to this plugin"
            raise SetupError(f"no check ran: {reason}")
        judged = {id_ for verdict in report.releases for id_ in verdict.judged}
        for request, checks in self._requests() if report.ok else ():
            ids = {each.id for each in checks}
            outcomes = [each for each in report.checks if each.id in ids]
            if outcomes and ids.isdisjoint(judged):
                raise SetupError(f"what {request} asks for was not judged: {outcomes[0].reason}")

    def notes(self, report: Report) -> Iterator[str]:
        """One list of ids may serve for plugins of several types, so this is no error."""
        present = {each.id for each in report.checks}
        for request, checks in self._requests() if report.plugins else ():
            if present.isdisjoint(each.id for each in checks):
                yield f"There is nothing for {request} to judge in this plugin."

    def wants(self, check: Check) -> bool:
        # Any check may see a crash, but none runs for that alone unless --only asks for it.
        rules = [*check.rules, *({CRASHED} & set(self.only))]
        return any(self.keeps(check, rule) for rule in rules)

    def keeps(self, check: Check, rule: str) -> bool:
        is_named = check.id in self.only or rule in self.only or check.option in self._run_in_full
        return (is_named or not self.only) and not self.waives(check, rule)

    def waives(self, check: Check, rule: str) -> bool:
        return check.id in self.skip or rule in self.skip

    @cached_property
    def _run_in_full(self) -> frozenset[Option]:
        """--only can choose among an option's checks, but cannot leave out all of them."""
        narrowed = {c.option for c in CHECKS if not {c.id, *c.rules}.isdisjoint(self.only)}
        return self.options - narrowed - {"-f"}

    def _requests(self) -> Iterator[tuple[str, list[Check]]]:
        """Each thing that the user asked for by name, with the checks that can judge it."""
        for id_ in (each for each in self.only if each not in self.skip):
            yield f"--only {id_}", [c for c in CHECKS if id_ in (c.id, *c.rules, CRASHED)]
        for option in sorted(self.options - {"-f"}):
            yield option, [check for check in CHECKS if check.option == option]
