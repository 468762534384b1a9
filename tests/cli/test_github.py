"""`check --format github`. tests/test_ci_jobs.py runs it through the action."""

import os
import re

import pytest

from tests.checking import fake_command
from tests.manifests import CSI, edited
from tests.report.test_github import structure
from tests.support import CHECKOUT, cli

pytestmark = pytest.mark.slow


@pytest.fixture
def check(tmp_path):
    """Returns the exit status, each line that a runner would obey, and the summary."""

    def run(*words, **options):
        summary = tmp_path / "summary"
        env = os.environ | {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_WORKSPACE": str(tmp_path)}
        done = cli("check", *words, env=env, cwd=tmp_path, **options)
        obeyed = re.sub(r"(?ms)^::stop-commands::(\w{32})$.*?^::\1::\n", "", done.stdout)
        commands = re.findall(r"(?m)^\s*::.*|.*##\[.*", obeyed + done.stderr)
        return done.returncode, commands, summary.read_text() if summary.exists() else None

    return run


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--no-such-flag", "--format", "github"], "No such option"),
        (["--format=github", "-f", "absent.yaml"], "absent.yaml"),
        (["--format=github", "--junit=.", "--", "true"], "is not a JUnit report"),
        (["--format=github", "--socket=absent.sock"], "absent.sock"),
    ],
)
def test_an_error_before_the_run_is_annotated_and_summed_up(check, words, reason):
    status, [command], summary = check(*words)
    assert status == 2 and command.startswith("::error title=It cannot be judged::")
    assert reason in command and reason in summary and summary.count("## ") == 1


def test_an_error_in_the_run_is_told_once_with_the_stages(check, fake):
    socket = fake("dra").socket
    status, [command], summary = check("--format=github", f"--socket={socket}", "--only=sigkill")
    assert status == 2 and "no check ran" in command
    assert summary.count("it cannot be judged") == 1 and "| Stage | Result |" in summary


def test_no_other_format_writes_either(check):
    assert check("--format=github", "--format=text", "-f", "absent.yaml") == (2, [], None)


def test_helms_output_is_annotated_on_its_template(check, tmp_path):
    (tmp_path / "deploy/templates").mkdir(parents=True)
    (tmp_path / "deploy/Chart.yaml").write_text("name: disk\n")
    (tmp_path / "deploy/templates/node.yaml").touch()
    rendered = "---\n# Source: disk/templates/node.yaml\n" + edited(CSI, "plugins_registry", "reg")
    status, commands, _ = check("--format=github", "-f-", "--until=apply", input=rendered)
    assert status == 1 and ",file=deploy/templates/node.yaml,line=1::<stdin>:" in commands[0]


def test_a_file_outside_the_repository_is_not_named_as_the_place(check):
    manifest = CHECKOUT / "examples/walkthrough/node.yaml"
    status, [command], _ = check("--format=github", "-f", manifest, "--until=apply")
    assert status == 1 and command.startswith(f"::error title=endpoint-missing::{manifest}:28:")


def test_a_warning_is_annotated_and_passes(check):
    plugin = fake_command("csi --fault=other-name")
    status, commands, summary = check(
        "--format=github", "--settle=0.4", "--only=csi-spec", "--", *plugin
    )
    assert status == 0 and [each.split()[0] for each in commands] == ["::warning"]
    assert "no stage has failed" in summary and "0 errors, 1 warning." in summary


def test_a_plugins_output_forges_nothing_and_has_no_secret(check):
    script = r"printf '::notice::forged\n##[error]x\n```\n<h1>a</h1> | [b](c) %s' $A_TOKEN; exit 1"
    words = ["--format=github", "--env=A_TOKEN=hunter2hunter2", "--timeout=1"]
    status, [command], summary = check(*words, "--", "sh", "-c", script)
    assert status == 1 and command.startswith("::error title=command-exited::")
    assert "<h1>a</h1>" in command and "<h1>a</h1>" in summary
    assert "hunter2" not in command + summary
    assert {"html_block", "html_inline", "link_open"}.isdisjoint(structure(summary))


@pytest.mark.parametrize("kind", ["::error::forged", "::stop-commands::t"])
def test_a_manifests_text_forges_nothing(check, kind):
    """The kind starts a line of what was not judged."""
    custom = f"---\n{{apiVersion: example.com/v1, kind: '{kind}', metadata: {{name: a}}}}\n"
    manifest = edited(CSI, "plugins_registry", "reg") + custom
    status, commands, summary = check("--format=github", "-f-", "--until=apply", input=manifest)
    assert status == 1 and kind in summary
    assert commands and all(each.startswith("::error title=") for each in commands)
