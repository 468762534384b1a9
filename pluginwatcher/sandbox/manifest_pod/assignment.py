"""Rewrites one container's command line, hooks and probes for the program that it is given."""

import posixpath
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pluginwatcher.manifest import scripts
from pluginwatcher.manifest.command_lines import SidecarContainer
from pluginwatcher.manifest.paths import mount_of
from pluginwatcher.manifest.scripts import Script, Words
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Action, Container, Probe
from pluginwatcher.model.sidecars import is_upstream, program_of
from pluginwatcher.model.text import quote, quote_all
from pluginwatcher.runtime.pod_runtime import DEFAULT_PATH
from pluginwatcher.sandbox.manifest_pod import local_program
from pluginwatcher.sandbox.manifest_pod.local_program import Program
from pluginwatcher.sandbox.stock import stand_in_command, through_stand_in

if TYPE_CHECKING:
    from pluginwatcher.runtime.images.cache import Image

_LOOKS_LIKE_A_PROGRAM = re.compile(r"(\.?|/.*bin|/app)/[\w-]+(\.sh)?")
_RELATIVE_PATH = re.compile(r"\.\.?/\S*|([\w.-]+/)*[\w-]+\.(ya?ml|json|toml|conf|cfg|ini|py|js|sh)")


def _lost_with_image(container: Container) -> list[str]:
    """A note for each setting that the container leaves to its image, which is not read."""
    name, notes = container.name, []
    way_out = f"or add --image {name}=ARCHIVE."
    if not (container.command or container.args):
        notes.append(
            f"The container {name} has no command or args, so on a node it gets its image's CMD "
            f"and WORKDIR. With --exec it gets neither: put any arguments in --exec, {way_out}"
        )
    words = re.split(r"""[\s=,;"']+""", " ".join((*container.command[1:], *container.args)))
    is_relative = "/" in (program := "".join(container.command[:1])) and program[0] != "/"
    relative = program if is_relative else next(filter(_RELATIVE_PATH.fullmatch, words), None)
    if relative and not container.working_dir:
        notes.append(
            f"The container {name} names {relative}, which on a node is under its image's WORKDIR. "
            f"With --exec it starts in /: set workingDir, {way_out}"
        )
    return notes


def map_actions(container: Container, change: Callable[[Action, str], Action | None]) -> Container:
    """Apply `change` to each hook and probe, and drop those for which it returns None.

    `change` also gets a description of the hook or probe, for use in a note.
    """

    def hook(action: Action | None, kind: str) -> Action | None:
        return action and change(action, f"The {kind} of {container.name}")

    def probe(old: Probe | None, kind: str) -> Probe | None:
        action = hook(old.action, kind) if old else None
        return replace(old, action=action) if old and action else None

    return replace(
        container,
        post_start=hook(container.post_start, "postStart hook"),
        pre_stop=hook(container.pre_stop, "preStop hook"),
        liveness_probe=probe(container.liveness_probe, "liveness probe"),
        startup_probe=probe(container.startup_probe, "startup probe"),
        readiness_probe=probe(container.readiness_probe, "readiness probe"),
    )


@dataclass(frozen=True)
class Assignment:
    """Gives one container its program. Each guess, and each action left out, adds to `notes`."""

    container: Container
    notes: list[str]

    def stand_in(self, role: SidecarContainer) -> Container:
        sidecar = role.sidecar
        command = stand_in_command(sidecar)
        # A mirror may have renamed the program, and its probes then call it by that name.
        started = role.command.program if role.command else "".join(self.container.command[:1])

        def is_sidecar(program: str) -> bool:
            is_same = posixpath.basename(program) == posixpath.basename(started)
            return program_of("", [program]) == sidecar.program or (is_same and not role.is_sure)

        def change(action: Action, what: str) -> Action | None:
            if not action.command:
                return action
            if is_sidecar(action.command[0]):
                return replace(action, command=(*command, *action.command[1:]))
            if is_upstream(self.container.image):
                return action  # it will fail, as it does on a node
            calls = script.commands if (script := Script.of(action.command)) else ()
            names = {posixpath.basename(call.program) for call in calls if is_sidecar(call.program)}
            ours = self._redirect(action, what, names, command)
            return ours and replace(ours, command=through_stand_in(ours.command))

        container = map_actions(self.container, change)
        if line := self._script_around(role, (*command, *sidecar.arguments)):
            return replace(container, command=through_stand_in(line), args=(), is_stand_in=True)
        return replace(container, command=command, args=sidecar.arguments, is_stand_in=True)

    def _script_around(self, role: SidecarContainer, stand_in: Words) -> Words | None:
        """The script that starts the sidecar, with the stand-in in it, if it can run here."""
        if not (role.script and role.command):
            return None
        others = [each.program for each in role.script.commands if each != role.command]
        for program in (role.script.words[0], *others):
            if not self._can_find(program):
                self.notes.append(
                    f"The rest of the script of {self.container.name} is left out: "
                    f"only its image has {program}."
                )
                return None
        return role.script.replacing_command(role.command, stand_in)

    def given(self, program: Program | None, image: "Image | None") -> Container:
        words = () if program is None else local_program.split_program(program)
        if program is not None and not (words and words[0]):
            raise SetupError(f"--exec gives the container {quote(self.container.name)} no program")
        return self._in_image(image, words) if image else self._on_this_machine(words)

    def _in_image(self, image: "Image", words: Words) -> Container:
        old = self.container
        args = old.args if old.command or old.args else image.cmd
        line = (*(old.command or image.entrypoint), *args)
        container = replace(
            old,
            command=line[:1],
            args=line[1:],
            env={**image.env, **old.env},
            working_dir=old.working_dir or image.working_dir,
            image_root=str(image.root),
            image_owners=str(image.owners),
            stop_signal=image.stop_signal,
        )
        if not words:
            refusal = "" if line else "it has no command, and neither has its image"
            return replace(container, refusal=refusal)
        if not image.has_program(words[0], container.env.get("PATH", DEFAULT_PATH)):
            words = local_program.from_this_machine(words)
            # A later word that names one of the image's files means that file.
            later = (
                word
                for word in local_program.files_in(words[1:])
                if not image.has_program(word, "")
            )
            container = replace(container, host_files=(words[0], *later))
        if image.entrypoint and not old.command and not Script.of(line):
            line = (image.entrypoint[0], *args)
        line, names = self._substitute(line, words)

        def change(action: Action, _: str) -> Action:
            return replace(action, command=scripts.replacing(action.command, names, words))

        container = replace(map_actions(container, change), user_words=words)
        return replace(container, command=line[:1], args=line[1:])

    def _on_this_machine(self, given: Words) -> Container:
        old, words = self.container, local_program.from_this_machine(given)
        own_names = {posixpath.basename(words[0])} if len(words) == 1 else set()
        line = (*old.command, *old.args)
        if not old.command and old.args and self._starts_with_program(own_names):
            self.notes.append(f"The first argument of {old.name} is taken for its program.")
        elif not old.command:
            # The entrypoint is unknown, but it is usually named after the image.
            line = (re.split("[:@]", old.image.rpartition("/")[2])[0], *old.args)
        self.notes.extend(_lost_with_image(old))
        runnable = local_program.with_interpreter(words)
        line, names = self._substitute(line, words, runnable)
        names |= own_names.difference(scripts.SHELLS)
        container = map_actions(old, lambda a, what: self._redirect(a, what, names, runnable))
        container = replace(container, command=line[:1], args=line[1:], user_words=runnable)
        return replace(container, host_files=local_program.files_in(runnable))

    def _starts_with_program(self, names: set[str]) -> bool:
        """Whether `args` read as a whole command line, as for an image with no entrypoint."""
        first = self.container.args[0]
        if _LOOKS_LIKE_A_PROGRAM.fullmatch(first) and not mount_of(self.container, first):
            return True
        is_named = not first.startswith("-") and posixpath.basename(first) in names
        return is_named or Script.of(self.container.args) is not None

    def _substitute(
        self, line: Words, words: Words, runnable: Words = ()
    ) -> tuple[Words, set[str]]:
        """The command line with the user's program in it, and the file names that it replaced."""
        runnable = runnable or words
        script = Script.of(line)
        if script is None or (len(words) == 1 and scripts.is_shell(words[0])):
            names = {posixpath.basename(word) for word in line[:1] if not scripts.is_shell(word)}
            return (*runnable, *line[1:]), names
        names = script.main_program(words[0])
        if len(names) != 1:
            found = quote_all(dict.fromkeys(call.program for call in script.commands))
            raise SetupError(
                f"the container {quote(self.container.name)} runs a shell script that starts "
                f"{found}, and it is not plain which of them --exec should replace. Give your "
                "program the same file name, or use --image"
            )
        self.notes.append(f"In the script of {self.container.name}, --exec replaces {min(names)}.")
        return script.replacing(names, runnable), names

    def _redirect(self, action: Action, what: str, names: set[str], words: Words) -> Action | None:
        """Make a hook or probe call `words` in place of the programs with these names.

        The container has this machine's files and not its image's. So return None, with a note, if
        the action needs some other program that this machine lacks.
        """
        if not action.command:
            return action
        script = Script.of(action.command)
        called = [call.program for call in script.commands] if script else []
        for program in (action.command[0], *called):
            if posixpath.basename(program) not in names and not self._can_find(program):
                self.notes.append(f"{what} is left out: only its image has {program}.")
                return None
        return replace(action, command=scripts.replacing(action.command, names, words))

    def _can_find(self, program: str) -> bool:
        if "/" not in program and "$" not in program:
            return bool(shutil.which(program, path=self.container.env.get("PATH", DEFAULT_PATH)))
        path = posixpath.join("/", self.container.working_dir, program)
        return "$" in program or bool(mount_of(self.container, path) or shutil.which(path))
