"""Keeps each check's outcome, as --only, --skip and --strict shape it."""

from dataclasses import replace

from pluginwatcher.conformance.plan import CHECKS, Check
from pluginwatcher.conformance.result import Outcome, Status
from pluginwatcher.conformance.stage import Stage
from pluginwatcher.report import exit_code
from pluginwatcher.rules import Finding

NOT_REACHED = "the plugin does not work, so this was not reached"


class Scoreboard:
    def __init__(self, stage: Stage) -> None:
        self.blockers: list[Finding] = []
        """Why the plugin does not work at all. --only does not hide these."""
        self.output: list[str] = []
        """The plugin's last output when a check first failed."""
        self._stage = stage
        self._selection = stage.plan.selection
        self._outcomes: dict[Check, Outcome] = {}

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(self._outcomes[check] for check in CHECKS if check in self._outcomes)

    def findings_of(self, check: Check) -> tuple[Finding, ...]:
        return self._outcomes[check].findings if check in self._outcomes else ()

    def record(self, check: Check, findings: list[Finding], seconds: float = 0) -> None:
        selection, shown = self._selection, self._stage.shown
        blockers = [each for each in findings if each in self.blockers]
        unwaived = [each for each in blockers if not selection.waives(check, each.rule)]
        if blockers and not unwaived:
            self.skip(check, f"it fails with {blockers[0].rule}, which --skip leaves out")
        if not (unwaived if blockers else selection.wants(check)):
            return
        kept = tuple(
            replace(each, subject=shown(each.subject), message=shown(each.message))
            for each in dict.fromkeys(findings)
            if selection.keeps(check, each.rule) or each in unwaived
        )
        is_failed = exit_code(kept, strict=self._stage.plan.strict)
        status: Status = "failed" if is_failed else "warned" if kept else "passed"
        self._outcomes[check] = Outcome(check.id, check.title, status, kept, seconds=seconds)
        if is_failed and not self.output:
            self.output = self._stage.pod.last_output()

    def skip(self, check: Check, reason: str) -> None:
        if self._selection.wants(check):
            self._outcomes[check] = Outcome(check.id, check.title, "skipped", reason=reason)
