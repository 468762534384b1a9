"""`check --kubeconfig` deletes and restores only what it made, on a second embedded server."""

import pytest

from tests.api_requests import embedded
from tests.apiserver.guest.cases import *  # noqa: F403
from tests.apiserver.guest.rig import Server


@pytest.fixture
def server():
    with embedded(kubelet_version="1.34") as (kubelet, http):
        yield Server(http, kubelet.kubeconfig)
