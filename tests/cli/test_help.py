"""Examples in --help, shell completion, and the pointer from a finding to its rule."""

import os

import click
import pytest

from pluginwatcher.cli import kubectl
from tests.support import CHECKOUT, cli
from tests.test_docs import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_an_example_and_explains_its_options(name):
    command = COMMANDS[name]
    assert f"{name} " in command.help.partition("Example")[2]
    options = [each for each in command.params if isinstance(each, click.Option)]
    assert [each.name for each in options if not each.help] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("mon", "plain,monitor"),
        ("rules node-id-e", "plain,node-id-empty"),
        ("rules sigk", "plain,sigkill"),
        ("check --only socket,sigk", "plain,socket,sigkill"),
        ("check --kubelet-version 1.37", "plain,1.37"),
        ("check --kubelet-version a", "plain,all"),
        ("check -f ./n", "file,./n"),
        ("check -- ./d", "file,./d"),
        ("doctor --kubeconfig ./k", "file,./k"),
    ],
)
def test_completion(typed, offered):
    request = {
        "_PLUGINWATCHER_COMPLETE": "bash_complete",
        "COMP_WORDS": f"pluginwatcher {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert cli(env=os.environ | request).stdout.split() == [offered]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [(["--ex"], "--expect :4"), (["-o", ""], "text json :4"), (["--kubeconfig", "./k"], ":0")],
)
def test_completion_for_kubectl(typed, offered, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["kubectl_complete-pluginwatcher", *typed])
    kubectl.complete()
    assert capsys.readouterr().out.split() == offered.split()


@pytest.mark.parametrize(
    "words", [[], ["--format=sarif"], ["--format=json", "--junit=/dev/stdout"]], ids=str
)
def test_a_finding_points_to_its_rule(words):
    done = cli("lint", CHECKOUT / "examples/walkthrough", *words)
    assert "pluginwatcher rules endpoint-missing" in done.stdout
