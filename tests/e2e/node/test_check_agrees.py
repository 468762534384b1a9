"""`check` fails each row at the stage at which the real node does, and passes the others."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from tests.e2e.node.images import archive
from tests.e2e.node.table import ROWS
from tests.e2e.rig import require_jail
from tests.support import cli, rules_in

pytestmark = pytest.mark.timeout(600)

STAGES = ("apply", "start", "register")
SIDECARS = ("registrar", "liveness")
ONE_ID = ("unshare", "--user", "--map-root-user")
AT_ONCE = 5
ENVIRONMENT = dict(os.environ)
"""A copy, since pytest changes the original while our threads would read it."""
WITH_ALL_IDS = [
    *((name, "images") for name in ROWS),
    *((name, "stand-ins") for name, row in ROWS.items() if row.stand_ins),
]
WITH_ONE_ID = [(name, "one-id") for name, row in ROWS.items() if row.one_id]


@dataclass(frozen=True)
class Run:
    report: dict
    logs: str

    @property
    def stages(self):
        return {each["id"]: each["status"] for each in self.report["stages"]}

    @property
    def checks(self):
        return {each["id"]: each["status"] for each in self.report["checks"]}

    @property
    def failed_stage(self):
        return next((stage for stage, status in self.stages.items() if status == "failed"), None)

    def __str__(self):
        stages = ("{id} {status}: {reason}".format(**each) for each in self.report["stages"])
        findings = ("{severity} {rule}: {message}".format(**f) for f in self.report["findings"])
        return "\n".join([self.report["error"] or "", *stages, *findings, self.logs[-2000:]])


def run_check(row, way, directory):
    log_dir = directory / f"{row.name}-{way}"
    names = [n for n in row.container_images if way != "stand-ins" or n not in SIDECARS]
    # A cache that was filled with one id cannot have the owners of the images' files.
    cache = directory / ("one-id" if way == "one-id" else "all-ids")
    done = cli(
        *("check", "--format=json", "--kubelet-version=1.34", f"--log-dir={log_dir}"),
        *("--filename=-", f"--namespace={row.name}"),
        *(f"--image={name}={directory}/images.tar" for name in names),
        f"--only=lint,pod,{row.then}" if row.then else "--until=register",
        input=row.manifest,
        prefix=ONE_ID if way == "one-id" else (),
        env=ENVIRONMENT | {"XDG_CACHE_HOME": str(cache)},
        timeout=300,
    )
    assert done.stdout, done.stderr
    logs = "".join(path.read_text() for path in sorted(log_dir.rglob("*.log")))
    return Run(json.loads(done.stdout), logs)


@pytest.fixture(scope="module")
def runs(chosen, tmp_path_factory):
    """The runs mostly wait, so several go side by side, ahead of their tests."""
    require_jail()
    directory = tmp_path_factory.mktemp("rows")
    images = (image for each in chosen for image in ROWS[each["name"]].container_images.values())
    (directory / "images.tar").write_bytes(archive(images))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        cases = ((each["name"], each["way"]) for each in chosen)
        yield {(n, way): pool.submit(run_check, ROWS[n], way, directory) for n, way in cases}
        pool.shutdown(cancel_futures=True)


@pytest.mark.parametrize(("name", "way"), WITH_ALL_IDS)
def test_check_does_what_the_row_says(runs, name, way):
    row, run = ROWS[name], runs[name, way].result()
    if row.fails and row.not_judged:
        assert run.stages[row.not_judged] != "passed", str(run)
    elif row.fails:
        assert run.failed_stage in row.fails.split(), str(run)
    else:
        assert not run.failed_stage, str(run)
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
