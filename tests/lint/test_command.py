"""`pluginwatcher lint`, as a shell, a CI job and pre-commit run it."""

import json
import os
import re
import shlex
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

from pluginwatcher.lint import RULE_IDS
from tests.manifests import CSI, DEVICE, edited
from tests.support import CHECKOUT, PLUGINWATCHER, cli, cli_json, rules_in

BROKEN = edited(CSI, "path=/var/lib/kubelet/plugins/disk.example.com", "path=/plugin")
SURGING = edited(CSI, "maxSurge: 0", "maxSurge: 1, maxUnavailable: 0")
ACCOUNT = "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}\n"
TEMPLATE = edited(CSI, "name: disk-node", "name: {{ .Release.Name }}")


def test_json_and_sarif_point_at_the_line(tmp_path):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/a b.yml").write_text(BROKEN)
    (tmp_path / "deploy/README.md").write_text("kind: [")
    code, report = cli_json("lint", "deploy", "-", input=DEVICE, cwd=tmp_path)
    [found] = report["findings"]
    assert (code, report["schema"], found["file"], found["line"]) == (1, 1, "deploy/a b.yml", 34)
    [run] = json.loads(cli("lint", "deploy", "--format=sarif", cwd=tmp_path).stdout)["runs"]
    [result] = run["results"]
    assert run["tool"]["driver"]["rules"][result["ruleIndex"]]["id"] == "endpoint-missing"
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "deploy/a%20b.yml"},
        "region": {"startLine": 34},
    }


@pytest.mark.parametrize(
    ("text", "words", "code", "rules"),
    [
        (SURGING, [], 0, {"upgrade-loses-socket"}),
        (SURGING, ["--strict"], 1, {"upgrade-loses-socket"}),
        (BROKEN, ["--skip=wrong-root,endpoint-missing"], 0, set()),
        (BROKEN, ["--only=wrong-root", "--kubelet-root=/k"], 1, {"wrong-root"}),
    ],
    ids=["warning", "strict", "skip", "only"],
)
def test_options(text, words, code, rules):
    status, report = cli_json("lint", "-", *words, input=text)
    assert (status, rules_in(report)) == (code, rules)


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        ("", ["-"], "<stdin> has no Kubernetes object"),
        (ACCOUNT, ["-"], "no plugin pod"),
        (CSI, ["-", "--only=wrong-root", "--skip=wrong-root"], "nothing is judged"),
        (CSI, ["-", f"--skip={','.join(RULE_IDS)}"], "nothing is judged"),
        (TEMPLATE, ["-"], "<stdin>:4: this is an unrendered template"),
        (CSI, ["absent.yaml"], "cannot read absent.yaml"),
        (CSI, ["-", "--only=wrong-rot"], "did you mean wrong-root"),
        (CSI, ["-", "--only=slow-call"], "lint never finds"),
        (CSI, ["-", "--kubelet-root=k"], "absolute path"),
        (CSI, ["-", "--namespace=Kube_System"], "lower-case"),
        (CSI, ["-", "--kubelet-version=1.9"], "is unknown"),
        (CSI, ["--unknown", "-"], "No such option"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_run_that_cannot_judge_exits_2_and_leaves_no_report(tmp_path, text, words, cause):
    (tmp_path / "r.xml").write_text("<testsuites/>")
    done = cli("lint", *words, "--junit", "r.xml", input=text, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert not (tmp_path / "r.xml").exists()


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("lint good.yaml <(false)", 2),
        ("lint good.yaml - < /dev/null", 2),
        ("lint good.yaml <(echo '# Source: a.yaml')", 2),
        ("lint good.yaml <(echo 'Error: path not found')", 2),
        ("lint good.yaml <(echo '{apiVersion: v1, kind: List, items: []}')", 2),
        ("lint good.yaml vacant", 2),
        ("lint . empty.yaml", 2),
        ("check -f good.yaml -f empty.yaml", 2),
        ("lint .", 0),
        ("lint . good.yaml", 0),
        ("lint --pre-commit good.yaml empty.yaml", 0),
        ("lint - - /dev/stdin < <(cat good.yaml)", 0),
        ("lint /dev/fd/5 /dev/fd/5 5< <(cat good.yaml)", 0),
    ],
)
def test_each_named_input_must_have_an_object(tmp_path, line, code):
    (tmp_path / "good.yaml").write_text(CSI)
    (tmp_path / "empty.yaml").touch()
    (tmp_path / "vacant").mkdir()
    words = ["bash", "-c", f"{shlex.join(PLUGINWATCHER)} {line}"]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert done.returncode == code, done.stderr
    if code:
        assert "has no Kubernetes object" in done.stderr
    else:
        assert (done.stdout, done.stderr) == ("1 plugin pod: 0 errors, 0 warnings\n", "")


def rendered(source):
    return f"---\n# Source: disk/templates/account.yaml\n{ACCOUNT}---\n# Source: {source}\n{BROKEN}"


def sarif_place(*words, **options):
    [run] = json.loads(cli("lint", *words, "--format=sarif", **options).stdout)["runs"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    return place["artifactLocation"]["uri"], place["region"]["startLine"]


def test_helms_output_points_at_its_template(tmp_path):
    source = "disk/templates/node.yaml"
    piped = {"input": rendered(source), "cwd": tmp_path}
    assert f"\n  template  {source}\n" in cli("lint", "-", **piped).stdout
    [found] = cli_json("lint", "-", **piped)[1]["findings"]
    assert (found["file"], found["line"], found["template"]) == ("<stdin>", 41, source)
    assert sarif_place("-", **piped) == sarif_place("/dev/stdin", **piped) == (source, 1)
    (tmp_path / "charts/latest/templates").mkdir(parents=True)
    (tmp_path / "charts/latest/templates/node.yaml").touch()
    (tmp_path / "charts/latest/Chart.yaml").write_text("apiVersion: v2\nname: disk\n")
    assert sarif_place("-", **piped) == ("charts/latest/templates/node.yaml", 1)
    (tmp_path / "saved.yaml").write_text(rendered(source))
    assert sarif_place("saved.yaml", cwd=tmp_path) == ("saved.yaml", 41)


@pytest.mark.parametrize("source", ["/etc/a", "a/../../b", "https://example.com/a", "a/##[error]b"])
def test_a_source_that_is_no_plain_path_is_ignored(source):
    assert sarif_place("-", input=rendered(source)) == ("stdin", 41)


def test_a_refusal_is_reported_where_no_plugin_pod_is_recognised(tmp_path):
    hidden = edited(DEVICE, "containers:", "container:", "volumes:", "volume:")
    for words in (["lint", "-"], ["check", "-f", "-"]):
        done = cli(*words, "--junit", tmp_path / "r.xml", input=hidden)
        assert (done.returncode, "Write containers." in done.stdout) == (1, True)
        assert ElementTree.parse(tmp_path / "r.xml").find(".//failure") is not None
    assert cli("lint", "-", "--skip=pod-invalid", input=hidden).returncode == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("maxSurge: 0", "maxSurge: [1]"),
        ("maxSurge: 0", "maxSurge: many"),
        ("name: disk-node", "{name: disk-node, namespace: 5}"),
        ("{name: disk.example.com}", "{name: [a]}"),
    ],
)
def test_check_reports_a_mistyped_value_too(old, new):
    code, report = cli_json("check", "-f", "-", input=edited(CSI, old, new))
    assert (code, len(rules_in(report) & {"pod-invalid", "object-invalid"})) == (1, 1)


def test_the_options_say_where_the_input_is_installed():
    beta = f"{DEVICE}---\n{ACCOUNT}"
    beta = edited(beta, "v1\nkind: ServiceAccount", "resource.k8s.io/v1beta1\nkind: DeviceClass")
    [found] = cli_json("lint", "-", "-n", "gpu", "--kubelet-version=1.33-1.34", input=beta)[1][
        "findings"
    ]
    assert (found["releases"], found["workloads"]) == (["1.34"], ["gpu/DaemonSet/widgets"])
    turned_on = "--runtime-config=resource.k8s.io/v1beta1=true"
    assert cli("lint", "-", turned_on, input=beta).returncode == 0


def test_an_info_takes_one_line():
    done = cli("lint", "-", "--strict", input=edited(DEVICE, "[{operator: Exists}]", "[]"))
    info, last = done.stdout.splitlines()
    assert (done.returncode, last) == (0, "1 plugin pod: 0 errors, 0 warnings")
    assert "tolerations-missing" in info and "no tainted node" in info


def test_junit_has_a_case_for_each_pod_and_text_stays_text(tmp_path):
    hostile = edited(BROKEN, "name: disk-node", r'name: "<a>\e[31m[bold]\0"')
    words = ("--skip", "pod-invalid", "--junit", tmp_path / "new/r.xml")
    done = cli("lint", "-", *words, input=f"{hostile}---\n{DEVICE}")
    name = r"DaemonSet/<a>\x1b[31m[bold]\x00"
    assert name in done.stdout
    cases = ElementTree.parse(tmp_path / "new/r.xml").iter("testcase")
    assert [(case.get("name"), [each.get("type") for each in case]) for case in cases] == [
        (name, ["endpoint-missing"]),
        ("DaemonSet/widgets", []),
    ]


def test_junit_does_not_pass_a_pod_that_cannot_be_followed(tmp_path):
    relative = edited(CSI, "=/plugin/csi.sock", "=csi.sock")
    assert cli("lint", "-", "--junit", tmp_path / "r.xml", input=relative).returncode == 0
    assert "no plain path" in ElementTree.parse(tmp_path / "r.xml").find(".//skipped").get(
        "message"
    )


def test_a_report_to_standard_output_follows_what_is_already_there(tmp_path):
    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        words = [*PLUGINWATCHER, "lint", "-", "--junit=/dev/stdout"]
        subprocess.run(words, input=CSI.encode(), stdout=log, check=True)
    logged = (tmp_path / "log").read_text()
    assert logged.startswith("earlier\n<?xml")
    assert logged.endswith("</testsuites>\n1 plugin pod: 0 errors, 0 warnings\n")


def test_the_hook_takes_any_yaml_and_each_file_alone(tmp_path):
    [hook] = yaml.safe_load((CHECKOUT / ".pre-commit-hooks.yaml").read_text())
    files = {
        "template": TEMPLATE,
        "quoted": edited(BROKEN, "example.com/disk:1.0", '"{{ .Values.image }}"'),
        "values": "kind: {a: b}\nimage: x\n",
        "playbook": "- hosts: all\n  vars: !vault x\n",
        "deep": "[" * 200 + "]" * 200,
        "patch": BROKEN.partition("      volumes:")[0].replace("selector:", "#"),
        "one": CSI,
        "alternative": edited(CSI, "disk-node", "other"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    command = [*shlex.split(hook["entry"])[1:], *files]
    assert cli(*command, cwd=tmp_path).stdout == "2 plugin pods: 0 errors, 0 warnings\n"
    assert cli(*command[:-2], cwd=tmp_path).returncode == 0
    (tmp_path / "one").write_text(BROKEN)
    assert cli(*command, cwd=tmp_path).returncode == 1


def test_colour_adds_nothing_else():
    env = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    env.pop("NO_COLOR", None)
    coloured = cli("lint", "-", input=BROKEN, env=env).stdout
    assert "\x1b[1;31merror" in coloured
    assert re.sub(r"\x1b\[[0-9;]*m", "", coloured) == cli("lint", "-", input=BROKEN).stdout


def test_it_imports_nothing_slow_that_it_has_no_use_for():
    done = cli("lint", "-", input=CSI, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "yaml" in imported) == (0, True)
    assert not imported & {"grpc", "google.protobuf", "aiohttp", "prometheus_client", "watchdog"}
    assert not imported & {"asyncio", "rich"}
