"""Masks the text of the evidence. It may leave the machine, so more is masked than usual."""

import re

from pluginwatcher.model.redaction import MASK, redacted
from pluginwatcher.model.text import abridged

LONGEST_MESSAGE = 2000
LONGEST_READ = 16_000
"""A message is masked up to here, and then cut in the middle."""

_ENDING = (
    r"pass(?:w(?:or)?d|phrase)?|pwd|secret|token|credentials?|_pw|_sk"
    r"|(?<=[\w-])(?<!label.)(?<!topology.)key"
)
"""How the name of a credential ends. Structured logs use a bare "key" for any object's name."""
_QUOTED = r"""\\*"[^"]+"|'[^']+'"""
_SETTING = re.compile(
    rf"""((?i:{_ENDING})=)(?:{_QUOTED}|[^\s"',;&]+)"""
    # After a colon, a plain word is more likely an error's text than a value.
    rf"""|((?i:{_ENDING})\\*["']?: ?)(?:{_QUOTED}|(?=[\w+/=]{{0,99}}\d)[\w+/=]{{8,}})"""
    # A bare "key" counts only before a value that looks generated.
    r"""|(\bkey[ =])(?=\S{0,99}[A-Z])(?=\S{0,99}\d)[A-Za-z\d+/=]{16,}"""
)


def is_credential(name: str) -> bool:
    """Whether a variable or a flag is surely named as a credential."""
    return bool(re.search(rf"(?i)(?:{_ENDING})$", name))


def without_url_secrets(text: str) -> str:
    text = re.sub(r"://[^\s/@]{1,999}@", f"://{MASK}@", text)
    return re.sub(r"""(https?://[^\s?"']{1,999}\?)[^\s"']+""", rf"\1{MASK}", text)


def masked(message: str | None) -> str:
    """A line of a log, or the message of a status or an event, made fit to keep."""
    if not message:
        return ""
    text = without_url_secrets(redacted(message, LONGEST_READ))
    return abridged(_SETTING.sub(rf"\1\2\3{MASK}", text), LONGEST_MESSAGE)
