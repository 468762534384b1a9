"""Each row of the table of workloads is true of the real API server."""

from tests.e2e.dry_run import judging_objects_alone, refusals
from tests.e2e.mutants.test_agreement import pod_of, written
from tests.lint.validation.workloads import ROWS


def test_the_server_refuses_the_rows_that_the_table_says(cluster, tmp_path):
    with judging_objects_alone(cluster) as release:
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
