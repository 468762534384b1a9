"""Picks the failures out of a test runner's output: Ginkgo (csi-sanity), go test and pytest."""

import re
from collections import deque
from collections.abc import Sequence

from pluginwatcher.model.output import LONGEST_LINE, shown, without_codes

_MOST_LINES, _LAST_LINES, _LINES_OF_A_FAILURE = 60, 14, 12

_HEADING = re.compile(
    r"(?P<ginkgo>[•SP]*!? ?(?:\[(?:FAILED|PANICKED|TIMEDOUT)\] \[|(?:Failure|Panic).*seconds\]$)"
    r"|\[\w+Suite\] \[(?:FAILED|PANICKED)\]|  \[(?:FAILED|PANICKED)\] (?!in \[))"
    r"|(?P<go>\s*--- FAIL: |panic: |not ok )"
    r"|(?P<pytest>_+ \S.* _+$)"
)
_SIGNS_OF_A_HEADING = ("FAIL", "Failure", "PANIC", "anic", "TIMEDOUT", "not ok", "_ ")
_END = {
    "ginkgo": re.compile(r"-{20,}$|\s*Full Stack Trace|Summarizing "),
    "go": re.compile(r"\S"),
    "pytest": re.compile(r"-+ Captured |=+ "),
}
_PYTEST_DETAIL = re.compile(r"[E>] |\S+:\d+: ")
_GO_TEST_MESSAGE = re.compile(r"\s+\S+\.go:\d+: |\s{8}")

_Numbered = tuple[int, str]


class FailedTests:
    """Keeps the first failures and the last lines of an output of any length."""

    def __init__(self) -> None:
        self._count = 0
        self._last: deque[_Numbered] = deque(maxlen=_MOST_LINES)
        self._failures: dict[int, str] = {}
        """The lines that describe failures, by their numbers."""
        self._runner: str | None = None
        """Whose description of a failure is being read, if any."""
        self._room = 0
        self._is_in_captured_output = False

    @property
    def has_failures(self) -> bool:
        return bool(self._failures)

    def add(self, lines: Sequence[str]) -> None:
        """Add whole lines, without their line ends."""
        if len(lines) > _MOST_LINES and not self._runner:  # a flood of output must cost little
            is_full = len(self._failures) >= _MOST_LINES
            if is_full or not any(map("\n".join(lines).__contains__, _SIGNS_OF_A_HEADING)):
                self._count += len(lines) - _MOST_LINES
                lines = lines[-_MOST_LINES:]
        for line in lines:
            if self._is_part_of_a_failure(without_codes(line[:LONGEST_LINE])):
                self._keep(self._count, line[:LONGEST_LINE])
            self._last.append((self._count, line[:LONGEST_LINE]))
            self._count += 1

    def excerpt(self, unfinished: str = "") -> list[str]:
        """At most 60 printable lines: the failures, then "...", then the last lines."""
        last = [*self._last, *([(self._count, unfinished)] if unfinished else [])]
        last = [each for each in last if without_codes(each[1]).strip()]
        if self._count < _MOST_LINES:
            return [shown(line) for _, line in last[-_MOST_LINES:]]
        last = last[-_LAST_LINES:]
        earlier = [e for e in sorted(self._failures.items()) if not last or e[0] < last[0][0]]
        lines = [line for _, line in earlier[: _MOST_LINES - _LAST_LINES - 1]]
        return [*map(shown, lines), *["..."] * bool(lines), *(shown(line) for _, line in last)]

    def _keep(self, number: int, line: str) -> None:
        if self._room and len(self._failures) < _MOST_LINES:
            self._failures[number] = line
            self._room -= 1

    def _is_part_of_a_failure(self, text: str) -> bool:
        if heading := _HEADING.match(text):
            if heading.lastgroup == "pytest" and not text.strip("_ "):
                return False  # pytest separates the frames of one failure with "_ _ _"
            self._runner, self._room = heading.lastgroup, _LINES_OF_A_FAILURE
            self._is_in_captured_output = False
            if "--- FAIL" in text:
                self._keep_messages_above()
            return True
        if self._runner and _END[self._runner].match(text):
            self._runner = None
        if self._runner == "pytest":
            return bool(_PYTEST_DETAIL.match(text))
        if self._runner == "ginkgo" and (text.endswith(" >>") or self._is_in_captured_output):
            self._is_in_captured_output = not text.lstrip().startswith("<< ")
            return False
        return bool(self._runner and text.strip())

    def _keep_messages_above(self) -> None:
        """With -v, go test prints a test's messages before the line that says it has failed."""
        messages: list[_Numbered] = []
        for number, line in reversed(self._last):
            if line.lstrip().startswith("--- "):
                break
            if _GO_TEST_MESSAGE.match(line):
                messages.append((number, line))
        for number, line in messages[: _LINES_OF_A_FAILURE // 2]:
            self._keep(number, line)
