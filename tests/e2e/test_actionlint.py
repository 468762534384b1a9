"""actionlint and ShellCheck accept the action, and the workflows of the docs."""

import shutil
import subprocess

import pytest
import yaml

from tests.ci_jobs import ACTION, GITLAB_JOB, STEPS_FOR_A_CHART, USES, WORKFLOW
from tests.support import CHECKOUT


@pytest.fixture
def actionlint(tmp_path):
    """Lints a workflow in a repository that has the action, whose inputs are then known."""
    (tmp_path / ".git").mkdir()
    (workflows := tmp_path / ".github/workflows").mkdir(parents=True)
    shutil.copy(CHECKOUT / "action.yml", tmp_path)
    assert shutil.which("shellcheck"), "actionlint would pass over the scripts in silence"

    def lint(workflow):
        (workflows / "test.yaml").write_text(workflow.replace(USES, "./"))
        done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return lint


def test_the_workflows_of_the_docs(actionlint):
    assert actionlint(WORKFLOW + STEPS_FOR_A_CHART) == (0, "")
    assert (
        'input "arguments" is not defined' in actionlint(WORKFLOW.replace("args:", "arguments:"))[1]
    )


def test_the_steps_of_the_action(actionlint):
    """actionlint reads no composite action's steps, so they become those of a workflow."""
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: each["value"] for name, each in ACTION["outputs"].items()}
    job = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    workflow = yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"a": job}})
    assert actionlint(workflow) == (0, "")
    assert "is not defined" in actionlint(workflow.replace("outputs.venv", "output.venv"))[1]


def test_the_installer_and_the_gitlab_job():
    script = "\n".join(["#!/bin/sh", *yaml.safe_load(GITLAB_JOB)["plugin"]["script"]])
    command = ["shellcheck", CHECKOUT / "scripts/install.sh", "-"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
