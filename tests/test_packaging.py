"""It runs when installed outside the checkout, with only its core dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(source, target):
    """Other tests write bytecode meanwhile, under names that are gone a moment later."""
    shutil.copytree(
        source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )


def from_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT)
    return str(next(tmp_path.glob("*.whl")))


def from_git(tmp_path):
    repository = tmp_path / "repository"
    for name in ("pluginwatcher", "fakeplugin"):
        copy_sources(CHECKOUT / name, repository / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "-m", "test"]):
        run(*git, *words)
    return f"git+file://{repository}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_installed(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", source(tmp_path))
    assert (
        run(programs / "python", CHECKOUT / "scripts/demo.py", cwd=tmp_path).count(" registered ")
        == 3
    )
    plugin = [programs / "fakeplugin", "dra", "--root-dir={root}"]
    assert "It would register;" in run(
        programs / "pluginwatcher", "check", "--only=registration", "--", *plugin, cwd=tmp_path
    )
    assert run(programs / "pluginwatcher", "doctor", "--help").startswith("Usage")


def test_the_contents_of_the_image(tmp_path, root):
    """The Dockerfile's own steps, with a fresh virtual environment in place of its base image."""
    run(sys.executable, "-m", "venv", tmp_path / "base")
    env = os.environ | {"PATH": f"{tmp_path}/base/bin:{os.defpath}"}
    lines = (CHECKOUT / "deploy/Dockerfile").read_text().replace("/src", f"{tmp_path}/src")
    steps = [line.split(" ", 1) for line in lines.splitlines() if not line.startswith("#")]
    assert {step for step, _ in steps} == {"FROM", "COPY", "RUN", "ENTRYPOINT"}
    for step, text in steps:
        if step == "COPY":
            *sources, target = text.split()
            for source in (CHECKOUT / each for each in sources):
                os.makedirs(target, exist_ok=True)
                if source.is_dir():
                    copy_sources(source, target)
                else:
                    shutil.copy(source, target)
        elif step == "RUN":
            run("sh", "-c", text, env=env, cwd=tmp_path)

    # As in the DaemonSet, nothing can be written, not even in /tmp.
    (root / "plugins_registry").mkdir()
    script = 'for d in / /tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done; exec "$@"'
    words = ["unshare", "-Urm", "sh", "-ec", script, "sh", *json.loads(dict(steps)["ENTRYPOINT"])]
    words += ["monitor", f"--root-dir={root}", "--http-endpoint=127.0.0.1:0", "--log-format=json"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=env, cwd="/", **output) as monitor:
        try:
            assert any("with no API access" in line for line in monitor.stdout)
        finally:
            monitor.terminate()
    assert monitor.returncode == 0
