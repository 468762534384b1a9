"""The commands that the README and the docs show after a `$` print what is shown below them."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.ci_jobs import ARGS, WORKFLOW, yaml_blocks
from tests.e2e.node.table import ROWS
from tests.e2e.node.volume_table import VOLUME_ROWS
from tests.support import CHECKOUT

pytestmark = pytest.mark.slow

GUIDES = [
    *("allocation", "apiserver", "apply", "check", "ci", "faults", "fields", "findings", "lint"),
    *("probes", "releases", "rules", "sandbox", "stand-ins", "users", "volumes"),
]
"""The pages whose commands run in the checkout. tests/e2e runs that of real-apiserver.md."""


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
        assert done.returncode == bool(re.search(r": [1-9]\d* errors?, ", done.stdout)), command
    return [command for command, _ in commands]


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in GUIDES)])
def test_a_page_shows_what_its_commands_print(page):
    assert run_page((CHECKOUT / page).read_text(), CHECKOUT)


def test_the_walk_through_ends_with_its_ci_jobs_command(tmp_path):
    page = (CHECKOUT / "docs/walkthrough.md").read_text()
    commands = run_page(page, shutil.copytree(CHECKOUT / "examples/walkthrough", tmp_path / "copy"))
    assert yaml_blocks("walkthrough.md") == [WORKFLOW]
    assert commands[-1] == f"pluginwatcher check {ARGS}"


def test_the_real_nodes_command_selects_each_case():
    """`make e2e` runs those tests, so here they are only collected."""
    page = (CHECKOUT / "docs/real-node.md").read_text()
    words = shlex.split(re.search(r"^sudo make e2e ARGS='(.*)'$", page, re.MULTILINE)[1])
    collect = [sys.executable, "-m", "pytest", "--collect-only", "-q", "tests/e2e/node", *words]
    listed = subprocess.check_output(collect, cwd=CHECKOUT, text=True)
    expected = [
        *(f"test_the_node_does_what_the_row_says[{name}]" for name in (*ROWS, *VOLUME_ROWS)),
        *(f"test_check_does_what_the_row_says[{name}-images]" for name in ROWS),
        *(f"test_check_finds_what_the_node_shows[{name}]" for name in VOLUME_ROWS),
    ]
    assert [each for each in expected if each not in listed] == []
