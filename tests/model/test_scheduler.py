"""The devices that a claim gets, and what we make of a selector."""

import subprocess
import sys

import pytest

from pluginwatcher.model import cel
from pluginwatcher.model.device_classes import DeviceClass, classes_in, faults_of, fits_of
from pluginwatcher.model.pools import offer
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.model.scheduler import choose
from tests import allocations
from tests.allocations import DRIVER, GPUS, ROWS, UNDECIDED, Row, names_in, ours, part, spelt_out


def devices_of(row):
    return offer([row.slice("n")], DRIVER, "n", {}, DEFAULT).devices


@pytest.mark.parametrize("title", ROWS)
def test_the_table(title):
    row = ROWS[title]
    assert list(map(names_in, ours(row, "n"))) == [given for _, given in row.claims]


TEN = str(list(range(10)))
HOSTILE = [
    "true || " * 2000 + "true",
    "(" * 500 + "true" + ")" * 500,
    "'" + "\\n" * 100,
    f"{TEN}.all(a, " * 8 + "true" + ")" * 8,
    "cel.bind(a, 'aaaaaaaa', " + f"cel.bind(a, {'+'.join('a' * 30)}, " * 8 + "a == a" + ")" * 9,
    "cel.bind(a, [1], " + f"cel.bind(a, [{','.join('a' * 30)}], " * 8 + "a == a" + ")" * 9,
    "size('a' * 9999999999) > 0",
    "size('%9999999999d' % 1) > 0",
]


@pytest.mark.parametrize("text", [*allocations.BEYOND_THE_LIBRARY, *HOSTILE], ids=lambda t: t[:40])
def test_what_we_cannot_evaluate_is_neither_true_nor_false_nor_malformed(text):
    assert list(ours(Row(GPUS, [(1, "")], [spelt_out(text)]), "n")) == [UNDECIDED]
    assert cel.syntax_error(spelt_out(text)) == ""


@pytest.mark.parametrize("text", allocations.MALFORMED)
def test_a_syntax_error_has_its_place(text):
    assert "line 1, column" in cel.syntax_error(text)


@pytest.mark.parametrize(
    ("literal", "is_refused"),
    [(r"'^\w+'", True), (r'"a\.b"', True), (r"r'^\w+'", False), (r"'\\w\n'", False)],
)
def test_only_a_raw_string_takes_the_escapes_of_a_regular_expression(literal, is_refused):
    error = cel.syntax_error(f"device.driver.matches({literal})")
    assert ("an unknown escape at line 1" in error) == is_refused == bool(error)


def test_an_operator_on_quantities_is_told_of_compare_to():
    with pytest.raises(cel.SelectorFailed, match="compareTo"):
        cel.selects("quantity('1') >= quantity('2')", "a", {})


def test_the_drivers_own_class_cannot_be_for_other_hardware_if_it_names_another_driver():
    classes = [DeviceClass(DRIVER, (OTHERS,)), DeviceClass("b", (FITS,))]
    devices = devices_of(Row(GPUS, []))
    [found] = faults_of(fits_of(classes, devices), devices, is_alone=True)
    assert found.rule == NOTHING


def test_what_we_lack_is_named_unless_it_cannot_matter():
    lacking = "device.driver.split('.')[0] == 'a'"
    assert not cel.selects(f"device.driver == 'a' && {lacking}", "b", {})
    for text in (lacking, f"has({lacking[:-7]}.a)", f"device.absent || {lacking}"):
        with pytest.raises(cel.Undecided, match=r"lacks split\(\)"):
            cel.selects(text, "b", {})


def test_the_search_for_devices_that_fit_is_bounded():
    row = Row([part(f"d{n}", memory="1") for n in range(64)], [], [], {"gpu": {"memory": "3"}})
    with pytest.raises(cel.Undecided, match="found no 4 devices"):
        choose(devices_of(row), 4)


def test_the_library_is_loaded_only_for_a_selector_that_needs_it():
    code = """
import sys, pluginwatcher.check.entry, pluginwatcher.testing.kubelet
from pluginwatcher.model import cel
assert cel.selects("device.driver == 'a'", "a", {}) and not cel.syntax_error("device.driver=='a'")
assert "celpy" not in sys.modules
limit = sys.getrecursionlimit()
assert cel.selects("true", "a", {}) and "celpy" in sys.modules and sys.getrecursionlimit() == limit
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1", "v1alpha3"])
def test_a_class_of_any_version_is_read(version):
    body = Row([], [], ["true"]).device_class("a") | {"apiVersion": f"resource.k8s.io/{version}"}
    foreign = body | {"apiVersion": "example.com/v1", "metadata": {"name": "b"}}
    assert classes_in([body, foreign]) == [DeviceClass("a", ("true",))]


FITS, OTHERS = f"device.driver == '{DRIVER}'", "device.driver == 'other.example.com'"
ABSENT, BROKEN, LACKING = "$A.index > 5", "$A.absent == 1", "$A.model.trim() == ''"
NOTHING = "dra-class-selects-nothing"


@pytest.mark.parametrize(
    ("selectors", "is_alone", "rules"),
    [
        ([], True, []),
        ([ABSENT, OTHERS, FITS], True, []),
        ([ABSENT], False, [NOTHING]),
        ([BROKEN], True, [NOTHING]),
        ([BROKEN, FITS], True, ["dra-selector-fails"]),
        ([OTHERS], True, [NOTHING]),
        ([OTHERS], False, []),
        ([ABSENT, LACKING], True, []),
    ],
)
def test_the_faults_of_classes(selectors, is_alone, rules):
    classes = [DeviceClass(f"c{n}", (spelt_out(each),)) for n, each in enumerate(selectors)]
    devices = devices_of(Row(GPUS, []))
    found = faults_of(fits_of(classes, devices), devices, is_alone=is_alone)
    assert [each.rule for each in found] == rules
