"""It runs when installed outside the checkout, with only its core dependencies."""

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


def from_wheel(tmp_path):
    run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT)
    return str(next(tmp_path.glob("*.whl")))


def from_git(tmp_path):
    repository = tmp_path / "repository"
    for name in ("pluginwatcher", "fakeplugin"):
        shutil.copytree(CHECKOUT / name, repository / name)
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
    assert "It passed these checks" in run(
        programs / "pluginwatcher", "check", "--only=registration", "--", *plugin, cwd=tmp_path
    )
    assert run(programs / "pluginwatcher", "doctor", "--help").startswith("Usage")
