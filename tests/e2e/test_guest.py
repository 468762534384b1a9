"""`check --kubeconfig` deletes and restores only what it made, on the real API server."""

import pytest

from tests.guest import *  # noqa: F403
from tests.guest_rig import Server


@pytest.fixture
def server(cluster):
    return Server(cluster.http, cluster.kubeconfig())
