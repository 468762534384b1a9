"""The catalogue is well formed, and gives no plugin the advice for another type."""

import re
import typing

import pytest

from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from pluginwatcher.model.rules import RULES, TYPE_KEYS, Rule, Stage, Trait, finding

WORDS_OF = {
    CSI: r"CSI|registrar|topology|NodeGetInfo",
    DEVICE: r"ListAndWatch|kubelet\.sock|\bRegister\b|device plugin",
    DRA: r"DRA|ResourceSlice",
}
FOR_EVERY_TYPE = """
    nothing-appeared command-exited plugin-crashed socket-ignored path-too-long-elsewhere
    authority-rejected never-retried registered-late keeps-registering slow-call stale-socket
    lost-after-kubelet-restart needs-kubelet-first lost-after-restart sigterm-ignored
    socket-left-behind socket-not-recreated lost-after-refusal upgrade-loses-socket mount-failed
    probe-failed getinfo-timeout getinfo-failed reply-garbled reply-too-large dropped-by-name
    notify-failed endpoint-missing endpoint-dead endpoint-not-a-path api-unsupported not-grpc
"""


@pytest.mark.parametrize("plugin_type", [*WORDS_OF, None])
@pytest.mark.parametrize("id_", FOR_EVERY_TYPE.split())
def test_advice_has_no_words_of_another_type(id_, plugin_type):
    found = finding(id_, "a", "b").for_type(plugin_type)
    others = "|".join(words for each, words in WORDS_OF.items() if each != plugin_type)
    assert re.findall(others, f"{found.fix} {found.kubelet_error}") == []


def test_a_type_gets_its_own_advice():
    found = finding("endpoint-missing", "a", "b").for_type(CSI)
    assert "--kubelet-registration-path" in found.fix
    assert "CSI drivers" in finding("nothing-appeared", "a", "b").for_type(CSI).kubelet_error


def test_each_entry_uses_only_the_words_that_the_code_knows():
    blames = typing.get_args(typing.get_type_hints(Rule)["blames"])
    for rule in RULES.values():
        assert rule.blames in blames and rule.stage in (None, *typing.get_args(Stage))
        assert set(rule.traits) <= set(typing.get_args(Trait))
        assert {*rule.fix_for, *rule.kubelet_for} <= set(TYPE_KEYS.values())
        assert set(rule.foretold_by) <= set(RULES)
