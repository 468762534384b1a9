"""Every field and kind is applied, or cannot matter, or is named in the report."""

import pytest

from pluginwatcher.lint.coverage import not_judged
from pluginwatcher.lint.coverage.fields import FIELDS
from pluginwatcher.lint.coverage.kinds import KINDS
from pluginwatcher.lint.coverage.rows import Applied
from pluginwatcher.manifest.schema import built_in_kinds, is_structure, properties
from pluginwatcher.manifest.workloads import KINDS as WORKLOADS
from pluginwatcher.report.not_judged import in_brief
from tests.manifests import CSI, DEVICE, DRA, edited, parsed


def test_every_field_of_every_release_has_a_row_and_every_row_a_field():
    ahead = {k.type for k in built_in_kinds().values() if k.kind in (*WORKLOADS, "CSIDriver")}
    reached = {}
    while ahead:
        name = (structure := ahead.pop()).rpartition(".")[2]
        assert reached.setdefault(name, structure) == structure, "two structures share a name"
        rows, fields = FIELDS.get(name, {}), properties(structure)
        assert rows.keys() == fields.keys(), structure
        inner = (fields[n].type.lstrip("[]{}") for n in rows if isinstance(rows[n], Applied))
        ahead |= set(filter(is_structure, inner)) - set(reached.values())
    assert reached.keys() == FIELDS.keys()


def test_every_kind_of_every_release_has_a_row_and_every_row_a_kind():
    assert KINDS.keys() == {each.kind for each in built_in_kinds().values()}


def listed(text, *relevances):
    manifests = parsed(text)
    entries = not_judged(manifests.choose(), manifests)
    return [
        each for each in entries if each.relevance in (relevances or ("always", "apply", "start"))
    ]


def in_pod(line):
    return edited(DEVICE, "      containers:", f"      {line}\n      containers:")


def in_container(line):
    return edited(DEVICE, "          volumeMounts:", f"          {line}\n          volumeMounts:")


def beside(api_version, kind, rest="", name="a"):
    return f"---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {rest}}}\n"


def required_affinity(requirement):
    terms = f"{{nodeSelectorTerms: [{{matchExpressions: [{requirement}]}}]}}"
    return in_pod(f"affinity: {{nodeAffinity: {{{REQUIRED}: {terms}}}}}")


def device_class(expression):
    spec = f'spec: {{selectors: [{{cel: {{expression: "{expression}"}}}}]}}'
    return DRA + beside("resource.k8s.io/v1", "DeviceClass", spec)


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RBAC = "rbac.authorization.k8s.io/v1"
PLAIN = {
    "CSI": CSI,
    "a device plugin": DEVICE,
    "DRA": device_class("device.driver == 'gpu.example.com'"),
    "an account": DEVICE + beside("v1", "ServiceAccount") + beside(RBAC, "ClusterRole"),
    "a volume": CSI + beside("storage.k8s.io/v1", "StorageClass", "provisioner: a.example.com"),
    "a user": in_pod("securityContext: {runAsUser: 1000, fsGroup: 9, runAsNonRoot: true}"),
    "what a chart leaves empty": in_container("resources: {}\n          readinessProbe: null"),
    "a memory limit": in_container("resources: {limits: {memory: 10Mi}}"),
    "small requests": in_container("resources: {requests: {cpu: 10m, memory: 40Mi}}"),
    "a label that no node needs": required_affinity("{key: a, operator: NotIn, values: [b]}"),
    "defaults": in_pod("dnsPolicy: ClusterFirst\n      schedulerName: default-scheduler"),
}


@pytest.mark.parametrize("text", PLAIN.values(), ids=PLAIN)
def test_a_plain_manifest_lists_nothing(text):
    assert listed(text) == []


@pytest.mark.parametrize(
    ("text", "field"),
    [
        (in_pod("securityContext: {sysctls: [{name: a.b, value: c}]}"), "securityContext.sysctls"),
        (in_pod("hostUsers: false"), "hostUsers"),
        (in_pod("runtimeClassName: nvidia"), "runtimeClassName"),
        (in_pod("nodeSelector: {gpu: present}"), "nodeSelector"),
        (required_affinity("{key: a, operator: Exists}"), f"affinity.nodeAffinity.{REQUIRED}"),
        (
            in_container("resources: {limits: {memory: 10Mi, cpu: 1}}"),
            "containers[0].resources.limits",
        ),
        (in_container("resources: {requests: {memory: 64Gi}}"), "containers[0].resources.requests"),
        (in_container("imagePullPolicy: Never"), "containers[0].imagePullPolicy"),
        (
            in_container("securityContext: {seccompProfile: {type: RuntimeDefault}}"),
            "containers[0].securityContext.seccompProfile",
        ),
        (DEVICE + "        - {name: b, nfs: {server: a, path: /}}\n", "volumes[1].nfs"),
    ],
)
def test_a_field_that_is_not_applied_is_named(text, field):
    named = [(each.subject, each.field) for each in listed(text)]
    assert named == [("DaemonSet/widgets", f"spec.template.spec.{field}")]


def test_the_fields_of_a_csidriver_are_named_too():
    [entry] = listed(CSI + "spec: {attachRequired: false, seLinuxMount: true}\n", "serve")
    assert (entry.subject, entry.field) == ("CSIDriver/disk.example.com", "spec.seLinuxMount")


@pytest.mark.parametrize(
    ("api_version", "kind", "relevance"),
    [
        ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "apply"),
        ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "apply"),
        ("example.com/v1", "Widget", "apply"),
        ("v1", "ResourceQuota", "apply"),
        ("flowcontrol.apiserver.k8s.io/v1", "FlowSchema", "apply"),
        ("networking.k8s.io/v1", "NetworkPolicy", "always"),
        ("v1", "Pod", "always"),
        ("v1", "Service", "failure"),
    ],
)
def test_an_object_that_is_not_applied_is_named(api_version, kind, relevance):
    [entry] = listed(DEVICE + beside(api_version, kind), relevance)
    assert (entry.subject, entry.field) == (f"{kind}/a", "")


def test_a_selector_that_might_not_compile_is_named():
    [entry] = listed(device_class("device.driver == 'a' &&"))
    assert (entry.subject, entry.relevance) == ("DeviceClass/a", "apply")


def test_the_list_is_brief():
    text = edited(
        CSI, "          args:", "          resources: {limits: {cpu: 1}}\n          args:"
    )
    text += "".join(beside("example.com/v1", "Widget", name=f"w{n}") for n in range(100))
    limits, widgets = in_brief(listed(text))
    assert limits == "resources.limits: only a memory limit is applied"
    assert widgets.startswith("Widget/w0, ")
    assert " and 95 more: " in widgets


def test_a_kind_cannot_start_a_line_as_a_workflow_command():
    [line] = in_brief(listed(CSI + beside("example.com/v1", "'::error::x'", name="a")))
    assert line.startswith('"::error::x/a": ')
