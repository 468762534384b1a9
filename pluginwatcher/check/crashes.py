"""Says how a plugin's programs ended, and which of those ends were crashes. This is pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pluginwatcher.check.observation import Observation, ObservedPod
from pluginwatcher.check.outcome import DenialFinding, Ending, ExitFinding
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable, quote
from pluginwatcher.sandbox.container import Cause, Exit, stop_signal_of

CRASHED = "plugin-crashed"
OUT_OF_MEMORY = "memory-limit-too-low"
_RULE_OF_KILL: dict[Cause, str] = {
    "liveness probe": "probe-failed",
    "startup probe": "probe-failed",
    "postStart hook": "poststart-failed",
    "memory limit": OUT_OF_MEMORY,
}
_SHOWN_CALLS = 5
_GO_PANIC_STATUS = 2
_FATAL_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", 139: "SIGSEGV"}
_ABORTED = 134
"""The status after SIGABRT, which is also how glog.Fatal ends a program on purpose."""
_UNCAUGHT = re.compile(r"thread '.*panicked at|Traceback \(most recent|Node\.js v\d")
"""What Rust, Python and Node.js print when an error ends the program."""
_VARYING_WORDS = re.compile(r"[0-9a-f]{8}-[-0-9a-f]{27}|pw-\w+|\b\w*\d\w*(\.\d\w*)*")
"""What may differ in the last words of one crash from run to run: any word with a digit.

`outcome.keyed` drops less, since it must keep apart two subjects such as gpu0 and nic0.
"""
_NO_CONNECTION = re.compile("UNAVAILABLE|nobody listens on|cannot dial|takes connections but")
"""gRPC's status for a lost connection, and the words of `dialing.unreachable`.

A finding keeps only the text of the error that it quotes. A test holds these words to their source.
"""


def exit_finding(seen: Observation, ended: Exit) -> ExitFinding:
    """The finding for an exit that is itself the fault."""
    if _was_killed(ended):
        found = finding(_RULE_OF_KILL[ended.cause], ended.container, _account(seen, ended))
    else:
        found = finding("command-exited", ended.program, _account(seen, ended))
    return _about(found, seen, ended)


def because_of(found: Finding, cause: Finding | None) -> Finding:
    """Mark a finding that quotes an exit as its cause, so that the report has that exit once."""
    return ExitFinding.of(found, cause.exit) if isinstance(cause, ExitFinding) else found


def with_exit(found: Finding, seen: Observation, ended: Exit) -> ExitFinding:
    message = f"{printable(found.message, 700)}; {_account(seen, ended)}"
    return _about(replace(found, message=message), seen, ended)


def with_crashes(
    findings: Sequence[Finding], before: Observation, after: Observation
) -> list[Finding]:
    """Add what has crashed between two observations to the findings of that time.

    A failure is given the driver's last exit as evidence. A crash that no finding tells of becomes
    a finding of its own, and so does each container that has passed its memory limit.
    """
    earlier = {each for pod in before.pods for each in (*pod.exits, *pod.exits_on_sigterm)}
    driver = after.pod and after.pod.driver
    exits = [each for each in after.exits if each.container == driver and each not in earlier]
    result = [_with_evidence(each, after, exits[-1]) if exits else each for each in findings]
    for pod in after.pods:
        new = [each for each in crashes(after, pod) if each not in earlier]
        # The sidecars may have ended only because the driver did.
        new = [each for each in new if each.container == pod.driver] or new
        told = {each.exit.how for each in result if isinstance(each, ExitFinding)}
        if new and _ending(new[0]) not in told:
            result.append(_crash_finding(after, pod, new))
    later = (each for pod in after.pods for each in pod.exits if each not in earlier)
    return _with_memory_kills(result, after, [e for e in later if e.cause == "memory limit"])


def _with_memory_kills(
    findings: list[Finding], seen: Observation, kills: list[Exit]
) -> list[Finding]:
    """Each goes before any finding that quotes it, since the report keeps only the first."""
    result = list(findings)
    for ended in kills:
        if not any(f.rule == OUT_OF_MEMORY and f.subject == ended.container for f in result):
            found = exit_finding(seen, ended)
            quotes = [isinstance(f, ExitFinding) and f.exit == found.exit for f in result]
            result.insert([*quotes, True].index(True), found)
    return result


def may_come_of_a_crash(found: Finding) -> bool:
    """Any error but a denial may, and so may a warning about a call that had no connection."""
    is_failure = found.severity == "error" or bool(_NO_CONNECTION.search(found.message))
    return is_failure and not isinstance(found, DenialFinding)


def untold_crashes(every: Sequence[Finding], kept: Sequence[Finding]) -> list[Finding]:
    """A crash must not go unreported because the finding that quotes it is an info, or left out."""
    told = {f.exit.how for f in kept if isinstance(f, ExitFinding) and f.severity != "info"}
    quoting = (each for each in every if isinstance(each, ExitFinding) and each.exit.is_crash)
    untold = {each.exit.how: each for each in quoting if each.exit.how not in told}
    return [because_of(finding(CRASHED, f.subject, f.message), f) for f in untold.values()]


def crashes(seen: Observation, pod: ObservedPod) -> Iterator[Exit]:
    return (each for each in (*pod.exits, *pod.exits_on_sigterm) if _is_crash(seen, pod, each))


def has_ended_since_registering(seen: Observation) -> bool:
    """Whether the driver's process, if it has one now, is not the one that has registered."""
    last, driver = max(seen.registrations, default=0), seen.pod and seen.pod.driver
    return any(each.container == driver and each.time > last for each in seen.exits)


def _is_crash(seen: Observation, pod: ObservedPod, ended: Exit) -> bool:
    if pod.container(ended.container).is_stand_in or not ended.code:
        return False
    had_registered = _had_registered(seen, pod, ended.time)
    if ended.cause == "stop":
        # As PID 1, a Go program that has no handler ends with that status too, but says nothing.
        is_panic = ended.code == _GO_PANIC_STATUS and bool(ended.output)
        is_panic |= any(map(_UNCAUGHT.match, ended.output))
        return had_registered and (is_panic or ended.code in _FATAL_SIGNALS)
    if ended.cause != "itself":
        return False
    if ended.container == pod.driver:
        return had_registered or _is_bug(ended) or not _had_reason_to_exit(seen, ended)
    # A registrar exits when it is refused, and a sidecar while it waits for its driver.
    refusals = (each.refusal.time for each in seen.instances if each.refusal)
    is_refused = any(abs(time - ended.time) < timings.DEPARTURE for time in refusals)
    return not is_refused and _had_registered(seen, pod, ended.time - timings.FIRST_ATTEMPT)


def _is_bug(ended: Exit) -> bool:
    """No program ends in these ways in order to be restarted."""
    is_signal = ended.code in _FATAL_SIGNALS and ended.code != _ABORTED
    return is_signal or any(each.startswith("panic: runtime error") for each in ended.last_words)


def _had_registered(seen: Observation, pod: ObservedPod, time: float) -> bool:
    return any(pod.started_at <= each <= time for each in seen.registrations)


def _had_reason_to_exit(seen: Observation, ended: Exit) -> bool:
    """A plugin may exit to try again if it is refused, has no kubelet, or meets its predecessor.

    A refusal because its service did not answer is no such reason: the crash may have caused it.
    """
    refusals = (each.refusal for each in seen.instances if each.refusal)
    told = (each.time for each in refusals if not each.finding.has("service-late"))
    # A refusal is recorded once the plugin has been told, and it may exit inside that call.
    times = [(time - timings.DEPARTURE, time) for time in told]
    return any(
        start <= ended.time and ended.started_at <= end
        for start, end in (*times, *seen.disruptions)
    )


def _with_evidence(found: Finding, seen: Observation, ended: Exit) -> Finding:
    if not may_come_of_a_crash(found) or isinstance(found, ExitFinding):
        return found
    told = with_exit(found, seen, ended)
    is_fault = ended.cause == "memory limit" or (seen.pod and _is_crash(seen, seen.pod, ended))
    is_effect = is_fault and not found.has("intrinsic")
    return told if is_effect else replace(found, message=told.message)


def _crash_finding(seen: Observation, pod: ObservedPod, new: list[Exit]) -> Finding:
    first = new[0]
    had_registered = _had_registered(seen, pod, first.time)
    when = f"{'after' if had_registered else 'before'} it had registered"
    if first.cause == "stop":
        when = f"on {stop_signal_of(pod.container(first.container))}"
    count = f"it crashed {len(new)} times: first " if len(new) > 1 else ""
    message = f"{count}{when}, {_account(seen, first)}"
    return _about(finding(CRASHED, seen.name, message), seen, first)


def _about(found: Finding, seen: Observation, ended: Exit) -> ExitFinding:
    words = ended.evidence if _was_killed(ended) else " ".join(ended.last_words)
    is_crash = any(ended in crashes(seen, pod) for pod in seen.pods)
    is_at_limit = ended.cause == "memory limit"
    # The memory that a killed container held differs from run to run, and so may its unit.
    words = "" if is_at_limit else _VARYING_WORDS.sub("", words)
    return ExitFinding.of(found, Ending(_ending(ended), words, is_crash, is_at_limit))


def _was_killed(ended: Exit) -> bool:
    return ended.cause in _RULE_OF_KILL


def _ending(ended: Exit) -> str:
    if ended.cause == "memory limit":
        return f"{ended.program} was killed at its memory limit"
    if _was_killed(ended):
        return f"{ended.program} was killed by its {ended.cause}"
    signal = f" ({_FATAL_SIGNALS[ended.code]})" if ended.code in _FATAL_SIGNALS else ""
    return f"{ended.program} exited with status {ended.code}{signal}"


def _account(seen: Observation, ended: Exit) -> str:
    """How the program ended, the lines that name the cause, and the calls that came before."""
    text = _ending(ended)
    if _was_killed(ended):
        return f"{text}: {ended.evidence}"
    if ended.cause == "init":
        text = f"no other container starts, because {text}"
    if ended.last_words:
        text += f", after printing: {' | '.join(ended.last_words)}"
    if missed := seen.missed_files.get(ended):
        text += (
            f"; a container does not see {quote(missed)}, unless --exec or --env names the "
            "path that it needs there"
        )
    # The call that it died in may fail only just after its end has been seen.
    until = ended.time + timings.RECONNECT
    calls = [name for time, name in seen.call_log if ended.started_at <= time <= until]
    return f"{text}; the last calls were {', '.join(calls[-_SHOWN_CALLS:])}" if calls else text
