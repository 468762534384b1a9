"""The one catalogue of rules, and the findings that cite them."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Literal, Self, get_args

from pluginwatcher.model.errors import Refusal, RewordedRefusal, SetupError
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.text import printable, quote

Severity = Literal["error", "warning", "info"]
Stage = Literal["apply", "start", "register", "recover", "serve"]
STAGES: tuple[Stage, ...] = get_args(Stage)
Trait = Literal[
    # A retry or a restart of the container may end it, so `check` waits before it gives up.
    "transient",
    # The plugin's own paths or replies break the rule. No crash or API server can be the cause.
    "intrinsic",
    # It says only that something did not happen, so a denied API request may be the cause.
    "silence",
    # Hardware that this machine lacks may be the cause, so it counts only if `serve` is required.
    "may-lack-hardware",
    # The plugin's service did not answer the kubelet, and may only have started late.
    "service-late",
    # The plugin may serve an older version of the API in place of the one that was called.
    "may-be-old-api",
    # The plugin did reach the kubelet, which could not understand it.
    "not-understood",
    # The kubelet refused it because another instance has its name or its endpoint.
    "duplicate",
    # The kubelet cannot connect to the socket.
    "unreachable",
    # It does not stop a registration, but `status` shows it for as long as it lasts.
    "ongoing",
]
TYPE_KEYS = {CSI: "csi", DEVICE: "device", DRA: "dra"}
"""How the catalogue spells each plugin type."""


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
    blames: Literal["plugin", "node", "pluginwatcher", "then"] = "plugin"
    """Whose fault it is. The plugin includes its manifest, and "then" is the command of --then."""
    stage: Stage | None = None
    """The stage that an error fails. By default it is the stage of the check that found it."""
    traits: list[Trait] = field(default_factory=list)
    foretold_by: list[str] = field(default_factory=list)
    """The rules by which `lint` knows the same mistake, before anything runs."""
    fix_for: dict[str, str] = field(default_factory=dict)
    """For each plugin type that has one, the fix that replaces the general one."""
    kubelet_for: dict[str, str] = field(default_factory=dict)
    """The same for the kubelet's error."""

    def fixes(self, separator: str) -> str:
        """The general fix, and then that for each type."""
        return _with_types(self.fix, self.fix_for, separator)

    def kubelet_errors(self, separator: str) -> str:
        return _with_types(self.kubelet, self.kubelet_for, separator)


def _with_types(general: str, by_type: Mapping[str, str], separator: str) -> str:
    special = (f"{name}: {by_type[key]}" for name, key in TYPE_KEYS.items() if key in by_type)
    return separator.join(filter(None, (general, *special)))


GROUPS = {
    "registration": "Registration",
    "check": "Found by `check`",
    "lint": "Found by `lint`",
    "doctor": "Found by `doctor` and `monitor`",
    "all_nodes": "Found by `doctor --all-nodes`",
    "watcher": "The watcher and its machine",
}


class _Catalogue(Mapping[str, Rule]):
    """Parses an entry when it is first cited, since parsing all of them would slow each command."""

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

    def has(self, trait: Trait) -> bool:
        return trait in RULES[self.rule].traits

    def for_type(self, plugin_type: str | None) -> Self:
        """The finding with the advice for this type of plugin, unless it has advice of its own."""
        rule, key = RULES[self.rule], TYPE_KEYS.get(plugin_type or "", "")
        found = self
        if self.fix == rule.fix:
            found = replace(found, fix=rule.fix_for.get(key, rule.fix))
        if self.kubelet_error == rule.kubelet:
            found = replace(found, kubelet_error=rule.kubelet_for.get(key, rule.kubelet))
        return found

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
