"""When a wait for the plugin ends, by table. Time is only a number here."""

from dataclasses import replace

import pytest

from pluginwatcher.check.waiting import Goal, Wait
from pluginwatcher.sandbox.probes import ProbeState
from pluginwatcher.sandbox.stalls import Stall
from tests.check.observations import NAME, ended, pending, pod, refused, registered, rules, seen

STEP = 0.25


def wait_through(timeline, **goal):
    """`timeline` has what is seen from each time on. Returns the end and the result."""
    wait, time = Wait.begin(Goal(**{"since": 0, "hold": 1, "patience": 15} | goal), 0), 0
    while time < 300:
        observed = [seen(), *(each for start, each in timeline.items() if start <= time)][-1]
        if (wait := wait.after(replace(observed, time=time))).is_over:
            return time, wait.result
        time += STEP
    raise AssertionError("the wait has no end")


def probed(kind, *things, **state):
    probe = ProbeState(container="driver", kind=kind, **state)
    return seen(*things, pods=(pod(probes=(probe,)),))


LATE = refused("nodegetinfo-failed")
LOOP = [ended(1), ended(2), ended(3)]

# The timeline, the end of the wait, whether the plugin is ready, and the causes.
CASES = {
    "it must work for the whole hold": ({2: seen(registered(2))}, 3, True, ""),
    "a new instance begins the hold anew": (
        {2: seen(registered(2)), 2.5: seen(registered(2.5))},
        3.5,
        True,
        "",
    ),
    "silence gets the patience": ({}, 15 + STEP, False, ""),
    "a lasting refusal ends it at once": (
        {1: seen(refused("node-id-empty"))},
        1,
        False,
        "node-id-empty",
    ),
    "a transient one gets time for retries": (
        {1: seen(LATE)},
        6 + STEP,
        False,
        "nodegetinfo-failed",
    ),
    "a retry may succeed": ({1: seen(LATE), 4: seen(registered(4))}, 5, True, ""),
    "a slow starter gets more": ({1: seen(LATE, startup=2)}, 8 + STEP, False, "nodegetinfo-failed"),
    "a running plugin gets less": ({1: seen(LATE, pods=())}, 2.75, False, "nodegetinfo-failed"),
    "one exit is no trouble": ({9: seen(ended(9))}, 15 + STEP, False, "command-exited"),
    "nor is it the cause, long after": ({1: seen(ended(1))}, 15 + STEP, False, ""),
    "a crash loop is": ({3: seen(*LOOP)}, 8 + STEP, False, "command-exited"),
    "the time of a call is the kubelet's": (
        {1: seen(pending()), 100: seen(registered(100))},
        101,
        True,
        "",
    ),
    "the patience begins anew once it has worked": (
        {10: seen(registered(10)), 10.5: seen()},
        25.5 + STEP,
        False,
        "",
    ),
    "a start that a probe allows is waited for": (
        {0: probed("liveness"), 40: seen(registered(40))},
        41,
        True,
        "",
    ),
    "the patience begins when it has passed": (
        {0: probed("startup"), 20: probed("startup", has_passed=True)},
        35,
        False,
        "",
    ),
    "a readiness probe allows nothing": ({0: probed("readiness")}, 15 + STEP, False, ""),
    "failures are expected before a startup probe passes": (
        {1: probed("startup", LATE), 40: seen(registered(40))},
        41,
        True,
        "",
    ),
    "the restart that a failing probe brings is waited for": (
        {1: probed("liveness", has_passed=True, failing_since=1), 33: seen(registered(33))},
        34,
        True,
        "",
    ),
    "restarts without end are not": (
        {time: probed("liveness", started_at=time) for time in range(0, 300, 30)},
        45,
        False,
        "",
    ),
    "the time that the machine lost is added": (
        {10: seen(pods=(pod(stalls=(Stall(-10, 10, 16),)),))},
        23 + STEP,
        False,
        "",
    ),
    "attempts without end are not waited for": (
        {time: seen(pending(time)) for time in range(1, 300)},
        30 + STEP,
        False,
        "",
    ),
}


@pytest.mark.parametrize(("timeline", "end", "is_ready", "causes"), CASES.values(), ids=CASES)
def test_the_end_of_a_wait(timeline, end, is_ready, causes):
    time, state = wait_through(timeline)
    assert (time, state.is_ready, rules(state.faults)) == (end, is_ready, causes)


def test_probes_may_be_left_unheeded():
    assert wait_through({0: probed("startup")}, heeds_probes=False)[0] == 15 + STEP


def test_a_limit_is_never_extended():
    assert wait_through({1: seen(pending())}, limit=3)[0] == 3 + STEP


def test_a_plugin_that_never_rests_works_and_is_said_to():
    _, state = wait_through({n / 2: seen(registered(n / 2)) for n in range(1, 600)})
    assert (state.is_ready, state.keeps_registering) == (True, True)


def test_a_plugin_that_does_not_return_is_lost():
    time, state = wait_through({0: seen(registered(-1))}, names=(NAME,))
    assert (time, state.is_ready) == (15 + STEP, False)
