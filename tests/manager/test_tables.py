"""The shared tables, against the library with no API server."""

import pytest

from tests.lifecycles import LIFECYCLES
from tests.scenarios import SCENARIOS
from tests.subjects import Library, Play, assert_outcome
from tests.support import until


@pytest.fixture(params=[None, "1.34"], ids=["recovering", "1.34"])
def kubelet_options(request):
    return {"kubelet_version": request.param}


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
        is_failure = not scenario.told or scenario.rule == "notify-failed"
        is_retried = subject.differs("retry-register", kubelet=scenario.retried, ours=is_failure)
        until(lambda: len(failures()) > is_retried)
    assert_outcome(subject, scenario, plugin)


@pytest.mark.parametrize("scenario", LIFECYCLES, ids=lambda scenario: scenario.__name__)
@pytest.mark.kubelet(deadlines={"get_info": 30})  # a stall of the machine must add no call
def test_lifecycle(scenario, kubelet, stack):
    scenario(Play(Library(kubelet), stack, scenario))
