"""The real server judges each row of the table of other kinds than workloads as the row says."""

import re

from tests.e2e.dry_run import in_version_of, refusals, written
from tests.lint.validation.other_kinds import ROWS


def test_the_server_agrees_with_the_table(cluster, release, tmp_path):
    files = written([in_version_of(release, row.object) for row in ROWS], tmp_path / "rows")
    refused = refusals(cluster, files)
    judged = [
        (row, refused.get(file, ""))
        for row, file in zip(ROWS, files, strict=True)
        if not re.search("unknown field|no matches for kind", refused.get(file, ""))
    ]
    fewest = 0.9 * len(ROWS) if release.version < "1.34" else len(ROWS) - 10
    assert len(judged) > fewest, "only a few rows may be newer than the server"
    wrong = [
        f"{row.name}: {why or 'taken'}"
        for row, why in judged
        if bool(why) != (release.version in row.refusing)
    ]
    assert not wrong, "\n".join(wrong)
