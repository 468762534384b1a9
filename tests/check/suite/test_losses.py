"""A plugin that does not come through a restart or an upgrade is reported, by table."""

import pytest

from pluginwatcher.check.outcome import ExitFinding
from pluginwatcher.check.readiness import readiness
from pluginwatcher.check.suite import losses
from pluginwatcher.check.waiting import Goal, Wait
from pluginwatcher.model.node import Driver
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.sandbox.container import Overrun
from tests.check.observations import NAME, PANIC, ended, plugin, refused, registered, rules, seen


def after_restart(observed):
    return Wait.begin(Goal(since=5, names=(NAME,)), 5).after(observed).result


@pytest.mark.parametrize(
    ("observed", "words"),
    [
        (seen(registered(6)), None),
        (seen(registered(1, is_current=False)), "then, it was not registered again"),
        (seen(refused("topology-collision", 6)), "not registered again: topology-collision"),
        (seen(registered(6, is_current=False)), "registered again, but did not go on working"),
        (seen(registered(6, is_leaving=True)), "registered again, but did not go on working"),
        (seen(registered(6, is_working=False, plugin=plugin(DEVICE))), "ListAndWatch sent no list"),
        (seen(ended(6)), PANIC),
    ],
)
def test_a_plugin_that_is_lost(observed, words):
    found = losses.lost(NAME, after_restart(observed), "lost-after-restart", "then")
    assert [words in each.message for each in found] == [True] * bool(words)
    assert any(isinstance(each, ExitFinding) for each in found) is (words == PANIC)


@pytest.mark.parametrize(("node_id", "expected"), [("n", ""), ("m", "node-info-unstable")])
def test_a_node_id_that_changes(node_id, expected):
    before, after = (
        readiness(seen(registered(driver=Driver(NAME, id_, 0, {})))) for id_ in ("n", node_id)
    )
    assert rules(losses.unstable_node_info(before, after)) == expected


@pytest.mark.parametrize(
    ("how", "is_pid_1", "ending"),
    [
        ("default", True, "ignores each signal that it has no handler for"),
        ("default", False, "2 s after SIGTERM"),
        ("caught", True, "has a handler for that signal, which did not end it in time"),
        ("ignored", True, "has set that signal to be ignored"),
    ],
)
def test_pid_1_is_blamed_only_for_a_program_with_no_handler(how, is_pid_1, ending):
    found = losses.ignored_sigterm(NAME, {"a": Overrun(how, 2)}, is_pid_1=is_pid_1)
    assert found.message.endswith(ending)


@pytest.mark.parametrize(
    ("new", "deleted", "rule", "words"),
    [
        (registered(6), ["/r.sock"], "upgrade-loses-socket", "deleted its successor's /r.sock"),
        (registered(6), [], "upgrade-loses-socket", "dropped the new one"),
        (refused("csi-name-taken", 6), [], "upgrade-loses-socket", "refused the new instance"),
        (registered(6, plugin=plugin(DEVICE)), [], "upgrade-loses-devices", "fell to 0"),
    ],
)
def test_an_overlap_that_loses_it(new, deleted, rule, words):
    found = losses.lost_in_overlap(seen(new), after_restart(seen(new)), readiness(seen()), deleted)
    assert (found.rule, words in found.message) == (rule, True)
