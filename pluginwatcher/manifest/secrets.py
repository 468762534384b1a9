"""Finds the values of an input's Secrets, so that no report shows them."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.model.redaction import MASK
from pluginwatcher.model.text import escaped


def secret_values(objects: Iterable[Field]) -> Iterator[tuple[bytes, str]]:
    """Each value of each Secret, even a malformed one, with a mask that names its key."""
    for secret in (each for each in objects if each.is_in_secret):
        for section in ("stringData", "data"):
            for key, text in _scalars(secret[section].value):
                mask = mask_of(key)
                if section == "data":
                    with suppress(ValueError):
                        yield base64.b64decode("".join(text.split()), validate=True), mask
                yield text.encode(errors="replace"), mask


def mask_of(key: str) -> str:
    return f"<Secret key {escaped(key, 60)}>" if key else MASK


def _scalars(section: Value) -> Iterator[tuple[str, str]]:
    """Each scalar at any depth, with the key of the entry that it belongs to."""
    ahead = [("", section)]
    while ahead:
        key, value = ahead.pop()
        if isinstance(value.content, str):
            yield key, value.content
        elif isinstance(value.content, list):
            ahead += [(key, each) for each in value.content]
        else:
            ahead += [(key or name, each) for name, each in value.content.items()]
