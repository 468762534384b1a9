"""The shared tables, against the library with no API server."""

import pytest

from tests.lifecycles import LIFECYCLES, Play
from tests.scenarios import SCENARIOS
from tests.subjects import Library, assert_outcome
from tests.support import until


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.id)
@pytest.mark.kubelet(deadlines={"first_retry": 0.05, "dial": 1.2})
def test_one_plugin_appears(scenario, kubelet, stack):
    subject = Library(kubelet)
    plugin = subject.plugin(stack, scenario.kind, **scenario.settings)

    def failures():
        return [e for e in kubelet.events if e.finding and e.finding.rule == scenario.rule]

    if scenario.rule == "socket-ignored":
        subject.settle()
        assert plugin.calls == []
    elif scenario.rule:
        is_retried = not scenario.told or scenario.rule == "notify-failed"
        until(lambda: len(failures()) > is_retried)
    assert_outcome(subject, scenario, plugin)


@pytest.mark.parametrize("scenario", LIFECYCLES, ids=lambda scenario: scenario.__name__)
def test_lifecycle(scenario, kubelet, stack):
    scenario(Play(Library(kubelet), stack, scenario))
