"""Reads a kubeconfig's YAML, and gives out its fields with their types checked.

As in client-go, a field that is null or empty is the same as one that is absent.
"""

import base64
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import yaml

from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.model.text import quote

T = TypeVar("T")
Warn = Callable[[str], None]

MAX_BYTES = 16 << 20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000

_TYPES = {str: "a string", bool: "true or false", list: "a list", dict: "a mapping"}


class _Loader(yaml.CSafeLoader):
    """Reads YAML as kubectl does: JSON may have tabs, and dates and a lone `=` stay strings."""

    def __init__(self, content: bytes, warn: Warn = lambda _: None) -> None:
        super().__init__(content)
        self._warn = warn

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if isinstance(key, yaml.ScalarNode):
                if lines.get(key.value, line) < line:
                    self._warn(f"the key at line {lines[key.value]} is given again at line {line}")
                lines[key.value] = line
        # Each merge is expanded in its place, since in kubectl it overrides the keys before it.
        entries = [yaml.MappingNode(node.tag, [pair]) for pair in node.value]
        for entry in entries:
            super().flatten_mapping(entry)
        node.value = [pair for entry in entries for pair in entry.value]


for _tag in ("timestamp", "value"):
    yaml.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value, _Loader)


def read_file(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        # Somebody who means `client-key-data` may put the key itself here, in place of a path.
        shown = f" {path}" if max(map(len, path.parts), default=0) < 64 else ""
        reason = error.strerror if isinstance(error, OSError) else "it is not a path"
        raise ConfigError(f"cannot read {what}{shown}: {reason}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(f"{what} is larger than {MAX_BYTES >> 20} MiB")
    return content


def parse(content: bytes, warn: Warn) -> object:
    """The first YAML document, which is the only one that kubectl reads."""
    # The parser's message is not shown, since it quotes the input, which may be a token.
    try:
        events = yaml.parse(content, _Loader)
        _check_size(events)
        document = _Loader(content, warn).get_data()
    except (yaml.YAMLError, ValueError, LookupError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise ConfigError(f"it is not valid YAML{place}") from None
    try:
        has_more = any(getattr(event, "value", "") for event in events)
    except yaml.YAMLError:
        has_more = True
    if has_more:
        warn("the YAML documents after the first are ignored")
    return document


def _check_size(events: Iterator[yaml.Event]) -> None:
    """Refuse a first document that is too deep or too large once its aliases are expanded."""
    count = 0
    sizes: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.DocumentEndEvent):
            return
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = count - start
        count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(unclosed) > MAX_DEPTH or count > MAX_VALUES:
            raise ConfigError(f"it has over {MAX_DEPTH} levels or {MAX_VALUES:,} values")


class Fields:
    """One YAML mapping. It tracks which fields were never read, so that each gets a warning."""

    def __init__(self, value: object, path: str = "") -> None:
        self._path = path
        self._unread: dict[Any, Any] = dict(_typed(value, dict, path or "the document"))

    def __bool__(self) -> bool:
        return bool(self._unread)

    def name_of(self, key: object) -> str:
        return f"{self._path}.{key}" if self._path else str(key)

    def raw(self, key: str) -> Any:
        return self._unread.pop(key, None)

    def get(self, key: str, type_: type[T]) -> T:
        return _typed(self.raw(key), type_, self.name_of(key))

    def text(self, key: str) -> str:
        return self.get(key, str)

    def texts(self, key: str) -> tuple[str, ...]:
        what = f"each item of {self.name_of(key)}"
        return tuple(_typed(each, str, what) for each in self.get(key, list))

    def data(self, key: str) -> bytes:
        try:
            return base64.b64decode("".join(self.text(key).split()), validate=True)
        except ValueError:
            raise ConfigError(f"{self.name_of(key)} is not valid base64") from None

    def mapping(self, key: str) -> "Fields":
        return Fields(self.raw(key), self.name_of(key))

    def mappings(self, key: str) -> list["Fields"]:
        items = enumerate(self.get(key, list))
        return [Fields(each, f"{self.name_of(key)}[{index}]") for index, each in items]

    def unread(self) -> list[Any]:
        return [key for key, value in self._unread.items() if value not in (None, "", [], {})]

    def warn_of_unread(self, warn: Warn) -> None:
        for key in self.unread():
            # A missing space, as in `{token:abc}`, makes a secret part of a key.
            name = self.name_of(str(key).partition(":")[0][:40])
            warn(f"{quote(name)} is not a kubeconfig field, and is ignored")


def _typed(value: object, type_: type[T], what: str) -> T:
    if value is None:
        return type_()
    if not isinstance(value, type_):
        hint = ": put it in quotes" if type_ is str and isinstance(value, int | float) else ""
        raise ConfigError(f"{what} must be {_TYPES[type_]}{hint}")
    return value
