"""Keeps what a run showed: how the plugin's programs ended, what they printed, and the calls."""

import re
from dataclasses import replace

from pluginwatcher.check.session import Run
from pluginwatcher.model import timings
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable, quote
from pluginwatcher.runtime.dot_files import named_dot_files
from pluginwatcher.sandbox.pod import Exit, Pod

CRASHED = "plugin-crashed"
_TELL_OF_EXIT = ("dra-unknown-claim-crash", "command-exited", "probe-failed", "poststart-failed")
_OF_SILENCE = (
    *("nothing-appeared", "lost-after-kubelet-restart"),
    *("lost-after-restart", "needs-kubelet-first"),
)
_LINES, _LINE_LENGTH, _CALLS = 3, 250, 5
_CONTAINER = r"(\[.*?\] )?"
_GO_FATAL = re.compile(rf"{_CONTAINER}(panic|fatal error): ")
_FRAME_OR_BLANK = re.compile(rf"{_CONTAINER}(\s+at \S|\s*$)")
_GO_PANIC_STATUS = 2
_FATAL_SIGNALS = {132: "SIGILL", 134: "SIGABRT", 135: "SIGBUS", 136: "SIGFPE", 139: "SIGSEGV"}


def exit_finding(run: Run, ended: Exit) -> Finding:
    if ended.cause not in ("itself", "init"):
        rule = "poststart-failed" if ended.cause == "postStart hook" else "probe-failed"
        return finding(rule, ended.container, _killing(ended))
    return finding("command-exited", ended.program, _told(run, ended))


def has_registered_before(run: Run, pod: Pod, time: float) -> bool:
    return any(pod.started_at <= each <= time for each in run.registrations)


async def with_ends(run: Run, findings: list[Finding]) -> list[Finding]:
    """Add to each error how the plugin's program ended, or what it last said."""
    has_error = any(each.severity == "error" for each in findings)
    if has_error and run.pod and not run.exits:  # a call fails sooner than its process is reaped
        await run.sandbox.until(lambda: run.exits, timings.EXIT_NOTICE)
    if any(each.rule in _TELL_OF_EXIT for each in findings):
        run.judged_exits.update(run.exits)
        return findings
    return [_with_end(run, each) for each in findings]


def _with_end(run: Run, found: Finding) -> Finding:
    if found.severity != "error" or not run.pod:
        return found
    exits = [each for each in run.exits if each.container == main_container(run.pod)]
    if exits and exits[-1] in run.judged_exits:  # an earlier check has told of it
        return found
    seen = ""
    if exits:
        # The exit may be quoted already, as the reason why the plugin did not return.
        quoted = (text for each in exits for text in (_ending(each), _killing(each)))
        seen = "" if any(text in found.message for text in quoted) else _told(run, exits[-1])
    elif found.rule in _OF_SILENCE:
        lines = _telling_lines(run.pod.last_output())
        seen = f"its last output was: {lines}" if lines else "it printed nothing"
    return replace(found, message=f"{printable(found.message, 700)}; {seen}") if seen else found


def new_crashes(run: Run) -> list[Finding]:
    """The first in each pod, since the others may have ended only because that one did."""
    findings = []
    for pod in run.sandbox.pods:
        exits = [each for each in (*pod.exits, *pod.last_exits) if each not in run.judged_exits]
        run.judged_exits.update(exits)
        crashes = [each for each in exits if is_crash(run, pod, each)]
        if any(each.rule in _TELL_OF_EXIT for each in (f.finding for f in run.first_findings)):
            continue  # it keeps crashing, which is an error already
        for crash in ([c for c in crashes if c.container == main_container(pod)] or crashes)[:1]:
            when = "on SIGTERM" if crash.cause == "SIGTERM" else "after it had registered"
            findings.append(finding(CRASHED, run.name, f"{when}, {_told(run, crash)}"))
    return findings


def is_crash(run: Run, pod: Pod, ended: Exit) -> bool:
    container = next(each for each in pod.spec.containers if each.name == ended.container)
    if container.is_stand_in or not has_registered_before(run, pod, ended.time):
        return False
    if ended.cause == "SIGTERM":
        # As PID 1, a Go program that has no handler ends with that status too, but says nothing.
        is_panic = ended.code == _GO_PANIC_STATUS and bool(ended.output)
        return is_panic or ended.code in _FATAL_SIGNALS
    if ended.cause != "itself" or not ended.code:
        return False
    # A registrar exits when it is refused, and a sidecar while it waits for its driver.
    refusals = (each.refusal.time for each in run.instances if each.refusal)
    is_refused = any(abs(time - ended.time) < timings.DEPARTURE for time in refusals)
    is_early = not has_registered_before(run, pod, ended.time - timings.FIRST_ATTEMPT)
    return ended.container == main_container(pod) or not (is_refused or is_early)


def main_container(pod: Pod) -> str | None:
    own = (each for each in pod.spec.containers if each.role == "main" and not each.is_stand_in)
    return next((each.name for each in own), None)


def _ending(ended: Exit) -> str:
    signal = f" ({_FATAL_SIGNALS[ended.code]})" if ended.code in _FATAL_SIGNALS else ""
    return f"exited with status {ended.code}{signal}"


def _killing(ended: Exit) -> str:
    return f"{ended.program} was killed by its {ended.cause}: {ended.evidence}"


def _told(run: Run, ended: Exit) -> str:
    if ended.cause not in ("itself", "init", "SIGTERM"):
        return _killing(ended)
    text = f"{ended.program} {_ending(ended)}"
    if ended.cause == "init":
        text = f"no other container starts, because {text}"
    if lines := _telling_lines(list(ended.output)):
        text += f", after printing: {lines}"
    if missed := _missed_dot_files(run, ended):
        text += (
            f"; a container does not see {quote(missed[0])}, unless --exec or --env names the "
            "path that it needs there"
        )
    began = ended.started_at
    # The call that it died in may fail only just after its end has been seen.
    calls = [name for time, name in run.call_log if began <= time <= ended.time + timings.RECONNECT]
    return f"{text}; the last calls were {', '.join(calls[-_CALLS:])}" if calls else text


def _missed_dot_files(run: Run, ended: Exit) -> list[str]:
    for container in run.pod.spec.containers if run.pod else ():
        if container.name == ended.container and container.user_words and not container.image_root:
            return named_dot_files(" ".join(ended.output), container.user_words)
    return []


def _telling_lines(output: list[str]) -> str:
    """Go, Node.js and Java print the cause first, and then a stack."""
    lines = [line.strip() for line in output if not _FRAME_OR_BLANK.match(line)]
    chosen = [line for line in lines if _GO_FATAL.match(line)][-1:] or lines[-_LINES:]
    return " | ".join(printable(line, _LINE_LENGTH) for line in chosen)
