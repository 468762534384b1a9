"""A plugin's series of pluginwatcher_plugin_healthy, look by look. One look takes a second."""

from dataclasses import replace

import pytest

from pluginwatcher.doctor.series import MAX_REMEMBERED, PluginSeries, Sighting, workload_name
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI, DEVICE, DRA

WIDGET = "example.com/widget"


def up(name="", type_="", workload="", socket=""):
    return Sighting(name, type_, workload, socket and f"/r/{socket}", is_serving=True)


def down(*args, **kwargs):
    return replace(up(*args, **kwargs), is_serving=False, has_error=True)


def history(*looks):
    series, seen = PluginSeries(grace=1, linger=2), []
    for now, sightings in enumerate(looks):
        series.update(sightings, now)
        seen.append(series.health())
    return seen


@pytest.mark.parametrize(
    ("labels", "healthy", "crashed", "replaced", "again"),
    [
        (
            (WIDGET, DEVICE),
            up(WIDGET, DEVICE, "ns/w", "w-1700000000.sock"),
            [down(socket="w-1700000000.sock"), down(WIDGET, DEVICE)],
            [down(workload="ns/w")],
            up(WIDGET, DEVICE, "ns/w", "w-1700000099.sock"),
        ),
        (
            ("a.io", CSI),
            up("a.io", CSI, "ns/a", "a.io-reg.sock"),
            [down("a.io", socket="a.io-reg.sock")],
            [down("a.io"), down(workload="ns/a")],
            up("a.io", CSI, "ns/a", "a.io-reg.sock"),
        ),
        (
            ("ns/w", DEVICE),
            up("", DEVICE, "ns/w", "abc.sock"),
            [down(socket="abc.sock")],
            [down(workload="ns/w")],
            up("", DEVICE, "ns/w", "xyz.sock"),
        ),
        (
            ("w-*.sock", DEVICE),
            up("", DEVICE, socket="w-1700000000.sock"),
            [down(socket="w-1700000000.sock")],
            [down(socket="w-1700000000.sock"), down(socket="w-1700000050.sock")],
            up("", DEVICE, socket="w-1700000099.sock"),
        ),
        (
            ("w-x7k.sock", DRA),
            up("", DRA, socket="w-x7k.sock"),
            [down(socket="w-x7k.sock")],
            [down(socket="w-9Qp.sock")],
            up("", "", socket="w-b2c.sock"),
        ),
    ],
)
def test_one_plugin_keeps_one_series(labels, healthy, crashed, replaced, again):
    seen = history([healthy], crashed, [], replaced, [again])
    assert seen == [{labels: value} for value in (True, False, False, False, True)]


def test_the_plugins_of_one_pod_fall_with_it_and_not_with_each_other():
    a, b = (up(name, DEVICE, "ns/w", f"{name}.sock") for name in "ab")
    seen = history([a, b], [a, down("", DEVICE, "ns/w", "c.sock")], [down(workload="ns/w")])
    assert [(each["a", DEVICE], each["b", DEVICE]) for each in seen] == [(1, 1), (1, 0), (0, 0)]
    assert {len(each) for each in seen} == {2}


def test_plugins_that_are_alike_stay_apart():
    alike = [up(socket="gpu0.sock"), up(socket="gpu1.sock"), up("a.io", CSI), up("a.io", DRA)]
    first, second = history(
        alike, [alike[0], down(socket="gpu1.sock"), down("a.io", CSI), alike[3]]
    )
    assert list(first) == [("a.io", CSI), ("a.io", DRA), ("gpu0.sock", ""), ("gpu1.sock", "")]
    assert second == first | {("gpu1.sock", ""): False, ("a.io", CSI): False}


def test_a_plugin_that_was_first_seen_broken_is_renamed_only_once_it_is_healthy():
    seen = history([down(workload="ns/a")], [down("a.io", CSI, "ns/a")], [up("a.io", CSI, "ns/a")])
    assert seen == [{("ns/a", ""): False}, {("ns/a", ""): False}, {("a.io", CSI): True}]


def test_what_is_uninstalled_loses_its_series_though_it_left_something():
    left = [Sighting(WIDGET, DEVICE)]
    seen = history([up(WIDGET, DEVICE)], left, left, left, left)
    assert [list(each.values()) for each in seen] == [[True], [True], [False], [False], []]


@pytest.mark.parametrize(
    ("others", "later", "type_"),
    [(3, 100, CSI), (MAX_REMEMBERED + 1, 100, ""), (0, timings.MONITOR_MEMORY + 1, "")],
)
def test_memory_is_bounded(others, later, type_):
    series = PluginSeries(grace=1, linger=2)
    series.update([up("a.io", CSI)], 0)
    series.update([up(f"other-{n}") for n in range(others)], 1)
    series.update([], later)
    series.update([down("a.io")], later + 1)
    assert series.health() == {("a.io", type_): False}


@pytest.mark.parametrize(
    ("workload", "name"),
    [
        ("DaemonSet/ns/csi-smb-nfs45", "ns/csi-smb-nfs45"),
        ("ReplicaSet/ns/gpu-5d8f7c9b6", "ns/gpu"),
        ("Pod/ns/gpu-x7k2p", "ns/gpu"),
        ("Pod/ns/gpu-plugin", "ns/gpu-plugin"),
    ],
)
def test_a_workloads_name_has_nothing_generated(workload, name):
    assert workload_name(workload) == name
