"""What the API server refuses in a workload, and the field and fix that we name."""

import re

import pytest

from pluginwatcher.lint import lint
from tests.lint.validation.workloads import REQUIRED, ROWS, invalids, merge, sound
from tests.manifests import DEVICE, RELEASES, edited, parsed

STORED = {"uid": "1234", "resourceVersion": "5"}


def changed(kind, change):
    merge(workload := sound(kind), change)
    return invalids(workload)


def dotted(invalid):
    return re.sub(r"\[(\d+)\]", r".\1", invalid.at.path)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name[:120])
def test_a_mistake_is_named_once_for_the_releases_that_refuse_it(row):
    found = [
        each
        for each in invalids(row.workload)
        if not (dotted(each) == row.second_field and each.releases <= row.refusing)
    ]
    for is_only_in_pod, releases in ((False, row.refusing), (True, row.refusing_pods)):
        ours = [r for each in found if each.is_only_in_pod == is_only_in_pod for r in each.releases]
        assert sorted(ours) == sorted(releases), [(each.at.path, each.problem) for each in found]
    for each in found:
        assert dotted(each) == row.field
        assert row.fix in each.fix


@pytest.mark.parametrize(("image", "rule"), [('""', "pod-invalid"), ('"a "', "pod-not-admitted")])
def test_what_only_the_pods_are_refused_for_is_another_rule(image, rule):
    text = edited(DEVICE, "example.com/widget-device-plugin:1.0", image)
    [found] = lint(parsed(text), None, RELEASES)
    assert found.rule == rule
    assert image in text.splitlines()[found.line - 1]


def test_a_prefix_may_stand_for_the_name():
    assert changed("Job", {"metadata": {"name": None, "generateName": "hook-"}}) == []
    [invalid] = changed("Job", {"metadata": {"name": None, "generateName": "Hook-"}})
    assert invalid.at.path == "metadata.generateName"


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ({"metadata": {"name": "a" * 54}}, "metadata.name"),
        ({"spec": {"serviceName": "a.b"}}, "spec.serviceName"),
    ],
)
def test_a_stateful_set_passes_names_on_to_its_pods(change, path):
    [invalid] = [each for each in changed("StatefulSet", change) if "1.32" in each.releases]
    assert (invalid.at.path, invalid.is_only_in_pod) == (path, True)


MERGED_TERM = {
    "topologyKey": "a",
    "matchLabelKeys": ["app"],
    "labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": ["a"]}]},
}
BY_UID = {"batch.kubernetes.io/controller-uid": "1234"}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("Pod", {"ephemeralContainers": [{"name": "debugger", "image": "a"}]}),
        ("Pod", {"affinity": {"podAffinity": {REQUIRED: [MERGED_TERM]}}}),
        (
            "Job",
            {"selector": {"matchLabels": BY_UID}, "template": {"metadata": {"labels": BY_UID}}},
        ),
    ],
)
def test_what_a_cluster_adds_is_refused_only_in_a_new_object(kind, spec):
    assert changed(kind, {"spec": spec}) != []
    assert changed(kind, {"spec": spec, "metadata": STORED}) == []
