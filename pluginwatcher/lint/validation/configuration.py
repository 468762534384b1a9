"""ConfigMaps and Secrets. No message here has a value of either."""

import base64
import json
from collections.abc import Iterable, Mapping

from pluginwatcher.lint.validation.invalid import Invalid, Invalids, given, is_empty
from pluginwatcher.lint.validation.names import CONFIG_KEY
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

MAX_BYTES = 2**20

_ACCOUNT_NAME = "kubernetes.io/service-account.name"
_KEYS_BY_TYPE = {
    "kubernetes.io/dockercfg": (".dockercfg",),
    "kubernetes.io/dockerconfigjson": (".dockerconfigjson",),
    "kubernetes.io/ssh-auth": ("ssh-privatekey",),
    "kubernetes.io/tls": ("tls.crt", "tls.key"),
}


def config_map(source: Field) -> Invalids:
    yield from CONFIG_KEY.keys(source["data"])
    yield from CONFIG_KEY.keys(source["binaryData"])
    texts, binaries = _texts(source["data"]), _binaries(source["binaryData"])
    for key in sorted(texts.keys() & binaries.keys()):
        yield Invalid(source["binaryData"][key], "is also a key of data", "Remove one of the two.")
    yield from _size(source["data"], [*texts.values(), *binaries.values()])


def secret(source: Field) -> Invalids:
    yield from CONFIG_KEY.keys(source["data"])
    yield from CONFIG_KEY.keys(source["stringData"])
    values = _binaries(source["data"]) | _texts(source["stringData"])
    yield from _size(source["data"], values.values())
    yield from _keys_of_type(source, values)


def _keys_of_type(source: Field, values: Mapping[str, bytes]) -> Invalids:
    type_ = source["type"].text()
    section = source["data"] or source["stringData"] or source["data"]
    needs = f"which a Secret of the type {type_} needs"
    for key in _KEYS_BY_TYPE.get(type_, ()):
        if key not in values or (key == "ssh-privatekey" and not values[key]):
            yield Invalid(section, f"lacks {quote(key)}, {needs}", f"Add {key}, or write Opaque.")
        elif key.startswith(".docker") and not _is_json_object(values[key]):
            holder = source["stringData" if key in given(source["stringData"]) else "data"]
            fix = "Write what `kubectl create secret docker-registry` would."
            yield Invalid(holder[key], "does not hold a JSON object", fix)
    if type_ == "kubernetes.io/basic-auth" and not values.keys() & {"username", "password"}:
        yield Invalid(section, f"lacks a username or a password, {needs}", "Add one, or both.")
    annotations = source["metadata"]["annotations"]
    if type_ == "kubernetes.io/service-account-token" and is_empty(annotations[_ACCOUNT_NAME]):
        fix = f"Set {_ACCOUNT_NAME} to the name of the ServiceAccount."
        yield Invalid(annotations, f"lacks {_ACCOUNT_NAME}, {needs}", fix)


def _is_json_object(value: bytes) -> bool:
    """Go also takes null for one."""
    try:
        return isinstance(json.loads(value.decode(errors="replace")), dict | None)
    except (ValueError, RecursionError):
        return False


def _size(field: Field, values: Iterable[bytes]) -> Invalids:
    if (size := sum(map(len, values))) > MAX_BYTES:
        problem = f"brings the object's values to {size} bytes; the limit is {MAX_BYTES}"
        yield Invalid(field, problem, "Split it into several objects.")


def _texts(field: Field) -> dict[str, bytes]:
    return {key: each.text().encode(errors="replace") for key, each in given(field).items()}


def _binaries(field: Field) -> dict[str, bytes]:
    return {key: base64.b64decode(text) for key, text in _texts(field).items()}
