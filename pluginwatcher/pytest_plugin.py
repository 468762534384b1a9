"""The pytest fixtures: a thin layer over pluginwatcher.testing, which is imported on first use."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from pluginwatcher.errors import SetupError, require_linux

if TYPE_CHECKING:
    from fakeplugin import FakePlugin
    from pluginwatcher.testing import PluginProcess, Report, SyncKubelet

_KUBELET: pytest.StashKey[SyncKubelet] = pytest.StashKey()


def pytest_configure(config: pytest.Config) -> None:
    options = "node_name, node_labels, deadlines, handlers, registrar"
    config.addinivalue_line("markers", f"kubelet({options}): settings for the kubelet fixture")


def _require_linux() -> None:
    try:
        require_linux()
    except SetupError as error:
        pytest.skip(str(error))


@pytest.fixture
def kubelet_options() -> dict[str, Any]:
    """Override this to give settings to the kubelet fixture. A kubelet marker wins over it."""
    return {}


@pytest.fixture
def kubelet(
    request: pytest.FixtureRequest, kubelet_options: dict[str, Any]
) -> Iterator[SyncKubelet]:
    """A kubelet's plugin manager, running in a short private root."""
    _require_linux()
    from pluginwatcher.testing import SyncKubelet

    options = dict(kubelet_options)
    for marker in reversed(list(request.node.iter_markers("kubelet"))):
        options |= marker.kwargs
    with SyncKubelet(**options) as running:
        request.node.stash[_KUBELET] = running
        yield running
    del request.node.stash[_KUBELET]


@pytest.fixture
def fake_plugin(kubelet: SyncKubelet) -> Callable[..., FakePlugin]:
    """Starts a fake plugin: fake_plugin("csi", name=..., versions=..., faults=...)."""
    return kubelet.start_fake


@pytest.fixture
def plugin_process(kubelet: SyncKubelet) -> Callable[..., PluginProcess]:
    """Starts a command with {root}, {registry}, {device_plugins} and {csi_socket} filled in."""
    return kubelet.start_process


@pytest.fixture
def check_plugin() -> Callable[..., Report]:
    """Runs `pluginwatcher check` on a command, and returns its report."""
    _require_linux()
    from pluginwatcher.testing import check_plugin

    return check_plugin


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Make an error of the background thread the test's failure, and add the timeline to any."""
    __tracebackhide__ = True
    running = item.stash.get(_KUBELET, None)
    try:
        yield
        if running:
            running.raise_errors()
    except BaseException:
        if running:
            item.add_report_section("call", "kubelet timeline", running.timeline())
        raise
