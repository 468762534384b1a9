"""The process through which a node's files are read."""

import os
import signal

import pytest

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.files import Files


async def test_its_death_is_not_blamed_on_a_volume(tmp_path):
    files = Files(None)
    os.kill(await files.pid(), signal.SIGKILL)
    with pytest.raises(SetupError, match="has died"):
        await files.do("make_directory", str(tmp_path / "a"))
