"""Pod Security, priority classes and service accounts, as far as the input shows them."""

import pytest

from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents
from pluginwatcher.manifest.reading import contents_of
from pluginwatcher.model.release import DEFAULT
from tests.lint.admissions import ADMISSIONS, CONTROLLER, PLUGIN, in_namespace, with_line
from tests.manifests import DEVICE, edited


def found(*files, namespace=None):
    documents = (d for n, text in enumerate(files) for d in parse_documents(text, f"{n}.yaml"))
    return lint(Manifests.joining([contents_of(documents, namespace)]), releases=[DEFAULT])


@pytest.mark.parametrize(("text", "words"), ADMISSIONS.values(), ids=ADMISSIONS)
def test_admission(text, words):
    findings = [(each.rule, words in each.message) for each in found(text)]
    assert findings == [("pod-not-admitted", True)] * bool(words)


def test_pod_security_is_that_of_the_namespace_that_the_pod_gets():
    text = in_namespace(DEVICE, enforce="baseline")
    assert found(text, namespace="other") == []
    [refusal] = found(text, namespace="storage")
    assert (refusal.line, refusal.fix) == (
        17,
        "Label the Namespace pod-security.kubernetes.io/enforce: privileged.",
    )


def test_a_misspelt_system_class_gets_the_nearest():
    [refusal] = found(edited(DEVICE, *with_line("priorityClassName: system-node-critcal")))
    assert refusal.fix == "Write priorityClassName: system-node-critical."
    assert found(edited(DEVICE, *with_line("priorityClassName: our-own"))) == []


@pytest.mark.parametrize(
    ("namespace", "label", "is_refused"),
    [("storage", "true", False), ("storage", "false", True), ("another", "false", False)],
)
def test_admin_access_needs_the_label_of_the_claims_namespace(namespace, label, is_refused):
    text = f"""{DEVICE}---
apiVersion: v1
kind: Namespace
metadata: {{name: storage, labels: {{resource.kubernetes.io/admin-access: "{label}"}}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata: {{name: a, namespace: {namespace}}}
spec: {{devices: {{requests: [{{name: a, exactly: {{deviceClassName: a, adminAccess: true}}}}]}}}}
"""
    assert [each.rule for each in found(text)] == ["object-invalid"] * is_refused


def account(name, namespace=""):
    metadata = f"{{name: {name}, namespace: '{namespace}'}}"
    return f"---\n{{apiVersion: v1, kind: ServiceAccount, metadata: {metadata}}}\n"


def using(name, workload=PLUGIN):
    return "---\n" + edited(workload, *with_line(f"serviceAccountName: {name}"))


OTHER_INSTALLATION = using("b", CONTROLLER) + account("b")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ([using("a")], None),
        ([using("a") + account("a")], None),
        ([using("a"), account("a", "storage")], None),
        ([using("a", DEVICE) + account("a", "storage")], None),
        ([using("default") + account("a")], None),
        ([PLUGIN + account("a")], None),
        ([using("a"), OTHER_INSTALLATION], None),
        ([using("a") + OTHER_INSTALLATION], "a, but the input makes b instead"),
        ([using("a"), account("node"), OTHER_INSTALLATION], "a, but the input makes node instead"),
        (
            [using("a") + account("a", "other")],
            "namespace storage, but the input makes it in other",
        ),
    ],
)
def test_a_missing_account(files, words):
    findings = [(each.rule, each.severity, words in each.message) for each in found(*files)]
    assert findings == [("service-account-missing", "warning", True)] * bool(words)
