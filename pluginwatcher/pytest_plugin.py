"""The pytest fixtures: a thin layer over pluginwatcher.testing, which is imported on first use."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pytest

from pluginwatcher.model.errors import SetupError, require_linux

if TYPE_CHECKING:
    from fakeplugin import FakePlugin
    from pluginwatcher.testing import PluginProcess, Report, SyncKubelet

_KUBELET: pytest.StashKey[SyncKubelet] = pytest.StashKey()
_VERSION = "kubelet_version"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(_VERSION, "the kubelet releases that pluginwatcher's fixtures behave as")


def pytest_configure(config: pytest.Config) -> None:
    options = (
        "kubelet_version, feature_gates, runtime_config, node_name, node_labels, deadlines, "
        "handlers, registrar, node_files"
    )
    config.addinivalue_line("markers", f"kubelet({options}): settings for the kubelet fixture")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Run a test once for each release, if its setting names several."""
    if "_kubelet_settings" not in metafunc.fixturenames:
        return
    from pluginwatcher.model.versions import parse_releases

    versions = _settings(metafunc.definition, _options_at_collection(metafunc)).get(_VERSION)
    try:
        releases = [] if versions is None else parse_releases(versions)
    except SetupError:
        return  # the fixture raises it, for this test alone
    if len(releases) > 1:
        metafunc.parametrize("_kubelet_settings", [r.version for r in releases], indirect=True)


def _options_at_collection(metafunc: pytest.Metafunc) -> dict[str, Any]:
    """Call kubelet_options ourselves if it names versions, since fixtures have not run yet."""
    definitions = metafunc._arg2fixturedefs.get("kubelet_options")  # pytest has no API for this
    if not definitions:  # the test has it as a parameter
        return {}
    function = definitions[-1].func
    is_plain = not (inspect.signature(function).parameters or inspect.isgeneratorfunction(function))
    try:
        mentions_versions = _VERSION in inspect.getsource(function)
    except OSError:
        mentions_versions = False
    options: Any = function() if is_plain and mentions_versions else {}
    return dict(options)


def _settings(test: pytest.Item, options: dict[str, Any]) -> dict[str, Any]:
    """The closest marker wins, then kubelet_options, then the ini file."""
    settings = {_VERSION: test.config.getini(_VERSION) or None} | options
    for marker in reversed(list(test.iter_markers("kubelet"))):
        settings |= marker.kwargs
    return settings


@pytest.fixture
def kubelet_options() -> dict[str, Any]:
    """Override this to give settings to the kubelet fixture. A kubelet marker wins over it."""
    return {}


@pytest.fixture
def _kubelet_settings(request: pytest.FixtureRequest, kubelet_options: dict[str, Any]) -> Any:
    from pluginwatcher.model.versions import parse_releases

    try:
        require_linux()
    except SetupError as error:
        pytest.skip(str(error))
    settings = _settings(request.node, kubelet_options)
    if settings[_VERSION] is None:
        return settings
    versions = [each.version for each in parse_releases(settings[_VERSION])]
    if len(versions) > 1 and getattr(request, "param", None) not in versions:
        raise SetupError(
            "this kubelet_options cannot be read before the tests run, so it can name only one "
            "kubelet_version: give several with the kubelet marker, or in the ini file"
        )
    return settings | {_VERSION: request.param if len(versions) > 1 else versions[0]}


@pytest.fixture
def kubelet(request: pytest.FixtureRequest, _kubelet_settings: Any) -> Iterator[SyncKubelet]:
    """A kubelet's plugin manager, running in a short private root."""
    from pluginwatcher.testing import SyncKubelet

    with SyncKubelet(**_kubelet_settings) as running:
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
def check_plugin(_kubelet_settings: Any) -> Callable[..., Report]:
    """Runs `pluginwatcher check` on a command, and returns its report."""
    from pluginwatcher.testing import check_plugin

    # If the test names no version, this is None, and `check` judges by its own default.
    return partial(check_plugin, kubelet_version=_kubelet_settings[_VERSION])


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
