"""The ways in which a selector gives neither true nor false."""


class SelectorFailed(Exception):
    """It fails in Kubernetes too, and the scheduler then gives up the whole claim."""


class Malformed(SelectorFailed):
    """It is not CEL."""


class Undecided(Exception):
    """We cannot tell what Kubernetes would make of it."""
