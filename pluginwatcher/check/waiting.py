"""Decides, from one observation to the next, whether to go on waiting for a plugin. This is pure.

The wait is over when the plugin has worked for long enough, or when it is clear that it will not.
"""

from dataclasses import dataclass, field, replace

from pluginwatcher.check.observation import Observation
from pluginwatcher.check.outcome import ExitFinding
from pluginwatcher.check.readiness import NEVER, Readiness, causes, readiness
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding
from pluginwatcher.sandbox.stalls import lost_since

EXITS_OF_A_CRASH_LOOP = 3


@dataclass(frozen=True, kw_only=True)
class Goal:
    since: float
    """Only a registration from this time on counts."""
    names: tuple[str, ...] = ()
    """Each of these must be registered. With none, whatever the plugin offers must be."""
    hold: float = timings.HOLD
    """How long the same instances must go on working."""
    patience: float = timings.PATIENCE
    """The time for what the plugin must do by itself.

    It does not run while the kubelet waits for a call, and begins anew each time the plugin works.
    """
    heeds_probes: bool = True
    """Whether the patience begins only when the pod's probes have passed or had their time."""
    limit: float | None = None
    """A fixed time that replaces the patience, and is never extended."""


@dataclass(frozen=True, kw_only=True)
class Wait:
    goal: Goal
    observed_at: float
    give_up_at: float
    last_handshake_at: float
    """A handshake that begins after this time is not waited for.

    Otherwise a plugin that abandons each attempt for a new one would be waited for without end.
    """
    state: Readiness = field(default_factory=Readiness)
    first_ready_at: float = NEVER
    ready_since: float = NEVER
    failing_since: float = NEVER
    is_over: bool = False

    @classmethod
    def begin(cls, goal: Goal, now: float) -> "Wait":
        end = goal.since + goal.patience if goal.limit is None else now + goal.limit
        return cls(goal=goal, observed_at=now, give_up_at=end, last_handshake_at=end)

    @property
    def result(self) -> Readiness:
        """The last state. If the plugin does not work, the faults are the causes of that."""
        state = self.state
        return state if state.is_ready else replace(state, faults=causes(state))

    def after(self, seen: Observation) -> "Wait":
        state = readiness(seen, self.goal.since, self.goal.names)
        wait = self._when_ready(seen, state) if state.is_ready else self._when_unready(seen, state)
        return replace(wait, observed_at=seen.time)

    def _when_ready(self, seen: Observation, state: Readiness) -> "Wait":
        goal, first = self.goal, min(self.first_ready_at, seen.time)
        before, now = ([each.key for each in s.working] for s in (self.state, state))
        ready_since = self.ready_since if self.state.is_ready and before == now else seen.time
        has_held = seen.time - ready_since >= goal.hold
        is_overdue = seen.time - first > goal.hold + goal.patience
        keeps_registering = is_overdue and not (has_held or _is_crash_looping(seen, goal.since))
        return replace(
            self,
            state=replace(state, keeps_registering=keeps_registering),
            first_ready_at=first,
            ready_since=ready_since,
            is_over=has_held or keeps_registering,
        )

    def _when_unready(self, seen: Observation, state: Readiness) -> "Wait":
        if _has_outlived_its_exit(seen):
            failures = (f for f in state.earlier_failures if not isinstance(f.finding, ExitFinding))
            state = replace(state, earlier_failures=tuple(failures)) if not state.faults else state
        goal, wait = self.goal, replace(self, state=state)
        troubles = _troubles(seen, state, goal)
        may_extend = goal.limit is None and not troubles
        if troubles:
            wait = replace(wait, failing_since=min(self.failing_since, seen.time))
        elif may_extend and self.state.is_ready:
            end = seen.time + goal.patience
            wait = replace(wait, give_up_at=end, last_handshake_at=end)
        elif may_extend and self.state.handshake_since <= self.last_handshake_at:
            wait = replace(wait, give_up_at=self.give_up_at + seen.time - self.observed_at)
        if goal.heeds_probes and goal.limit is None:
            wait = wait._with_time_of_probes(seen)

        faults = (each.finding for each in state.faults if each.finding in troubles)
        own = (each for each in faults if not goal.names or each.subject in goal.names)
        is_final = not all(each.has("transient") for each in own)
        failing_for = seen.time - wait.failing_since - _lost_since(seen, wait.failing_since)
        has_kept_failing = failing_for > _time_for_retries(seen, goal)
        is_kubelets_turn = may_extend and state.handshake_since <= wait.last_handshake_at
        lost = _lost_since(seen, goal.since) if goal.limit is None else 0
        is_late = seen.time - lost > wait.give_up_at and not is_kubelets_turn
        return replace(wait, is_over=is_final or has_kept_failing or is_late)

    def _with_time_of_probes(self, seen: Observation) -> "Wait":
        """A start that the probes allow is waited for, and so is a restart that they will bring."""
        if not (pod := seen.pod):
            return self
        awaited = [
            each
            for each in pod.probes
            if each.kind != "readiness" and not each.is_spent
            if (each.failing_since if each.has_passed else each.started_at)
            <= self.last_handshake_at
        ]
        if not awaited:
            return self
        # A startup probe says that the plugin does not work yet, so failures are expected.
        starting = {each.container for each in awaited if each.kind == "startup"}
        starting -= {each.container for each in pod.exits}
        is_starting = any(not pod.container(each).is_stand_in for each in starting)
        return replace(
            self,
            give_up_at=max(self.give_up_at, seen.time + self.goal.patience),
            failing_since=NEVER if is_starting else self.failing_since,
        )


def _lost_since(seen: Observation, time: float) -> float:
    return lost_since(seen.pod.stalls, time) if seen.pod else 0


def _troubles(seen: Observation, state: Readiness, goal: Goal) -> list[Finding]:
    """The failures that show that the plugin is not merely slow."""
    # After a restart the old socket is bound to be dead, so only later failures count.
    failures = (*(() if goal.names else state.faults), *state.earlier_failures)
    troubles = [each.finding for each in failures]
    if _is_crash_looping(seen, goal.since):
        return troubles
    # Many plugins exit to be restarted, and many sidecars exit until their driver is up.
    return [each for each in troubles if not isinstance(each, ExitFinding)]


def _has_outlived_its_exit(seen: Observation) -> bool:
    """After one exit it has stayed up for far longer, so that exit is not why it is silent."""
    if len(seen.exits) != 1:
        return False
    [ended] = seen.exits
    return seen.time - ended.time > 2 * (ended.time - ended.started_at) + timings.LEEWAY


def _is_crash_looping(seen: Observation, since: float) -> bool:
    driver = seen.pod and seen.pod.driver
    exits = (each for each in seen.exits if each.time >= since)
    count = sum(each.container == driver or each.cause != "itself" for each in exits)
    return count >= EXITS_OF_A_CRASH_LOOP


def _time_for_retries(seen: Observation, goal: Goal) -> float:
    """Enough for a few retries or restarts. Nobody restarts a plugin that was already running."""
    if not seen.pod:
        return timings.LEEWAY_OF_RUNNING_PLUGIN
    return max(timings.LEEWAY, goal.patience / 3) + seen.startup
