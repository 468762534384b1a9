from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from fakeplugin import FakePlugin
from pluginwatcher.layout import private_root
from tests.support import Service

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("tests.scenarios", "tests.lifecycles", "tests.subjects")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def root(stack):
    return Path(stack.enter_context(private_root()))


@pytest.fixture
def fake(root, stack):
    """Starts a fake plugin under `root`, whether or not anything watches it."""
    return lambda kind, **settings: stack.enter_context(FakePlugin(kind, root, **settings))


@pytest.fixture
def daemon(root, stack):
    def start(*words, **options):
        service = stack.enter_context(Service("run", "--root-dir", root, *words, **options))
        service.wait_log("watching")
        return service

    return start
