"""Finds a kubelet's refusal in a log, and the rule that it corresponds to."""

import re
from dataclasses import dataclass, replace

from pluginwatcher.doctor.rules import logs
from pluginwatcher.model.rules import RULES, Finding, finding
from pluginwatcher.model.text import printable

_REFUSED = re.compile(
    r"RegisterPlugin error|registration (process )?(has )?failed|PluginRegistered: ?false"
    r"|(failed|unable|could not|cannot) (to )?register|error registering",
    re.IGNORECASE,
)
_ACCEPTED = re.compile(r"PluginRegistered: ?true|plugin_registered: ?true")

# One error may wrap another, so the innermost causes come first. Each row has a rule, whose
# `kubelet` text must be in the line. If that text is ambiguous, the row has a pattern to match too.
_CAUSES = (
    ("topology-collision", ""),
    ("label-restricted", ""),
    ("node-id-empty", ""),
    ("csi-entry-immutable", "CSINode"),
    ("node-id-too-long", r"nodeID.*(characters or less|Too long)"),
    ("csi-name-invalid", r"drivers\[\d+\]\.name"),
    ("topology-value-invalid", "a valid label must be|: must be no more than 63"),
    ("topology-key-invalid", r"metadata\.labels"),
    ("api-refused", "forbidden|Unauthorized|denied"),
    ("csi-name-taken", ""),
    ("dra-name-taken", ""),
    ("dra-endpoint-taken", ""),
    ("device-endpoint-taken", ""),
    ("csi-version-unsupported", ""),
    ("dra-service-unsupported", ""),
    ("dra-version-unsupported", ""),
    ("device-version-unsupported", ""),
    ("resource-name-invalid", "is invalid"),
    ("dra-gate-off", "DRAPlugin"),
    ("unknown-plugin-type", ""),
    ("endpoint-not-a-path", "dial unix unix:"),
    ("endpoint-missing", "RegisterPlugin error.*dial unix"),
    ("endpoint-dead", "RegisterPlugin error.*dial unix"),
    ("socket-path-too-long", "dial unix"),
    ("device-options-failed", ""),
    ("not-a-registration-socket", "pluginregistration"),
    ("getinfo-timeout", "DeadlineExceeded"),
    ("getinfo-failed", ""),
    ("nodegetinfo-failed", "failed with err: rpc error"),
)


@dataclass(frozen=True)
class LoggedRefusal:
    line: str
    """The line of the log, made safe to print."""
    rule: str | None
    """None if the line matches no rule."""

    def advice(self, plugin_type: str | None) -> Finding:
        """A finding that has the fix and the kubelet's error of its rule."""
        found = finding(self.rule or "not-registered", "", "").for_type(plugin_type)
        denial = logs.denied_right(self.line) if self.rule == "api-request-denied" else None
        return replace(found, fix=printable(denial.fix)) if denial else found

    def explain(self, found: Finding, where: str, plugin_type: str | None) -> Finding:
        """The finding with this line as its evidence, and with the cause's fix if we know it."""
        message = f'{found.message}. {where} says: "{self.line}"'
        if self.rule is None:
            return replace(found, message=message)
        cause = self.advice(plugin_type)
        message = f"{message} ({cause.rule})"
        return replace(found, message=message, fix=cause.fix, kubelet_error=cause.kubelet_error)


def find_refusal(log: str) -> LoggedRefusal | None:
    """The last refusal, unless the log goes on to say that the plugin was registered."""
    unexplained = None
    for line in reversed(log.splitlines()):
        if _ACCEPTED.search(line):
            break
        if "dial failed at socket" in line:
            continue  # the kubelet logs this after a registrar has exited, for any reason
        if rule := _cause(line):
            return LoggedRefusal(printable(line.strip(), 900), rule)
        if _REFUSED.search(line):
            unexplained = unexplained or LoggedRefusal(printable(line.strip(), 900), None)
    return unexplained


def telling_lines(log: str) -> str:
    """The few lines of a container's log that the rules read, masked."""
    lines = log.splitlines()[::-1]
    accepted = next(filter(_ACCEPTED.search, lines), "")
    refusals = [line for line in lines if "dial failed at socket" not in line]
    wanted = (next(filter(test, refusals), "") for test in (_cause, _REFUSED.search))
    return logs.kept_lines(log, accepted, *wanted)


def _cause(line: str) -> str | None:
    # The driver's own account was denied, whichever of the kubelet's calls passed that on.
    if _REFUSED.search(line) and logs.denied_right(line):
        return "api-request-denied"
    matching = (
        rule for rule, also in _CAUSES if RULES[rule].kubelet in line and re.search(also, line)
    )
    return next(matching, None)
