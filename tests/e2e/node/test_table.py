"""Each field that the sandbox is said to apply has a row that shows it, or a reason for none."""

import pytest

from pluginwatcher.lint.coverage.fields import FIELDS
from pluginwatcher.lint.coverage.rows import Applied
from pluginwatcher.manifest.schema import built_in_kinds, is_structure, properties
from tests.e2e.node.table import ROWS
from tests.e2e.node.volume_table import VOLUME_ROWS

WITHOUT_A_ROW = {
    "it makes the same pod as a DaemonSet or a Deployment does": """
        Job.* JobSpec.* Pod.* ReplicaSet.* ReplicaSetSpec.* ReplicationController.*
        ReplicationControllerSpec.* StatefulSet.* StatefulSetSpec.*
    """,
    "only a DaemonSet is upgraded here": """
        DeploymentSpec.strategy DeploymentStrategy.* RollingUpdateDeployment.*
        StatefulSetUpdateStrategy.*
    """,
    "a kubelet takes over a minute to publish again": "CSIDriverSpec.requiresRepublish",
    "1.34 lacks it": "CSIDriverSpec.serviceAccountTokenInSecrets",
    "`kubectl apply` takes no object without a name": "ObjectMeta.generateName",
    "it only holds fields that are not judged": "Affinity.podAffinity Affinity.podAntiAffinity",
    "the node has no cgroups": "PodSpec.resources ResourceRequirements.limits",
    "it is behind a feature gate that 1.34 has off": "Lifecycle.stopSignal",
}


def fields_in(value, type_):
    """Each field that is set, as STRUCTURE.FIELD."""
    if type_.startswith(("[]", "{}")):
        for item in value.values() if isinstance(value, dict) else value:
            yield from fields_in(item, type_[2:])
    elif is_structure(type_):
        for name in value.keys() & properties(type_).keys():
            yield f"{type_.rpartition('.')[2]}.{name}"
            yield from fields_in(value[name], properties(type_)[name].type)


def fields_of(document):
    return fields_in(document, built_in_kinds()[document["apiVersion"], document["kind"]].type)


def covered_by(row):
    return {f for f in fields_of(row.documents[-1]) if f.partition(".")[2] in row.covers.split()}


def test_each_applied_field_has_a_row():
    covered = set().union(*map(covered_by, ROWS.values()))
    documents = (each for row in VOLUME_ROWS.values() for each in row.plugin.documents)
    drivers = (each for each in documents if each["kind"] == "CSIDriver")
    covered |= {f for each in drivers for f in fields_of(each) if f.startswith("CSIDriver")}
    excused = " ".join(WITHOUT_A_ROW.values()).split()
    applied = {
        f"{structure}.{name}"
        for structure, rows in FIELDS.items()
        for name, row in rows.items()
        if isinstance(row, Applied) and f"{structure}.*" not in excused
    }
    assert sorted(applied - covered - set(excused)) == []


@pytest.mark.parametrize("name", ROWS)
def test_a_row_sets_what_it_covers_and_has_evidence_of_its_failure(name):
    row = ROWS[name]
    assert {each.partition(".")[2] for each in covered_by(row)} == set(row.covers.split())
    assert row.says or row.logs or not (row.fails or row.then)
