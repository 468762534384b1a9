"""Reads files of YAML or JSON, as people save and pipe them, into documents that know their lines.

The work is bounded: nothing recurses, aliases are counted but never copied, and a file past a
limit is refused as soon as it gets there. No error quotes the file, since the text may be
a Secret's.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import yaml

from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.helm import source_of_document
from pluginwatcher.model.errors import SetupError

MAX_BYTES = 16 * 2**20
MAX_DOCUMENTS = 10_000
MAX_DEPTH = 100
MAX_VALUES = 500_000
"""The most values in one file. An alias counts as all the values that it repeats, and each 100
characters of a string count as one more value.
"""

STDIN = "<stdin>"
_SUFFIXES = (".yaml", ".yml", ".json")

_SEPARATOR = re.compile(r"^(?=---(?:\s|$))", re.MULTILINE)
_NOTES = re.compile(r"^NOTES:", re.MULTILINE)
_HELM_SOURCE = re.compile(r"---\s*# Source: (?!.*NOTES\.txt)")
_OBJECT_KEY = re.compile(r"""\b(apiVersion|kind)["']?:""")
_TEMPLATE = re.compile(r"[^#]*?\{[{%]")
_CAUSES = {
    r"^ *\t+[^\s\"{}\]]": "is indented with a tab; use spaces",
    "\u00a0": "has a no-break space; use a plain one",
    r"^```": "is a Markdown fence; remove it",
    r"^\s*//": "is a comment, which JSON does not allow",
}
_JSON_START = re.compile(r"(?:---)?\s*+(?=[{\[])")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}\s,:"]+')
_SPACE = re.compile(r"\s*")

Token = tuple[Literal["value", "end", "alias"], Value, str | None]
"""A scalar or the start of a collection, with its anchor; the end of one; or an alias."""


class NoManifest(SetupError):
    """The file is there, but is past a limit, malformed or a template."""


class _Malformed(NoManifest):
    """A document is not valid YAML or JSON. The file's other documents may still be."""


def unrendered(file: str, line: int) -> SetupError:
    return _Malformed(
        f"{file}:{line}: this is an unrendered template. "
        "Render it first, as in: helm template CHART | pluginwatcher lint -"
    )


def _too_deep(file: str, line: int) -> SetupError:
    return NoManifest(f"{file}:{line}: it is nested more than {MAX_DEPTH} deep")


def files_in(path: str) -> list[str]:
    """The path itself or, for a directory, the YAML and JSON files below it that are not hidden."""
    if path == "-" or not os.path.isdir(path):
        return [path]

    def refuse(error: OSError) -> None:
        raise SetupError(f"cannot read {error.filename}: {error.strerror}")

    found: list[str] = []
    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        names = [n for n in names if n.lower().endswith(_SUFFIXES) and not n.startswith(".")]
        found += filter(os.path.isfile, (os.path.join(folder, name) for name in names))
    return sorted(found)


def read_documents(
    path: str, max_bytes: int = MAX_BYTES, *, is_shallow: bool = False
) -> list[Field]:
    """The non-empty documents of a file, or of standard input for "-".

    With `is_shallow`, the caller promises to read only a few fixed fields. Nested aliases are then
    not counted against MAX_VALUES.
    """
    file = STDIN if path == "-" else path
    try:
        if path != "-":
            with open(path, "rb") as stream:
                data = stream.read(max_bytes + 1)
        else:
            data = sys.stdin.buffer.read(max_bytes + 1) if sys.stdin else b""
    except OSError as error:
        raise SetupError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise NoManifest(f"{file} is over {max_bytes // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _Malformed(f"{file}:{line}: this is not text; save the file as UTF-8") from None
    return parse_documents(text, file, is_shallow=is_shallow)


def parse_documents(text: str, file: str, *, is_shallow: bool = False) -> list[Field]:
    """Text that holds no object, such as what Helm prints around the manifests, is passed over."""
    # Files that were joined with cat each bring their byte order mark.
    text = re.sub(r"\r\n?", "\n", text).replace("\n\ufeff", "\n").removeprefix("\ufeff")
    builder, line, in_notes = _TreeBuilder(file, is_shallow=is_shallow), 1, False
    passed_over = None
    documents: list[Field] = []
    parts = _SEPARATOR.split(text, maxsplit=MAX_DOCUMENTS + 1)
    if len(parts) > MAX_DOCUMENTS + 1:
        raise NoManifest(f"{file} has over {MAX_DOCUMENTS:,} documents")
    for part in parts:
        in_notes = in_notes and not _HELM_SOURCE.match(part)
        body, *notes = _NOTES.split(part, maxsplit=1)
        try:
            values = builder.build(_json_tokens(body, file, line) or _yaml_tokens(body, file, line))
            source = source_of_document(body)
            documents += filter(None, (Field(each, file, helm_source=source) for each in values))
        except _Malformed as error:
            if _OBJECT_KEY.search(body) and not in_notes:
                raise
            passed_over = passed_over or error
        in_notes = in_notes or bool(notes)
        line += part.count("\n")
    if passed_over and not documents:
        raise passed_over
    return documents


def _json_tokens(text: str, file: str, line: int) -> Iterator[Token] | None:
    """The tokens of one or more JSON values, or None if the text is not JSON.

    A YAML parser would refuse some valid JSON, such as JSON that is indented with tabs.
    """
    if not (start := _JSON_START.match(text)):
        return None
    decoder, at = json.JSONDecoder(parse_int=str), start.end()
    try:
        while at < len(text):
            space = _SPACE.match(text, decoder.raw_decode(text, at)[1])
            at = space.end() if space else len(text)
    except ValueError:
        return None
    except RecursionError:
        raise _too_deep(file, line) from None

    def tokens(line: int) -> Iterator[Token]:
        for match in _JSON_TOKEN.finditer(text, start.end()):
            word = match[0]
            if word == "\n":
                line += 1
            elif word == "{":
                yield "value", Value({}, line, "a mapping"), None
            elif word == "[":
                yield "value", Value([], line, "a list"), None
            elif word in "}]":
                yield "end", Value("", line), None
            elif word[0] == '"':
                # Half of a surrogate pair is no character, and Go replaces it too.
                string = json.loads(word).encode(errors="replace").decode()
                yield "value", Value(string, line), None
            else:
                yield "value", Value.plain(word, line), None

    return tokens(line + text.count("\n", 0, start.end()))


def _yaml_tokens(text: str, file: str, first_line: int) -> Iterator[Token]:
    try:
        parser: Any = yaml.CBaseLoader(text)
        while event := parser.get_event():
            line = first_line + event.start_mark.line
            if isinstance(event, yaml.ScalarEvent):
                is_plain = not event.style and event.tag != "tag:yaml.org,2002:str"
                yield "value", (Value.plain if is_plain else Value)(event.value, line), event.anchor
            elif isinstance(event, yaml.MappingStartEvent):
                yield "value", Value({}, line, "a mapping"), event.anchor
            elif isinstance(event, yaml.SequenceStartEvent):
                yield "value", Value([], line, "a list"), event.anchor
            elif isinstance(event, yaml.CollectionEndEvent):
                yield "end", Value("", line), None
            elif isinstance(event, yaml.AliasEvent):
                yield "alias", Value("", line), event.anchor
    except yaml.reader.ReaderError as error:
        line = first_line + text.encode().count(b"\n", 0, error.position)
        raise _Malformed(f"{file}:{line}: YAML allows no control character") from None
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        problem = error.problem
        # The parser reports a mistake a few lines late, so we look at the nearby lines for its
        # cause. Braces that are further away may be a ConfigMap's own text, and not a template.
        for at, written in enumerate(text.split("\n"), first_line):
            if abs(at - line) <= 3 and _TEMPLATE.match(written):
                raise unrendered(file, at) from None
            for pattern, cause in _CAUSES.items() if line - 3 <= at <= line else ():
                problem = f"line {at} {cause}" if re.search(pattern, written) else problem
        raise _Malformed(f"{file}:{line}: it is neither JSON nor YAML: {problem}") from None


class _TreeBuilder:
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
                    raise _too_deep(self._file, value.line)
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
                raise unrendered(self._file, key.line)
            if not isinstance(key.content, str):
                raise self._malformed(key, f"a key should be a string, not {key.type}")
            if key.content == "<<" and key.is_plain:
                # Within one merge of several mappings, the earlier mapping wins.
                for other in value.content[::-1] if isinstance(value.content, list) else [value]:
                    if not isinstance(other.content, dict):
                        raise self._malformed(key, f"<< should merge a mapping, not {other.type}")
                    entries |= other.content
            elif key.content == "apiVersion" and {"apiVersion", "metadata"} <= own_keys:
                raise self._malformed(key, "a second object starts here: put a line --- before it")
            else:
                entries[key.content] = value
                own_keys.add(key.content)
                if key.line != value.line or key.content in key_lines:
                    key_lines[key.content] = key.line
        return entries, key_lines

    def _malformed(self, at: Value, problem: str) -> SetupError:
        return _Malformed(f"{self._file}:{at.line}: {problem}")
