"""The docs agree with the code and with the tests."""

import re

import pytest

from pluginwatcher.cli import main
from pluginwatcher.conformance.plan import CHECKS
from pluginwatcher.rules import RULES
from tests.support import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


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


def test_each_check_is_described():
    assert ids_in_table("check.md") == {check.id for check in CHECKS}


def test_the_source_cites_exactly_the_catalogued_rules():
    source = text_of("pluginwatcher/**/*.py")
    assert set(re.findall(r'(?:rule=|finding\(\s*)"([a-z-]+)"', source)) <= set(RULES)
    assert [id_ for id_ in RULES if f'"{id_}"' not in source] == []


def test_each_flag_is_described():
    docs = "".join(page.read_text() for page in PAGES)
    flags = {
        flag for command in main.commands.values() for each in command.params for flag in each.opts
    }
    assert [flag for flag in flags if flag.startswith("--") and flag not in docs] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)#?([^):]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
