"""`check --kubeconfig` deletes and restores only what it made, on the real API server."""

import pytest

from tests.apiserver.guest.cases import *  # noqa: F403
from tests.apiserver.guest.rig import Server


@pytest.fixture
def server(cluster):
    return Server(cluster.http, cluster.kubeconfig())
