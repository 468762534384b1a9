import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from fakeplugin import FakePlugin
from pluginwatcher.host.layout import private_root
from tests.support import Service

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite(
    "tests.api_requests",
    "tests.scenarios",
    "tests.lifecycles",
    "tests.subjects",
    "tests.traits",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# Under nohup or in the background these are ignored, and our processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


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
