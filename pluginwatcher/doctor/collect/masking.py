"""Takes the secrets out of the pod specs that the evidence keeps.

A variable keeps its value only if a rule may read it. Nothing that is named as a credential does.
"""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from pluginwatcher.doctor.evidence.secrets import is_credential, without_url_secrets
from pluginwatcher.model.objects import Object, at, containers_of
from pluginwatcher.model.redaction import MASK, conceal, redacted

_CREDENTIAL = (
    r"pass|pwd|secret|token|key|auth|cred|private|licen[cs]e|(?<![a-z])(pin|pw|sk|dsn)(?![a-z])"
)
_NAMES_CREDENTIAL = re.compile(rf"(?i)^(?!.*(file|path|dir|directory)$).*({_CREDENTIAL})")
_SETTING = re.compile(
    r"""(?<![\w./-])(-[\w.-]{1,80}[ =]|[\w.-]{1,80}["']?(?:=|: ))"""
    r"""("[^"]*"|'[^']*'|[^\s"'=;&-][^\s;&]*)"""
)
"""A flag or an assignment with its value, as an argument or in a script."""
_JSON_MEMBER = re.compile(r'("([\w.-]{1,80})\\*":\\*")([^"]+)')
_IS_READ = re.compile(
    r"(?i)(?<![a-z])(endpoint|addr(ess)?|sock(et)?|path|dir|root|port|driver|node_?(id|name))(?![a-z])"
)
"""In the name of a variable that may say where a plugin listens, or what it is called."""
_PATH = re.compile(r"(unix:|tcp:)?/[\w./:$(){}-]*")
_WORD = r"([a-z]{1,16}|[a-z]{0,3}\d{1,5}[a-zA-Z]{0,2})"
_PLAIN = re.compile(rf":?{_WORD}([-._/:,]{_WORD}){{0,9}}")
"""A name, an address or a quantity. Generated secrets do not look like this."""
_HARMLESS = re.compile(r"(?i)|true|false|\$[({]?\w+[)}]?")
_SHORTEST_CONCEALED = 6
_SETTINGS = ("command", "args", "env")
_FREE_FORM = ("httpHeaders", "volumeAttributes", "options")
"""The fields that no rule reads, and that may hold anything."""


def conceal_credentials(spec: Object, workload: str) -> None:
    """Have the pod's own credentials masked in its logs and events too.

    A value that the spec has outside its commands too is only a name, such as that of a Secret.
    """
    public = json.dumps([workload, without_settings(masked_specs([spec]))])
    for container in containers_of(spec):
        words = " ".join([*at(container, "command"), *at(container, "args")])
        flags = {_name(name): value.strip("\"'") for name, value in _SETTING.findall(words)}
        conceal(
            (value.encode(errors="replace"), MASK)
            for name, value in (flags | _variables(container)).items()
            if is_credential(name) and len(value) >= _SHORTEST_CONCEALED and value not in public
        )


def without_settings(value: Any) -> Any:
    """A spec, or a part of one, with no command, argument or variable."""
    if isinstance(value, dict):
        return {k: without_settings(each) for k, each in value.items() if k not in _SETTINGS}
    return list(map(without_settings, value)) if isinstance(value, list) else value


def masked_specs(specs: Sequence[Object]) -> list[Object]:
    """The specs of one workload. Masks are numbered, so that a change to a secret still shows."""
    values: dict[tuple[str, str], set[str | None]] = defaultdict(set)
    containers = [each for spec in specs for each in containers_of(spec)]
    every = {(each["name"], name) for each in containers for name in _variables(each)}
    for each in containers:
        for key in (key for key in every if key[0] == each["name"]):
            values[key].add(_variables(each).get(key[1]))
    masker = _Masker({key for key, found in values.items() if len(found) > 1})
    return [masker.spec(each) for each in specs]


class _Masker:
    def __init__(self, changed: set[tuple[str, str]]) -> None:
        self._changed = changed
        """Each container and variable whose value a rollout has changed."""
        self._seen: dict[str, dict[str, int]] = defaultdict(dict)

    def spec(self, spec: Object) -> Object:
        lists = [key for key in ("initContainers", "containers") if key in spec]
        rest = {key: value for key, value in spec.items() if key not in lists}
        return {**self._any(rest), **{key: list(map(self._container, spec[key])) for key in lists}}

    def _container(self, container: Object) -> Object:
        masked: Object = self._any({k: v for k, v in container.items() if k != "env"})
        public = {n: v for n, v in _variables(container).items() if not _NAMES_CREDENTIAL.match(n)}
        cited = set(re.findall(r"\$[({]?(\w+)", json.dumps([masked, public])))

        def variable(entry: Object) -> Object:
            if not (value := entry.get("value")):
                return entry
            name = entry["name"]
            is_wanted = _IS_READ.search(name) or (container["name"], name) in self._changed
            is_read = (
                name in cited or _PATH.fullmatch(value) or (is_wanted and _PLAIN.fullmatch(value))
            )
            is_kept = name in public and is_read
            return entry | {"value": self._text(value) if is_kept else self._mask(name, value)}

        return masked | (
            {"env": list(map(variable, container["env"]))} if "env" in container else {}
        )

    def _any(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: self._any(each) for k, each in value.items() if k not in _FREE_FORM}
        if isinstance(value, list):
            return [
                self._item(before, each) for before, each in zip(["", *value], value, strict=False)
            ]
        return self._text(value) if isinstance(value, str) else value

    def _item(self, before: object, item: Any) -> Any:
        """An item of a list may be the value of the flag before it."""
        if isinstance(before, str) and isinstance(item, str) and not item.startswith("-"):
            is_flag = re.fullmatch(r"-[\w.-]+", before)
            if is_flag and _NAMES_CREDENTIAL.match(before):
                return self._mask(before, item)
        return self._any(item)

    def _text(self, text: str) -> str:
        def setting(found: re.Match[str]) -> str:
            name, value = _name(found[1]), found[2]
            is_secret = _NAMES_CREDENTIAL.match(name)
            return found[1] + (
                self._mask(name, value) if is_secret else _SETTING.sub(setting, value)
            )

        # A whole argument's value may have spaces in it.
        if (whole := re.fullmatch(r"(?s)(-[\w.-]+)=(.*)", text)) and _NAMES_CREDENTIAL.match(
            whole[1]
        ):
            return f"{whole[1]}={self._mask(whole[1], whole[2])}"

        def member(found: re.Match[str]) -> str:
            is_secret = _NAMES_CREDENTIAL.match(found[2])
            return found[1] + (self._mask(found[2], found[3]) if is_secret else found[3])

        return redacted(without_url_secrets(_JSON_MEMBER.sub(member, _SETTING.sub(setting, text))))

    def _mask(self, name: str, value: str) -> str:
        if _HARMLESS.fullmatch(value):
            return value
        number = self._seen[name].setdefault(value, len(self._seen[name]))
        return f"{MASK}{number + 1 if number else ''}"


def _name(setting: str) -> str:
    return setting.strip("-=: \"'")


def _variables(container: Object) -> dict[str, str]:
    return {each["name"]: each["value"] for each in at(container, "env") if each.get("value")}
