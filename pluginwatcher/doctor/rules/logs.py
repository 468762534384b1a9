"""The lines of a container's log that tell why it fails. The evidence keeps only these."""

import re
from dataclasses import dataclass

from pluginwatcher.doctor.evidence.secrets import LONGEST_READ, masked
from pluginwatcher.model.output import Transcript, plain
from pluginwatcher.model.rbac import Access
from pluginwatcher.model.rbac_advice import rule_for

_Q = r'\\*"'
"""A quotation mark, which a structured log may have escaped several times."""
_DENIED_RIGHT = re.compile(
    rf"User {_Q}system:serviceaccount:([\w.-]+):([\w.-]+){_Q} cannot (\w+) resource "
    rf"{_Q}(?!events|leases)([\w./-]+){_Q} in API group {_Q}([\w.-]*){_Q}"
    rf"(?: in the namespace {_Q}([\w.-]+))?"
)
"""A plugin works without its events and leases, so their denials are passed over."""
_CARRIED_ON = re.compile(r"(?i)caches (populated|are synced)|\bno (gpu|device)s? (found|detected)")
"""An informer repeats a denial for as long as it lasts, so one before such a line is over."""
_ERROR = re.compile(r"""^[EF]\d{4} |(?i:level"?[=:] ?"?(error|fatal)|could not load)|\bERROR\b""")
_SOCKET = re.compile(r"(?i)\.sock\b|\bunix\b|\bsocket\b|^(?!.*mount).*\bbind\b")
_NOT_LISTENING = re.compile(
    r"(?i)listen unix\b.*\bbind: "
    r"|(failed|unable|could not|cannot) (to )?(listen|bind)\b.*(\.sock|unix)"
)
_GAVE_UP = re.compile(
    r"(?i)still connecting|(error connecting|failed to (establish )?connect\w*) to CSI driver"
    r"|lost connection to|context deadline exceeded|connection refused|code = Unavailable"
)


@dataclass(frozen=True)
class DeniedRight:
    line: str
    account: str
    """NAMESPACE/NAME."""
    access: Access

    @property
    def fix(self) -> str:
        access = self.access
        verbs = ["list", "watch"] if access.verb in ("list", "watch") else [access.verb]
        role = f"a Role in {access.namespace}" if access.namespace else "a ClusterRole"
        return (
            f"Give the ServiceAccount {self.account} the right to {access}: bind it to {role} "
            f"that has the rule {rule_for(access, verbs)}."
        )


def denied_right(log: str) -> DeniedRight | None:
    for line in reversed(log.splitlines()):
        if _CARRIED_ON.search(line):
            break
        if found := _DENIED_RIGHT.search(line):
            namespace, name, verb, resource, group, scope = found.groups("")
            access = Access(verb=verb, group=group, resource=resource, namespace=scope)
            return DeniedRight(line, f"{namespace}/{name}", access)
    return None


def denied_socket(log: str) -> str:
    lines = (line for line in reversed(log.splitlines()) if "permission denied" in line.lower())
    return next(filter(_SOCKET.search, lines), "")


def failed_listen(log: str) -> str:
    """The last line that tells of a Unix socket that could not be made."""
    return next(filter(_NOT_LISTENING.search, reversed(log.splitlines())), "")


def gave_up(log: str) -> str:
    """The last line that tells of a wait for another container's socket."""
    return next(filter(_GAVE_UP.search, reversed(log.splitlines())), "")


def last_error(log: str) -> str:
    return next(filter(_ERROR.search, reversed(log.splitlines())), "")


def last_words(telling: str) -> str:
    """`telling` is what `kept_lines` returns, whose first line has the last words of the log."""
    return telling.partition("\n")[0]


def in_last_words(telling: str) -> str:
    """The last words, and the whole of each line that they may have cut short."""
    words, *lines = telling.split("\n")
    return "\n".join([words, *(each for each in lines if " ".join(each.split())[:80] in words)])


def kept_lines(log: str, *others: str) -> str:
    """The lines that the functions above would find, and these `others`, masked and in order.

    Before them comes one line with the log's last words, or those of the crash that ended it.
    """
    transcript, lines = Transcript(), log.splitlines()
    transcript.add(lines)
    right = denied_right(log)
    wanted = {*others, right.line if right else "", denied_socket(log), gave_up(log)}
    wanted = {*wanted, failed_listen(log), last_error(log)} - {""}
    kept = reversed(dict.fromkeys(line for line in reversed(lines) if line in wanted))
    ending = " | ".join(transcript.last_words(mask=masked))
    return "\n".join(masked(plain(line, LONGEST_READ)) for line in (ending, *kept)).rstrip()
