"""Quantities, and which of a Node's earlier resources are kept, set to 0 or deleted."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pluginwatcher.kube.objects import count_of, quantity, resources_patch
from pluginwatcher.model.node import MAX_RESOURCES, Resource, Snapshot
from pluginwatcher.model.objects import merged


def capacity_after(ours, *, live=(), awaited=frozenset(), theirs=None):
    fields = {"f:status": {"f:capacity": {f"f:{name}": {} for name in ours}}}
    counts = ours | (theirs or {})
    node = {
        "metadata": {"managedFields": [{"manager": "pluginwatcher", "fieldsV1": fields}]},
        "status": {"capacity": counts, "allocatable": counts},
    }
    snapshot = Snapshot({}, dict.fromkeys(live, Resource(frozenset("x"))), frozenset(), awaited)
    status = merged(node, resources_patch(node, snapshot))["status"]
    assert status["capacity"] == status["allocatable"]
    return status["capacity"]


@pytest.mark.parametrize(
    ("awaited", "count"), [(None, "2"), (frozenset({"a.io/x"}), "2"), (frozenset(), "0")]
)
def test_a_resource_goes_to_0_only_when_it_is_no_longer_awaited(awaited, count):
    after = capacity_after({"a.io/x": "2"}, awaited=awaited, theirs={"b.io/dongle": "4"})
    assert after == {"a.io/x": count, "b.io/dongle": "4"}


@pytest.mark.parametrize("awaited", [None, frozenset({"z.io/awaited"})])
def test_names_that_left_give_way_to_live_and_awaited_ones(awaited):
    earlier = {f"a.io/{n}": "0" for n in range(MAX_RESOURCES)} | {"z.io/awaited": "2"}
    live = [f"b.io/{n}" for n in range(1000)]
    after = capacity_after(earlier, live=live, awaited=awaited, theirs={"c.io/theirs": "0"})
    assert after.items() >= {"z.io/awaited": "2", **dict.fromkeys(live, "1")}.items()
    assert after.pop("c.io/theirs") == "0"
    assert MAX_RESOURCES - 1 <= len(after) <= MAX_RESOURCES


@given(st.integers(0, 600).map(lambda n: n * 500))
def test_a_quantity_reads_back(count):
    assert count_of(quantity(count)) == count


@pytest.mark.parametrize(("text", "count"), [("2Ki", 2048), ("3M", 3_000_000), ("1e3", 1000)])
def test_quantities_of_other_writers(text, count):
    assert count_of(text) == count
