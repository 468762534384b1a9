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
        ("pass pass warn", "warned", ["crashed"]),
        ("skip pass pass", "passed", []),
        ("skip skip skip", "skipped", []),
    ],
)
def test_no_try_is_dropped(tries, status, messages):
    outcome = combined([TRY[each] for each in tries.split()])
    assert (outcome.status, [each.message for each in outcome.findings]) == (status, messages)
    assert outcome.output == ("why",) * ("fail" in tries)
    assert len(outcome.tries) == 3 * (" " in tries)
