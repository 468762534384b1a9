"""What the tries of a repeated scenario come to, by table."""

from dataclasses import asdict

import pytest

from pluginwatcher.check.outcome import DenialFinding, Ending, ExitFinding, Outcome
from pluginwatcher.check.tries import combined, with_early_try
from pluginwatcher.model.rules import finding

TRY = {
    "pass": Outcome(id="a"),
    "fail": Outcome(
        id="a", findings=(finding("lost-after-restart", "a", "lost"),), output=("why",)
    ),
    "warn": Outcome(id="a", findings=(finding("plugin-crashed", "a", "crashed"),)),
    "fail-otherwise": Outcome(id="a", findings=(finding("lost-after-restart", "a", "gone"),)),
    "fails-elsewhere": Outcome(id="a"),
    "then": Outcome(id="a", findings=(finding("then-failed", "a", "status 1"),)),
    "skip": Outcome(id="a", skip="impossible", reason="no"),
}


@pytest.mark.parametrize(
    ("tries", "status", "messages"),
    [
        ("fail", "failed", ["lost"]),
        ("fail fail fail", "failed", ["in 3 of 3 tries, lost"]),
        ("fail pass pass", "warned", ["a race, lost in 1 of 3 tries: lost"]),
        ("fail pass fail", "warned", ["a race, lost in 2 of 3 tries: lost"]),
        ("fail warn pass", "warned", ["a race, lost in 1 of 3 tries: lost", "crashed"]),
        ("fail skip skip", "failed", ["lost"]),
        ("fail fail-otherwise fail", "failed", ["in 3 of 3 tries, lost"]),
        ("fail fails-elsewhere fails-elsewhere", "failed", ["in 1 of 3 tries, lost"]),
        (
            "fail then then",
            "failed",
            ["a race, lost in 1 of 3 tries: lost", "in 2 of 3 tries, status 1"],
        ),
        ("pass pass warn", "warned", ["crashed"]),
        ("skip pass pass", "passed", []),
        ("skip skip skip", "skipped", []),
    ],
)
def test_no_try_is_dropped(tries, status, messages):
    outcome = combined(
        [TRY[each] for each in tries.split()], ["fail" in each for each in tries.split()]
    )
    assert (outcome.status, [each.message for each in outcome.findings]) == (status, messages)
    assert outcome.output == ("why",) * ("fail" in tries)
    assert len(outcome.tries) == 3 * (" " in tries)


CRASH = ExitFinding.of(finding("plugin-crashed", "a", "crashed"), Ending("status 2", "panic"))
EARLY = TRY | {
    "crash": Outcome(id="a", findings=(CRASH,)),
    "deaf": Outcome(id="a", findings=(finding("sigterm-ignored", "a", "no handler yet"),)),
}
LOST_EARLY = "a race, lost in a try that began before the plugin had settled: lost"


@pytest.mark.parametrize(
    ("early", "later", "status", "messages"),
    [
        ("pass", "fail", "failed", ["lost"]),
        ("fail", "fail-otherwise", "failed", ["gone"]),
        ("fail", "pass", "warned", [LOST_EARLY]),
        ("crash", "pass", "warned", ["crashed"]),
        ("crash", "crash", "warned", ["crashed"]),
        ("deaf", "pass", "passed", []),
        ("pass", "skip", "skipped", []),
    ],
)
def test_a_try_that_began_too_early_adds_only_its_failures(early, later, status, messages):
    outcome = with_early_try(EARLY[later], EARLY[early])
    assert (outcome.status, [each.message for each in outcome.findings]) == (status, messages)


@pytest.mark.parametrize(("denied", "status"), [({"list pods"}, "passed"), (set(), "warned")])
def test_a_denial_that_the_first_run_has_judged_is_no_race(denied, status):
    found = asdict(finding("api-request-denied", "a", "it may not list pods", "error"))
    early = Outcome(id="a", findings=(DenialFinding(**found, request="list pods", cause=""),))
    assert with_early_try(TRY["pass"], early, denied).status == status
