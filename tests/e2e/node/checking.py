"""Runs `check` on a row of either table."""

import json
import os
from dataclasses import dataclass

from tests.support import cli

_ENVIRONMENT = dict(os.environ)
"""A copy, since pytest changes the original while our threads would read it."""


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


def run_check(row, log_dir, *flags, cache, prefix=()):
    done = cli(
        *("check", "--format=json", "--kubelet-version=1.34", f"--log-dir={log_dir}"),
        *("--filename=-", f"--namespace={row.name}", *flags),
        input=row.manifest,
        prefix=prefix,
        env=_ENVIRONMENT | {"XDG_CACHE_HOME": str(cache)},
        timeout=300,
    )
    assert done.stdout, done.stderr
    logs = "".join(path.read_text() for path in sorted(log_dir.rglob("*.log")))
    return Run(json.loads(done.stdout), logs)
