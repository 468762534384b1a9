"""Finds the lines in which a failed pod says what went wrong. This is pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pluginwatcher.check.observation import ObservedPod
from pluginwatcher.check.outcome import ExitFinding
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable
from pluginwatcher.sandbox.container import Exit

_LAST_LINES, _RECOGNISABLE = 5, 200
_OF_A_BIND = re.compile(r"(?i)\bbind\b|no address added")
_QUOTES_A_REPLY = re.compile(r"\b[A-Z][A-Z_]{6,}: | failed for the claim \S+: ")
"""A gRPC status, such as INTERNAL, or a claim's error, and the plugin's own words after it."""


@dataclass(frozen=True)
class Complaint:
    container: Container
    lines: tuple[str, ...]
    """The last one is the likeliest to name the cause."""
    is_final: bool = True
    """False if the container ran on, so that it may have got over whatever it said."""


def _uncut_last_words(ended: Exit) -> tuple[str, ...]:
    """`Exit.last_words` are cut short for the report, but a line's cause is often at its end."""
    lines = [" ".join(each.split()) for each in reversed(ended.output)]
    return tuple(
        next((line for line in lines if line.startswith(words[:_RECOGNISABLE])), words)
        if len(words) > _RECOGNISABLE
        else words
        for words in ended.last_words
    )


def about_sockets(error: Finding, pod: ObservedPod) -> Iterator[Complaint]:
    """gRPC's C library logs why it could not bind, but the error that it raises does not say."""
    last = {each.container: each for each in pod.exits if isinstance(error, ExitFinding)}
    for name, ended in last.items():
        if any(_OF_A_BIND.search(line) for line in ended.last_words):
            yield Complaint(pod.container(name), tuple(filter(_OF_A_BIND.search, ended.output)))


def complaints(error: Finding, pod: ObservedPod, output: Sequence[str]) -> Iterator[Complaint]:
    """`output` is the pod's last output. The driver comes first, as the others depend on it."""
    is_waiting = error.has("silence")
    for container in sorted(pod.containers, key=lambda each: each.name != pod.driver):
        exits = [each for each in pod.exits if each.container == container.name]
        prefix = f"[{printable(container.name)}] "
        printed = [each.removeprefix(prefix) for each in output if each.startswith(prefix)]
        if exits and exits[-1].cause in ("itself", "init"):
            if isinstance(error, ExitFinding) or is_waiting:
                yield Complaint(container, _uncut_last_words(exits[-1]))
        elif is_waiting:
            yield Complaint(container, tuple(printed[-_LAST_LINES:]), is_final=False)
        if container.name == pod.driver and (status := _QUOTES_A_REPLY.search(error.message)):
            yield Complaint(container, (error.message[status.end() :],))
