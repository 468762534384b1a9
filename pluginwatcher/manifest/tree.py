"""Builds a document's tree of values from a parser's tokens, with kubectl's reading of its keys.

Nothing recurses, and aliases are counted but never copied.
"""

from collections.abc import Iterable
from typing import Literal

from pluginwatcher.manifest.fields import Value
from pluginwatcher.manifest.scalars import as_key
from pluginwatcher.model.errors import SetupError

MAX_DEPTH = 100
MAX_VALUES = 500_000
"""The most values in one file. An alias counts as all the values that it repeats, and each 100
characters of a string count as one more value.
"""

Token = tuple[Literal["value", "end", "alias"], Value, str | None]
"""A scalar or the start of a collection, with its anchor; the end of one; or an alias."""


class NoManifest(SetupError):
    """The file is there, but is past a limit, malformed or a template."""


class Malformed(NoManifest):
    """A document is not valid YAML or JSON. The file's other documents may still be."""


class Unrendered(Malformed):
    def __init__(self, file: str, line: int) -> None:
        super().__init__(
            f"{file}:{line}: this is an unrendered template. "
            "Render it first, as in: helm template CHART | pluginwatcher lint -"
        )


def too_deep(file: str, line: int) -> SetupError:
    return NoManifest(f"{file}:{line}: it is nested more than {MAX_DEPTH} deep")


class TreeBuilder:
    """Builds a tree of values from tokens, and refuses one that is too deep or too large."""

    def __init__(self, file: str, *, is_shallow: bool) -> None:
        self._is_shallow = is_shallow
        self._file = file
        self._count = 0

    def build(self, tokens: Iterable[Token]) -> list[Value]:
        anchors: dict[str | None, tuple[Value, int]] = {}
        unfinished: list[tuple[Value, str | None, int, list[Value]]] = []
        documents: list[Value] = []
        children = documents
        for kind, value, anchor in tokens:
            size = 1 + len(value.content) // 100
            if kind == "end":
                value, anchor, count_before, siblings = unfinished.pop()
                if value.content == []:
                    value.content = children
                else:
                    value.content, value.key_lines = self._mapping(children)
                children, size, self._count = siblings, self._count - count_before, count_before
            elif kind == "alias":
                if anchor not in anchors:
                    problem = "the alias has no complete anchor before it; if * is text, use quotes"
                    raise self._malformed(value, problem)
                value, size = anchors[anchor]
                size = len(value.content) if self._is_shallow else size
            elif not isinstance(value.content, str):
                if len(unfinished) == MAX_DEPTH:
                    raise too_deep(self._file, value.line)
                unfinished.append((value, anchor, self._count, children))
                children, self._count = [], self._count + 1
                continue
            self._count += size
            if self._count > MAX_VALUES:
                problem = f"it has over {MAX_VALUES:,} values, counting what its aliases stand for"
                raise NoManifest(f"{self._file}:{value.line}: {problem}")
            if anchor:
                anchors[anchor] = value, size
            children.append(value)
        return documents

    def _mapping(self, children: list[Value]) -> tuple[dict[str, Value], dict[str, int]]:
        """As in kubectl, the later key wins, even if a merge brings it. YAML's own rule differs."""
        entries: dict[str, Value] = {}
        key_lines: dict[str, int] = {}
        own_keys: set[str] = set()
        for key, value in zip(children[::2], children[1::2], strict=True):
            if isinstance(key.content, dict):  # which is how YAML reads {{ .Values.x }}
                raise Unrendered(self._file, key.line)
            if not isinstance(key.content, str):
                raise self._malformed(key, f"a key should be a string, not {key.type}")
            name = as_key(key.content) if key.is_plain else key.content
            if name is None:
                raise self._malformed(key, "kubectl takes no such key: put it in quotes")
            if name == "<<" and key.is_plain:
                # Within one merge of several mappings, the earlier mapping wins.
                for other in value.content[::-1] if isinstance(value.content, list) else [value]:
                    if not isinstance(other.content, dict):
                        raise self._malformed(key, f"<< should merge a mapping, not {other.type}")
                    entries |= other.content
            elif name == "apiVersion" and {"apiVersion", "metadata"} <= own_keys:
                raise self._malformed(key, "a second object starts here: put a line --- before it")
            else:
                entries[name] = value
                own_keys.add(name)
                if key.line != value.line or name in key_lines:
                    key_lines[name] = key.line
        return entries, key_lines

    def _malformed(self, at: Value, problem: str) -> SetupError:
        return Malformed(f"{self._file}:{at.line}: {problem}")
