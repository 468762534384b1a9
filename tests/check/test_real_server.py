"""The parts of `check --apiserver real` that need no server. tests/e2e has the others."""

import os
import subprocess
import sys

import pytest

from pluginwatcher.apiserver.throwaway.objects import Applied, RefusedObject, input_objects
from pluginwatcher.check.plan import ManifestFacts
from pluginwatcher.check.server_verdict import release_note, with_verdict_of_server
from pluginwatcher.lint import lint
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.versions import parse_releases, with_runtime_config
from pluginwatcher.sandbox.control_plane import dra_flags
from pluginwatcher.testing import check_plugin
from tests.manifests import DRA, edited, parsed

SECRET = "---\n{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {k: xy}}"
VERSION = "echo Kubernetes v1.34.3"
NEW_FIELD = edited(DRA, "      tolerations:", "      hostnameOverride: a\n      tolerations:")
IMAGE = "is invalid: [spec.template.spec.containers[0].image: Invalid value"


def judged(text, *refusals, versions="1.34", own=None, not_judged=()):
    """Each refusal is of the last object."""
    manifests, releases = parsed(text), parse_releases(versions)
    errors = tuple(each for each in lint(manifests, None, releases) if each.severity == "error")
    facts = ManifestFacts(findings=errors, not_judged=not_judged, csi_drivers=(), has_surge=False)
    last = input_objects(manifests, "default")[-1]
    applied = Applied([RefusedObject(last, *each) for each in refusals])
    on_own = lint(manifests, None, parse_releases(own)) if own else ()
    return with_verdict_of_server(facts, applied, f"v{own or '1.34'}.0", releases, on_own)


@pytest.mark.parametrize(
    ("refusals", "rule", "line"),
    [
        ([(IMAGE,)], "pod-invalid", "image:"),
        ([(IMAGE,), ("is invalid: spec.containers[0].image", True)], "pod-invalid", "image:"),
        ([("is invalid: spec.volumes[1].csi.driver: Required", True)], "pod-invalid", "plugins, h"),
        ([('pods "a" is forbidden: violates PodSecurity', True)], "pod-not-admitted", "template:"),
        ([("it is too large",)], "pod-invalid", "apiVersion"),
    ],
)
def test_a_refusal_is_one_finding_at_its_field(refusals, rule, line):
    [found] = judged(DRA, *refusals).findings
    assert (found.rule, found.subject, found.releases) == (rule, "DaemonSet/gpu-dra", ())
    assert line in DRA.splitlines()[found.line - 1] and refusals[0][0] in found.message


def test_a_secrets_value_is_not_quoted():
    [found] = judged(DRA + SECRET, ('is invalid: data[k]: Invalid value: "xy": no',)).findings
    assert (found.rule, found.message.endswith("Invalid value")) == ("object-invalid", True)


@pytest.mark.parametrize(("versions", "own", "count"), [("1.33+", None, 1), ("1.34+", "1.33", 0)])
def test_what_only_some_releases_refuse_is_left_to_lint(versions, own, count):
    facts = judged(NEW_FIELD, ("unknown field",), versions=versions, own=own)
    assert [each.releases for each in facts.findings] == [("1.33",)] * count
    assert [(e.subject, e.relevance) for e in facts.not_judged] == [("DaemonSet/gpu-dra", "apply")]


def test_what_lint_refuses_everywhere_is_not_repeated():
    facts = judged(NEW_FIELD, ("unknown field",), versions="1.33")
    assert (["kube-apiserver" in each.message for each in facts.findings], facts.not_judged) == (
        [False],
        (),
    )


def test_an_object_from_a_cluster_has_been_taken_already():
    text = edited(DRA, "  name: gpu-dra", "  name: gpu-dra\n  uid: a\n  resourceVersion: '1'")
    facts = judged(text, ("is invalid: spec.selector",))
    assert (facts.findings, len(facts.not_judged)) == ((), 1)


def test_the_server_judges_only_what_is_about_applying():
    policy, user = NotJudged("Policy/p", "", "", "apply"), NotJudged("Pod/a", "runAsUser", "")
    assert judged(DRA, not_judged=(policy, user)).not_judged == (user,)


def test_another_release_is_named():
    assert release_note("v1.34.3", parse_releases("1.34")) == ()
    [note] = release_note("v1.33.4", parse_releases("1.33-1.35"))
    assert "v1.33.4, and stands in for that of 1.34-1.35" in note


@pytest.mark.parametrize(
    ("version", "settings", "versions", "has_gate"),
    [
        ("v1.31.4", [], ["v1alpha3"], True),
        ("v1.33.4", [], ["v1beta2", "v1beta1"], True),
        ("v1.34.3", [], ["v1"], False),
        ("v1.34.3", ["resource.k8s.io/v1beta1=true"], ["v1", "v1beta1"], False),
    ],
)
def test_dra_is_on(version, settings, versions, has_gate):
    flags = dra_flags(version, [with_runtime_config(r, settings) for r in parse_releases("all")])
    assert flags["runtime-config"] == ",".join(f"resource.k8s.io/{v}=true" for v in versions)
    assert ("feature-gates" in flags) == has_gate


@pytest.mark.parametrize(
    ("scripts", "options", "message"),
    [
        ({"etcd": ""}, {}, "cannot find kube-apiserver in KUBEBUILDER_ASSETS.*setup-envtest"),
        ({}, {"kubeconfig": "k"}, "--apiserver and --kubeconfig"),
        ({}, {"only": "nonsense"}, "is unknown"),
        ({"etcd": "", "kube-apiserver": "echo hello"}, {}, "does not say its version: hello"),
        (
            {"etcd": "echo no space; exit 3", "kube-apiserver": VERSION},
            {},
            "etcd has exited with 3: no space",
        ),
        (
            {
                "etcd": "touch localhost:2379; sleep 100",
                "kube-apiserver": f"test $# = 1 && {VERSION} && exit; echo unknown flag; exit 1",
            },
            {},
            "kube-apiserver has exited with 1: unknown flag",
        ),
    ],
)
def test_why_there_is_no_server(scripts, options, message, tmp_path, monkeypatch):
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        os.chmod(tmp_path / name, 0o755)
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(SetupError, match=message):
        check_plugin(["true"], apiserver="real", **options)


@pytest.mark.slow
def test_it_needs_the_extra():
    code = "import sys; sys.modules['httpcore2'] = None; from pluginwatcher.cli import main; main()"
    words = [sys.executable, "-c", code, "check", "--apiserver=real", "--", "true"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "pluginwatcher[node]" in done.stderr) == (2, True)
