"""Finds a kubelet's refusal in a log, and the rule whose words it holds."""

import re
from dataclasses import dataclass, replace

from pluginwatcher.model.rules import RULES, Finding, finding
from pluginwatcher.model.text import printable

_REFUSED = re.compile(
    r"RegisterPlugin error|registration (process )?(has )?failed|PluginRegistered: ?false"
    r"|(failed|unable|could not|cannot) (to )?register|error registering",
    re.IGNORECASE,
)
_ACCEPTED = re.compile(r"PluginRegistered: ?true|plugin_registered: ?true")

# Messages nest, so the innermost cause comes first. Each row is a rule, whose fragment is in the
# catalogue, and a pattern that must match too where the fragment alone could mean something else.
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
    """Safe to print."""
    rule: str | None
    """None if the words are not those of any one rule."""

    def explain(self, found: Finding, where: str, plugin_type: str | None) -> Finding:
        """The finding with this line as its evidence, and with the cause's fix if we know it."""
        message = f'{found.message}. {where} says: "{self.line}"'
        if self.rule is None:
            return replace(found, message=message)
        cause = finding(self.rule, found.subject, "").for_type(plugin_type)
        message = f"{message} ({cause.rule})"
        return replace(found, message=message, fix=cause.fix, kubelet_error=cause.kubelet_error)


def find_refusal(log: str) -> LoggedRefusal | None:
    """The last refusal, unless the log goes on to say that the plugin was registered."""
    unexplained = None
    for line in reversed(log.splitlines()):
        if _ACCEPTED.search(line):
            break
        if "dial failed at socket" in line:
            continue  # a registrar that has exited leaves these behind, whatever made it exit
        if rule := _cause(line):
            return LoggedRefusal(printable(line.strip(), 900), rule)
        if _REFUSED.search(line):
            unexplained = unexplained or LoggedRefusal(printable(line.strip(), 900), None)
    return unexplained


def _cause(line: str) -> str | None:
    matching = (
        rule for rule, also in _CAUSES if RULES[rule].kubelet in line and re.search(also, line)
    )
    return next(matching, None)
