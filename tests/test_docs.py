"""The docs agree with the code and with the tests."""

import inspect
import re
from collections import Counter
from typing import get_args

import pytest

from fakeplugin.cli import main as fakeplugin
from pluginwatcher.check.entry import make_plan
from pluginwatcher.check.stages import StageStatus
from pluginwatcher.cli import kubectl, main
from pluginwatcher.lint import RULE_IDS
from pluginwatcher.model.rules import RULES, STAGES
from tests.e2e.node.doctor.table import PLANTS
from tests.e2e.node.table import ROWS
from tests.e2e.node.volume_table import VOLUME_ROWS
from tests.support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
COMMANDS = {f"pluginwatcher {name}": command for name, command in main.commands.items()}
COMMANDS |= {"kubectl pluginwatcher": kubectl.plugin, "fakeplugin": fakeplugin}


def ids_in_table(page):
    return set(
        re.findall(r"^\| `([a-z-]+)` \|", (CHECKOUT / "docs" / page).read_text(), re.MULTILINE)
    )


def text_of(pattern):
    return "".join(path.read_text() for path in CHECKOUT.glob(pattern))


def test_each_difference_is_declared_and_asserted():
    assert set(re.findall(r'\.differs\(\s*"([a-z-]+)"', text_of("tests/**/*.py"))) == ids_in_table(
        "differences.md"
    )


def test_each_stage_and_result_is_described():
    assert ids_in_table("check.md") == {*STAGES, *get_args(StageStatus)}


def test_each_lint_rule_is_described():
    rows = re.findall(r"^\| (`[a-z].*?`) \|", (CHECKOUT / "docs/lint.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"[a-z-]+", " ".join(rows))) == set(RULE_IDS)


def test_the_source_cites_exactly_the_catalogued_rules():
    source = text_of("pluginwatcher/**/*.py")
    assert set(re.findall(r'(?:rule=|finding\(\s*)"([a-z-]+)"', source)) <= set(RULES)
    assert [id_ for id_ in RULES if f'"{id_}"' not in source] == []


@pytest.mark.parametrize(
    ("command", "pages"),
    [
        ("pluginwatcher run", "daemon kubeconfig"),
        ("pluginwatcher status", "daemon"),
        ("pluginwatcher check", "check"),
        ("pluginwatcher lint", "lint"),
        ("pluginwatcher doctor", "operators"),
        ("pluginwatcher monitor", "monitor operators"),
        ("pluginwatcher rules", "findings"),
        ("kubectl pluginwatcher", "all-nodes"),
        ("fakeplugin", "fakeplugin"),
    ],
)
def test_each_flag_is_described_on_its_commands_page(command, pages):
    text = "".join((CHECKOUT / f"docs/{page}.md").read_text() for page in pages.split())
    flags = {flag for each in COMMANDS[command].params for flag in each.opts if flag[0] == "-"}
    assert flags - {"--version"} <= set(re.findall(r"--?[a-z][a-z-]*", text))


def test_each_option_of_check_plugin_is_listed():
    listed = re.findall(r"`(\w+)`", (CHECKOUT / "docs/fixtures.md").read_text())
    assert set(inspect.signature(make_plan).parameters) <= set(listed)


def test_the_real_nodes_figures_are_those_of_its_tables():
    page = (CHECKOUT / "docs/real-node.md").read_text()

    def figures(title):
        cells = re.search(rf"^\| \[?{title}\S* \|(.*)", page, re.MULTILINE)[1].split("|")
        return [int(each) for each in cells if each.strip().isdigit()]

    # For each case, whether `check` departs from the node, and how.
    manifests = ["not-judged" if each.fails and each.not_judged else "" for each in ROWS.values()]
    volumes = [each.serve for each in VOLUME_ROWS.values()]
    tables = {"Plugin manifests": manifests, "CSI volumes": volumes, "Both": manifests + volumes}
    for title, cases in tables.items():
        assert figures(title) == [len(cases), *map(cases.count, ("", "not-judged", "passed"))]
    for stages, count in Counter(each.fails for each in ROWS.values()).items():
        named = " and ".join(f"`{stage}`" for stage in stages.split())
        assert figures(f"Fails at {named}" if stages else "Works") == [count]
    assert f"has {len(PLANTS)} cases" in page


def test_each_page_leads_with_a_command():
    """architecture.md is the one page that is not for users."""
    pages = (each for each in CHECKOUT.glob("docs/*.md") if each.name != "architecture.md")
    leads = {each.name: each.read_text().partition("\n## ")[0] for each in pages}
    command = re.compile(r"^```(console|sh|python)$", re.MULTILINE)
    assert sorted(name for name, lead in leads.items() if not command.search(lead)) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
