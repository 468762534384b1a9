"""Finds, in a program's output, the lines that say why it ended.

A runtime prints the cause of a crash, and then stacks that may run to megabytes. So a `Transcript`
folds each stack or usage text into a few lines as the output arrives, and its memory is bounded.
Every line that leaves this module is masked and printable.
"""

import json
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from pluginwatcher.model.redaction import redacted
from pluginwatcher.model.text import printable

LONGEST_LINE = 32 * 1024
"""How much of one line is kept. It is far more than is shown, so no secret is cut in two."""
LONGEST_CAUSE = 250
_KEPT_ENTRIES, _KEPT_OF_A_BLOCK, _CAUSE_LINES = 300, 8, 3
_FEW_LINES = 12
_LONGEST_MESSAGE = 100
"""The most lines that are taken for one error's message."""

_TERMINAL_CODES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movements
    r"|\x1b[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and hyperlinks
    r"|\x1b[ -/]*[0-~]|\r{1,3}$",
    re.MULTILINE,
)

Kind = Literal["go", "python", "at", "rust", "usage"]
"""What a block is. Node.js and Java both start each frame with "at"."""

_GO_FILE = r"\t\S.*\.(?:go|s):\d+"
_BLOCK_START = re.compile(
    rf"(?P<go>goroutine \d+ .*\[.*\]:$|runtime stack:$|PC=0x|{_GO_FILE}(?: \+0x| fp=|$))"
    r'|(?P<python>[ |]+File ".*", line \d|(?:Current t|T)hread 0x.*first\):$)'
    r"|(?P<at>\s+at (?:.*(?::\d+|\))(?: \{|,)?$|<anonymous>))"
    r"|(?P<rust>[Ss]tack backtrace:$)"
    r"|(?P<usage>(?:Usage|usage|USAGE)(?: of .*)?:)"
)
_BLOCK_GOES_ON: dict[Kind, re.Pattern[str]] = {
    "go": re.compile(
        r"$|\t|goroutine |runtime stack:|created by |PC=0x|\.\.\.|-----$|\[originating from"
        r"|\w+ +0x[0-9a-f]+$|(?:0x)?[0-9a-f]{8,}: |(?=\w\S*\.)\S+$|\w[^\s(]*\(.*\)$"
    ),
    "python": re.compile(r"$|(?! *\| \S)\s|(?:Current t|T)hread 0x|Extension modules: "),
    "at": re.compile(r"$|(?!\s*(?:\[cause\]:|\+ Exception Group) )\s|[}\]]$|Emitted '.*' event"),
    "rust": re.compile(r"$|\s"),
    "usage": re.compile(r"""$|\s|-|[A-Z][\w ]*:$|(?:Use|Try|Run|See) ["'`]|For more inform"""),
}

_FATAL = re.compile(
    r"F\d{4} \d\d:\d\d:\d\d"  # glog and klog
    r"|(?:\S+\s+){0,3}\[?(?:FATAL|PANIC|FTL|PNC)\b|(?:FATA|PANI)\["  # zap, zerolog and logrus
    r"|(?:\S+\t)(?:fatal|panic)\t|(?:\S+ ){0,3}level=(?i:fatal|panic)\b"
    r'|\{.*"(?:level|severity|lvl|L)": ?(?:"(?i:fatal|panic)"|60\b)'
    r"|Fatal Python error: |fatal runtime error: |#  SIG[A-Z]+ \(0x"
    r"|flag provided but not defined|flag needs an argument|bad flag syntax"
    r"|invalid (?:boolean )?(?:value|argument) .* for .*-|unknown (?:shorthand )?flag"
)
_GO_CRASH = re.compile(r"(?:panic|fatal error): |SIG[A-Z]+: [a-z]")
_RUST_PANIC = re.compile(r"thread '(.*?)'(?: \(\d+\))? panicked at ")
_THROWN = re.compile(r"(?:^|\s)[\w.$]*(?:Error|Exception|Rejection)(?: \[\w+\])?(?::|$)")
_NESTED_CAUSE = re.compile(r"Caused by: |\s*\[cause\]: ")
_NODE_TRAILER = re.compile(r"Node\.js v\d")
_PYTHON_AFTERMATH = re.compile(
    r"Exception ignored |(?:\S+:)?(?:Task|Future) (?:exception was never|was destroyed)"
)
_CONSEQUENCE = re.compile(
    r"^SIGABRT: |^panic: \(\*logrus|^Fatal Python error: Aborted|^fatal runtime error: "
    r"|Any \{ \.\. \}|PoisonError|JoinError::Panic|that cannot unwind"
)
"""A crash that only follows from the one before it, as glog.Fatal ends by raising SIGABRT."""
_NOISE = re.compile(
    r"\W*$|note: .*RUST_BACKTRACE|\(Use `node --trace|Node\.js v\d|npm (?:ERR!|error)"
    r"|[ +|]*(?:Exception Group )?Traceback \(most recent|[ +-]+(?:\d+|\.\.\.) -+$"
    r"|exit status \d+$|(?:.*\d+ )?(?:Aborted|Segmentation fault)\s*(?:\(core dumped\).*)?$"
    r"|WARNING: All log messages before absl|.*grpc_wait_for_shutdown_with_timeout"
    r"|Python runtime state: |thread caused non-unwinding panic"
)
_LOG_LINE = re.compile(
    r"[IWEF]\d{4} |\W?\d{4}[-/]\d\d[-/]\d\d|\W?\d\d:\d\d:\d\d|time=|level=|\{\""
    r"|\W?(?i:debug|info|warn|warning|error|critical|fatal)\b"
)
_TROUBLE = re.compile(
    r"(?i)^E\d{4} |error|fail|fatal|critical|cannot|can't|could not|unable|denied|refused"
    r"|invalid|missing|no such|not found|giving up|timed out|lost"
)
_FAREWELL = re.compile(r"(?i)clean|shut|stop|clos|exit|remov|terminat|bye")


def plain(text: str, limit: int | None = None) -> str:
    """The text without colours and other terminal codes, and with its secrets masked.

    It is masked twice, since a code may stand inside a secret, or swallow a secret's first letter.
    """
    masked = redacted(text, limit)
    stripped = without_codes(masked)
    return masked if stripped == masked else redacted(stripped)


def without_codes(text: str) -> str:
    """For recognising a line. What is to be shown goes through `plain` instead."""
    has_codes = "\x1b" in text or "\r" in text or "\x9b" in text
    return _TERMINAL_CODES.sub("", text) if has_codes else text


def shown(line: str, limit: int = 500) -> str:
    """One line of a program's output, safe to print."""
    return printable(plain(line, 4 * limit).expandtabs(), limit)


@dataclass
class _Block:
    """A stack or a usage text, of which only a few lines are kept."""

    kind: Kind
    first: str
    lines: list[str]
    left_out: int = 0

    def add(self, line: str) -> None:
        self.lines.append(line)
        if len(self.lines) > _KEPT_OF_A_BLOCK:
            self.left_out += 1
            # Python prints the innermost frame last, and the others print it first.
            del self.lines[0 if self.kind == "python" else -1]

    def folded(self) -> list[str]:
        gap = [f"... ({self.left_out:,} more lines)"] if self.left_out else []
        return [*gap, *self.lines] if self.kind == "python" else [*self.lines, *gap]


@dataclass(frozen=True)
class _Entry:
    """One ordinary line, or a whole block. A block's `text` is empty."""

    number: int
    text: str
    block: _Block | None = None


@dataclass(frozen=True)
class _Crash:
    """One error that the output reports. It covers the entries from `start` to before `end`."""

    start: int
    end: int
    words: tuple[str, ...]
    is_fatal: bool = False
    """Whether a program always ends after printing this. Otherwise it may have carried on."""


class Transcript:
    """The end of one process's output, with its stacks and usage texts folded."""

    def __init__(self) -> None:
        self.line_count = 0
        self._entries: deque[_Entry] = deque(maxlen=_KEPT_ENTRIES)

    def add(self, lines: Sequence[str]) -> None:
        """Add whole lines, without their line ends."""
        # A flood of ordinary lines must cost little. Every long block has indented lines.
        if len(lines) > _KEPT_ENTRIES:
            text = "\n".join(lines)
            if "\n\t" not in text and "\n " not in text:
                self.line_count += len(lines) - _KEPT_ENTRIES
                lines = lines[-_KEPT_ENTRIES:]
        for line in lines:
            self._add(line[:LONGEST_LINE])
            self.line_count += 1

    def _add(self, line: str) -> None:
        text = without_codes(line)
        block = self._entries[-1].block if self._entries else None
        if block and _BLOCK_GOES_ON[block.kind].match(text):
            if text:
                block.add(line)
        elif start := _BLOCK_START.match(text):
            kind = next(each for each in _BLOCK_GOES_ON if start[each])
            block = _Block(kind, text, [line])
            # zap prints a stack with no heading, so its first function has passed for a line.
            before = self._entries[-1].text if self._entries else ""
            if text.startswith("\t") and kind == "go" and re.fullmatch(r"\S+", before):
                block.lines.insert(0, self._entries.pop().text)
            self._entries.append(_Entry(self.line_count, "", block))
        else:
            self._entries.append(_Entry(self.line_count, line))

    def last_words(
        self, unfinished: str = "", since: int = 0, mask: Callable[[str], str] = str
    ) -> list[str]:
        """The few lines that say why the program ended, or else its last meaningful ones.

        `unfinished` is a last line that has no line end. Lines before number `since` are ignored.
        `mask` sees each line before it is cut.
        """
        words, _ = _cause([each for each in self._all(unfinished) if each.number >= since])
        lines = (mask(" ".join(each.split())) for each in words)
        return [printable(_shortened(each), LONGEST_CAUSE) for each in lines]

    def around_cause(self, count: int, unfinished: str = "") -> list[str]:
        """The last lines, or if the cause of the end comes before those, the lines around it."""
        entries = self._all(unfinished)
        _, number = _cause(entries)
        lines = [
            (entry.number, line)
            for entry in entries
            for line in (entry.block.folded() if entry.block else [entry.text])
        ]
        place = sum(each < number for each, _ in lines)
        start = max(0, min(len(lines) - count, place - count // 4))
        return [shown(line) for _, line in lines[start : start + count]]

    def _all(self, unfinished: str) -> list[_Entry]:
        return [*self._entries, *([_Entry(self.line_count, unfinished)] if unfinished else [])]


def _cause(raw: Sequence[_Entry]) -> tuple[Sequence[str], int]:
    """The masked lines that name the cause, and the number of the line at which it starts."""
    masked = (replace(each, text=plain(each.text, 16 * LONGEST_CAUSE)) for each in raw)
    entries = _without_aftermath([each for each in masked if each.block or each.text.strip()])
    crash = _last_crash(entries)
    later = [each for each in entries[crash.end if crash else 0 :] if not _NOISE.match(each.text)]
    if crash:
        troubles = [each.text for each in later if _TROUBLE.search(each.text)]
        # Other threads, exit handlers and wrapper scripts may still print a little after a crash.
        is_ending = not troubles and all(_FAREWELL.search(each.text) for each in later)
        # A long tail with no log line in it is a stack in a form that we do not know.
        has_carried_on = len(later) > _FEW_LINES and any(_LOG_LINE.match(e.text) for e in later)
        if (crash.is_fatal and not has_carried_on) or (is_ending and len(later) <= _FEW_LINES):
            return [*crash.words, *troubles[-1:]], entries[crash.start].number
    last = later[-_CAUSE_LINES:]
    if not last and entries and entries[-1].block:  # it printed nothing but its usage, say
        return [plain(entries[-1].block.lines[0])], entries[-1].number
    return [each.text for each in last], last[0].number if last else raw[-1].number if raw else 0


def _without_aftermath(entries: list[_Entry]) -> list[_Entry]:
    """Drop the errors that Python prints as it shuts down, after the traceback that ended it."""
    for place, entry in enumerate(entries):
        if _PYTHON_AFTERMATH.match(entry.text):
            before, after = _last_crash(entries[:place]), _last_crash(entries[place:])
            rest = entries[place + (after.end if after else 2) :]
            headings = [each for each in entries[place:] if _PYTHON_AFTERMATH.match(each.text)]
            tracebacks = [each for each in entries[place:] if each.block]
            if before and before.end == place and not rest and len(tracebacks) <= len(headings):
                return entries[:place]
    return entries


def _last_crash(entries: Sequence[_Entry]) -> _Crash | None:
    last: _Crash | None = None
    for crash in _crashes(entries):
        if not last:
            last = crash
        elif crash.end <= last.end:
            continue  # it is a part of the last one, such as its stack
        elif not all(_NOISE.match(each.text) for each in entries[last.end : crash.start]):
            last = crash
        elif any(map(_CONSEQUENCE.search, crash.words)):
            last = replace(last, end=crash.end, is_fatal=True)
        elif _NESTED_CAUSE.match(crash.words[0]):
            last = replace(last, end=crash.end, words=(last.words[0], crash.words[0]))
        else:
            last = crash
    if last and last.start and _CONSEQUENCE.search(last.words[0]):
        # Whatever called abort() has usually said why, just before.
        reason = entries[last.start - 1].text
        return replace(last, words=(reason, *last.words)) if reason else last
    return last


def _crashes(entries: Sequence[_Entry]) -> Iterator[_Crash]:
    """Every error that the output reports, in order. A later one may be part of an earlier one."""
    for place, entry in enumerate(entries):
        text = entry.text
        if entry.block and entry.block.kind == "python":
            yield from _python_exception(entries, place, entry.block)
        elif entry.block and place:
            yield from _heading_of_block(entries, place, entry.block)
        elif _GO_CRASH.match(text) or _FATAL.match(text):
            yield _with_message(entries, place, is_fatal=True)
        elif panic := _RUST_PANIC.match(text):
            yield _with_message(entries, place, is_fatal=panic[1] == "main")
        elif text.startswith("Error: ") and _text_at(entries, place + 1) == "Caused by:":
            causes = _lines_from(entries, place + 2, unindented=False)  # Rust's anyhow
            end = place + 2 + len(causes)
            has_stack = end < len(entries) and bool(entries[end].block)
            yield _Crash(place, end + has_stack, (text, *causes[-2:]), is_fatal=True)
        elif _NODE_TRAILER.match(text) and place and not entries[place - 1].block:
            # What was thrown is no Error, so it has no stack. It follows the marked source line.
            for mark in (i for i in range(place - 1) if re.fullmatch(r"\s*\^+", entries[i].text)):
                value = (each.text for each in entries[mark + 1 : place])
                yield _Crash(mark, place, _few([v for v in value if not _NOISE.match(v)]), True)


def _with_message(entries: Sequence[_Entry], place: int, *, is_fatal: bool) -> _Crash:
    """An error that starts at this line, with the rest of its message and the stack after it."""
    first, rest = entries[place].text, _lines_from(entries, place + 1, unindented=True)
    end = place + 1 + len(rest)
    block = entries[end].block if end < len(entries) else None
    if block:
        # Only a program that has recovered from a panic prints its stack with debug.Stack.
        is_fatal = is_fatal and not any("runtime/debug.Stack" in line for line in block.lines)
        end += 1
    elif not _text_at(entries, end).startswith("note: "):
        # Nothing marks the message's end. Rust prints its first line below the heading.
        rest = [_text_at(entries, place + 1)] if first.endswith(":") else []
        rest += _lines_from(entries, place + 1 + len(rest), unindented=False)
        end = place + 1 + len(rest)
    return _Crash(place, end, _few([first, *filter(None, rest)]), is_fatal)


def _python_exception(entries: Sequence[_Entry], place: int, stack: _Block) -> Iterator[_Crash]:
    """Python prints the exception after its stack, and a group's members after the group."""
    first = _text_at(entries, place + 1)
    if "hread 0x" in stack.first or not first:
        return
    end = place + 2
    if first.lstrip().startswith("| "):
        while end < len(entries) and (entries[end].block or entries[end].text.startswith(" ")):
            end += 1
        members = (re.match(r" *\| ([\w.]+(?::.*)?)$", e.text) for e in entries[place + 1 : end])
        yield _Crash(place + 1, end, _few([each[1] for each in members if each] or [first]))
        return
    # The stack of an exception that nothing caught starts at the top of the program.
    is_uncaught = stack.first.endswith(("<module>", "_run_module_as_main"))
    rest = _lines_from(entries, end, unindented=is_uncaught)
    if len(rest) > _FEW_LINES and not any(line[0].isspace() for line in rest):
        rest = []  # so many plain lines are more likely the output of a program that went on
    yield _Crash(place + 1, end + len(rest), _few([first, *rest]))


def _heading_of_block(entries: Sequence[_Entry], place: int, block: _Block) -> Iterator[_Crash]:
    """The error that comes just before a stack or a usage text."""
    start = place - 1
    if block.kind == "at":  # the message may have several lines, of which the first has the type
        for earlier in range(start, max(start - _LONGEST_MESSAGE, -1), -1):
            if entries[earlier].block:
                break
            if _THROWN.search(entries[earlier].text):
                start = earlier
                break
            if _LOG_LINE.match(entries[earlier].text):
                break
    if first := entries[start].text:
        is_fatal = first.startswith('Exception in thread "main"') or bool(
            _NODE_TRAILER.match(_text_at(entries, place + 1))
        )
        yield _Crash(start, place + 1, _few([e.text for e in entries[start:place]]), is_fatal)


def _lines_from(entries: Sequence[_Entry], start: int, *, unindented: bool) -> list[str]:
    """The lines from here on that can be the rest of a message."""
    lines = []
    for entry in entries[start : start + _LONGEST_MESSAGE]:
        text = entry.text
        starts_anew = any(each.match(text) for each in (_LOG_LINE, _GO_CRASH, _RUST_PANIC, _FATAL))
        is_heading = text.startswith(("note: ", "Traceback (")) or _PYTHON_AFTERMATH.match(text)
        if not (text[:1].isspace() or (text and unindented and not (starts_anew or is_heading))):
            break
        lines.append(text)
    return lines


def _text_at(entries: Sequence[_Entry], place: int) -> str:
    return entries[place].text if place < len(entries) else ""


def _few(lines: Sequence[str]) -> tuple[str, ...]:
    """The first two lines of a message, and its last meaningful one."""
    meaningful = [line for line in lines if not _NOISE.match(line)] or [*lines[:1]] or [""]
    return (*meaningful[:2], *meaningful[2:][-1:])


def _shortened(line: str) -> str:
    """Reduce a long JSON log line to its level, message and error, which may be its last fields."""
    if len(line) > LONGEST_CAUSE and line.startswith("{"):
        # The line may have been cut, so it is searched, and not parsed as a whole.
        pairs = re.findall(r'"(level|msg|message|error|err)": ?("(?:[^"\\]|\\.)*")', line)
        with suppress(ValueError):
            fields = {key: json.loads(value) for key, value in reversed(pairs)}
            order = ("level", "msg", "message", "error", "err")
            if kept := {key: fields[key] for key in order if key in fields}:
                return json.dumps(kept, ensure_ascii=False)
    return line
