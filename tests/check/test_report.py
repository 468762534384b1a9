"""The stages, the last line and the joining of findings, from outcomes alone."""

from dataclasses import asdict, replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pluginwatcher.check.conclusion import conclusion
from pluginwatcher.check.crashes import because_of, exit_finding
from pluginwatcher.check.first_run import FirstRun
from pluginwatcher.check.outcome import DenialFinding, Outcome
from pluginwatcher.check.plan import SERVING_OPTIONS
from pluginwatcher.check.report import Report
from pluginwatcher.check.selection import Selection
from pluginwatcher.check.suite import SUITE
from pluginwatcher.check.verdict import verdict_of
from pluginwatcher.lint import RULE_IDS
from pluginwatcher.model.not_judged import ATTACHING, NotJudged
from pluginwatcher.model.plugin import CSI, DEVICE
from pluginwatcher.model.release import RELEASES
from pluginwatcher.model.rules import RULES, finding
from tests.check.observations import ended, plan, plugin, seen

MANIFEST = {"given": "manifest", "options": frozenset({"-f"}), "implied_options": SERVING_OPTIONS}
ALLOCATE = {"options": frozenset({"--allocate"})}
CANNOT = "cannot"


def verdict(made, found, type_=CSI, version="1.34", error=""):
    """`found` has, for a check's id, its finding, rule or gap, or CANNOT. The others pass."""
    plugins, selection, outcomes = [plugin(type_)] if type_ else [], Selection.of(made, SUITE), []
    for check in (each for each in SUITE.checks if each.applies_to(made, plugins)):
        result = found.get(check.id)
        if result == CANNOT:
            outcome = check.outcome(skip="impossible", reason="we cannot")
        elif isinstance(result, NotJudged):
            outcome = check.outcome(not_judged=(result,))
        elif result:
            result = finding(result, "a", "b") if isinstance(result, str) else result
            outcome = check.outcome(findings=(result,))
        else:
            outcome = check.outcome(skip=None if plugins else "not reached")
        is_essential = not plugins and check in SUITE.on_start
        outcomes += [] if error else [selection.apply(check, outcome, is_essential=is_essential)]
    return verdict_of(made, RELEASES[version], FirstRun(registered=tuple(plugins)), outcomes, error)


def report_of(made, *verdicts, error=""):
    ids = tuple(dict.fromkeys(each.id for each in SUITE.checks))
    unapplied = made.subject.manifest.not_judged if made.subject.manifest else ()
    return Report(verdicts, ids, made.strict, made.node, error=error, unapplied=unapplied)


# The plan, what was found, the type of the plugin that works, the five stages, and the last line.
CASES = {
    "a command": (
        {},
        {},
        CSI,
        "skipped passed passed passed skipped",
        "It would register; serving a pod was not judged: --mount was not given.",
    ),
    "a manifest": (
        MANIFEST,
        {},
        DEVICE,
        "passed passed passed passed passed",
        "It would serve a pod.",
    ),
    "a manifest with no backend": (
        MANIFEST,
        {"volume-publish": CANNOT},
        CSI,
        "passed passed passed passed not-judged",
        "It would register; serving a pod was not judged: volume-publish: we cannot.",
    ),
    "a manifest with no attacher": (
        MANIFEST,
        {"csi-node": NotJudged("a", ATTACHING, "why")},
        CSI,
        "passed passed passed passed passed",
        "It would serve a pod, if the cluster has an attacher for it.",
    ),
    "a manifest on a real server": (
        MANIFEST | {"kubeconfig": Path("k"), "implied_options": frozenset()},
        {},
        CSI,
        "passed passed passed passed skipped",
        "It would register;",
    ),
    "a running plugin": (
        {"given": "socket"},
        {"kubelet-restart": CANNOT},
        CSI,
        "skipped skipped passed not-judged skipped",
        "It would register; serving a pod was not judged: --mount was not given; recovering was",
    ),
    "devices": (
        ALLOCATE,
        {},
        DEVICE,
        "skipped passed passed passed passed",
        "It would serve a pod.",
    ),
    "devices, but not every restart": (
        ALLOCATE | {"skip": ("sigkill",)},
        {},
        DEVICE,
        "skipped passed passed skipped passed",
        "It would serve a pod; recovering was not judged: --only or --skip leaves out sigkill.",
    ),
    "--allocate for a CSI driver": (
        ALLOCATE,
        {},
        CSI,
        "skipped passed passed passed not-judged",
        "It would register;",
    ),
    "a waived error": (
        ALLOCATE | {"skip": ("device-path-missing",)},
        {"device-paths": "device-path-missing"},
        DEVICE,
        "skipped passed passed passed skipped",
        "It would register; serving a pod was not judged: it fails with device-path-missing,",
    ),
    "a waived refusal": (
        {"skip": ("node-id-empty",)},
        {"registration": "node-id-empty"},
        None,
        "skipped passed skipped skipped skipped",
        "It started; registering was not judged: it fails with node-id-empty,",
    ),
    "an invalid pod": (
        MANIFEST,
        {"lint": "pod-invalid"},
        None,
        "failed skipped skipped skipped skipped",
        "It would not work on kubelet 1.34: the cluster would refuse it.",
    ),
    "an exit": (
        {},
        {"socket": "command-exited"},
        None,
        "skipped failed skipped skipped skipped",
        "It did not start, or did not stay up, on kubelet 1.34.",
    ),
    "a refusal": (
        {},
        {"registration": "node-id-empty"},
        None,
        "skipped passed failed skipped skipped",
        "It would not work on kubelet 1.34: it does not register.",
    ),
    "a mistake that only lint sees": (
        MANIFEST,
        {"lint": "wrong-root"},
        CSI,
        "passed passed failed skipped skipped",
        "It would not work",
    ),
    "lost": (
        {},
        {"sigkill": "lost-after-restart"},
        CSI,
        "skipped passed passed failed skipped",
        "It would not work on kubelet 1.34: it registers, but does not recover.",
    ),
    "no devices for a pod": (
        ALLOCATE,
        {"allocate": "allocate-failed"},
        DEVICE,
        "skipped passed passed passed failed",
        "It would not work on kubelet 1.34: it registers, but cannot serve a pod.",
    ),
    "--until register": (
        {"until": "register"},
        {},
        CSI,
        "skipped passed passed skipped skipped",
        "It would register; serving a pod was not judged: --until register stops before it.",
    ),
    "--until apply": (
        MANIFEST | {"until": "apply"},
        {},
        None,
        "passed skipped skipped skipped skipped",
        "The cluster would take it; registering was not judged: --until apply stops before it.",
    ),
    "--then": (
        {"options": frozenset({"--then"})},
        {"then": "then-failed"},
        CSI,
        "skipped passed passed passed skipped",
        "It would register; serving a pod was not judged: --mount was not given. But the command",
    ),
    "--strict": (
        {"strict": True},
        {"sigterm": "sigterm-ignored"},
        CSI,
        "skipped passed passed passed skipped",
        "It would register; serving a pod was not judged: --mount was not given. But it has warn",
    ),
}


@pytest.mark.parametrize(
    ("settings", "found", "type_", "stages", "line"), CASES.values(), ids=CASES
)
def test_how_far_it_got(settings, found, type_, stages, line):
    report = report_of(made := plan(**settings), verdict(made, found, type_))
    assert " ".join(each.status for each in report.stages) == stages
    assert conclusion(report).startswith(line)
    assert all(each.reason for each in report.stages if each.status != "passed")
    properties = ElementTree.fromstring(report.to_junit()).iter("property")
    values = {each.get("name"): each.get("value") for each in properties}
    assert [values[f"stage.{each.id}"] for each in report.stages] == stages.split()


def test_a_pass_names_the_checks_that_it_does_not_cover():
    report = report_of(made := plan(), verdict(made, {"upgrade": CANNOT})).to_json()
    assert report["stages"][3] == {"id": "recover", "status": "passed", "reason": "without upgrade"}
    assert report["not_judged"] == [
        {"subject": "a.example.com", "field": "upgrade", "reason": "we cannot"}
    ]


def with_unapplied(*relevances, **settings):
    unapplied = tuple(NotJudged(f"Kind/{each}", "", "why", each) for each in relevances)
    facts = replace(plan("manifest").subject.manifest, not_judged=unapplied)
    return plan(subject={"manifest": facts}, **MANIFEST | settings)


def test_the_last_line_says_if_requests_were_served_that_a_cluster_might_deny():
    report = report_of(made := plan(**MANIFEST), verdict(made, {}))
    gaps = tuple(NotJudged("a", field, "why") for field in ("rights", "apiVersion"))
    assert conclusion(replace(report, unapplied=gaps)) == (
        f"{conclusion(report)} Its rights and API versions were not judged."
    )


def test_the_reason_of_apply_names_only_one_object():
    made = with_unapplied("apply")
    gap = replace(made.subject.manifest.not_judged[0], subject="Kind/a, Kind/b")
    made = plan(subject={"manifest": replace(made.subject.manifest, not_judged=(gap,))}, **MANIFEST)
    assert report_of(made, verdict(made, {})).stages[0].reason.endswith("cover Kind/a and others")


def test_apply_does_not_pass_if_only_a_real_server_could_tell():
    report = report_of(made := with_unapplied("always", "apply"), verdict(made, {}))
    assert (report.stages[0].status, report.exit_code) == ("not-judged", 0)
    assert conclusion(report).endswith(
        "; applying it was not judged: no mistake was found, but that does not cover Kind/apply."
    )
    report = report_of(made := with_unapplied("apply", until="apply"), verdict(made, {}, None))
    assert conclusion(report).startswith(
        "No mistake was found, but that does not cover Kind/apply;"
    )


@pytest.mark.parametrize(
    ("settings", "found", "named"),
    [
        ({"until": "recover"}, {}, "always"),
        ({"until": "recover"}, {"sigkill": "lost-after-restart"}, "always failure"),
        ({}, {"lint": "pod-invalid"}, "always"),
        ({}, {}, "always serve"),
    ],
)
def test_a_part_of_the_input_is_named_when_it_bears_on_the_verdict(settings, found, named):
    made = with_unapplied("always", "failure", "serve", **settings)
    report = report_of(made, verdict(made, found, DEVICE))
    assert " ".join(each.subject.removeprefix("Kind/") for each in report.not_judged) == named
    assert b"Kind/always" in report.to_junit()


@pytest.mark.parametrize(("has_served", "code"), [(False, 1), (True, 0)])
def test_a_denied_informer_is_no_error_once_a_pod_has_got_a_volume(has_served, code):
    feared = asdict(finding("api-request-denied", "a", "b", "error"))
    denied = Outcome(
        id="a", findings=(DenialFinding(**feared, request="", cause="", stage="serve"),)
    )
    outcomes = [denied, Outcome(id="b", stage="serve", has_served_volume=has_served)]
    first, made = FirstRun(registered=(plugin(CSI),)), plan(**MANIFEST)
    assert (
        report_of(made, verdict_of(made, RELEASES["1.34"], first, outcomes, "")).exit_code == code
    )


def test_a_run_that_ends_early_claims_nothing():
    report = report_of(made := plan(), verdict(made, {}, None, error="no"), error="no")
    assert [each.status for each in report.stages] == ["skipped", *["not-judged"] * 4]
    assert (report.exit_code, report.to_json()["releases"][0]["ok"]) == (2, False)
    assert ElementTree.fromstring(report.to_junit()).get("errors") == "1"


def test_the_last_line_names_the_releases():
    made = plan()
    failing = verdict(made, {"registration": "node-id-empty"}, None, "1.36")
    assert conclusion(report_of(made, verdict(made, {}, version="1.35"), failing)) == (
        "It would not work on kubelet 1.36: it does not register. It would register on 1.35."
    )


def test_one_crash_is_one_finding_whichever_checks_and_releases_it_fails():
    def caused(rule, words="panic: in use"):
        return because_of(finding(rule, "a", "b"), exit_finding(seen(), ended(1, words=words)))

    found = {
        "kubelet-restart": caused("plugin-crashed"),
        "restart": caused("lost-after-restart"),
        "sigkill": replace(caused("lost-after-restart"), message="other words"),
        "plugin-first": caused("needs-kubelet-first", "panic: no kubelet"),
    }
    made = plan()
    report = report_of(made, verdict(made, found), verdict(made, found, version="1.35")).to_json()
    assert [(f["rule"], f["checks"], f["releases"]) for f in report["findings"]] == [
        ("lost-after-restart", ["kubelet-restart", "restart", "sigkill"], ["1.34", "1.35"]),
        ("needs-kubelet-first", ["plugin-first"], ["1.34", "1.35"]),
    ]


def test_each_error_of_lint_says_which_stage_it_fails():
    errors = (RULES[id_] for id_ in RULE_IDS if RULES[id_].severity == "error")
    assert [rule.id for rule in errors if not rule.stage] == []


def test_releases_that_fail_in_different_stages_are_named_apart():
    made = plan()
    lost = verdict(made, {"sigkill": "lost-after-restart"})
    refused = verdict(made, {"registration": "node-id-empty"}, None, "1.36")
    assert conclusion(report_of(made, lost, refused)) == (
        "It would not work on kubelet 1.34: it registers, but does not recover. "
        "It would not work on kubelet 1.36: it does not register."
    )


@pytest.mark.parametrize(
    ("settings", "check", "rule"),
    [
        ({}, "socket-deleted", "socket-not-recreated"),
        ({"only": ("plugin-crashed",)}, "sigkill", "lost-after-restart"),
        ({"skip": ("lost-after-restart",)}, "restart", "lost-after-restart"),
    ],
)
def test_a_crash_outlasts_a_finding_that_is_only_an_info_or_is_left_out(settings, check, rule):
    found = because_of(finding(rule, "a", "b"), exit_finding(seen(ended(1)), ended(1)))
    report = report_of(made := plan(**settings), verdict(made, {check: found}))
    assert [each.rule for each in report.findings] == ["plugin-crashed"]


def test_one_crash_with_a_random_name_in_its_last_words_is_one_finding():
    def on(version, name):
        cause = exit_finding(seen(), ended(1, words=f"cannot bind {name}"))
        found = because_of(finding("lost-after-restart", "a", name), cause)
        return verdict(plan(), {"sigkill": found}, version=version)

    [found] = report_of(plan(), on("1.34", "abc"), on("1.35", "def")).to_json()["findings"]
    assert found["releases"] == ["1.34", "1.35"]
