from contextlib import AsyncExitStack

import pytest

from pluginwatcher.kube.client import Writer, connect
from tests.kube.servers import ApiServer


@pytest.fixture
def server():
    with ApiServer() as running:
        yield running


@pytest.fixture
async def client(server, tmp_path):
    """Connects to `server`, with a kubeconfig in `tmp_path` that has these fields."""
    async with AsyncExitStack() as stack:

        async def start(user=None, /, **cluster):
            path = server.kubeconfig(tmp_path, user, **cluster)
            return Writer(await stack.enter_async_context(connect(path)))

        yield start
