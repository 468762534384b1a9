"""The check that reads the manifest, before anything runs."""

from pluginwatcher.check.plan import Plan
from pluginwatcher.check.scenario import check
from pluginwatcher.lint import RULE_IDS
from pluginwatcher.model.rules import Finding


@check("lint", "The manifest has no known mistake", " ".join(RULE_IDS), "apply", option="-f")
async def lint(plan: Plan) -> list[Finding]:
    assert plan.subject.manifest
    return [*plan.subject.manifest.findings_on(*plan.releases)]
