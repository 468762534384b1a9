"""Masks secrets in text that is about to be shown.

A token is known by its form, and is always masked. Any other value must be registered with
`conceal`. It is then masked, in each usual encoding, until the last `redacting` block has ended.
The register belongs to the whole process, so that it reaches every thread and every place that
makes a message.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

T = TypeVar("T")

MASK = "***"
LONGEST_TOKEN = 4096

_CREDENTIAL = r"(?:token|passw(?:or)?d|(?:api|access|secret)[-_]?key|client[-_]?secret)"
_TOKENS = (
    r"\b(eyJ[\w-]{10,}\.[\w.-]+)"  # a JSON Web Token, such as a service account's
    r"|(?i:\bbearer) +((?=[\w.~+/=-]*\d|\S{20})[\w.~+/=-]{8,})"
    r"|(?i:\bauthorization\W{1,6}basic) +([\w+/=]{8,})"
    r"|://[^\s/:@]*:([^\s/@<*][^\s/@]*)@"
    # After a bare colon, a word with no digit is more likely an error's text than a value.
    rf"""|(?i:{_CREDENTIAL})(?:\\?["']?(?: ?= ?|: ?(?=\\?["']))\\?["']?|: ?(?=\S*\d))"""
    r"""([^\s"'\\/$<*][^\s"'\\,;&]{7,})"""
)
_SETTING = (
    r"""(?i:pass|pwd|secret|token|key|auth|credential)\w{0,20}["']?[ \t]*[=:][ \t]*"""
    r"""(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',;&]+))"""
)
"""A credential inside a Secret that holds a whole configuration file."""
_NO_SECRET = ("true", "false", "yes", "no", "on", "off", "null", "none")
_SHORTEST_VALUE, _SHORTEST_PART, _SHORTEST_VARIABLE = 2, 4, 8
_SHORTEST_INSIDE_A_WORD = 6
"""A shorter value is masked only where it stands alone, or "user" would spoil "username"."""

_lock = threading.Lock()
_open_blocks = 0
_masks: Mapping[str, str] = {}
"""What to show in place of each spelling. It is replaced and never changed, so reading is safe."""


@contextmanager
def redacting() -> Iterator[None]:
    """Surround a command, a check or a test's kubelet. Later work may use the same words freely."""
    global _open_blocks, _masks
    with _lock:
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            _masks = _masks if _open_blocks else {}


def conceal(values: Iterable[tuple[bytes, str]]) -> None:
    """Register values, each with the mask to show for it. Outside `redacting` this does nothing."""
    global _masks
    new = {spelling: mask for value, mask in values for spelling in _spellings(value)}
    with _lock:
        if _open_blocks and new:
            _masks = {**new, **_masks}


def conceal_variables(env: Mapping[str, str]) -> None:
    """Register the variables that are named as credentials, such as GITHUB_TOKEN."""
    conceal(
        (value.encode(errors="replace"), MASK)
        for name, value in env.items()
        if len(value) >= _SHORTEST_VARIABLE
        and not value.startswith("/")
        and re.search(rf"(?i)(?:{_CREDENTIAL}|secret)$", name)
    )


def redacted(text: str, limit: int | None = None) -> str:
    """With a limit, the text may be cut after so many characters, but never inside a secret."""
    masks = _masks
    limit = len(text) if limit is None else limit
    head = text[: limit + max(LONGEST_TOKEN, 0, *map(len, masks if len(text) > limit else ()))]
    found = [(*match.span(match.lastindex or 0), MASK) for match in re.finditer(_TOKENS, head)]
    for spelling in filter(head.__contains__, masks):
        # A key may be spelled like a value, as in "password: password".
        mask = MASK if any(_places(each, masks[spelling]) for each in masks) else masks[spelling]
        found += [(start, start + len(spelling), mask) for start in _places(spelling, head)]
    shown, done = [], 0
    for start, end, mask in sorted(found, key=lambda each: (each[0], -each[1], each[2] == MASK)):
        if done <= start < limit:
            shown += [text[done:start], mask]
        if start < max(limit, done):
            done = max(done, end)
    return "".join([*shown, text[done:limit], "..." * (len(text) > max(limit, done))])


def redacted_data(data: T) -> T:
    """The same for each string in a dataclass, a mapping or a tuple, at any depth."""
    result: Any = data
    if isinstance(data, str):
        result = redacted(data)
    elif isinstance(data, tuple):
        result = tuple(map(redacted_data, data))
    elif isinstance(data, Mapping):
        result = {redacted_data(key): redacted_data(value) for key, value in data.items()}
    elif is_dataclass(data) and not isinstance(data, type):
        values = {each.name: redacted_data(getattr(data, each.name)) for each in fields(data)}
        result = replace(data, **values)
    shown: T = result
    return shown


def _places(spelling: str, text: str) -> list[int]:
    places, start = [], text.find(spelling)
    while start >= 0:
        end = start + len(spelling)
        is_in_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        if len(spelling) >= _SHORTEST_INSIDE_A_WORD or not is_in_word:
            places.append(start)
        start = text.find(spelling, end)
    return places


def _spellings(value: bytes) -> Iterator[str]:
    """The value as programs print it. Of a file, they may print only a line or a setting."""
    text = value.decode(errors="surrogateescape")
    if len(text.strip()) < _SHORTEST_VALUE or text.strip().lower() in _NO_SECRET:
        return
    settings = (
        match[match.lastindex or 0]
        for pattern in (_SETTING, _TOKENS)
        for match in re.finditer(pattern, text)
    )
    parts = {each for each in settings if len(each) >= _SHORTEST_PART}
    for each in {text, text.strip(), *parts}:
        if each.lower() not in _NO_SECRET:
            yield from _encodings(each.encode(errors="surrogateescape"))
    lines = map(str.strip, value.decode(errors="backslashreplace").splitlines())
    yield from (line for line in lines if len(line) >= _SHORTEST_PART)


def _encodings(value: bytes) -> Iterator[str]:
    # Imported only here, since each container's first process imports this module too.
    import base64
    import json
    import urllib.parse

    text = value.decode(errors="surrogateescape")
    if text == text.strip():
        yield text
    yield base64.b64encode(value).decode()
    # Inside a longer base64 text, such as that of "user:password", a value can start in three
    # ways. The characters at its two ends depend on its neighbours, so they are left out.
    for offset, skipped in enumerate((0, 2, 3)):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            core = encode(bytes(offset) + value)[skipped : (offset + len(value)) * 8 // 6]
            if len(core) >= _SHORTEST_INSIDE_A_WORD:
                yield core.decode()
    if len(value) > LONGEST_TOKEN:
        return
    wrapped = base64.encodebytes(value).decode().split()
    yield from (line for line in wrapped if len(line) >= _SHORTEST_INSIDE_A_WORD)
    in_json = json.dumps(text, ensure_ascii=False)[1:-1]
    escaped = (
        *(in_json, json.dumps(text)[1:-1], repr(text)[1:-1], repr(value)[2:-1]),
        re.sub("[<>&]", lambda found: f"\\u{ord(found[0]):04x}", in_json),  # Go's JSON
        f"[{' '.join(map(str, value))}]",  # Go's []byte
        *(urllib.parse.quote(value, safe=""), urllib.parse.quote_plus(value)),
    )
    yield from (each for each in escaped if each != text)
