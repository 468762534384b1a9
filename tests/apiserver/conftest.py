import pytest

from tests.api_requests import embedded


@pytest.fixture
def running():
    with embedded() as both:
        yield both


@pytest.fixture
def http(running):
    return running[1]
