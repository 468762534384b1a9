"""The one catalogue of rules, and the findings that cite them."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

from pluginwatcher.model.errors import Refusal, RewordedRefusal, SetupError
from pluginwatcher.model.text import printable, quote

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


GROUPS = {
    "registration": "Registration",
    "check": "Found by `check`",
    "lint": "Found by `lint`",
    "doctor": "Found by `doctor` and `monitor`",
    "all_nodes": "Found by `doctor --all-nodes`",
    "watcher": "The watcher and its machine",
}


class _Catalogue(Mapping[str, Rule]):
    """Parses an entry when it is first cited. To parse them all would slow every command."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[str, str]] = {}
        for group in GROUPS:
            text = (
                Path(__file__).with_name("catalogue").joinpath(f"{group}.toml").read_text("utf-8")
            )
            _, *parts = re.split(r"\n\[([a-z0-9-]+)\]\n", f"\n{text}")
            for id_, entry in zip(parts[::2], parts[1::2], strict=True):
                self._entries[id_] = group, entry

    def __getitem__(self, id_: str) -> Rule:
        return _parse(id_, *self._entries[id_])

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


@cache
def _parse(id_: str, group: str, entry: str) -> Rule:
    return Rule(id_, group, **tomllib.loads(entry))


RULES: Mapping[str, Rule] = _Catalogue()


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


def pointer(id_: str) -> str:
    """The command that explains a rule."""
    return f"pluginwatcher rules {id_}"


def unknown_id(id_: str, known: Iterable[str]) -> SetupError:
    close = difflib.get_close_matches(id_[:100], known, 1)
    hint = f"did you mean {close[0]}?" if close else "`pluginwatcher rules` lists the rules"
    return SetupError(f"the id {quote(id_)} is unknown: {hint}")
