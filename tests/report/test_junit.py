"""The JUnit writer, and the file that it writes."""

import os
import subprocess
from xml.etree import ElementTree

import click
import pytest
from click.testing import CliRunner

from pluginwatcher import SetupError
from pluginwatcher.cli import junit
from pluginwatcher.model.rules import finding
from pluginwatcher.report.junit import Case, Suite, to_xml
from pluginwatcher.report.junit_file import may_replace, prepare_report, write_report
from tests.manifests import CSI
from tests.support import PLUGINWATCHER, cli

REPORT = "<testsuites/>"
PROGRAM = "#!/bin/sh\necho '<testsuites/>'\n"
LAUGHS = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 10}">' for n in range(20))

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
    (tmp_path / "target").write_text(REPORT)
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
    (tmp_path / "r.xml").write_text(REPORT)
    CliRunner().invoke(command, line)
    assert (tmp_path / "r.xml").exists() == is_kept


HEADS = {
    "empty": (b"", True),
    "ours": (to_xml([]), True),
    "one suite": (b"<!-- made by a tool -->\n<testsuite name='a'></testsuite>", True),
    "cut short": (b"<testsuites><testsuite na", True),
    "UTF-16": (REPORT.encode("utf-16"), True),
    "a script": (PROGRAM.encode(), False),
    "a binary": (b"\x7fELF\x02\x01\x01\x00", False),
    "a blank line": (b"\n", False),
    "other XML": (b'<?xml version="1.0"?><project><testsuites/></project>', False),
    "a longer name": (b"<testsuites-config/>", False),
    "a comment": (b"<!-- <testsuites> --><project/>", False),
    "an unknown encoding": (b'<?xml version="1.0" encoding="x"?><project/>', False),
    "a wide encoding": (b'<?xml version="1.0" encoding="big5"?><project/>', False),
    "entities": (f'<!DOCTYPE a [<!ENTITY a0 "x">{LAUGHS}]><testsuites a="&a20;"/>'.encode(), False),
}


@pytest.mark.parametrize("name", HEADS)
def test_only_a_report_or_an_empty_file_may_be_replaced(name):
    head, is_replaced = HEADS[name]
    assert may_replace(head) == is_replaced


@pytest.mark.parametrize("words", [["check"], ["check", "--unknown"], ["lint", "-"]], ids=str)
@pytest.mark.parametrize("name", ["my-driver", "link.xml"])
def test_a_program_in_the_place_of_the_reports_name_is_kept(tmp_path, words, name):
    (tmp_path / "my-driver").write_text(PROGRAM)
    (tmp_path / "link.xml").symlink_to("my-driver")
    done = cli(*words, "--junit", f"./{name}", input=CSI, cwd=tmp_path)
    assert done.returncode == 2
    assert f"{name}, which is not a JUnit report" in done.stderr
    assert (tmp_path / name).read_text() == PROGRAM


def test_a_huge_file_is_not_read_through(tmp_path):
    with (tmp_path / "r.xml").open("wb") as file:
        file.write(b"<!--")
        file.truncate(2**40)
    with pytest.raises(SetupError, match="not a JUnit report"):
        prepare_report(tmp_path / "r.xml")
    assert (tmp_path / "r.xml").stat().st_size == 2**40
    (tmp_path / "r.xml").unlink()


def test_a_file_that_appears_during_the_run_is_kept(tmp_path):
    prepare_report(tmp_path / "r.xml")
    (tmp_path / "r.xml").write_text(PROGRAM)
    with pytest.raises(SetupError, match="not a JUnit report"):
        write_report(tmp_path / "r.xml", to_xml([]))
    assert (tmp_path / "r.xml").read_text() == PROGRAM


def test_a_failed_write_leaves_no_part_of_a_report(tmp_path):
    words = ["prlimit", "--fsize=10", *PLUGINWATCHER, "lint", "-", "--junit=r.xml"]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # the limit would cut those files short too
    done = subprocess.run(words, input=CSI, text=True, capture_output=True, cwd=tmp_path, env=env)
    assert done.returncode == 2
    assert "cannot write --junit r.xml: File too large" in done.stderr
    assert not (tmp_path / "r.xml").exists()
