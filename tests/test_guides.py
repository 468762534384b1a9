"""The commands that the README and the docs show after a `$` print what is shown below them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import CHECKOUT

pytestmark = pytest.mark.slow


def commands_in(page):
    """Each command, with its output, in which [...] stands for anything."""
    for block in re.findall(r"```console\n(.*?)```", page, re.DOTALL):
        yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE)


def run_page(page, directory):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    commands = list(commands_in(page))
    for command, shown in commands:
        done = subprocess.run(
            command,
            shell=True,
            cwd=directory,
            env=os.environ | {"PATH": path},
            capture_output=True,
            text=True,
        )
        pattern = ".*".join(map(re.escape, re.split(r"\[\.\.\.\]\n?", shown)))
        assert re.fullmatch(pattern, done.stdout, re.DOTALL), done.stdout + done.stderr
        assert done.returncode == (" 1 error" in done.stdout), command
    return [command for command, _ in commands]


@pytest.mark.parametrize("page", ["README.md", "docs/findings.md", "docs/allocation.md"])
def test_a_page_shows_what_its_commands_print(page):
    assert run_page((CHECKOUT / page).read_text(), CHECKOUT)


def test_the_walk_through_ends_with_its_ci_jobs_command(tmp_path):
    page = (CHECKOUT / "docs/walkthrough.md").read_text()
    commands = run_page(page, shutil.copytree(CHECKOUT / "examples/walkthrough", tmp_path / "copy"))
    workflow = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    assert workflow["jobs"]["registration"]["steps"][-1]["run"] == commands[-1]
