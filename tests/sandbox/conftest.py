import itertools
import os
import shutil
import subprocess

import pytest

from tests.sandbox.pods import new_node


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/pluginwatcher/images/v3"


@pytest.fixture
def saved(tmp_path, cache):
    """Writes an image archive to a new file."""
    serial = itertools.count()

    def save(data):
        path = tmp_path / f"image-{next(serial)}.tar"
        path.write_bytes(data)
        return path

    return save


@pytest.fixture
def image(tmp_path):
    """Makes a root with this machine's shell, these programs and their libraries, and no more."""

    def make(*programs):
        root, programs = tmp_path / "image", ["/bin/sh", *programs]
        words = subprocess.check_output(["ldd", *programs], text=True).split()
        for path in {*programs, *(word.rstrip(":") for word in words if os.path.isabs(word))}:
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, root / path[1:])
            (root / path[1:]).chmod(0o755)
        return root

    return make


@pytest.fixture
async def node():
    async with new_node() as running:
        yield running
