"""Whether a kubelet can parse a container's `image`. The API server takes any text there."""

import re

_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_REGISTRY = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?"
_PART = r"[a-z0-9]++(?:(?:\.|__?|-++)[a-z0-9]++)*"
_DIGEST = r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}"
_REFERENCE = re.compile(
    rf"(?:{_REGISTRY}/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?(?:@(?:{_DIGEST}))?", re.ASCII
)
_PLACEHOLDER = re.compile(r"[$<{%]|^ko://|[A-Z_]{4}")
_LONGEST = 1000


def is_image_reference(text: str) -> bool:
    return len(text) <= _LONGEST and bool(_REFERENCE.fullmatch(text))


def is_image_placeholder(text: str) -> bool:
    """Whether it is something like ${IMAGE}, which a tool replaces before the pod is applied."""
    return not is_image_reference(text) and bool(_PLACEHOLDER.search(text))
