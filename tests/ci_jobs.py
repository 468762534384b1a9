"""The action and the CI jobs of the docs, as data."""

import re

import yaml

from tests.support import CHECKOUT

ACTION = yaml.safe_load((CHECKOUT / "action.yml").read_text())
USES = "OWNER/pluginwatcher@REF"


def yaml_blocks(page):
    return re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL)


WORKFLOW, STEPS_FOR_A_CHART, GITLAB_JOB = yaml_blocks("ci.md")
ARGS = yaml.safe_load(WORKFLOW)["jobs"]["plugin"]["steps"][-1]["with"]["args"]
