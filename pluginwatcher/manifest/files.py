"""Reads files of YAML or JSON, as people save and pipe them, into documents that know their lines.

A file past a limit is refused as soon as it gets there. No error quotes the file, since the text
may be a Secret's.
"""

import json
import re
import sys
from collections.abc import Iterator
from typing import Any

import yaml

from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.helm import Printout, source_of_document
from pluginwatcher.manifest.scalars import from_base64, resolve
from pluginwatcher.manifest.tree import (
    Malformed,
    NoManifest,
    Token,
    TreeBuilder,
    Unrendered,
    too_deep,
)
from pluginwatcher.model.errors import SetupError

MAX_BYTES = 16 * 2**20
MAX_DOCUMENTS = 10_000

STDIN = "<stdin>"

_SEPARATOR = re.compile(r"^(?=---(?:[\s#]|$))", re.MULTILINE)
_AFTER_SEPARATOR = re.compile(r"---[^\S\n]*+[^\s#]")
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
_TAG = "tag:yaml.org,2002:"
_TAGGED = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_DATE = re.compile(r"[0-9]{4}-[0-9]{1,2}-[0-9]{1,2}")


def read_bytes(path: str, most: int = MAX_BYTES) -> bytes:
    try:
        if path == "-":
            return sys.stdin.buffer.read(most) if sys.stdin else b""
        with open(path, "rb") as stream:
            return stream.read(most)
    except OSError as error:
        raise SetupError(
            f"cannot read {STDIN if path == '-' else path}: {error.strerror}"
        ) from None


def read_documents(
    path: str, max_bytes: int = MAX_BYTES, *, is_shallow: bool = False
) -> list[Field]:
    """The non-empty documents of a file, or of standard input for "-".

    With `is_shallow`, the caller promises to read only a few fixed fields. Nested aliases are then
    not counted against MAX_VALUES.
    """
    file = STDIN if path == "-" else path
    data = read_bytes(path, max_bytes + 1)
    if len(data) > max_bytes:
        raise NoManifest(f"{file} is over {max_bytes // 2**20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Malformed(f"{file}:{line}: this is not text; save the file as UTF-8") from None
    return parse_documents(text, file, is_shallow=is_shallow)


def parse_documents(text: str, file: str, *, is_shallow: bool = False) -> list[Field]:
    """What Helm prints around the manifests, and any text before them, is passed over."""
    # Files that were joined with cat each bring their byte order mark.
    text = re.sub(r"\r\n?", "\n", text).replace("\n\ufeff", "\n").removeprefix("\ufeff")
    builder, line, helm = TreeBuilder(file, is_shallow=is_shallow), 1, Printout()
    passed_over, has_object = None, False
    documents: list[Field] = []
    parts = _SEPARATOR.split(text, maxsplit=MAX_DOCUMENTS + 1)
    if len(parts) > MAX_DOCUMENTS + 1:
        raise NoManifest(f"{file} has over {MAX_DOCUMENTS:,} documents")
    for part in parts:
        body = helm.manifest_in(part).replace("---#", "--- #", part.startswith("---#"))
        source = source_of_document(body)
        has_object = has_object or bool(_OBJECT_KEY.search(body))
        try:
            if _AFTER_SEPARATOR.match(body):
                raise Malformed(f"{file}:{line}: kubectl takes only a comment on a line after ---")
            values = builder.build(_json_tokens(body, file, line) or _yaml_tokens(body, file, line))
            documents += filter(None, (Field(each, file, helm_source=source) for each in values))
        except Malformed as error:
            if has_object:
                error.args = (f"{error} (rendered from {source})",) if source else error.args
                raise
            passed_over = passed_over or error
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
        raise too_deep(file, line) from None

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
                scalar = Value if event.style else Value.plain
                value = _tagged(event, file, line) if event.tag else scalar(event.value, line)
                yield "value", value, event.anchor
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
        raise Malformed(f"{file}:{line}: YAML allows no control character") from None
    except yaml.MarkedYAMLError as error:
        line = first_line + (error.problem_mark.line if error.problem_mark else 0)
        problem = error.problem
        # The parser reports a mistake a few lines late, so we look at the nearby lines for its
        # cause. Braces that are further away may be a ConfigMap's own text, and not a template.
        for at, written in enumerate(text.split("\n"), first_line):
            if abs(at - line) <= 3 and _TEMPLATE.match(written):
                raise Unrendered(file, at) from None
            for pattern, cause in _CAUSES.items() if line - 3 <= at <= line else ():
                problem = f"line {at} {cause}" if re.search(pattern, written) else problem
        raise Malformed(f"{file}:{line}: it is neither JSON nor YAML: {problem}") from None


def _tagged(event: yaml.ScalarEvent, file: str, line: int) -> Value:
    """A scalar with a tag. kubectl takes one whose tag it does not know as a string."""
    tag, text = (event.tag or "").removeprefix(_TAG), event.value
    if tag in _TAGGED:
        if type(resolve(text)) in _TAGGED[tag]:
            return Value.plain(text, line)
    elif tag == "binary":
        if (data := from_base64(text)) is not None:
            return Value(data.decode(errors="replace"), line)
    elif tag != "timestamp" or _DATE.match(text):
        return Value(text, line)
    raise Malformed(f"{file}:{line}: the value does not fit its tag, !!{tag}")
