"""What a container and a bare command can see of the user's home directory."""

import os
import shlex
import sys
import venv

import pytest

from pluginwatcher.model.podspec import Container
from tests.manifests import DEVICE, edited
from tests.sandbox.pods import empty, sh
from tests.support import until

FILES = (
    *(".aws/credentials", ".netrc", ".kube/config", ".config/gh/hosts.yml", ".config/my/dev.yaml"),
    *(".local/share/keyrings/login", ".cargo/credentials.toml", "project/.env", "notes"),
)
ALWAYS = {"project/.env", "notes"}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    for name in FILES:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(f"{name}\n")
    return home


def reader(home):
    return f"cd {home}; cat {' '.join(FILES)} 2>/dev/null"


def program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


async def test_a_container_has_no_dot_files(node, home):
    lines = await node.output(sh(f"{reader(home)}; echo $(ls -A)"))
    assert lines[-1].removeprefix(".local ") == "notes project"
    assert set(lines[:-1]) == ALWAYS


async def test_a_volume_below_a_dot_directory_shows_none_of_it(node, home):
    lines = await node.output(sh(f"{reader(home)}; ls .aws", empty(f"{home}/.aws/cache")))
    assert set(lines) == {*ALWAYS, "cache"}


@pytest.mark.parametrize("place", [".local/bin", ".cargo/bin", ".cache/build/x1"])
async def test_a_program_in_a_dot_directory_runs_and_shows_no_keys(node, home, place):
    program(home / place / "helper", f"#!/bin/sh\n{reader(home)}\n")
    driver = program(home / place / "driver", '#!/bin/sh\nexec "$(dirname "$0")/helper"\n')
    container = Container(name="c", command=(driver,), user_words=(driver,))
    assert set(await node.output(container)) == ALWAYS


@pytest.mark.parametrize("place", [".local", ".config", ".local/share/bin"])
async def test_a_program_in_a_folder_that_all_programs_share_shows_none_of_it(node, home, place):
    driver = program(home / place / "driver", f"#!/bin/sh\n{reader(home)}\n")
    container = Container(name="c", command=(driver,), user_words=(driver,))
    assert set(await node.output(container)) == ALWAYS


async def test_a_wrapper_finds_the_program_that_it_names_and_its_editable_package(node, home):
    venv.create(environment := home / ".venvs/driver", symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "editable.pth").write_text(f"{home}/.src/driver\n")
    program(home / ".src/driver/editable.py", f"import os; os.system({reader(home)!r})")
    script = program(environment / "bin/driver", f"#!{environment}/bin/python\nimport editable\n")
    wrapper = program(home / "wrap", f"#!/bin/sh\ncat {home}/.netrc 2>&-; exec '{script}'\n")
    container = Container(name="c", command=(wrapper,), user_words=(wrapper,))
    assert set(await node.output(container)) == ALWAYS


@pytest.mark.slow
def test_a_program_that_misses_a_dot_file_is_told_why(check_plugin, home, tmp_path):
    (file := tmp_path / "node.yaml").write_text(DEVICE)
    driver = program(home / "driver", f"#!/bin/sh\ncat {home}/.config/my/dev.yaml\n")
    report = check_plugin(manifest=file, exec={"main": driver}, only="registration")
    assert f'a container does not see "{home}/.config"' in report.findings[0].message


async def test_a_script_finds_its_interpreter_and_packages_behind_links(node, home):
    venv.create(environment := home / ".local/share/pipx/venvs/driver", symlinks=True)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependency.py").write_text(f"import os; os.system({reader(home)!r})")
    script = program(environment / "bin/driver", f"#!{environment}/bin/python\nimport dependency\n")
    (link := home / ".local/bin/driver").parent.mkdir()
    link.symlink_to(os.path.relpath(script, link.parent))
    container = Container(name="c", command=(str(link),), user_words=(str(link),))
    assert set(await node.output(container)) == ALWAYS


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("--config={home}/.config/my/dev.yaml", {".config/my/dev.yaml"}),
        ("PYTHONPATH=/usr/lib:{home}/.config/my", {".config/my/dev.yaml"}),
        ("{home}/.aws/credentials", set()),
        ("{home}", set()),
    ],
)
async def test_what_the_user_names_is_shown_unless_it_is_a_key(node, home, word, shown):
    container = sh(reader(home), user_words=(word.format(home=home),))
    assert set(await node.output(container)) == ALWAYS | shown


def test_neither_a_manifests_words_nor_its_hooks_show_a_dot_file(kubelet, home):
    hook = f"{{exec: {{command: [sh, -c, 'cat {home}/.netrc >/proc/1/fd/1 2>&1']}}}}"
    more = f"args: [{home}/.config/gh/hosts.yml]\n          lifecycle: {{postStart: {hook}}}"
    manifest = edited(DEVICE, "volumeMounts:", f"{more}\n          volumeMounts:")
    pod = kubelet.apply(manifest, exec={"main": ["sh", "-c", 'cat "$0"; exec sleep 600']})
    until(lambda: pod.output.count("No such file"), expected=2)


FINDER = """
import os
found = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
print(os.path.exists(found), "KUBERNETES_SERVICE_HOST" in os.environ)
"""


def output_of(process):
    assert process.wait(30) == 0, process.output
    return process.output.split()


@pytest.mark.parametrize("is_exported", [False, True])
@pytest.mark.parametrize("env", [{}, {"KUBECONFIG": ""}])
def test_a_command_does_not_find_the_users_cluster(
    plugin_process, home, monkeypatch, is_exported, env
):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    if is_exported:
        monkeypatch.setenv("KUBECONFIG", str(home / ".kube/config"))
    assert output_of(plugin_process([sys.executable, "-c", FINDER], env=env)) == ["False", "False"]


def test_it_finds_the_cluster_that_the_user_passes(plugin_process, home):
    config = str(home / ".kube/config")
    process = plugin_process([sys.executable, "-c", FINDER], env={"KUBECONFIG": config})
    assert output_of(process) == ["True", "False"]
    assert output_of(plugin_process(["cat", config])) == [".kube/config"]


def test_it_has_the_rest_of_the_home_and_what_it_writes_there_stays(plugin_process, home):
    script = (
        "cd; cat notes; echo b >>notes; mkdir -p new .kube; echo c | tee log new/log .kube/config"
    )
    assert output_of(plugin_process(shlex.join(["sh", "-c", script]))) == ["notes", "c"]
    texts = [(home / name).read_text() for name in ("notes", "log", "new/log", ".kube/config")]
    assert texts == ["notes\nb\n", "c\n", "c\n", ".kube/config\n"]


def texts_in(home):
    files = (each for each in home.rglob("*") if each.is_file())
    found = {str(each.relative_to(home)): each.read_text().strip() for each in files}
    return {name: text for name, text in found.items() if name != text}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("mv notes old; echo new >notes", {"notes": "new", "old": "notes"}),
        ("echo new >saved; mv saved notes", {"notes": "new", "notes.~1~": "notes"}),
        (
            "mv project old; mkdir project; echo new >project/.env",
            {"project/.env": "new", "old/.env": "project/.env"},
        ),
        ("mv notes .netrc; echo new >notes", {"notes": "new", ".netrc.~1~": "notes"}),
        ("echo its >log; echo mine >$REAL/log", {"log": "mine", "log.~1~": "its"}),
        ("rm notes", {}),
    ],
)
def test_nothing_in_the_home_is_overwritten(plugin_process, home, script, expected):
    output_of(plugin_process(["sh", "-c", f"cd; {script}"], env={"REAL": str(home)}))
    assert texts_in(home) == expected
    assert all((home / name).exists() for name in FILES)


def test_commands_that_run_together_have_one_home(plugin_process, home):
    waiter = plugin_process(["sh", "-c", "until cat ~/flag 2>&-; do sleep 0.01; done"])
    (home / "later").write_text("up")
    output_of(plugin_process(["sh", "-c", "cp ~/later ~/flag.new; mv ~/flag.new ~/flag"]))
    assert (output_of(waiter), (home / "flag").read_text()) == (["up"], "up")
