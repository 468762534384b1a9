import pytest


@pytest.fixture(scope="module")
def chosen(request):
    """The parameters of this module's selected tests, so that all can be begun at once."""
    own = (item for item in request.session.items if item.module is request.module)
    return [item.callspec.params for item in own]
