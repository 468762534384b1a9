"""The two errors that cross the public interface: Refusal and SetupError."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from pluginwatcher.model.redaction import redacted

E = TypeVar("E", bound=BaseException)


class Refusal(Exception):
    """Raised by a handler to refuse a plugin, which is then told the message."""

    def __init__(self, message: str, *, rule: str = "handler-refused") -> None:
        super().__init__(message)
        self.rule = rule


class RewordedRefusal(Refusal):
    """A refusal for which the kubelet's error is not the one that its rule usually quotes."""

    def __init__(self, message: str, *, rule: str, kubelet: str) -> None:
        super().__init__(message, rule=rule)
        self.kubelet = kubelet


class Shortage(Refusal):
    """We have run out of file descriptors. That is not the plugin's fault, so it is not refused."""

    def __init__(self, message: str) -> None:
        super().__init__(message, rule="descriptors-exhausted")


class SetupError(Exception):
    """pluginwatcher cannot do its job here. The message says why; commands exit with 2."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


def require_linux() -> None:
    if sys.platform != "linux":
        raise SetupError("pluginwatcher needs Linux: like the kubelet, it uses inotify and /proc")


def first_of(errors: BaseExceptionGroup[E]) -> E:
    """Tasks that run side by side may each raise an error."""
    first = errors.exceptions[0]
    return first_of(first) if isinstance(first, BaseExceptionGroup) else first


def sole(error: BaseException) -> BaseException:
    """The one error that task groups have wrapped, or the group if it holds several."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


@contextmanager
def node_extra(flag: str) -> Iterator[None]:
    """Surround the import of a module that needs the optional dependencies."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(
            f"{flag} needs {error.name}, from the extra `node`. Install pluginwatcher[node]: "
            "in a checkout, pip install '.[node]'"
        ) from None
