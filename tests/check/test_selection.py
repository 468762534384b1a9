"""`check` does not pass without having judged what it was asked to."""

import pytest

from pluginwatcher.check.selection import Selection
from pluginwatcher.check.suite import SUITE
from pluginwatcher.model.errors import SetupError
from tests.checking import DRIVER_ONLY, check, fake_command, statuses
from tests.support import cli, rules_in


def selection(only="", skip="", options=""):
    return Selection(
        SUITE.checks, tuple(only.split()), tuple(skip.split()), frozenset(options.split())
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (("registration then",), "--only then needs --then"),
        (("registration dra-prepare",), "--only dra-prepare needs --allocate"),
        (("registration allocate-failed",), "--only allocate-failed needs --allocate"),
        (("registration lint",), "--only lint needs -f"),
        (("registration ghost-driver",), "--only ghost-driver could not fail"),
        (("socket node-id-empty", "csi-spec registration"), "all that --only node-id-empty asks"),
        (("", "then", "--then"), "--skip leaves out all that --then asks for"),
        (("", "then-failed", "--then"), "--skip leaves out all that --then asks for"),
    ],
)
def test_a_request_that_no_run_could_fulfil_is_refused(given, cause):
    with pytest.raises(SetupError, match=cause):
        selection(*given).validate()


@pytest.mark.parametrize(
    ("only", "options", "wanted", "unwanted"),
    [
        ("registration", "--then", "then", "sigkill"),
        ("registration", "--allocate", "allocate dra-prepare", "then"),
        ("allocate", "--allocate", "allocate", "device-paths dra-prepare"),
        ("registration", "-f", "registration", "lint pod"),
    ],
)
def test_only_cannot_leave_out_all_that_an_option_asks_for(only, options, wanted, unwanted):
    ids = {each.id for each in SUITE.checks if selection(only, "", options).wants(each)}
    assert ids >= set(wanted.split()) and ids.isdisjoint(unwanted.split())


@pytest.mark.slow
def test_then_and_allocate_run_in_spite_of_only():
    code, report = check("csi", "--only=registration", "--then=false")
    assert (code, rules_in(report, "error")) == (1, {"then-failed"})
    code, report = check("device --fault=Allocate=INTERNAL", "--only=registration", "--allocate")
    assert (code, rules_in(report, "error")) == (1, {"allocate-failed"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (DRIVER_ONLY, "--only=registration,refusal", "--only refusal asks for was not judged"),
        (
            "csi --fault=empty-node-id",
            "--skip=node-id-empty --then=false",
            "--then asks for was not",
        ),
    ],
)
def test_a_check_that_could_not_be_made_is_no_pass(arguments, options, cause):
    done = cli("check", "--settle=0", *options.split(), "--", *fake_command(arguments))
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_running_plugin_cannot_pass_a_check_that_needs_its_process(fake):
    done = cli("check", "--only=registration,sigkill", "--socket", fake("csi").socket)
    assert (done.returncode, "it needs the plugin's process" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_check_for_another_type_of_plugin_is_named():
    code, report = check("csi", "--only=registration,devices")
    assert (code, set(statuses(report))) == (0, {"registration"})
    assert report["notes"] == ["There is nothing for --only devices to judge in this plugin."]


@pytest.mark.slow
def test_the_default_is_1_34_and_every_later_release():
    code, report = check("csi --fault=failing-notify", "--only=registration")
    verdicts = {each["version"]: each["ok"] for each in report["releases"]}
    assert (code, verdicts) == (1, {"1.34": True, "1.35": True, "1.36": False, "1.37": False})
