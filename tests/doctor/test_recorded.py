"""Evidence that was saved on the whole real node gets the findings that its plants call for.

`make record` saves it again. The table is in tests/e2e/node/doctor/plants/.
"""

import gzip
import json
import re
from pathlib import Path

import pytest

from pluginwatcher.cli.diagnosis import report_saved
from pluginwatcher.model.rules import RULES
from tests.e2e.node.doctor.judging import mistakes
from tests.e2e.node.doctor.objects import CANARY
from tests.e2e.node.doctor.table import LOOKS, PLANTS
from tests.support import CHECKOUT

RECORDED = Path(__file__).with_name("recorded")
NOT_PLANTED = {
    "inotify-near-limit": (
        "The node's /proc/sys is read-only.",
        "tests/doctor/test_doctor.py::test_inotify_near_its_limit",
    ),
}
"""Each with the reason, and the test that covers it."""


@pytest.mark.parametrize(("phase", "view"), LOOKS)
def test_each_plant_gets_its_finding(phase, view, capfd):
    status = report_saved(RECORDED / f"{phase}.{view}.json.gz", (), "json", strict=False)
    found = list(mistakes(phase, view, status, json.loads(capfd.readouterr().out)))
    assert not found, "\n".join(found)


def test_the_recordings_are_the_tables_and_tell_nothing_of_their_machine():
    files = sorted(RECORDED.iterdir())
    assert [each.name for each in files] == sorted(f"{p}.{view}.json.gz" for p, view in LOOKS)
    for file in files:
        text = gzip.decompress(file.read_bytes()).decode()
        assert not re.findall(rf"{CANARY}|\W/(?:home|root|tmp|work)/|{CHECKOUT}", text), file


def test_each_rule_of_doctor_is_planted_or_has_a_reason_and_a_test():
    rules = {id_ for id_, rule in RULES.items() if rule.group in ("doctor", "all_nodes")}
    planted = {each["rule"] for plant in PLANTS.values() for each in plant.finds}
    assert rules - planted == set(NOT_PLANTED)
    for _, test in NOT_PLANTED.values():
        file, name = test.split("::")
        assert f"def {name}(" in (CHECKOUT / file).read_text()
