"""What no API server decodes is one finding, with its line and the value to write."""

# ruff: noqa: E501 (each case of the tables is one line)

import pytest

from pluginwatcher.lint import can_build, choose, concerning, lint
from pluginwatcher.lint.refusals import MAX_REFUSALS
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.versions import parse_releases, with_runtime_config
from tests.manifests import DEVICE, RELEASES, edited, parsed

IMAGE = "image: example.com/widget-device-plugin:1.0"
SECOND = edited(DEVICE, "widgets", "gadgets")


def in_container(line):
    return edited(DEVICE, IMAGE, f"{IMAGE}\n          {line}")


def in_pod(line):
    return edited(DEVICE, "      tolerations:", f"      {line}\n      tolerations:")


def beside(api_version, kind, more=""):
    return f"{DEVICE}---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: a}}\n{more}\n"


def linted(text, versions="1.34+"):
    return lint(parsed(text), None, parse_releases(versions))


# A manifest, a text on its one finding's line, and a text in the message or the fix.
# fmt: off
WORKLOADS = {
    "a kind's case": (edited(DEVICE, "DaemonSet", "Daemonset"), "kind:", "Write kind: DaemonSet."),
    "a misspelt kind": (edited(DEVICE, "DaemonSet", "DeamonSet"), "kind:", "Write kind: DaemonSet."),
    "a resource's name": (edited(DEVICE, "DaemonSet", "daemonsets"), "kind:", "Write kind: DaemonSet."),
    "a short name": (edited(DEVICE, "DaemonSet", "ds"), "kind:", "Write kind: DaemonSet."),
    "a kind that is a list": (edited(DEVICE, "DaemonSet", "[DaemonSet]"), "kind:", "Write kind: DaemonSet."),
    "no kind": (edited(DEVICE, "kind:", "Kind:"), "apiVersion", "kind is missing Write kind: DaemonSet."),
    "no version": (edited(DEVICE, "apiVersion:", "apiversion:"), "apiversion", "Write apiVersion: apps/v1."),
    **{
        version: (edited(DEVICE, "apps/v1", version), version, "Write apiVersion: apps/v1.")
        for version in ("app/v1", "apps.k8s.io/v1", "apps/v2", "v1", "apps", "Apps/V1", "extensions/v1beta1")
    },
    "both": (edited(DEVICE, "apps/v1", "v1", "DaemonSet", "daemonset"), "kind:", "kind: DaemonSet and apiVersion: apps/v1"),
    "a field's case": (edited(DEVICE, "volumeMounts", "volumemounts"), "volumemounts", "Write volumeMounts."),
    "the volumes are misspelt": (edited(DEVICE, "volumes:", "volume:"), "volume:", "Write volumes."),
    "the spec is misspelt": (edited(DEVICE, "\nspec:", "\nSpec:"), "Spec:", "Write spec."),
    "a field twice": (in_container("Image: a"), "Image", "Merge it into image"),
    "a child's field": (in_container("privileged: true"), "privileged", "into spec.template.spec.containers[0].securityContext."),
    "a parent's field": (in_container("hostNetwork: true"), "hostNetwork", "Move it into spec.template.spec."),
    "a sibling's field": (in_pod("securityContext: {privileged: true}"), "privileged", "containers[*].securityContext."),
    "a mount's field": (edited(DEVICE, "{path:", "{readOnly: true, path:"), "readOnly", "containers[*].volumeMounts[*]."),
    "the workload's field": (in_pod("updateStrategy: {type: OnDelete}"), "updateStrategy", "Move it into spec."),
    "a Secret's name": (edited(DEVICE, "      volumes:", "      volumes:\n        - {name: s, secret: {name: a}}"), "secret", "Write secretName."),
    "a flat selector": (edited(DEVICE, "selector:", "selector: {app: widgets}  #"), "selector", "into matchLabels"),
    "a label's path": (in_container("env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.labels.app}}}]"), "env", "metadata.labels['app']"),
    "an outdented template": (beside("apps/v1", "Deployment", "spec: {}\ntemplate: {spec: {}}"), "template", "Move it into spec."),
    "no such field": (in_container("lifecycle: {zzz: 1}"), "zzz", "The fields here are postStart, preStop"),
    "a quoted boolean": (in_container('securityContext: {privileged: "true"}'), "privileged", "Write true, without quotes."),
    "a quoted number": (in_container('ports: [{containerPort: "80"}]'), "ports", "Write 80, without quotes."),
    "a duration": (in_pod("terminationGracePeriodSeconds: 30s"), "30s", "Write 30."),
    "a number for a string": (in_container("env: [{name: A, value: 5}]"), "env", 'Put it in quotes: "5".'),
    "a word for a boolean": (in_pod("nodeSelector: {gpu: yes}"), "gpu", 'Put it in quotes: "yes".'),
    "a name that is a number": (edited(DEVICE, "name: widgets", "name: 5"), "name: 5", 'metadata.name should be a string'),
    "over 32 bits": (in_container("ports: [{containerPort: 2147483648}]"), "ports", "32 bits"),
    "a fraction": (in_pod("priority: 1.5"), "priority", "a whole number"),
    "a surge that is a list": (edited(DEVICE, "  template:", "  updateStrategy: {rollingUpdate: {maxSurge: [1]}}\n  template:"), "maxSurge", "not a list"),
    "a unit": (in_container("resources: {limits: {memory: 100MB}}"), "100MB", "Write 100Mi."),
    "a word for a quantity": (in_container("resources: {limits: {cpu: 2 cores}}"), "cores", "Write 2."),
    "a string for a list": (in_container("args: --v=5"), "args", "Make it a list"),
    "a list for a mapping": (in_pod("nodeSelector:\n        - a: b"), "nodeSelector", "Make it a mapping"),
    "a time": (edited(DEVICE, "name: widgets", "name: widgets\n  creationTimestamp: 2025-01-31"), "2025", "a time such as"),
    "a Windows pod": (f"{DEVICE}---\n" + edited(in_pod("os: {name: windows}\n      hostIpc: true"), "widgets", "win"), "hostIpc", "Write hostIPC."),
    "a custom workload's pod": (edited(in_container("args: [5]"), "apps/v1", "apps.kruise.io/v1alpha1"), "args", "in quotes"),
}
OBJECTS = {
    "a kind's case": (beside("storage.k8s.io/v1", "CsiDriver"), "CsiDriver", "Write kind: CSIDriver."),
    "a plural": (beside("v1", "secrets"), "secrets", "Write kind: Secret."),
    "a removed version": (beside("storage.k8s.io/v1beta1", "CSIDriver"), "v1beta1", "Write apiVersion: storage.k8s.io/v1."),
    "a removed kind": (beside("policy/v1beta1", "PodSecurityPolicy"), "PodSec", "Pod Security label"),
    "no such kind": (beside("v1", "Gizmo"), "Gizmo", "v1 does not have"),
    "no kind": (beside("example.com/v1", ""), "kind:", "kind is missing"),
    **{
        group: (beside(f"{group}/v1", "ClusterRole"), group, "Write apiVersion: rbac.authorization.k8s.io/v1.")
        for group in ("rbac", "rbac.k8s.io", "rbac.authorization", "rbac.authorisation.k8s.io", "authorization.k8s.io")
    },
    "a kind and its group": (beside("storage/v1", "CSIDrivr"), "CSIDrivr", "kind: CSIDriver and apiVersion: storage.k8s.io/v1"),
    "a group that is no domain": (beside("gizmos/v1", "Gizmo"), "Gizmo", "gizmos/v1 does not have"),
    "a stray separator": (beside("v1", "Namespace", "---\nspec: {finalizers: []}"), "finalizers", "remove the ---"),
    "stray subjects": (beside("v1", "Namespace", "---\nsubjects: []"), "subjects", "remove the ---"),
    "a stray item": (beside("v1", "Namespace", "---\n- an item"), "an item", "remove the ---"),
    "keys in capitals": (f"{DEVICE}---\n{{ApiVersion: v1, Kind: Namespace}}", "Kind:", "kind is missing"),
    "rules under a spec": (beside("rbac.authorization.k8s.io/v1", "Role", "spec: {rules: []}"), "rules", "Move rules out of it"),
    "a quoted port": (beside("v1", "Service", "spec: {ports: [{port: 1, targetPort: '80'}]}"), "targetPort", "80 without quotes"),
    "a custom resource's name": (f"{DEVICE}---\n{{apiVersion: a.io/v1, kind: A, name: a}}", "kind: A", "metadata.name is missing"),
    "a role's namespace": (beside("rbac.authorization.k8s.io/v1", "RoleBinding", "roleRef: {kind: Role, name: a, namespace: b}"), "roleRef", "Remove it."),
    "not base64": (beside("v1", "ConfigMap", "binaryData: {a: aGk}"), "aGk", "Encode it in base64, or move it to data."),
    "a top field": (beside("v1", "ServiceAccount", "namespace: b"), "namespace", "Move it into metadata."),
    "a custom resource's label": (edited(beside("example.com/v1", "A"), "{name: a}", "{name: a, labels: {b: 1}}"), "b: 1", "in quotes"),
}
# fmt: on


@pytest.mark.parametrize(
    ("rule", "text", "on_line", "said"),
    [
        pytest.param(rule, *case, id=f"{rule}: {name}")
        for rule, table in (("pod-invalid", WORKLOADS), ("object-invalid", OBJECTS))
        for name, case in table.items()
    ],
)
def test_a_mistake_is_one_finding(rule, text, on_line, said):
    [found] = linted(text)
    assert (found.rule, found.releases) == (rule, tuple(each.version for each in RELEASES))
    assert on_line in text.splitlines()[found.line - 1]
    assert said in f"{found.message} {found.fix}"


@pytest.mark.parametrize(
    "other",
    [
        "{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}",
        "{apiVersion: example.com/v1, kind: Daemonset, metadata: {name: a}, spec: 5}",
        "{apiVersion: iam.example.com/v1, kind: RoleBinding, metadata: {name: a}, subjects: 5}",
        "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: a}}",
        "{apiVersion: migration.k8s.io/v1alpha1, kind: StorageVersionMigration, metadata: {name: a}}",
        "{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: a}}",
        "{apiVersion: v1, kind: Node, metadata: {name: a, creationTimestamp: null}, status: {}}",
        "{apiVersion: v1, kind: ServiceAccountList, items: [{metadata: {name: default}}]}",
        "{apiVersion: apps/v1, kind: DaemonSetList, metadata: {}}",
    ],
)
def test_what_is_not_refused(other):
    assert linted(f"{DEVICE}---\n{other}\n") == []


@pytest.mark.parametrize(
    "other",
    [
        "{kind: daemonset, replicas: 1}",
        "{apiVersion: v2, name: chart}",
        "{apiVersion: v1, kind: Config, clusters: []}",
    ],
)
def test_what_is_no_object_is_refused_only_after_one(other):
    assert linted(f"{other}\n---\n{DEVICE}") == []
    assert [each.field for each in linted(f"{DEVICE}---\n{other}\n")] == ["kind"]


def test_a_newer_field_is_refused_by_the_older_releases():
    text = in_pod("hostnameOverride: a")
    [found] = linted(text, "all")
    assert found.releases == ("1.31", "1.32", "1.33")
    assert found.message.startswith("on 1.31-1.33, spec.template.spec.hostnameOverride is")
    assert "1.34-" in found.fix
    assert linted(text, "1.34") == []


def test_a_version_that_a_release_lacks_or_has_off_names_both_ways_out():
    [lacking] = linted(beside("resource.k8s.io/v1", "DeviceClass"), "1.32,1.34")
    assert lacking.releases == ("1.32",)
    assert "resource.k8s.io/v1beta1, or use a release that has it (1.34-" in lacking.fix
    [off] = linted(
        beside("storage.k8s.io/v1beta1", "VolumeAttributesClass", "driverName: a"), "1.34"
    )
    assert "storage.k8s.io/v1, or" in off.fix
    assert "--runtime-config=storage.k8s.io/v1beta1=true" in off.fix


def test_any_version_can_be_turned_on():
    text = beside(
        "storage.k8s.io/v1beta1", "VolumeAttributesClass", "driverName: a\nparameters: {a: b}"
    )
    [release] = parse_releases("1.33")
    assert [each.rule for each in lint(parsed(text), None, [release])] == ["object-invalid"]
    assert (
        lint(parsed(text), None, [with_runtime_config(release, "storage.k8s.io/v1beta1=true")])
        == []
    )


def test_objects_that_a_server_has_taken_are_not_refused():
    assert lint(parsed(in_pod("fieldOfTomorrow: true"))) == []


def test_a_workload_that_does_not_decode_leaves_the_others_linted():
    read_only = ("sockets, mountPath", "sockets, readOnly: true, mountPath")
    text = edited(f"{in_container('args: [5]')}---\n{SECOND}", *read_only)
    manifests = parsed(text)
    findings = lint(manifests, None, RELEASES)
    assert [(each.rule, each.subject) for each in findings] == [
        ("pod-invalid", "DaemonSet/widgets"),
        ("socket-read-only", "DaemonSet/gadgets"),
    ]
    assert findings[0].workloads == ("default/DaemonSet/widgets", "default/DaemonSet/gadgets")
    assert concerning(findings, manifests.plugins[0]) == findings[:1]
    assert [can_build(each, manifests) for each in manifests.plugins] == [False, True]


def test_a_workload_that_is_only_invalid_keeps_its_other_findings():
    text = edited(
        in_container("imagePullPolicy: always"),
        "sockets, mountPath",
        "sockets, readOnly: true, mountPath",
    )
    assert [each.rule for each in linted(text)] == ["pod-invalid", "socket-read-only"]


def test_a_whole_workload_without_its_selector_is_no_patch():
    whole = edited(SECOND, "DaemonSet", "Deployment", "selector:", "#").partition(
        "          volumeM"
    )[0]
    [found] = linted(f"{DEVICE}---\n{whole}")
    assert (found.subject, found.field) == ("Deployment/gadgets", "spec.selector")


def test_a_claim_template_is_a_volume_of_a_stateful_set_without_its_selector():
    claim = "{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}"
    pod = "{metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: a, volumeMounts: [{name: data, mountPath: /a}]}]}}"
    text = beside(
        "apps/v1", "StatefulSet", f"spec: {{template: {pod}, volumeClaimTemplates: [{claim}]}}"
    )
    assert [each.field for each in linted(text)] == ["spec.selector"]


def test_a_patch_is_understood_not_rendered_and_beside_no_whole_workload():
    patch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {replicas: 2}}"
    assert linted(patch) == []
    for text in (
        f"# Source: chart/templates/controller.yaml\n{patch}",
        f"{DEVICE}---\n{patch}",
        edited(patch, "apps/v1", "extensions/v1beta1"),
        edited(patch, "replicas", "selectors: {}, replicas"),
    ):
        assert {each.rule for each in linted(text)} == {"pod-invalid"}, text


def test_text_that_is_no_yaml_is_passed_over_only_before_the_objects():
    assert linted(f"Pulled: [a\n---\n{DEVICE}") == []
    with pytest.raises(SetupError, match=r"rendered from chart/templates/role\.yaml"):
        linted(f"{DEVICE}---\n# Source: chart/templates/role.yaml\nrules: [a\n")


def test_a_mistyped_config_map_is_the_one_finding_of_the_pod_that_needs_it():
    user = in_container("env: [{name: A, valueFrom: {configMapKeyRef: {name: a, key: b}}}]")
    [found] = linted(edited(beside("v1", "ConfigMap", "data: [b]"), DEVICE, user))
    assert (found.rule, found.subject) == ("object-invalid", "ConfigMap/a")


def test_a_pod_that_only_a_kubelet_refuses_has_a_finding():
    text = edited(
        in_container("env: [{name: UP, value: ..}]"),
        "sockets, mountPath",
        "sockets, subPathExpr: $(UP), mountPath",
    )
    [found] = linted(text)
    assert (found.rule, "inside the volume" in found.message) == ("container-not-created", True)


def test_a_mistake_that_hides_the_plugin_still_leaves_a_workload_to_check():
    manifests = parsed(edited(DEVICE, "containers:", "container:"))
    assert (manifests.plugins, choose(manifests, None, RELEASES).name) == ([], "widgets")


def test_the_refusals_are_limited_and_say_so():
    findings = linted(in_container("\n          ".join(f"field{n}: 1" for n in range(5000))))
    assert len(findings) == MAX_REFUSALS
    assert "no more than" in findings[-1].message
