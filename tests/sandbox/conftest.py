import itertools

import pytest

from tests.sandbox.pods import new_node


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/pluginwatcher/images/v1"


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
async def node():
    async with new_node() as running:
        yield running
