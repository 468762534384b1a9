"""What a socket's file name says about its plugin.

A registration socket is NAME-reg.sock. A DRA driver with rolling updates takes the first of these
that fits in a socket's path: NAME-UID-reg.sock, NAME-HASH-reg.sock and dra-HASH-reg.sock. UID is
its pod's, and is in its service socket's name too: plugins/NAME/dra-UID.sock.
"""

import base64
import hashlib
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePath

from pluginwatcher.model.plugin import CSI, DRA
from pluginwatcher.model.validation import is_resource_name

UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SUFFIX = "-reg.sock"
_WITH_UID = re.compile(rf"(.+)-{UID.pattern}")
# The last base64 character of a hash has unused bits, so only a few characters can end it.
_WITH_HASH = re.compile(r"(.+)-([\w-]{10}[AEIMQUYcgkosw048])", re.ASCII)
_ONLY_HASH = re.compile(r"dra-[\w-]{21}[AQgw]", re.ASCII)
_SERVICE = re.compile(r"(csi|dra)([-_].*)?\.sock")


def name_in(path: str, services: Iterable[str] = ()) -> str | None:
    """The plugin's name in a registration socket's path, if it has one.

    `services` are the sockets under plugins/. Their folders and UIDs identify a hashed name.
    """
    file = os.path.basename(path)
    if not (file.endswith(_SUFFIX) and (stem := file.removesuffix(_SUFFIX))):
        return None
    folders = {service: PurePath(service).parent.name for service in services}
    if stem in folders.values():
        return stem
    if named := _WITH_UID.fullmatch(stem):
        return named[1]
    if own := next((each for each in folders if is_same_pod(path, each)), None):
        return folders[own]
    if _ONLY_HASH.fullmatch(stem):
        return None
    hashed = _WITH_HASH.fullmatch(stem)
    if hashed and (re.search("[A-Z]", hashed[2]) or hashed[1] in folders.values()):
        return hashed[1]
    return stem


def has_per_pod_name(path: str, name: str | None) -> bool:
    """Whether a registration socket's name holds a pod's UID or a hash, as only DRA's do."""
    file = os.path.basename(path)
    stem = file.removesuffix(_SUFFIX)
    forms = (_WITH_UID, _WITH_HASH, _ONLY_HASH)
    return stem not in (file, name) and any(form.fullmatch(stem) for form in forms)


def is_same_pod(registration: str, service: str) -> bool:
    """Whether both names were made from one driver's name and one pod's UID."""
    uid = UID.search(os.path.basename(service))
    return bool(uid and is_made_from(registration, PurePath(service).parent.name, uid[0]))


def is_made_from(registration: str, name: str, uid: str) -> bool:
    both = f"{name}\0{uid}"
    stems = (f"{name}-{uid}", f"{name}-{_hash(uid, 8)}", f"dra-{_hash(both, 16)}")
    return os.path.basename(registration).removesuffix(_SUFFIX) in stems


def _hash(text: str, size: int) -> str:
    digest = hashlib.sha256(os.fsencode(text)).digest()[:size]
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def service_type(path: str) -> str | None:
    found = _SERVICE.fullmatch(os.path.basename(path))
    return found and {"csi": CSI, "dra": DRA}[found[1]]


def resource_of(path: str, resources: Iterable[str]) -> str | None:
    """The one resource that a device plugin's socket is named after, as nvidia-gpu.sock is."""
    if encoded := _encoded_resource(os.path.basename(path)):
        return encoded
    words = _words(os.path.basename(path))
    scores = {
        name: (len(_words(last)), len(words & _words(domain)))
        for name in resources
        for domain, _, last in [name.partition("/")]
        if _words(last) <= words
    }
    best = [name for name, score in scores.items() if score == max(scores.values())]
    return best[0] if len(best) == 1 else None


def _encoded_resource(file: str) -> str | None:
    """generic-device-plugin names its sockets gdp-BASE64-TIME.sock, after the resource."""
    for word in re.findall(r"[A-Za-z0-9+]{8,}", file):
        with suppress(ValueError):
            name = base64.b64decode(f"{word}==").decode()
            if "." in name and is_resource_name(name):
                return name
    return None


def mentions(text: str, name: str) -> bool:
    """Whether the text has this whole name. "second.a.io" does not mention "a.io"."""
    whole = rf"(?<![\w.-]){re.escape(name)}(?:-reg\.sock|(?![\w-]|\.\w))"
    return name in text and bool(re.search(whole, text))


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", text.lower()))
