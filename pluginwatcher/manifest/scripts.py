"""Finds the programs that an `sh -c` script starts, with their arguments, and replaces them.

This is no shell. It reads plain commands, and leaves a "$" in any word that it cannot work out.
"""

import posixpath
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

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
_PART_OF_A_WORD = re.compile(r"""'([^']*)'|"((?:\\.|[^"\\])*)"|\\(.)|([^'"\\]+)""", re.DOTALL)
_EXPANSION = re.compile(r"""\\([$"\\`])|\$\{(\w+)\}|\$([0-9]|[A-Za-z_]\w*)""")
_ASSIGNMENT = re.compile(r"(?<![-\w])(\w+)=|\bfor\s+(\w+)")
_CHANGES_ANY_VARIABLE = re.compile(r"(?:^|[\s;&|(])(?:\.|source|eval|read|shift|set --)[\s;]")
_MAX_EXPANSIONS, _MAX_VALUE = 100, 2000


def is_shell(program: str) -> bool:
    return posixpath.basename(program) in SHELLS


@dataclass(frozen=True)
class ScriptCommand:
    """One command in a script. Its words are as written, with their quotes and variables."""

    words: Words
    start: int
    end: int
    """Where its first word starts in the script, and where its last word ends."""
    is_exec: bool

    @property
    def program(self) -> str:
        return self.words[0].strip("\"'")


@dataclass(frozen=True)
class Script:
    """A command line of the form `sh -c SCRIPT [ARGUMENT]...`."""

    words: Words
    index: int
    """Which of the words is the script."""

    @classmethod
    def of(cls, words: Words) -> "Script | None":
        if not words or not is_shell(words[0]):
            return None
        has_c = False
        for index, word in enumerate(words[1:], 1):
            if re.fullmatch(r"-[a-zA-Z]*|--[a-z]*", word):
                has_c |= "c" in word and not word.startswith("--")
            elif not re.fullmatch(r"-[a-z]*o", words[index - 1]):
                return cls(words, index) if has_c else None
        return None

    @property
    def text(self) -> str:
        return self.words[self.index]

    @cached_property
    def commands(self) -> list[ScriptCommand]:
        """Those that start a program. A command inside a variable or a quote is missed."""
        statements: list[list[re.Match[str]]] = [[]]
        previous = ""
        for token in _TOKEN.finditer(self.text):
            is_redirection = previous.endswith(("<", ">", ">&"))
            if token["separator"]:
                statements.append([])
            elif token["word"] and not is_redirection:
                statements[-1].append(token)
            previous = token[0]
        found = []
        for tokens in statements:
            words = tuple(token[0] for token in tokens)
            first = next((n for n, w in enumerate(words) if not _BEFORE_A_COMMAND.fullmatch(w)), -1)
            if first >= 0 and not _BUILT_IN.fullmatch(words[first]):
                start, end = tokens[first].start(), tokens[-1].end()
                found.append(ScriptCommand(words[first:], start, end, "exec" in words[:first]))
        return found

    def expanded(self, env: Mapping[str, str]) -> list[Words]:
        """The words of each command as its program gets them, given the container's variables."""
        parameters = self.words[self.index + 1 :]
        known = {**env, **{str(n): each for n, each in enumerate(parameters[:10])}}
        if _CHANGES_ANY_VARIABLE.search(self.text) or self.text.count("$") > _MAX_EXPANSIONS:
            known, parameters = {}, ("", "$@")
        assigned = {name for names in _ASSIGNMENT.findall(self.text) for name in names}
        known = {k: v for k, v in known.items() if k not in assigned and len(v) <= _MAX_VALUE}

        def values_of(word: str) -> Sequence[str]:
            return parameters[1:] if word.strip('"') in ("$@", "${@}") else _expand(word, known)

        return [tuple(chain(*map(values_of, each.words))) for each in self.commands]

    def main_program(self, like: str) -> set[str]:
        """The file names that may be its main program. The answer is clear if there is one."""
        named = [(posixpath.basename(each.program), each) for each in self.commands]
        return (
            {name for name, _ in named if name == posixpath.basename(like)}
            or {name for name, each in named if each.is_exec}
            or {name for name, each in named if not shutil.which(each.program)}
        )

    def replacing(self, names: Collection[str], program: Words) -> Words:
        """The command line, with `program` wherever the script starts one of these file names."""
        text = self.text
        for each in reversed(self.commands):
            if posixpath.basename(each.program) in names:
                rest = text[each.start + len(each.words[0]) :]
                text = text[: each.start] + shlex.join(program) + rest
        return self._with_text(text)

    def replacing_command(self, command: ScriptCommand, words: Words) -> Words:
        """The command line, with these words in place of one whole command of the script."""
        text = self.text
        return self._with_text(text[: command.start] + shlex.join(words) + text[command.end :])

    def _with_text(self, text: str) -> Words:
        return *self.words[: self.index], text, *self.words[self.index + 1 :]


def replacing(command: Words, names: Collection[str], program: Words) -> Words:
    """The command, with `program` wherever it or its script starts one of these file names."""
    if command and posixpath.basename(command[0]) in names:
        return *program, *command[1:]
    return script.replacing(names, program) if (script := Script.of(command)) else command


def _expand(word: str, variables: Mapping[str, str]) -> list[str]:
    """Remove the quotes and fill in the variables. An unquoted value is split at its spaces."""

    def filled(text: str) -> str:
        text = text.replace("`", "$`")  # a command's output is as unknown as a missing variable
        return _EXPANSION.sub(lambda m: m[1] or variables.get(m[2] or m[3], m[0]), text)

    quoted = ""
    for single, double, escaped, bare in _PART_OF_A_WORD.findall(word):
        if bare:
            quoted += re.sub(r"\S+", lambda piece: shlex.quote(piece[0]), filled(bare))
        else:
            quoted += shlex.quote(single or escaped or filled(double))
    return shlex.split(quoted)
