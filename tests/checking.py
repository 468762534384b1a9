"""Runs `check` on a fake plugin."""

import pytest

from pluginwatcher.model.timings import PATIENCE
from tests.support import FAKEPLUGIN, SOAK, cli_json, rules_in

LEGACY = "device --route=kubelet.sock"
DRIVER_ONLY = "csi --route=none --endpoint={csi_socket}"
NOT_FOR_SPEED = "--skip=slow-call"  # a busy test machine trips it by itself
# This cuts only the long deadlines. A shorter one would time the start of the plugin.
NO_LONG_CALLS = f"--timeout={PATIENCE}"

every_round = pytest.mark.parametrize("round_", [f"round{n}" for n in range(20 if SOAK else 1)])
RAISED_BY_TESTS = set()


def raises(rules):
    """Marks a test in which `check` must report these rules. The test fails if it does not."""
    RAISED_BY_TESTS.update(rules.split())
    return pytest.mark.raises(*rules.split())


def raising(rows, place):
    """The rows of a table, each marked with the rule that it has at this place."""
    return [pytest.param(*row, marks=raises(row[place])) for row in rows]


def fake_command(arguments):
    return [*FAKEPLUGIN, *arguments.split(), "--root-dir={root}"]


def check(arguments, *options):
    return cli_json("check", "--settle=0.4", *options, "--", *fake_command(arguments))


def statuses(report):
    return {each["id"]: each["status"] for each in report["checks"]}


def noticed(report, *severities):
    """The rules tripped, less the one that a busy test machine trips by itself."""
    return rules_in(report, *severities) - {"slow-call"}
