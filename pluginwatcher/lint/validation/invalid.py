"""One reason for which an API server refuses an object."""

from dataclasses import dataclass

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.schema import EVERY_RELEASE
from pluginwatcher.model.release import RELEASES


@dataclass(frozen=True)
class Invalid:
    at: Field
    """The field to edit. An absent field has the line of its parent."""
    problem: str
    """What follows the field's path in a sentence, such as "is missing"."""
    fix: str
    """A sentence with the value to write."""
    releases: frozenset[str] = EVERY_RELEASE
    """The releases that refuse it, with their default feature gates."""


def since(version: str) -> frozenset[str]:
    """This release and the later ones."""
    order = list(RELEASES)
    return frozenset(order[order.index(version) :])


def before(version: str) -> frozenset[str]:
    return EVERY_RELEASE - since(version)
