import pytest

from tests.e2e.dry_run import judging_objects_alone


@pytest.fixture(scope="package")
def release(cluster):
    """The release of the server, which meanwhile judges each object without the others."""
    with judging_objects_alone(cluster) as release:
        yield release
