"""Runs the steps of action.yml, and the script of the GitLab job in docs/ci.md.

No step can change a sysctl: `sudo` and `sysctl` are always scripts that keep the value in a file.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.ci_jobs import ACTION, ARGS, GITLAB_JOB
from tests.installing import OLD_CLICK, copy_checkout, installed, pin, run, unpinned_environment
from tests.manifests import edited
from tests.support import CHECKOUT

STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}
RESTRICTION = "kernel.apparmor_restrict_unprivileged_userns"
SYSCTL = f"""case "$*" in
    "-n {RESTRICTION}") tail -n 1 "$VALUES" | grep . ;;
    "-w {RESTRICTION}="?) [ "$AS_ROOT" ] && echo "${{2#*=}}" >>"$VALUES" ;;
    *) exit 1 ;;
esac"""
SUDO = '[ "$1 $2" = "-n sysctl" ] && shift && AS_ROOT=1 exec "$@"'
RESTRICTED_UNSHARE = '[ "$(tail -n 1 "$VALUES")" = 0 ]'


def users_environment():
    """As in a job, nothing says where the pins are, and `python3` has the driver's grpcio."""
    env = unpinned_environment()
    return env | {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}"}


def mend(manifest):
    path = ("registration-path=/csi", "registration-path=/var/lib/kubelet/plugins/disk")
    manifest.write_text(edited(manifest.read_text(), *path, "NODENAME", "NODE_NAME"))


class Job:
    """Does for the steps of a composite action what GitHub's runner does."""

    def __init__(self, directory, action=CHECKOUT, restriction="1", **programs):
        self.workspace, self._temp = directory / "workspace", directory / "temp"
        shutil.copytree(CHECKOUT / "examples/walkthrough", self.workspace / "driver")
        (stand_ins := self._temp / "bin").mkdir(parents=True)
        for name, script in ({"sudo": SUDO, "sysctl": SYSCTL} | programs).items():
            (stand_ins / name).write_text(f"#!/bin/sh\n{script}\n")
            (stand_ins / name).chmod(0o755)
        (self._temp / "values").write_text(f"{restriction}\n")
        self._env = users_environment()
        self._env |= {
            "PATH": f"{stand_ins}:{self._env['PATH']}",
            "VALUES": str(self._temp / "values"),
            "RUNNER_TEMP": str(self._temp),
            "GITHUB_ACTION_PATH": str(action),
            "GITHUB_WORKSPACE": str(self.workspace),
            "GITHUB_OUTPUT": str(self._temp / "output"),
            "GITHUB_STEP_SUMMARY": str(self._temp / "summary"),
        }

    def use(self, inputs, *, is_installed=False):
        """Return the action's exit status. The tests' own venv can spare it the installation."""
        defaults = {name: each.get("default") for name, each in ACTION["inputs"].items()}
        assert inputs.keys() <= defaults.keys()
        self._context = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        self._context |= {"steps.install.outputs.venv": sys.prefix} if is_installed else {}
        self.log, status = "", 0
        for id_, step in STEPS.items():
            if self._is_due(step, status) and not (id_ == "install" and is_installed):
                status = self._run(step) or status
        self.outputs = {name: self._expand(o["value"]) for name, o in ACTION["outputs"].items()}
        return status

    @property
    def summary(self):
        return (self._temp / "summary").read_text()

    @property
    def annotations(self):
        return re.findall(r"(?m)^::(?:error|warning).*", self.log)

    @property
    def restrictions(self):
        """Each value that the sysctl has had."""
        return (self._temp / "values").read_text().split()

    @property
    def venv(self):
        return Path(self._context["steps.install.outputs.venv"])

    def _expand(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda name: self._context.get(name[1], ""), text)

    def _is_due(self, step, status):
        terms = step["if"].split(" && ") if "if" in step else []
        tests = (re.fullmatch(r"(\S+) == '(.*)'", each) for each in terms if each != "always()")
        may_run = status == 0 or "always()" in terms
        return may_run and all(self._context.get(each[1]) == each[2] for each in tests)

    def _run(self, step):
        assert step["shell"] == "bash"
        (output := self._temp / "output").write_text("")
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.workspace / self._expand(step.get("working-directory", ".")),
            env=self._env | {name: self._expand(v) for name, v in step.get("env", {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.log += done.stdout
        for name, _, value in (line.partition("=") for line in output.read_text().splitlines()):
            self._context[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode


def test_no_script_of_the_action_has_an_expression():
    assert [id_ for id_, step in STEPS.items() if "${{" in step["run"]] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_action_installs_the_pins_and_passes_a_driver_that_serves(tmp_path):
    pin(action := copy_checkout(tmp_path / "the action"), "click", OLD_CLICK)
    job = Job(tmp_path, action)
    mend(job.workspace / "driver/node.yaml")
    assert job.use({"args": ARGS, "working-directory": "driver"}) == 0, job.log
    assert job.outputs == {"exit-status": "0"}
    assert "It would serve a pod." in job.summary and "| serve | passed |" in job.summary
    assert installed(job.venv)["click"] == OLD_CLICK
    assert job.restrictions == ["1"]  # a namespace can be made here, so nothing was in the way


@pytest.mark.slow
def test_the_action_pins_the_build_back_end_too(tmp_path):
    pin(action := copy_checkout(tmp_path / "action"), "hatchling", "0.0.0")
    job = Job(tmp_path, action)
    assert job.use({"args": ARGS}) != 0
    assert "hatchling==0.0.0" in job.log and job.outputs == {"exit-status": ""}


def test_the_action_says_which_python_it_needs(tmp_path):
    job = Job(tmp_path)
    assert job.use({"args": ARGS, "python": "false"}) == 2
    assert "needs Python 3.11 or later" in job.log


@pytest.mark.slow
def test_the_action_marks_a_mistake_and_restores_the_restriction(tmp_path):
    job = Job(tmp_path, unshare=RESTRICTED_UNSHARE)
    inputs = {"args": "-f node.yaml \\\n  --until apply\n", "working-directory": "driver"}
    assert job.use(inputs, is_installed=True) == 1, job.log
    assert job.outputs == {"exit-status": "1"}
    [marked] = job.annotations
    assert marked.startswith("::error title=endpoint-missing,file=driver/node.yaml,line=28::")
    assert "it has failed" in job.summary and "Set --kubelet-registration-path" in job.summary
    assert job.restrictions == ["1", "0", "1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "reason"),
    [
        ("-f 'node.yaml", "cannot split the input args: No closing quotation"),
        ('-f "$(touch ran)`touch ran`$HOME"', "$(touch ran)`touch ran`$HOME"),
    ],
)
def test_the_action_runs_nothing_in_its_arguments_and_keeps_status_2(tmp_path, args, reason):
    job = Job(tmp_path)
    assert (job.use({"args": args}, is_installed=True), job.outputs) == (2, {"exit-status": "2"})
    [marked] = job.annotations
    assert reason in marked and reason in job.summary
    assert not (job.workspace / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "allow", "warns"),
    [
        pytest.param({}, "false", False, id="it is told not to"),
        pytest.param({"sudo": "exit 1"}, "true", True, id="sudo wants a password"),
        pytest.param({"restriction": "0"}, "true", True, id="something else forbids them"),
        pytest.param({"restriction": ""}, "true", True, id="there is no such sysctl"),
    ],
)
def test_the_action_leaves_the_sysctl_alone_and_goes_on(tmp_path, machine, allow, warns):
    job = Job(tmp_path, unshare="exit 1", **machine)
    before = job.restrictions
    assert job.use({"args": "--help", "allow-user-namespaces": allow}, is_installed=True) == 0
    assert (job.restrictions, bool(job.annotations)) == (before, warns)
    assert "Usage: pluginwatcher check" in job.log


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_gitlab_job_fails_with_a_report_of_the_mistake(tmp_path):
    pin(repository := copy_checkout(tmp_path / "repository"), "click", OLD_CLICK)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"], ["tag", "REF"]):
        run(*git, *words)
    project = shutil.copytree(CHECKOUT / "examples/walkthrough", tmp_path / "project")
    mend(manifest := project / "node.yaml")
    manifest.write_text(edited(manifest.read_text(), "NODE_NAME", "NODENAME"))

    job = yaml.safe_load(GITLAB_JOB)["plugin"]
    env = users_environment() | job["variables"]
    env |= {"PLUGINWATCHER_URL": str(repository), "TMPDIR": str(tmp_path)}
    script = ["bash", "-eo", "pipefail", "-c", "\n".join(job["script"])]
    done = subprocess.run(script, cwd=project, env=env, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    report = ElementTree.parse(project / job["artifacts"]["reports"]["junit"])
    assert {each.get("type") for each in report.iter("failure")} == {"node-id-empty"}
    assert installed(next(tmp_path.glob("tmp.*/.venv")))["click"] == OLD_CLICK
