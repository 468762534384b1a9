"""What the tests that install the project share."""

import os
import re
import shutil
import subprocess

from tests.support import CHECKOUT

PINNED = dict.fromkeys(
    ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT"), (CHECKOUT / "constraints.txt").as_uri()
)
"""The variables that hold pip to the pins, from any working directory."""
OLD_CLICK = re.search(r"(?m)^# floor: click==(.*)", (CHECKOUT / "constraints.txt").read_text())[1]
"""A release that pip takes only if a pin tells it to."""


def unpinned_environment():
    """It lacks the pins of `make`, and spares pip the bytecode of modules that we never import."""
    env = {name: value for name, value in os.environ.items() if name not in PINNED}
    return env | {"PIP_COMPILE": "false"}


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_sources(source, target):
    """Other tests write bytecode meanwhile, under names that are gone a moment later."""
    shutil.copytree(
        source, target, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True
    )


def copy_checkout(target):
    for name in ("pluginwatcher", "fakeplugin", "scripts"):
        copy_sources(CHECKOUT / name, target / name)
    for name in ("pyproject.toml", "constraints.txt", "README.md", ".gitignore", "action.yml"):
        shutil.copy(CHECKOUT / name, target)
    return target


def pin(checkout, name, version):
    file = checkout / "constraints.txt"
    text, count = re.subn(rf"(?m)^{name}==.*", f"{name}=={version}", file.read_text())
    assert count == 1
    file.write_text(text)


def installed(venv):
    """The release of each package in a virtual environment."""
    return dict(each.stem.split("-") for each in venv.glob("lib/*/site-packages/*.dist-info"))
