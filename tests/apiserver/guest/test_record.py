"""The record by which `check` undoes its changes to a Node or CSINode, and only its own."""

import json

import pytest

from pluginwatcher.apiserver.guest.fields import fields_of
from pluginwatcher.apiserver.guest.record import UNDO, UndoRecord
from pluginwatcher.kube.kinds import Kind
from pluginwatcher.kube.objects import NODE_ID
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.objects import merged

VERSION_1 = (
    '{"version":1,"fields":[{"path":["metadata","labels","a"],"before":"0",'
    '"written":"391552c099c101b1"}],'
    '"collections":[{"group":"","plural":"configmaps","namespace":"default","version":"v1"}]}'
)


def labels(**values):
    return {"metadata": {"labels": values}}


def ids(text):
    return {"metadata": {"annotations": {NODE_ID: text}}}


def taints(*keys):
    return {"spec": {"taints": [{"key": each, "effect": "NoSchedule"} for each in keys]}}


def drivers(**node_ids):
    return {"spec": {"drivers": [{"name": k, "nodeID": v} for k, v in node_ids.items()]}}


def holding(text, found=None):
    return merged(found or {}, {"metadata": {"name": "n", "annotations": {UNDO: text}}})


# Each case has the initial object, patches that alternate between ours and another writer's, and
# the object after ours are undone.
HISTORIES = {
    "added": ({}, labels(a="1"), {}),
    "added empty": ({}, labels(a=""), {}),
    "changed twice": (labels(a="0"), labels(a="1"), {}, labels(a="2"), labels(a="0")),
    "removed": (labels(a="0"), labels(a=None), labels(a="0")),
    "they add another": ({}, labels(a="1"), labels(b="2"), labels(b="2")),
    "they change ours": (labels(a="0"), labels(a="1"), labels(a="2"), labels(a="2")),
    "they remove ours": (labels(a="0"), labels(a="1"), labels(a=None), {}),
    "we change theirs": ({}, labels(a="1"), labels(a="2"), labels(a="3"), labels(a="2")),
    "taints": (taints("old"), taints("old", "ours"), taints("ours", "new"), taints("new")),
    "drivers": (
        drivers(a="0"),
        drivers(a="1", b="1"),
        drivers(a="1", b="2"),
        drivers(a="0", b="2"),
    ),
    "spelling": (ids('{"a": "0"}'), ids('{"a":"0","b":"1"}'), ids('{"a": "0"}')),
    "node IDs": ({}, ids('{"a":"1"}'), ids('{"a":"1","b":"2"}'), ids('{"b":"2"}')),
    "ours left": ({}, ids('{"a":"1"}'), ids('{"a":"1","b":"2"}'), *[ids('{"b":"2"}')] * 2),
    "we break them": (ids('{"a":"0"}'), ids("junk"), ids('{"a":"0"}')),
    "they break them": ({}, ids('{"a":"1"}'), ids("junk"), ids("junk")),
    "set for good": ({}, *[{"spec": {"providerID": "p"}}] * 2),
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_undoing(history):
    live, *patches, expected = history
    for turn, patch in enumerate(patches):
        new = merged(live, patch)
        is_ours = turn % 2 == 0
        live = (
            (UndoRecord.of(live) or UndoRecord()).after(live, new).stored_in(new)
            if is_ours
            else new
        )
    undone = UndoRecord().stored_in((UndoRecord.of(live) or UndoRecord()).undone(live))
    assert (fields_of(undone), undone.get("spec")) == (fields_of(expected), expected.get("spec"))


def test_version_1_is_read():
    record = UndoRecord.of(live := holding(VERSION_1, labels(a="1")))
    assert record.collections == {Kind("", "configmaps", "default")}
    assert record.undone(live)["metadata"]["labels"] == {"a": "0"}


def test_what_was_written_is_not_in_the_record():
    assert "hunter2" not in str(UndoRecord().after({}, labels(a="hunter2")).stored_in({}))


@pytest.mark.parametrize(
    "text",
    [
        *("", "junk", "[]", "null", "[" * 100_000, '{"version": "1"}', '{"version": 1}'),
        VERSION_1.replace('"labels","a"', '"name"'),
        VERSION_1.replace('"labels","a"', '"ownerReferences"'),
        VERSION_1.replace('"labels"', "[]"),
        VERSION_1.replace("configmaps", "../secrets"),
        VERSION_1.replace('"default"', "1"),
    ],
    ids=lambda text: text[:100],
)
def test_a_damaged_record_is_none(text):
    assert UndoRecord.of(holding(text, labels(a="1"))) is None


def test_a_record_never_gives_an_object_an_owner():
    owned = {"metadata": {"ownerReferences": [{"uid": "gone"}]}}
    assert UndoRecord().after(owned, {}).undone({}) == {}


def test_a_newer_record_is_not_overwritten():
    with pytest.raises(SetupError, match="a newer pluginwatcher"):
        UndoRecord.of(holding(json.dumps({"version": 2})))
