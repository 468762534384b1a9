"""What the tries of a repeated scenario come to, by table."""

import pytest

from pluginwatcher.check.outcome import Outcome
from pluginwatcher.check.tries import combined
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
        ("fail skip skip", "failed", ["in 1 of 1 tries, lost"]),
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
