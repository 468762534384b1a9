import pytest

from tests.doctor.node.planted import PlantedNode


@pytest.fixture
def node():
    return PlantedNode()
