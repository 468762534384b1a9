"""What one check has found, and how findings that tell of the same thing are recognised."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from typing import Literal

from pluginwatcher.model.allocation import Allocation
from pluginwatcher.model.events import Call
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.rules import Finding, Stage
from pluginwatcher.report.findings import exit_code

Status = Literal["passed", "warned", "failed", "skipped"]
Skip = Literal[
    "not reached",  # an earlier failure keeps the check from being made
    "impossible",  # we lack the means to make it
    "waived",  # the user has left out, with --skip, something that it needs
    "needless",  # the plugin does not have the optional part that it is about
]
_OF_ONE_RUN = re.compile(r"[0-9a-f]{8}-[-0-9a-f]{27}|0x[0-9a-f]+|pw-\w+|\d+(\.\d+)*")
"""The UIDs, addresses, roots, process IDs and times in which two runs differ."""


@dataclass(frozen=True)
class Ending:
    """How a program ended. It is equal each time that the program ends for the same reason."""

    how: str
    last_words: str
    """Without the numbers and temporary names in which two runs differ."""
    is_crash: bool = field(default=False, compare=False)
    is_at_memory_limit: bool = False


@dataclass(frozen=True)
class ExitFinding(Finding):
    """A finding that an exit of the plugin has caused. One exit is reported only once."""

    exit: Ending

    @classmethod
    def of(cls, found: Finding, ending: Ending) -> "ExitFinding":
        return cls(
            **{each.name: getattr(found, each.name) for each in fields(Finding)}, exit=ending
        )


@dataclass(frozen=True)
class DenialFinding(Finding):
    """A finding about a request that the API server denies. One cause is reported only once."""

    request: str
    cause: str
    stage: Stage | None = None
    """The stage that it keeps the plugin from passing, if that is not its check's."""


@dataclass(frozen=True, kw_only=True)
class Outcome:
    id: str
    title: str = ""
    stage: Stage = "register"
    can_fail: bool = True
    """Whether any of the check's rules is an error."""
    findings: tuple[Finding, ...] = ()
    skip: Skip | None = None
    reason: str = ""
    """Why the check was skipped."""
    seconds: float = 0
    tries: tuple["Outcome", ...] = ()
    """What came of each try, if its scenario was repeated."""
    output: tuple[str, ...] = ()
    """The plugin's last output at the end of the check."""
    allocations: tuple[Allocation, ...] = ()
    """What the containers of the check's pods would get."""
    has_served_volume: bool = False
    calls: tuple[Call, ...] = ()
    """The slowest call of each method in its sandbox, if it has served a pod."""
    not_judged: tuple[NotJudged, ...] = ()
    """What the plugin has relied on up to this check, and we could not judge."""

    is_selected: bool = True
    """Whether the report shows it. --only, --skip and --until leave checks out."""
    waived: tuple[Finding, ...] = ()
    """The errors that it found, and that --only or --skip leaves out."""
    strict: bool = False

    @property
    def errors(self) -> list[Finding]:
        return [each for each in self.findings if each.severity == "error"]

    @property
    def status(self) -> Status:
        if exit_code(self.findings, strict=self.strict):
            return "failed"
        if self.skip:
            return "skipped"
        return "warned" if exit_code(self.findings, strict=True) else "passed"


def keyed(findings: Iterable[Finding]) -> Iterator[tuple[Hashable, Finding]]:
    """Each finding of one check, with a key that the same finding has in another run of it."""
    repeats: Counter[Hashable] = Counter()
    for each in findings:
        words = each.subject + each.message
        words = str(each) if isinstance(each, ManifestFinding) else _OF_ONE_RUN.sub("", words)
        words = each.request if isinstance(each, DenialFinding) else words
        key = (each.rule, each.severity, each.exit.how if isinstance(each, ExitFinding) else words)
        repeats[key] += 1
        yield (key, repeats[key]), each
