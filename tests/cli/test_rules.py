"""`pluginwatcher rules` explains the ids of checks as well as those of rules."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from pluginwatcher.check.suite import SUITE
from pluginwatcher.cli import main
from pluginwatcher.model.checks import check_descriptions
from pluginwatcher.model.plugin import CSI, DEVICE, DRA
from tests.support import CHECKOUT

TYPES = {CSI: "CSI driver", DEVICE: "device plugin", DRA: "DRA driver"}


def rules(*words):
    return CliRunner().invoke(main, ["rules", *words])


def ids_in_json(id_):
    printed = json.loads(rules(id_, "--format=json").stdout)
    return [[each["id"] for each in printed[key]] for key in ("rules", "checks")]


def test_the_catalogue_describes_the_checks_of_the_suite():
    described = check_descriptions()
    assert {(c.id, c.stage) for c in described.values()} == {(c.id, c.stage) for c in SUITE.checks}
    for check in (each for each in SUITE.checks if each.type and each.id != "csidriver"):
        assert TYPES[check.type] in described[check.id].needs, check.id
    assert [c.page for c in described.values() if not (CHECKOUT / "docs" / c.page).exists()] == []


def test_a_check_is_explained():
    assert rules("dra-reboot").stdout.splitlines() == [
        "dra-reboot (a check of the stage serve)",
        f"  passes if {check_descriptions()['dra-reboot'].passes_if}",
        "  needs     a DRA driver",
        "  more      docs/allocation.md",
    ]
    assert ids_in_json("sigkill") == [[], ["sigkill"]]
    assert ids_in_json("node-id-empty") == [["node-id-empty"], []]


def test_an_id_of_both_a_rule_and_a_check_gets_both_explanations(monkeypatch):
    twin = replace(check_descriptions()["sigkill"], id="stale-socket")
    monkeypatch.setitem(check_descriptions(), twin.id, twin)
    rule, check = rules(twin.id).stdout.split("\n\n")
    assert "expected" in rule and check.startswith("stale-socket (a check")
    assert ids_in_json(twin.id) == [[twin.id], [twin.id]]


@pytest.mark.parametrize(("id_", "hint"), [("sigkil", "did you mean sigkill?"), ("", "lists the")])
def test_an_unknown_id(id_, hint):
    done = rules(id_)
    assert done.exit_code == 2 and hint in done.output


def test_the_list_has_each_check_and_loads_none():
    command = [sys.executable, "-X", "importtime", "-m", "pluginwatcher", "rules"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [each.id for each in SUITE.checks if f"\n{each.id} " not in done.stdout] == []
    assert " pluginwatcher.model.checks" in done.stderr
    assert " pluginwatcher.check" not in done.stderr and " grpc" not in done.stderr
