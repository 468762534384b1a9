"""Something that the verdict does not cover."""

from dataclasses import dataclass
from typing import Literal

Relevance = Literal[
    "always",
    # The API server might refuse the input or the pod for it. Only a real one can tell.
    "apply",
    # On a real node it might keep a container from starting, so that stage cannot pass.
    "start",
    # It could only help the plugin, so it is worth naming only if the plugin has failed without it.
    "failure",
    # It is about serving a pod, so it is worth naming only if that stage has passed without it.
    "serve",
]

RIGHTS, API_VERSION = "rights", "apiVersion"
"""The fields of the entries for requests that were served, and that a cluster might deny."""
ATTACHING = "attachRequired"
"""The field of the entry for volumes that need an attacher, which the input lacks."""


@dataclass(frozen=True)
class NotJudged:
    subject: str
    field: str
    """A field's path, or a check's id. It is empty for a whole object."""
    reason: str
    relevance: Relevance = "always"

    def to_json(self) -> dict[str, str]:
        return {"subject": self.subject, "field": self.field, "reason": self.reason}
