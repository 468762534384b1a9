"""A kubeconfig that is found as kubectl finds it runs only the plugins that the kuberc allows."""

import os

import pytest

from pluginwatcher.kube.client import Reader, connect
from pluginwatcher.kube.kinds import NODES
from pluginwatcher.kube.transport.files import Kubeconfig
from pluginwatcher.model.errors import SetupError
from tests.kube.transport.kubeconfigs import plugin, printing

HEAD = "apiVersion: kubectl.config.k8s.io/v1beta1\nkind: Preference\n"
DENY = HEAD + "credentialPluginPolicy: DenyAll\n"
ONLY = HEAD + "credentialPluginPolicy: Allowlist\ncredentialPluginAllowlist: "


@pytest.fixture
def home(tmp_path, monkeypatch):
    """It has two programs named login. The one in bin/ is on PATH."""
    for folder in (".kube", "bin", "other"):
        (tmp_path / folder).mkdir()
    for program in (tmp_path / "bin/login", tmp_path / "other/login"):
        program.write_text(f"#!/bin/sh\n: >{tmp_path}/ran\necho '{printing(token='t')}'\n")
        program.chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    for name in ("KUBERC", "KUBECTL_KUBERC"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


async def refusal(server, home, command="login", given=None):
    """Why the plugin was not run. Empty if it ran."""
    path, said = server.kubeconfig(home, plugin(command=command)), ""
    try:
        async with connect(Kubeconfig.as_kubectl_finds(path, "", given)) as connection:
            await Reader(connection).get(NODES, "n")
    except SetupError as error:
        said = str(error)
    assert (home / "ran").exists() != bool(said)
    return said


@pytest.mark.parametrize(
    ("kuberc", "command", "refused"),
    [
        ("", "login", ""),
        (HEAD + "aliases: [{name: a, command: get}]", "login", ""),
        (HEAD + "credentialPluginPolicy: AllowAll", "login", ""),
        (DENY, "login", "DenyAll"),
        (DENY.replace("v1beta1", "v1"), "login", "DenyAll"),
        (ONLY + "[{name: login}]", "login", ""),
        (ONLY + "[{command: x}, {command: login}]", "bin/login", ""),
        (ONLY + "[{command: HOME/bin/login}]", "login", ""),
        (ONLY + "[{command: login}]", "other/login", "does not have it"),
        (ONLY + "[{command: HOME/other/login}]", "login", "does not have it"),
        (ONLY + "[{command: 'log*'}]", "login", "does not have it"),
        (ONLY + "[{command: HOME/bin/../bin/login}]", "login", "not a normalized path"),
        (ONLY + "[{command: login, name: x}]", "login", "needs one command"),
        (ONLY + "[{command: login, sha256: x}]", "login", "no other field"),
        (ONLY + "[login]", "login", "must be a mapping"),
        (ONLY + "[]", "login", "need each other"),
        (HEAD + "credentialPluginAllowlist: [{name: login}]", "login", "need each other"),
        (HEAD + "credentialPluginPolicy: denyall", "login", "must be AllowAll"),
        (HEAD + "credentialPluginPolcy: DenyAll", "login", "that pluginwatcher knows"),
        (DENY + "credentialPluginPolicy: AllowAll", "login", "is given again"),
        (f"{HEAD}---\n{DENY}", "login", "cannot be understood"),
        (HEAD.replace("v1beta1", "v9"), "login", "not a Preference"),
        ("{", "login", "not valid YAML"),
    ],
)
async def test_the_policy(kuberc, command, refused, server, home):
    (home / ".kube/kuberc").write_text(kuberc.replace("HOME", str(home)))
    said = await refusal(server, home, command)
    assert refused in said if refused else said == ""


@pytest.mark.parametrize(
    ("env", "given", "refused"),
    [
        ({"KUBERC": "off"}, "", ""),
        ({"KUBECTL_KUBERC": "False"}, "", ""),
        ({"KUBECTL_KUBERC": "true"}, "", "DenyAll"),
        ({"KUBERC": "allows"}, "", ""),
        ({"KUBERC": "gone"}, "", "No such file"),
        ({"KUBERC": "gone"}, "allows", ""),
        ({"KUBERC": "off"}, "allows", "turns kuberc off"),
    ],
)
async def test_which_kuberc_is_read(env, given, refused, server, home, monkeypatch):
    (home / ".kube/kuberc").write_text(DENY)
    (home / "allows").write_text(HEAD)
    monkeypatch.chdir(home)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    said = await refusal(server, home, given=home / given if given else None)
    assert refused in said if refused else said == ""


async def test_with_no_kuberc_any_plugin_runs(server, home):
    assert await refusal(server, home) == ""
