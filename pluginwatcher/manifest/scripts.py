"""Finds the programs that a command or its `sh -c` script starts, and replaces them."""

import posixpath
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass

Words = tuple[str, ...]

SHELLS = ("sh", "bash", "ash", "dash")
_TOKEN = re.compile(
    r"""\\\n | \#[^\n]* | [0-9]*[<>]+&? | (?P<separator>[;&|\n()])
    | (?P<word>(?:\$\([^)]*\) | "(?>(?:\\.|[^"\\])*)" | '[^']*+' | \\[^\n] | [^\s;&|()<>"'\\])+)""",
    re.VERBOSE | re.DOTALL,
)
_BEFORE_A_COMMAND = re.compile(r"exec|if|then|elif|else|do|while|until|!|\{|\w+=.*", re.DOTALL)
_BUILT_IN = re.compile(
    r"fi|done|for|case|esac|\}|\[\[?|\.|:|cd|set|unset|export|trap|wait|exit|return|break|continue"
    r"|echo|printf|test|true|false|read|source|eval|command|shift|local|umask|ulimit|kill"
)


def is_shell(program: str) -> bool:
    return posixpath.basename(program) in SHELLS


@dataclass(frozen=True)
class Call:
    """The first word of one command in a script."""

    program: str
    span: tuple[int, int]
    is_exec: bool


@dataclass(frozen=True)
class Script:
    """A command of the form `sh -c SCRIPT`."""

    words: Words
    place: int

    @classmethod
    def of(cls, words: Words) -> "Script | None":
        if not words or not is_shell(words[0]):
            return None
        has_c = False
        for place, word in enumerate(words[1:], 1):
            if re.fullmatch(r"-[a-zA-Z]*|--[a-z]*", word):
                has_c |= "c" in word and not word.startswith("--")
            elif not re.fullmatch(r"-[a-z]*o", words[place - 1]):
                return cls(words, place) if has_c else None
        return None

    def calls(self) -> Iterator[Call]:
        """Every program that it plainly starts. What a variable or a quote hides is missed."""
        is_first, previous = True, ""
        for token in _TOKEN.finditer(self.words[self.place]):
            if token["separator"]:
                is_first = True
            elif (word := token["word"]) and is_first and not previous.endswith(("<", ">", ">&")):
                is_first = bool(_BEFORE_A_COMMAND.fullmatch(word))
                if not is_first and not _BUILT_IN.fullmatch(word):
                    yield Call(word.strip("\"'"), token.span(), previous == "exec")
            previous = token[0]

    def main_program(self, like: str) -> set[str]:
        """The file names of its likeliest main program, of which there should be one."""
        calls = [(posixpath.basename(call.program), call) for call in self.calls()]
        return (
            {name for name, _ in calls if name == posixpath.basename(like)}
            or {name for name, call in calls if call.is_exec}
            or {name for name, call in calls if not shutil.which(call.program)}
        )

    def replacing(self, names: Collection[str], program: Words) -> Words:
        """The command, with `program` wherever the script starts a file with one of these names."""
        text = self.words[self.place]
        for call in reversed(list(self.calls())):
            if posixpath.basename(call.program) in names:
                text = text[: call.span[0]] + shlex.join(program) + text[call.span[1] :]
        return *self.words[: self.place], text, *self.words[self.place + 1 :]


def replacing(command: Words, names: Collection[str], program: Words) -> Words:
    """The command, with `program` wherever it or its script starts a file of one of these names."""
    if command and posixpath.basename(command[0]) in names:
        return *program, *command[1:]
    return script.replacing(names, program) if (script := Script.of(command)) else command
