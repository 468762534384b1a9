"""Makes checks in one session, and adds to their findings the evidence that any check can have."""

from dataclasses import replace

from pluginwatcher.check import blame, denials, node_limits
from pluginwatcher.check.crashes import CRASHED, may_come_of_a_crash, with_crashes
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.outcome import DenialFinding, Outcome
from pluginwatcher.check.progress import Progress
from pluginwatcher.check.scenario import Check, DoesNotStartAgain, Outcomes, Skipped
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.session import Session
from pluginwatcher.host.clock import now
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


class Performer:
    """Each crash, denial and unserved request goes to the first check that can report it."""

    def __init__(
        self, session: Session, selection: Selection, shown_root: str, progress: Progress
    ) -> None:
        """Every session has another root, but the report shows only `shown_root`."""
        self._session, self._selection, self._shown_root = session, selection, shown_root
        self._progress = progress
        self._judged = Observation()
        """The exits up to this observation have been reported."""
        self._judged_before: dict[Finding, Observation] = {}
        """For each finding, what that observation was when a check first made it."""
        self._reported_requests = session.baseline.unserved if session.baseline else ()
        self._survived = set(session.baseline.denied if session.baseline else ())
        """The keys of the denials that have not kept the plugin from getting this far."""
        self._reported_denials = set(map(printable, self._survived))
        self.has_failed_to_start = False

    def mark_exits_as_judged(self, by: Check[Session]) -> None:
        """If that check may not report a crash, the exits are left for the next one that may."""
        if self._selection.keeps(by, CRASHED):
            self._judged = self._session.observe()

    async def add_late_crashes(self, outcomes: Outcomes, wait: float) -> None:
        """A call may crash the plugin a moment after it was answered. The last check gets that."""
        session, judged = self._session, self._judged
        made = (c for c in reversed(outcomes) if not outcomes[c].skip and c.stage != "apply")
        if check := next((each for each in made if self._selection.keeps(each, CRASHED)), None):
            await session.until(lambda: session.observe().exits != judged.exits, wait)
            seen, outcome = session.observe(), outcomes[check]
            self._reported_denials |= {printable(each.key) for each in judged.denials}
            late = self._with_denials(check, with_crashes([], judged, seen), seen, is_last=True)
            late = [self._shown(each, seen) for each in late]
            output = tuple(session.last_output()) if late else outcome.output
            outcomes[check] = replace(
                outcome,
                findings=(*outcome.findings, *late),
                output=output,
                not_judged=_gaps(session, seen),
            )

    async def perform(self, check: Check[Session], *, looks_for_crashes: bool = True) -> Outcome:
        """Unless the stage `serve` is required, a lack of ours there only skips the check."""
        self._progress.doing(check.title)
        session = self._session
        if check.stage != "serve" or session.plan.requires_serve:
            return await self._perform(check, looks_for_crashes)
        try:
            return _without_lack_of_hardware(await self._perform(check, looks_for_crashes))
        except SetupError as error:
            return check.outcome(skip="impossible", reason=printable(session.as_given(str(error))))

    async def _perform(self, check: Check[Session], looks_for_crashes: bool) -> Outcome:
        session, started, outcome = self._session, now(), check.outcome()
        if looks_for_crashes and session.working:
            self._survived |= {each.key for each in session.observe().denials}
        try:
            findings = await check.function(session)
        except Skipped as skipped:
            findings = skipped.findings
            self.has_failed_to_start |= isinstance(skipped, DoesNotStartAgain)
            reason = printable(session.as_given(str(skipped)))
            outcome = replace(outcome, skip=skipped.skip, reason=reason)
        seconds = now() - started
        if looks_for_crashes:
            # Checks that share a step repeat its findings, and each needs the exits in that step.
            befores = [self._judged_before.setdefault(each, self._judged) for each in findings]
            before = min(befores, key=lambda each: each.time, default=self._judged)
            findings = await with_evidence(session, findings, before)
            self.mark_exits_as_judged(by=check)
        seen = session.observe()
        findings = self._with_denials(check, findings, seen, is_last=bool(session.baseline))
        findings = [self._shown(each, seen) for each in findings]
        self._refuse_to_blame(check, findings, seen)
        findings = node_limits.with_restrictions(session, findings, seen)
        if not outcome.skip:
            findings += blame.unserved_findings(seen, self._reported_requests)
            self._reported_requests += seen.unserved
        return replace(
            outcome,
            findings=tuple(dict.fromkeys(findings)),
            seconds=seconds,
            output=(*session.last_output(), *session.notebook.output),
            allocations=tuple(session.notebook.allocations),
            not_judged=_gaps(session, seen),
            has_served_volume=bool(session.notebook.served),
            calls=session.timed_calls() if check.stage == "serve" else (),
        )

    def _with_denials(
        self, check: Check[Session], findings: list[Finding], seen: Observation, *, is_last: bool
    ) -> list[Finding]:
        """If no later check is sure to come, this one also gets the denials that did no harm."""
        selection = self._selection
        own = [each for each in findings if isinstance(each, DenialFinding)]
        # A failure that the user has left out, or has asked for by its rule, stays as it is.
        others = [f for f in findings if f not in own and not selection.waives(check, f.rule)]
        is_asked_for = any(each.rule in selection.only for each in others)
        causes = [
            each
            for each in seen.denials
            if selection.keeps(check, rule := denials.RULE_OF[each.by])
            or not (is_asked_for or selection.waives(check, rule))
        ]
        judged = denials.with_causes(others, causes, self._survived, may_guess=not seen.unserved)
        self._reported_denials |= {f.request for f in judged if isinstance(f, DenialFinding)}
        if is_last:
            own += denials.standing(seen, must_serve=self._session.has_yet_to_serve)
        new = [each for each in own if each.request not in self._reported_denials]
        self._reported_denials |= {each.request for each in new}
        return [*judged, *new, *(f for f in findings if f not in own and f not in others)]

    def _shown(self, found: Finding, seen: Observation) -> Finding:
        """The finding with paths as the user knows them, and with the advice for its plugin."""
        session, root = self._session, str(self._session.layout.root)
        subject, message = (
            printable(session.as_given(text)).replace(root, self._shown_root)
            for text in (found.subject, found.message)
        )
        plugins = [each for each in seen.plugins if each.name == found.subject] or seen.plugins
        types = {each.type for each in plugins}
        types = types or set(session.baseline.types if session.baseline else ())
        found = found.for_type(types.pop()) if len(types) == 1 else found
        return replace(found, subject=subject, message=message)

    def _refuse_to_blame(
        self, check: Check[Session], findings: list[Finding], seen: Observation
    ) -> None:
        session, selection = self._session, self._selection
        # To recover is only to start again, so what it could do without at first is no excuse.
        is_new_start = session.baseline and check.stage == "recover"
        survived = session.baseline.unserved if session.baseline and is_new_start else ()
        kept = [each for each in findings if not selection.waives(check, each.rule)]
        reason = blame.unserved_cause(
            kept,
            [each for each in seen.unserved if each not in survived],
            has_kubeconfig=bool(session.plan.kubeconfig),
        )
        if reason and not selection.waives(check, blame.UNSERVED):
            raise SetupError(reason)
        errors = [each for each in kept if each.severity == "error"]
        if not is_new_start and (reason := node_limits.why_not_judged(session, errors, seen)):
            raise SetupError(reason)


def _gaps(session: Session, seen: Observation) -> tuple[NotJudged, ...]:
    return *node_limits.assumptions(session), *seen.not_judged, *session.notebook.gaps


def _without_lack_of_hardware(outcome: Outcome) -> Outcome:
    lacks = [each for each in outcome.findings if each.has("may-lack-hardware")]
    if not lacks:
        return outcome
    others = tuple(each for each in outcome.findings if each not in lacks)
    reason = f"its hardware may be absent here: {lacks[0].message}"
    return replace(outcome, findings=others, skip="impossible", reason=reason)


async def with_evidence(
    session: Session, findings: list[Finding], before: Observation
) -> list[Finding]:
    """The findings, with what has crashed since an earlier observation."""
    if session.sandbox.pods and any(map(may_come_of_a_crash, findings)):
        # A call fails sooner than the process that died in it is reaped.
        await session.until(lambda: set(session.pod.exits) - set(before.exits), timings.EXIT_NOTICE)
    return with_crashes(findings, before, session.observe())
