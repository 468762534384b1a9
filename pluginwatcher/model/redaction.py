"""Masks secrets in text that is about to be shown.

A token is recognised by its format, and is always masked. Any other value must be registered with
`conceal`. It is then masked, in each usual encoding, until the last `redacting` block has ended.
The registered values are global to the process, so that they apply to every thread and every
message.
"""

import posixpath
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from pluginwatcher.model.escapes import readings

MASK = "***"
LONGEST_TOKEN = 4096

_CREDENTIAL = r"(?:token|passw(?:or)?d|(?:api|access|secret)[-_]?key|client[-_]?secret)"
_TOKENS = (
    r"\b(eyJ[\w-]{10,}\.[\w.-]+)"  # a JSON Web Token, such as a service account's
    r"|(?i:\bbearer) +((?=[\w.~+/=-]*\d|\S{20})[\w.~+/=-]{8,})"
    r"|(?i:\bauthorization\W{1,6}(?:basic|token)) +([\w.+/=-]{8,})"
    rf"|-(?i:{_CREDENTIAL}) ((?=[\w.+=-]{{0,99}}\d)\w[\w.+/=-]{{7,}})"
    r"|://[^\s/:@]*:([^\s/@<*][^\s/@]*)@"
    # After a bare colon, a word with no digit is more likely an error's text than a value.
    rf"""|(?i:{_CREDENTIAL})(?:["']?(?: ?= ?|: ?\[?(?=["']))["']?|: ?(?=\S{{0,99}}\d))"""
    r"""([^\s"'\\/$<*][^\s"'\\,;&]{7,})"""
)
_TOKEN_WORDS = ("eyj", "bearer", "authorization", "://", "token", "passw", "key", "secret")
"""Text that has none of these words has no token. Testing that is far quicker than the regex."""
_NAMED = r"""(?i:pass|pwd|secret|token|key|auth|credential)\w{0,20}["']?[ \t]*[=:][ \t]*"""
_SETTINGS = (
    rf"""{_NAMED}(?:"((?:[^"\\\n]|\\.)+)"|'([^'\n]+)'|([^\s"',;&]+))""",
    rf"""{_NAMED}([^\s"'].*)""",
    r"(?m)^[^\s:]+:([^\s/@][^\s@]{7,})(?:@|$)",  # ID:SECRET, or a Go DSN's USER:PASSWORD@
)
"""The credentials inside a Secret that holds a whole configuration file."""
_COMMON_WORDS = (
    *("true", "false", "yes", "off", "null", "none", "default", "kube-system", "kubernetes", "k8s"),
    *("kubelet", "node", "pod", "csi", "dra", "driver", "plugin", "registrar", "volume", "device"),
)
"""Never masked, even as a Secret's value.

Reports are full of these words, so masking one would spoil the report and reveal the value.
"""
_SHORTEST_VALUE, _SHORTEST_PART, _SHORTEST_VARIABLE = 3, 4, 8
_LONGEST_ESCAPE = len(r"\u0000")
_SHORTEST_INSIDE_A_WORD = 6
"""A shorter value is masked only where it stands alone, or "user" would spoil "username"."""

_lock = threading.Lock()
_open_blocks = 0
_masks: Mapping[str, str] = {}
"""The mask for each spelling of a secret. Writers replace the dict, so readers need no lock."""


@contextmanager
def redacting() -> Iterator[None]:
    """Mask registered values while inside. They are forgotten when the last block ends.

    A command, a check and a test's kubelet each run inside such a block.
    """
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
    """Mask the secrets in a text. With a limit, it is also cut, but never inside a secret."""
    masks = _masks
    limit = len(text) if limit is None else limit
    longest = _LONGEST_ESCAPE * max(map(len, masks), default=0) if len(text) > limit else 0
    found = [
        (*reading.original(start, end), mask)
        for reading in readings(text[: limit + max(LONGEST_TOKEN, longest)])
        for start, end, mask in _secrets_in(reading.text, masks)
    ]
    shown, done = [], 0
    for start, end, mask in sorted(found, key=lambda each: (each[0], -each[1], each[2] == MASK)):
        if done <= start < limit:
            shown += [text[done:start], mask]
        if start < max(limit, done):
            done = max(done, end)
    return "".join([*shown, text[done:limit], "..." * (len(text) > max(limit, done))])


def _secrets_in(text: str, masks: Mapping[str, str]) -> Iterator[tuple[int, int, str]]:
    if any(map(text.lower().__contains__, _TOKEN_WORDS)):
        yield from (
            (*match.span(match.lastindex or 0), MASK) for match in re.finditer(_TOKENS, text)
        )
    for spelling in filter(text.__contains__, masks):
        # A mask names the Secret's key. Use the plain mask if that key is itself a secret value, as
        # in "password: password".
        mask = MASK if any(_places(each, masks[spelling]) for each in masks) else masks[spelling]
        yield from ((start, start + len(spelling), mask) for start in _places(spelling, text))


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
    """Each form in which a program might print the value, or one line or setting of it."""
    text = value.decode(errors="surrogateescape")
    if not _could_be_secret(text, _SHORTEST_VALUE):
        return
    settings = (
        match[match.lastindex or 0].strip()
        for pattern in (*_SETTINGS, _TOKENS)
        for match in re.finditer(pattern, text)
    )
    # A parser of flags or paths, such as our own, trims what it is given.
    trimmed = (re.sub(r"^\W+", "", text).rstrip("=/ \n"), posixpath.normpath(text))
    parts = {each for each in (*settings, *trimmed) if _could_be_secret(each, _SHORTEST_PART)}
    for each in {text, text.strip(), *parts}:
        yield from _encodings(each)
    lines = map(str.strip, value.decode(errors="backslashreplace").splitlines())
    yield from (line for line in lines if _could_be_secret(line, _SHORTEST_PART))


def _could_be_secret(text: str, shortest: int) -> bool:
    return len(text.strip()) >= shortest and text.strip().lower() not in _COMMON_WORDS


def _encodings(text: str) -> Iterator[str]:
    # Imported only here, since each container's first process imports this module too.
    import base64

    value = text.encode(errors="surrogateescape")
    if text == text.strip():
        # A text is searched with its escapes undone, which also undoes any that the value has.
        forms = {text, text.replace(" ", "+"), ascii(text)[1:-1], ascii(value)[2:-1]}
        plain = (each.text for form in forms for each in readings(form))
        yield from (each for each in plain if len(each) >= _SHORTEST_VALUE)
    yield base64.b64encode(value).decode()
    # Inside a longer base64 text, such as that of "user:password", a value can start in three
    # ways. The characters at its two ends depend on its neighbours, so they are left out.
    for offset, skipped in enumerate((0, 2, 3)):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            core = encode(bytes(offset) + value)[skipped : (offset + len(value)) * 8 // 6]
            if len(core) >= _SHORTEST_INSIDE_A_WORD:
                yield core.decode()
    if len(value) <= LONGEST_TOKEN:
        wrapped = base64.encodebytes(value).decode().split()
        yield from (line for line in wrapped if len(line) >= _SHORTEST_INSIDE_A_WORD)
        yield f"[{' '.join(map(str, value))}]"  # Go's []byte
