"""Each row of the table of workloads is true of the real API server."""

import pytest

from tests.e2e.dry_run import judging_objects_alone, refusals
from tests.e2e.mutants.test_agreement import pod_of, written
from tests.lint.validation.workloads import ROWS, invalids


@pytest.fixture(scope="module")
def release(cluster):
    with judging_objects_alone(cluster) as release:
        yield release


def test_the_server_refuses_the_rows_that_the_table_says(cluster, release, tmp_path):
    of_pods = [row for row in ROWS if release.version in row.refusing_pods]
    workloads = written([row.workload for row in ROWS], tmp_path / "workloads")
    pods = written([pod_of(row.workload) for row in of_pods], tmp_path / "pods")
    refused = refusals(cluster, [*workloads, *pods])
    wrong = [
        f"{row.name}: {refused.get(file, 'taken')}"
        for row, file in zip(ROWS, workloads, strict=True)
        # An older release lacks some fields, which is for the schema to say.
        if "unknown field" not in refused.get(file, "") or release.version >= "1.34"
        if (file in refused) != (release.version in row.refusing)
    ]
    wrong += [row.name for row, file in zip(of_pods, pods, strict=True) if file not in refused]
    assert not wrong, "\n".join(wrong)


def test_what_the_server_fills_in_is_valid(cluster, release):
    """The answer to a dry run is what a dump would have, but for its resourceVersion."""
    for row in ROWS:
        if release.version not in row.refusing | row.refusing_pods:
            version, kind = row.workload["apiVersion"], row.workload["kind"]
            root = "api" if version == "v1" else "apis"
            path = f"/{root}/{version}/namespaces/default/{kind.lower()}s?dryRun=All"
            answer = cluster.http.post(path, json=row.workload)
            if answer.is_success:
                (stored := answer.json())["metadata"]["resourceVersion"] = "1"
                found = [each for each in invalids(stored) if release.version in each.releases]
                assert [(each.at.path, each.problem) for each in found] == [], row.name
            else:
                # kubectl would have left the null out, or named a field that the release lacks.
                assert "None" in row.name or release.version < "1.34", answer.text
