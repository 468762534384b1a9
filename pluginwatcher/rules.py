"""The one catalogue of rules, and the findings that cite them."""

import difflib
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from importlib import resources
from typing import Literal

from pluginwatcher.errors import Refusal, RewordedRefusal, SetupError
from pluginwatcher.text import printable, quote

KUBELET_VERSION = "1.34.3"
"""The kubelet whose verdicts we give, and that the end-to-end tests compare us with."""

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Rule:
    id: str
    group: str
    severity: Severity
    expected: str
    fix: str
    source: str
    kubelet: str = ""
    """A fragment of the kubelet's own error, for a web search."""


def _group(name: str) -> list[Rule]:
    text = resources.files("pluginwatcher").joinpath(f"catalogue/{name}.toml").read_text("utf-8")
    return [Rule(id_, name, **fields) for id_, fields in tomllib.loads(text).items()]


GROUPS = {
    "registration": "Registration",
    "check": "Found by `check`",
    "doctor": "Found by `doctor` and `monitor`",
    "watcher": "The watcher and its machine",
}
RULES = {rule.id: rule for name in GROUPS for rule in _group(name)}


@dataclass(frozen=True)
class Finding:
    """One breach of a rule. Its text is safe to print."""

    rule: str
    severity: Severity
    subject: str
    message: str
    fix: str
    expected: str
    kubelet_error: str

    def __str__(self) -> str:
        echo = f' (A kubelet says "{self.kubelet_error}".)' if self.kubelet_error else ""
        return f"{self.rule}: {self.message}. Fix: {self.fix}{echo}"


def finding(id_: str, subject: str, message: str, severity: Severity | None = None) -> Finding:
    rule = RULES[id_]
    return Finding(
        id_,
        severity or rule.severity,
        printable(subject),
        printable(message),
        rule.fix,
        rule.expected,
        rule.kubelet,
    )


def finding_for(refusal: Refusal, subject: str) -> Finding:
    found = finding(refusal.rule, subject, str(refusal))
    if isinstance(refusal, RewordedRefusal):
        return replace(found, kubelet_error=refusal.kubelet)
    return found


def unknown_id(id_: str, known: Iterable[str]) -> SetupError:
    close = difflib.get_close_matches(id_[:100], known, 1)
    hint = f"did you mean {close[0]}?" if close else "`pluginwatcher rules` lists the rules"
    return SetupError(f"the id {quote(id_)} is unknown: {hint}")
