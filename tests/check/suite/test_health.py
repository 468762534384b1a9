"""When a pod's probes have had their time, and what is then said of them, by table."""

import pytest

from pluginwatcher.check.suite import health
from pluginwatcher.sandbox.actions import ActionFailure
from pluginwatcher.sandbox.probes import ProbeState
from pluginwatcher.sandbox.stalls import Stall
from tests.check.observations import plan, pod, rules, seen

FAILS = {"failure": ActionFailure("404"), "failing_since": 1}
SPENT = FAILS | {"is_spent": True}
HOPELESS = {"failure": ActionFailure("404", is_final=True)}

# The probe, the time, --timeout, and the rules once it is decided.
CASES = {
    "it passes": ("readiness", {"has_passed": True}, 0, None, ""),
    "it may yet pass": ("readiness", FAILS, 100, None, None),
    "it has the patience, though it allows less": ("readiness", SPENT, 14, None, None),
    "it has had both": ("readiness", SPENT, 16, None, "never-ready"),
    "it is Ready no more": ("readiness", SPENT | {"has_passed": True}, 16, None, "never-ready"),
    "it can never pass": ("readiness", HOPELESS, 0, None, "never-ready"),
    "nor can this": ("liveness", HOPELESS, 0, None, "probe-failed"),
    "--timeout cuts a start short": ("startup", FAILS, 6, 5, "probe-failed"),
    "but not a later failure": ("liveness", FAILS | {"has_passed": True}, 6, 5, None),
    "a startup probe that cannot run": (
        "startup",
        SPENT | {"failure": ActionFailure("no such file", has_run=False)},
        16,
        None,
        "never-ready",
    ),
}


@pytest.mark.parametrize(("kind", "state", "time", "timeout", "found"), CASES.values(), ids=CASES)
def test_the_verdict_on_a_probe(kind, state, time, timeout, found):
    probe = ProbeState(container="driver", kind=kind, **state)
    made, observed = plan(timeout=timeout), seen(pods=(pod(probes=(probe,)),), time=time)
    is_decided = health.is_decided(made, observed, 0)
    assert (rules(health.faults(made, observed, ())) if is_decided else None) == found


@pytest.mark.parametrize(("lost", "is_decided"), [(0, True), (10, False)])
def test_a_container_that_is_not_up_has_the_patience_and_the_lost_time(lost, is_decided):
    observed = seen(pods=(pod(is_ready=False, stalls=(Stall(0, 20, lost),)),), time=20)
    assert health.is_decided(plan(), observed, 0) == is_decided
    assert rules(health.faults(plan(), observed, ["driver"])) == "probe-failed"
