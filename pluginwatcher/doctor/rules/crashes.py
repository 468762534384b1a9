"""Which container of a pod that keeps exiting failed first, and why.

One failure brings others about: a sidecar gives up on a driver that has crashed, and a probe kills
a driver whose registrar is refused. So each exit is explained, and the explanations are ranked.
"""

import re
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.rules.cause import (
    Cause,
    by_rule,
    logged_denial,
    logged_refusal,
    spec_mistake,
    user_of,
)
from pluginwatcher.doctor.rules.logs import gave_up, in_last_words, last_words
from pluginwatcher.doctor.rules.pods import CrashLoop, PodSummary
from pluginwatcher.doctor.rules.refusals import telling_lines
from pluginwatcher.model import timings
from pluginwatcher.model.objects import Object
from pluginwatcher.model.text import excerpt

_PROBES = {"livenessProbe": "Liveness probe", "startupProbe": "Startup probe"}
_AFTER_SIGNAL = (0, 2, 137, 143)
"""The statuses of a program that was told to stop. A Go program that is PID 1 gives 2."""
_GO_CRASH = re.compile(r"panic|fatal error: |\bSIG(?!TERM|INT)[A-Z]+: |signal arrived")
_OF_A_DEAD_DRIVER = ("endpoint-missing", "endpoint-dead", "nodegetinfo-failed")
"""The refusals that a driver's crash brings about."""
_PROBE_MISTAKES = ("sidecar-release-broken", "probe-port-unserved", "csi-socket-mismatch")
_OWN_MISTAKES = ("sidecar-flags-invalid", "registrar-cannot-run", "socket-read-only")
_RAISE_MEMORY = "Raise the container's resources.limits.memory, with room to spare."
_FREE_PORT = "Give the container another port. With hostNetwork, all the node's pods share them."
_MEND_COMMAND = "Mend what the probe's command says, or the command. Each failure restarts it."
_NEVER_RAN = "Mend what the container runtime's message names. The container has never run."
_FIND_DRIVER = (
    "Read the driver's log for why it does not serve its socket. If it does, see that the "
    "sidecar's --csi-address is that socket, and that the sidecar runs as root (runAsUser: 0)."
)

# The rank of an explanation. Of a pod's exits, the one with the lowest is taken for the cause.
_REFUSED, _CRASHED, _REFUSED_FOR_DRIVER, _KILLED, _GAVE_UP = range(5)


def crash_cause(pod: PodSummary, evidence: Evidence) -> Cause:
    exits = [_Exit(pod, each, evidence) for each in pod.loops]
    first = min(exits, key=lambda e: (e.explanation[0], -e.loop.restarts, e.loop.run.seconds))
    cause = first.explanation[1].after(f"In {pod}, {first.loop}")
    if others := [each.loop.container for each in exits if each is not first]:
        cause = replace(cause, evidence=f"{cause.evidence}. Also exiting: {', '.join(others)}")
    return replace(cause, key=f"{first.loop.container}: {cause.key}")


@dataclass(frozen=True)
class _Exit:
    pod: PodSummary
    loop: CrashLoop
    evidence: Evidence

    @cached_property
    def explanation(self) -> tuple[int, Cause]:
        pod, name = self.pod, self.loop.container
        if self.loop.run.reason == "OOMKilled":
            return _CRASHED, by_rule("memory-limit-too-low", self._memory_limit(), _RAISE_MEMORY)
        if refusal := logged_refusal(pod, name, self._log, self._source):
            return _REFUSED_FOR_DRIVER if refusal.rule in _OF_A_DEAD_DRIVER else _REFUSED, refusal
        if killed := self._killed_by_probe():
            return _KILLED, killed
        words = last_words(self._log)
        said = words and f"The {self._source} of {name} ends: {excerpt(words)}"
        if denial := logged_denial(pod, name, in_last_words(self._log), self._source):
            return _CRASHED, denial
        if mistake := spec_mistake(pod, *_OWN_MISTAKES, about=name):
            return _CRASHED, mistake.after(said)
        if re.search(r"tcp\d? \S*:\d+: bind: address already in use", words):
            taken = by_rule("port-conflict", "Something else has its port", _FREE_PORT)
            return _CRASHED, (spec_mistake(pod, "port-conflict") or taken).after(said)
        is_sidecar = any(each.container.name == name for each in pod.roles.sidecars)
        if is_sidecar and (gave_up(words) or not words):
            return _GAVE_UP, self._unreached(name).after(said) if words else self._by_spec(name)
        if mistake := None if words else spec_mistake(pod, "non-root-denied", about=name):
            return _CRASHED, mistake
        fix = _NEVER_RAN if self.loop.run.reason == "StartError" else ""
        return _CRASHED, Cause(evidence=said, fix=fix)

    @cached_property
    def _log(self) -> str:
        message = telling_lines(self.loop.run.message)
        return "\n".join(filter(None, (self._log_of(self.loop.container), message)))

    @property
    def _source(self) -> str:
        return "log" if self._log_of(self.loop.container) else "termination message"

    def _log_of(self, container: str) -> str:
        return self.evidence.logs.get(f"{self.pod}/{container}", "")

    def _memory_limit(self) -> str:
        spec = self.pod.revision.container(self.loop.container)
        limit = spec.get("resources", {}).get("limits", {}).get("memory")
        return f"Its memory limit is {limit}" if limit else "The node or the pod ran out of memory"

    def _killed_by_probe(self) -> Cause | None:
        spec = self.pod.revision.container(self.loop.container)
        for key, title in _PROBES.items():
            if not (probe := spec.get(key)):
                continue
            if (event := self._failure_of(title)) and self._may_be_killed(probe):
                said = f"Its {key} kills it: {excerpt(event.message)}"
            elif self.loop.run.exit_code in _AFTER_SIGNAL and self._is_timed_like(probe):
                said = f"It ran as long as its {key} takes to kill it, and then ended as if told to"
            else:
                continue
            return self._why_probe_fails(probe).after(said)
        # A release whose probe cannot pass needs no other evidence.
        return spec_mistake(self.pod, "sidecar-release-broken", about=self.loop.container)

    def _failure_of(self, probe: str) -> WarningEvent | None:
        started, lag = self.loop.run.started, timedelta(seconds=timings.EVENT_LAG)
        failures = (
            each
            for each in reversed(self.evidence.cluster.warnings.get(f"Pod/{self.pod}", ()))
            if f"{probe} failed" in each.message
            and each.container in ("", self.loop.container)
            and not (started and each.last_seen and each.last_seen < started - lag)
        )
        return next(failures, None)

    def _may_be_killed(self, probe: Object) -> bool:
        """A container that crashes by itself fails a probe too, but ends before it is killed."""
        run = self.loop.run
        return run.exit_code in (0, 137, 143) or run.seconds >= _soonest_kill(probe)

    def _is_timed_like(self, probe: Object) -> bool:
        """For when there is no event: they are rate-limited, and a kubelet may not read them."""
        period, timeout = probe.get("periodSeconds", 10), probe.get("timeoutSeconds", 1)
        grace = self.pod.revision.seen.spec.get("terminationGracePeriodSeconds", 30)
        slack = 2 * period + timeout * probe.get("failureThreshold", 3) + grace
        is_panic = self.loop.run.exit_code == 2 and _GO_CRASH.search(last_words(self._log))
        return not is_panic and 0 <= self.loop.run.seconds - _soonest_kill(probe) <= slack

    def _why_probe_fails(self, probe: Object) -> Cause:
        if mistake := spec_mistake(self.pod, *_PROBE_MISTAKES):
            return mistake
        for sidecar in self.pod.roles.sidecars if "httpGet" in probe else ():
            name = sidecar.container.name
            log = self._log_of(name)
            is_stuck = not sidecar.is_registrar and (gave_up(log) or not log)
            if is_stuck and (denied := logged_denial(self.pod, name, log) or self._denied(name)):
                return denied
        name = self.loop.container
        if denial := logged_denial(self.pod, name, self._log):
            return denial
        words = last_words(self._log)
        said = f"Its log ends: {excerpt(words)}" if words else "No log says why"
        return by_rule("probe-failed", said, _MEND_COMMAND if "exec" in probe else "")

    def _by_spec(self, sidecar: str) -> Cause:
        return spec_mistake(self.pod, "csi-socket-mismatch") or self._denied(sidecar) or Cause()

    def _unreached(self, sidecar: str) -> Cause:
        """Why a sidecar got no answer from a driver that does not keep exiting."""
        if (cause := self._by_spec(sidecar)).rule:
            return cause
        driver = next((each.name for each in self.pod.roles.likely_drivers), "")
        log = self._log_of(driver)
        if denial := logged_denial(self.pod, driver, log):
            return denial
        evidence = f"The sidecar gave up on the driver in the container {driver}"
        if words := last_words(log):
            evidence += f", whose log ends: {excerpt(words)}"
        return Cause("gave up", evidence, fix=_FIND_DRIVER)

    def _denied(self, sidecar: str) -> Cause | None:
        """A driver's socket is its own user's, and the usual mode lets no other user dial it."""
        user = user_of(self.pod, sidecar, self.evidence)
        drivers = {
            user_of(self.pod, each.name, self.evidence) or 0
            for each in self.pod.roles.likely_drivers[:1]
        }
        if not user or user in drivers or not drivers:
            return None
        evidence = (
            f"The container {sidecar} runs as user {user}, who may not open the driver's socket"
        )
        fix = f"Set runAsUser: 0 for {sidecar}, or have the driver open its socket to that user."
        return by_rule("sidecar-denied", evidence, fix)


def _soonest_kill(probe: Object) -> float:
    """The shortest run that this probe can end. A status gives its times in whole seconds."""
    failures = probe.get("failureThreshold", 3) - 1
    return float(
        probe.get("initialDelaySeconds", 0) + failures * probe.get("periodSeconds", 10) - 1
    )
