"""The shared tables, against the library with no API server."""

from contextlib import closing
from functools import partial

import pytest

from pluginwatcher import Deadlines
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.background import Background
from tests.lifecycles import LIFECYCLES
from tests.scenarios import SCENARIOS
from tests.subjects import Library, Play, assert_outcome
from tests.support import until

pytestmark = pytest.mark.parametrize("version", [None, "1.34"], ids=["recovering", "1.34"])


class ThreadedSandbox:
    """A Sandbox for the tables, which are synchronous. Unlike the fixture, it can recover."""

    def __init__(self, stack, version, **deadlines):
        self._background = background = stack.enter_context(closing(Background()))
        self._sandbox = sandbox = Sandbox(kubelet_version=version, deadlines=Deadlines(**deadlines))
        background.run(sandbox.__aenter__())
        stack.callback(self._close)
        self.root_dir, self.kubelet_version = sandbox.layout.root, version
        self.events = sandbox.events
        self.node = partial(background.call, sandbox.kubelet.node)
        self.csinode = partial(background.call, sandbox.kubelet.csinode)

    def restart(self):
        self._background.run(self._sandbox.stop_kubelet())
        self._background.run(self._sandbox.start_kubelet())

    def _close(self):
        self._background.run(self._sandbox.__aexit__())
        assert self._background.errors == []


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.id)
def test_one_plugin_appears(scenario, version, stack):
    kubelet = ThreadedSandbox(stack, version, first_retry=0.05, dial=1.2)
    subject = Library(kubelet)
    plugin = subject.plugin(stack, scenario.kind, **scenario.settings)

    def failures():
        return [e for e in kubelet.events if e.finding and e.finding.rule == scenario.rule]

    if scenario.rule == "socket-ignored":
        subject.settle()
        assert plugin.calls == []
    elif scenario.rule:
        is_failure = not scenario.told or scenario.rule == "notify-failed"
        is_retried = subject.differs("retry-register", kubelet=scenario.retried, ours=is_failure)
        until(lambda: len(failures()) > is_retried)
    assert_outcome(subject, scenario, plugin)


@pytest.mark.parametrize("scenario", LIFECYCLES, ids=lambda scenario: scenario.__name__)
def test_lifecycle(scenario, version, stack):
    kubelet = ThreadedSandbox(stack, version, get_info=30)  # a slow machine must not cause a retry
    scenario(Play(Library(kubelet), stack, scenario))
