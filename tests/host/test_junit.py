"""The JUnit writer, and the file that it writes."""

import os
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner

from pluginwatcher import SetupError
from pluginwatcher.cli import junit
from pluginwatcher.host.junit import Case, Suite, prepare_report, to_xml, write_report
from pluginwatcher.model.rules import finding

# What junit-10.xsd allows, of the elements that we write.
ATTRIBUTES = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {"name", "time", "tests", "failures", "errors", "skipped"},
    "testcase": {"name", "time", "classname"},
    "failure": {"type", "message"},
    "skipped": {"type", "message"},
    "system-out": set(),
    "system-err": set(),
}


def test_suites_are_counted_and_hostile_text_stays_text():
    text = "]]><a>&\x00\x1b\ufffe\udc80"
    found = [finding("slow-call", "s", "late"), finding("not-grpc", "s", text)]
    cases = [
        Case("a", "failed", found),
        Case("b", "skipped", reason=text),
        Case(text, "warned", found[:1]),
    ]
    root = ElementTree.fromstring(to_xml([Suite("one", cases, [text]), Suite(text, cases[:1])]))
    assert all(set(each.attrib) <= ATTRIBUTES[each.tag] for each in root.iter())
    assert root.attrib == {"tests": "4", "failures": "2", "errors": "0"}
    assert [(each.get("tests"), each.get("skipped")) for each in root] == [("3", "1"), ("1", "0")]
    assert root.find(".//failure").get("type") == "not-grpc"
    assert root.find(".//system-err").text == r"]]><a>&\x00\x1b\ufffe\udc80"


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_earlier_report_is_left_behind_a_link(tmp_path, link):
    (tmp_path / "target").write_text("old")
    link(tmp_path / "target", tmp_path / "r.xml")
    prepare_report(tmp_path / "r.xml")
    assert (tmp_path / "target").read_text() == ""
    write_report(tmp_path / "r.xml", b"new")
    assert (tmp_path / "target").read_text() == "new"


def test_a_pipe_is_neither_opened_nor_removed(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    prepare_report(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", [".", "a.yaml", "a.yaml/r.xml"])
def test_an_unfit_path_is_refused_and_nothing_is_lost(tmp_path, name):
    (tmp_path / "a.yaml").write_text("kind: Pod")
    with pytest.raises(SetupError, match="--junit"):
        prepare_report(tmp_path / name)
    assert (tmp_path / "a.yaml").read_text() == "kind: Pod"


@pytest.mark.parametrize(
    ("line", "is_kept"),
    [
        ("--junit r.xml", False),
        ("--timeout soon --junit=r.xml", False),
        ("--unknown value --junit r.xml", False),
        ("--junit r.xml --help", True),
        ("--timeout --junit r.xml", True),
        ("-- plugin --junit r.xml", True),
        ("--strict plugin --junit r.xml", True),
    ],
)
def test_only_our_own_option_clears_the_file(tmp_path, monkeypatch, line, is_kept):
    @click.command(cls=junit.Command, context_settings={"allow_interspersed_args": False})
    @click.argument("command", nargs=-1)
    @click.option("--timeout", type=float)
    @click.option("--strict", is_flag=True)
    @junit.option
    def command(**_):
        pass

    monkeypatch.chdir(tmp_path)
    (tmp_path / "r.xml").write_text("old")
    CliRunner().invoke(command, line)
    assert (tmp_path / "r.xml").exists() == is_kept
