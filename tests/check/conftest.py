"""Holds each test that is marked with `raises` to its word."""

import pytest

from pluginwatcher.check.runner import Runner
from tests import support


@pytest.fixture(autouse=True)
def _rules_must_be_raised(request, monkeypatch):
    """A rule is raised if it is in a report of the command, or in one of `check_plugin`."""
    wanted = {rule for mark in request.node.iter_markers("raises") for rule in mark.args}
    run = Runner.run

    async def run_and_note(self):
        report = await run(self)
        support.REPORTED_RULES.update(each.rule for each in report.findings)
        return report

    monkeypatch.setattr(Runner, "run", run_and_note)
    support.REPORTED_RULES.clear()
    yield
    assert wanted <= support.REPORTED_RULES
