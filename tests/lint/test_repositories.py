"""Input as people have it: a repository, a dump of a cluster, and what Helm prints."""

import json
from pathlib import Path

import pytest
import yaml

from pluginwatcher import SetupError
from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.directories import files_in
from tests.manifests import CSI, DEVICE, RELEASES, edited, parsed
from tests.support import cli, cli_json

ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}\n"
CONFIG = "apiVersion: {}\nkind: {}\nnodes: []\n"
OTHER_FILES = {
    "ui/tsconfig.json": '{\n  // the kind of module\n  "module": "es6",\n}\n',
    "ui/package.json": '{"name": "ui"}',
    "chart/Chart.yaml": "apiVersion: v2\nname: widgets\n",
    "chart/values.yaml": "kind: DaemonSet\nmetadata: {labels: {}}\n",
    "ci/workflow.yml": "on: push\njobs: {e2e: {steps: [{run: kind create cluster}]}}\n",
    "ci/kubeconfig.yaml": CONFIG.format("v1", "Config"),
    "ci/skaffold.yaml": "{apiVersion: skaffold/v4beta1, kind: Config, metadata: {name: a}}",
    "ci/kind.yaml": CONFIG.format("kind.x-k8s.io/v1alpha4", "Cluster"),
    "ci/kubelet.yaml": CONFIG.format("kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"),
    "overlay/kustomization.yaml": "patches: [{path: job.yaml}]\npatchesStrategicMerge: [a/b.yaml]",
}
TEMPLATES = {
    "chart/templates/account.yaml": edited(ACCOUNT, "a}", "a, labels: {b: '{{ .Values.b }}'}}"),
    "chart/templates/node.yaml": f"{{{{- if .Values.on }}}}\n{CSI}",
    "ansible/node.yaml": edited(DEVICE, "name: widgets", "name: {{ name }}"),
    "ansible/account.yaml": edited(ACCOUNT, "a}", "'{{ name }}'}"),
}
PATCHES = {
    "overlay/job.yaml": "{apiVersion: batch/v1, kind: Job, metadata: {name: a}}",
    "overlay/a/b.yaml": DEVICE.partition("      volumes:")[0],
    "unlisted.yaml": DEVICE.partition("  selector:")[0] + "  minReadySeconds: 5\n",
    "deleting.yaml": f"{ACCOUNT}$patch: delete\n",
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)

    monkeypatch.chdir(tmp_path)
    return write


def rules_of(*paths):
    return [f"{e.severity} {e.rule}" for e in lint(Manifests.read(paths), None, RELEASES)]


def test_what_is_no_manifest_is_passed_over_and_counted(write):
    write({"deploy/node.yaml": DEVICE, **OTHER_FILES, **TEMPLATES, **PATCHES})
    done = cli("lint", ".")
    counts = "passed over 10 other files, 4 patches, 4 templates"
    assert (done.returncode, done.stdout) == (0, f"1 plugin pod: 0 errors, 0 warnings; {counts}\n")
    tables = {"other file": OTHER_FILES, "template": TEMPLATES, "patch": PATCHES}
    assert {(e["file"], e["reason"]) for e in cli_json("lint", ".")[1]["passed_over"]} == {
        (f"./{name}", reason) for reason, files in tables.items() for name in files
    }
    assert rules_of("deploy", "overlay/kustomization.yaml", "ci/kind.yaml", *PATCHES) == []


@pytest.mark.parametrize(
    "text",
    [
        edited(ACCOUNT, "a}", "a"),
        f"{ACCOUNT}\tsecrets: []",
        json.dumps(yaml.safe_load(ACCOUNT))[:-1],
    ],
    ids=["brace", "tab", "JSON"],
)
def test_a_manifest_that_cannot_be_read_is_not_passed_over(write, text):
    write({"node.yaml": DEVICE, "account.yaml": text})
    with pytest.raises(SetupError, match=r"account\.yaml:\d: .* --exclude"):
        Manifests.read(["."])
    assert Manifests.read(["."], exclude=["account.yaml"]).plugins


def test_what_kustomize_adds_to_a_resource_is_not_missed(write):
    write(
        {
            "node.yaml": edited(DEVICE, "selector:", "#"),
            "kustomization.yaml": "resources: [node.yaml]",
        }
    )
    assert rules_of(".") == ["error pod-invalid"]
    write({"kustomization.yaml": "{resources: [node.yaml], commonLabels: {app: widgets}}"})
    assert rules_of(".") == []


def test_gos_vendor_directory_is_left_out_and_exclude_takes_commas(write):
    bad = f"{ACCOUNT}secret: []"
    write({"node.yaml": DEVICE, "vendor/modules.txt": "", "vendor/a.yaml": bad})
    write({"a/vendor/a.yaml": bad, "b.yaml": bad})
    assert len(rules_of(".")) == 2
    assert cli("lint", ".", "--exclude=a,b.yaml").returncode == 0


def test_check_names_the_patches_and_templates_that_it_passes_over(write):
    write({"node.yaml": DEVICE, **OTHER_FILES, **TEMPLATES, **PATCHES})
    report = cli_json("check", "-f.", "--until=apply")[1]
    assert {e["subject"] for e in report["not_judged"]} == {f"./{n}" for n in TEMPLATES | PATCHES}


def test_a_chart_alone_must_be_rendered(write):
    write(OTHER_FILES | TEMPLATES)
    with pytest.raises(SetupError, match="render its 2 templates first"):
        Manifests.read(["chart"])


@pytest.mark.parametrize(
    "glob",
    [
        *("tests", "tests/", "./e2e/tests", "e2e/tests/", "e2e", "**/tests/*", "**/tests/**"),
        *("bad.yaml", "b*.yaml", "./e2e/tests/data/bad.yaml", "e2e/**/bad.yaml", "*/tests/*"),
    ],
)
@pytest.mark.parametrize("top", [".", "{}", "../{.name}"])
def test_exclude_takes_a_glob_as_people_type_it(write, tmp_path, top, glob):
    write(dict.fromkeys(["e2e/tests/data/bad.yaml", "latests/node.yaml"], ""))
    assert [Path(each).name for each in files_in(top.format(tmp_path), [glob])] == ["node.yaml"]


def test_exclude_matches_no_more_than_it_says(write, tmp_path):
    write({"a/b/c.yaml": ""})
    for glob in ("./b", "a/*.yaml", "", tmp_path.parent.name):
        assert files_in(".", [glob]) == ["./a/b/c.yaml"], glob
    assert files_in(".", [str(tmp_path / "a")]) == files_in("a/b/c.yaml", ["b"]) == []


def test_the_hook_has_the_options_and_the_refusals(write):
    files = {
        "node.yaml": DEVICE,
        "driver.yaml": CSI.partition("---\n")[2] + "spec: {fsGroupPolicy: none}",
        "unrelated.yaml": f"{ACCOUNT}secret: []",
        "malformed.yaml": f"{ACCOUNT}secrets: [",
    }
    write(files | OTHER_FILES | PATCHES)
    words = ["lint", "--pre-commit", *files, *OTHER_FILES, *PATCHES]
    assert [each["rule"] for each in cli_json(*words)[1]["findings"]] == ["object-invalid"]
    assert cli(*words, "--exclude=dri*").returncode == 0


def test_lint_names_what_only_a_real_server_could_refuse():
    text = DEVICE + "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: a}}"
    code, report = cli_json("lint", "-", input=text)
    assert (code, [each["subject"] for each in report["not_judged"]]) == (0, ["Widget/a"])
    assert cli("lint", "-", input=text).stdout.startswith("Not judged: Widget/a: only check")


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (("DaemonSet", "StatefulSet", "updateStrategy", "#"), set()),
        (("disk-node", "other"), {"warning socket-shared"}),
        (("disk-node", "other", "disk:1.0", "tape:1.0"), {"error socket-shared"}),
    ],
    ids=["one name", "one image", "another driver"],
)
def test_alternatives_in_a_repository_do_not_conflict(write, changes, expected):
    write({"v1/node.yaml": CSI, "v2/node.yaml": edited(CSI, *changes)})
    assert set(rules_of(".")) == expected
    assert rules_of("v1", "v2")


def test_a_dumps_pods_are_their_owners():
    daemonset = next(yaml.safe_load_all(edited(CSI, "hostNetwork: false", "hostNetwork: true")))
    daemonset["status"] = {"numberReady": 2}
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "disk-node", "uid": "1"}
    metadata = {
        "ownerReferences": [owner | {"controller": True}],
        "managedFields": [{"manager": "a", "operation": "Update", "fieldsV1": {"f:spec": {}}}],
    }
    spec = daemonset["spec"]["template"]["spec"]
    pods = [
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata | {"name": name}, "spec": spec}
        for name in ("a", "b")
    ]
    for items, kept in (([*pods, daemonset], "DaemonSet/disk-node"), (pods, "Pod/a")):
        manifests = parsed(json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
        assert (str(manifests.choose()), lint(manifests, None, RELEASES)) == (kept, [])


def test_helms_debug_output_is_read_and_points_at_the_template():
    values = "apiVersion: v1\nkind: DaemonSet\nmetadata: {name: a}\n\n"
    text = (
        "install.go:1: [debug] CHART PATH: /a\n\nNAME: a\nREVISION: 1\n"
        f"USER-SUPPLIED VALUES:\n{values}COMPUTED VALUES:\n{values}"
        f"HOOKS:\n---\n# Source: a/templates/hook.yaml\n{ACCOUNT}secret: []\nMANIFEST:\n"
        f"---\n# Source: a/templates/node.yaml\n{DEVICE}\n"
        f"NOTES:\nTry this:\n---\n{edited(ACCOUNT, 'a}', '<name>}')}"
    )
    [run] = json.loads(cli("lint", "-", "--format=sarif", input=text).stdout)["runs"]
    [result] = run["results"]
    assert "secret is an unknown field" in result["message"]["text"]
    place = result["locations"][0]["physicalLocation"]
    assert place["artifactLocation"]["uri"] == "a/templates/hook.yaml"
