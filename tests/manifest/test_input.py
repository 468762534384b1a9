"""Manifests as people save and pipe them, and the workloads among them."""

import copy
import json

import pytest
import yaml

from pluginwatcher import SetupError
from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import MAX_BYTES
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.podspec import Placement
from tests.manifests import CSI, DEVICE, RELEASES, edited, parsed
from tests.spellings import REFUSED, SPELLINGS

CLEAN = edited(CSI, "{labels: {app: disk}}", "{annotations: {note: é😀}}")
OBJECTS = list(yaml.safe_load_all(CLEAN))
NOTES = "NOTES:\nThanks: it is installed: try\n---\ncat <<EOF\nkind: Pod: x\nEOF\n"
FORMS = {
    "clean": CLEAN,
    "empty documents": f"---\n---\n# nothing\n--- # here\n{CLEAN}---\nnull\n...\n",
    "joined files": CLEAN.replace("---\n", "\ufeff---\n"),
    "a directive": f"%YAML 1.1\n---\n{CLEAN}",
    "helm install": f'Release "a" has been upgraded.\nNAME: a\nMANIFEST:\n---\n{CLEAN}\n{NOTES}',
    "helm from a registry": f"Pulled: example.com/a:1\nDigest: sha256:0\n---\n{CLEAN}",
    "anchors": edited(
        CLEAN,
        "{mountPath: /csi, name: socket}",
        "&mount {mountPath: /csi, name: &name socket}",
        "{mountPath: /plugin, name: socket}",
        "{<<: [*mount, {name: other}], mountPath: /plugin}",
        "{name: socket, hostPath",
        "{name: *name, hostPath",
    ),
    "list": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": OBJECTS}),
    "json list": json.dumps({"kind": "List", "items": OBJECTS}, indent="\t"),
    "json array": json.dumps(OBJECTS, ensure_ascii=False),
    "json objects": "".join(json.dumps(each, indent=2) for each in OBJECTS),
    "json documents": "".join(f"---\n{json.dumps(each)}\n" for each in OBJECTS),
    "flow": "---\n".join(yaml.safe_dump(each, default_flow_style=True) for each in OBJECTS),
}


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "m").write_bytes(content.encode() if isinstance(content, str) else content)
        return Manifests.read([str(tmp_path / "m")])

    return read


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_pod_and_true_lines(read, form, encoding, newline):
    manifests, clean = read(FORMS[form].replace("\n", newline).encode(encoding)), parsed(CLEAN)
    workload = manifests.choose()
    assert pod_spec(workload, manifests, Placement()) == pod_spec(
        clean.choose(), clean, Placement()
    )
    assert list(manifests.csi_drivers) == ["disk.example.com"]
    assert workload.template["metadata"]["annotations"]["note"].text() == "é😀"
    for path in workload.host_paths:
        assert path.text() in FORMS[form].split("\n")[path.line - 1]


BOMB = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))
BAD = {
    "an action": (edited(CSI, "disk-node", "{{ .Release.Name }}"), ":4: this is an unrendered"),
    "a condition": (f"{{{{- if .Values.on }}}}\n{CSI}", ":1: this is an unrendered"),
    "an action in a word": (
        edited(CSI, "=disk.example.com", "={{ .Values.n }}"),
        ":19: this is an unr",
    ),
    "a quoted action": (
        edited(CSI, "/var/lib/kubelet/pods}", "'{{ root }}'}"),
        ":49: this is an unr",
    ),
    "a tab": (
        edited(CSI, "  name: disk-node", "\tname: a"),
        ":4: .* line 4 is indented with a tab",
    ),
    "a web page's space": (edited(CSI, "kind: D", "kind:\xa0D"), "line 2 has a no-break space"),
    "a fence": (f"```yaml\n{DEVICE}```\n", "line 1 is a Markdown fence"),
    "mounts": (edited(DEVICE, "Mounts:", "Mounts:" + "\n            - {}" * 500), "or 500 mounts"),
    "cut JSON": (FORMS["json list"][:-9], "neither JSON nor YAML"),
    "no separator": (DEVICE + DEVICE, ":18: a second object starts here"),
    "a control code": (edited(CSI, "disk-node", "\x1b[0m"), ":4: YAML allows no control"),
    "a code page": (f"\n# café\n{CSI}".encode("cp1252"), ":2: .* save the file as UTF-8"),
    "a loop": ("kind: List\nitems: &a [*a]\n", ":2: the alias"),
    "aliases": (BOMB, "over 500,000 values"),
    "a long string's aliases": (f"a: &a {'x' * 10**6}\nb: [{'*a, ' * 100}]", "over 500,000 values"),
    "nesting": ("a: " + "[" * 101 + "]" * 101, "nested more than 100 deep"),
    "documents": ("---\n" * 10_001, "over 10,000 documents"),
    "size": (" " * (MAX_BYTES + 1), "over 16 MiB"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_names_its_cause(read, name):
    with pytest.raises(SetupError, match=BAD[name][1]):
        read(BAD[name][0]).choose()


@pytest.mark.parametrize(
    ("text", "path", "meaning"),
    [pytest.param(*row, id=f"{row[1][-1]}: {spelling}") for spelling, *row in SPELLINGS],
)
def test_a_spelling_is_read_as_kubectl_reads_it(text, path, meaning):
    try:
        manifests = parsed(text)
    except SetupError:
        assert meaning == REFUSED
        return
    assert bool(lint(manifests, None, RELEASES)) == (meaning == REFUSED)
    if meaning != REFUSED:
        at = manifests.objects[0]
        for key in path:
            at = at[key] if isinstance(key, str) else at.items()[key]
        readers = {
            int: at.integer,
            bool: at.boolean,
            dict: at.text_entries,
            list: lambda: [*at.texts()],
        }
        assert readers.get(type(meaning), at.text)() == (meaning or "")


def test_braces_in_rendered_text_are_no_template():
    other = "---\nkind: ConfigMap\nmetadata: {name: a}\ndata: {t: '{{ .Values.x }}'}\n"
    assert parsed(CSI + other).choose().name == "disk-node"


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("wrong", [None, "", "a", -1, 1e99, True, [[]], {"a": {}}], ids=repr)
def test_a_wrong_value_anywhere_raises_nothing(wrong):
    for *above, key in filter(None, places(OBJECTS)):
        parent = objects = copy.deepcopy(OBJECTS)
        for step in above:
            parent = parent[step]
        parent[key] = wrong
        manifests = parsed(json.dumps(objects))
        findings = lint(manifests, None, RELEASES)
        assert not above or findings or manifests.plugins, (above, key)
        for workload in manifests.workloads:
            assert workload.strategy and namespace_of(workload, manifests)


@pytest.mark.parametrize(
    ("kind", "update", "strategy"),
    [
        ("DaemonSet", "", "delete first"),
        ("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 0%}}", "delete first"),
        ("DaemonSet", "updateStrategy: {rollingUpdate: {maxSurge: 10}}", "surge"),
        ("DaemonSet", "updateStrategy: {type: OnDelete}", "on delete"),
        ("Deployment", "", "surge"),
        ("Deployment", "strategy: {type: Recreate}", "delete first"),
        ("StatefulSet", "", "delete first"),
    ],
)
def test_update_strategies(kind, update, strategy):
    text = edited(DEVICE, "DaemonSet", kind, "  template:", f"  {update}\n  template:")
    assert parsed(text).choose().strategy == strategy


@pytest.mark.parametrize(
    "sign",
    [
        "nodeSelector: {kubernetes.io/os: windows}",
        "os: {name: windows}",
        "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelector"
        "Terms: [{matchExpressions: [{key: kubernetes.io/os, operator: In, "
        "values: [windows]}]}]}}}",
    ],
)
def test_a_windows_pod_is_no_plugin_of_ours(sign):
    with pytest.raises(SetupError, match="no plugin pod"):
        parsed(edited(CSI, "nodeSelector: {kubernetes.io/os: linux}", sign)).choose()


def test_choosing_among_workloads():
    manifests = parsed(f"{CSI}---\n{DEVICE}---\n{DEVICE}")
    for name in ("widgets", "daemonset/widgets", "default/widgets"):
        assert manifests.choose(name) is manifests.plugins[2]
    with pytest.raises(SetupError, match=r'disk-node", "DaemonSet/widgets"\]: choose with'):
        manifests.choose()
    with pytest.raises(SetupError, match='no Linux workload "x"'):
        manifests.choose("x")
