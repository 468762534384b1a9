"""`check` fails each row at the stage at which the real node does, and passes the others."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.node.checking import run_check
from tests.e2e.node.images import archive
from tests.e2e.node.table import ROWS
from tests.e2e.rig import require_jail
from tests.support import rules_in

pytestmark = pytest.mark.timeout(600)

STAGES = ("apply", "start", "register")
SIDECARS = ("registrar", "liveness")
ONE_ID = ("unshare", "--user", "--map-root-user")
AT_ONCE = 5
WITH_ALL_IDS = [
    *((name, "images") for name in ROWS),
    *((name, "stand-ins") for name, row in ROWS.items() if row.stand_ins),
]
WITH_ONE_ID = [(name, "one-id") for name, row in ROWS.items() if row.one_id]


def run_row(row, way, directory):
    names = [n for n in row.container_images if way != "stand-ins" or n not in SIDECARS]
    return run_check(
        row,
        directory / f"{row.name}-{way}",
        *(f"--image={name}={directory}/images.tar" for name in names),
        f"--only=lint,pod,{row.then}" if row.then else "--until=register",
        # A cache that was filled with one id cannot have the owners of the images' files.
        cache=directory / ("one-id" if way == "one-id" else "all-ids"),
        prefix=ONE_ID if way == "one-id" else (),
    )


@pytest.fixture(scope="module")
def runs(chosen, tmp_path_factory):
    """The runs mostly wait, so several go side by side, ahead of their tests."""
    require_jail()
    directory = tmp_path_factory.mktemp("rows")
    images = (image for each in chosen for image in ROWS[each["name"]].container_images.values())
    (directory / "images.tar").write_bytes(archive(images))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        cases = ((each["name"], each["way"]) for each in chosen)
        yield {(n, way): pool.submit(run_row, ROWS[n], way, directory) for n, way in cases}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("name", "way"), WITH_ALL_IDS)
def test_check_does_what_the_row_says(runs, name, way):
    row, run = ROWS[name], runs[name, way].result()
    if row.fails and row.not_judged:
        assert run.stages[row.not_judged] != "passed", str(run)
    elif row.fails:
        assert run.failed_stage in row.fails.split(), str(run)
    else:
        assert run.failed_stage == ("serve" if row.cannot_serve else None), str(run)
        assert all(run.stages[s] == "passed" for s in STAGES if s != row.not_judged), str(run)
        assert [each for each in row.printed if not re.search(each, run.logs)] == [], str(run)
    if row.rule:
        assert row.rule in rules_in(run.report), str(run)
    elif not row.fails:
        assert not rules_in(run.report, "error", "warning"), str(run)
    if row.then and not row.rule:
        assert run.checks[row.then] == "passed", str(run)
    assert run.stages["serve"] != "passed"


@pytest.mark.parametrize(("name", "way"), WITH_ONE_ID)
def test_with_one_id_check_never_says_the_opposite(runs, name, way):
    row, run = ROWS[name], runs[name, way].result()
    if row.one_id == "fails":
        assert run.failed_stage, str(run)
    elif row.fails:
        assert any(run.stages[stage] != "passed" for stage in row.fails.split()), str(run)
    else:
        assert not run.failed_stage, str(run)
