"""CDI ids resolve as they do in a container runtime."""

import json

import pytest
import yaml

from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.cdi import LARGEST_SPEC, annotated_ids, resolve

ID = "example.com/gpu=a"
ENV = {"env": ["A=1"]}


def spec(edits=ENV, name="a", **top):
    devices = [{"name": name, "containerEdits": edits}]
    return {"cdiVersion": "1.0.0", "kind": "example.com/gpu", "devices": devices} | top


def resolved(directory, document, file="a.json", id_=ID):
    (directory / file).parent.mkdir(exist_ok=True)
    (directory / file).write_text(document if isinstance(document, str) else json.dumps(document))
    return resolve([id_], [directory])


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(spec(), indent="\t"),
        "---\n" + yaml.safe_dump(spec(cdiVersion="0.3.0")),
        json.dumps(spec({"ENV": ["A=1"], "mounts": None}, annotations={"n": 1})),
    ],
)
@pytest.mark.parametrize("file", ["a.json", "a.yaml"])
def test_a_valid_spec_resolves_beside_an_invalid_one(tmp_path, text, file):
    (tmp_path / "other.json").write_bytes(b"\xff{")
    result = resolved(tmp_path, text, file)
    assert (result.edits.envs, result.problems) == ({"A": "1"}, ())


@pytest.mark.parametrize(
    ("edits", "enough"),
    [(ENV, ["0.3.0"]), ({"additionalGids": [1]}, ["0.7.0"]), ({"intelRdt": {"schemata": []}}, [])],
)
def test_the_newest_version_is_a_problem_unless_it_is_needed(tmp_path, edits, enough):
    problems = resolved(tmp_path, spec(edits, cdiVersion="1.1.0")).problems
    assert [(each.rule, each.message.split()[-3]) for each in problems] == [
        ("cdi-version-too-new", each) for each in enough
    ]


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (spec(extra=1), '"extra" is unknown'),
        (spec({"envs": ["A=1"]}), '"devices[0].containerEdits.envs" is unknown'),
        (spec({"env": "A=1"}), "env has the wrong type"),
        (spec({"env": ["=1"]}), "not KEY=value"),
        (spec({"env": []}), "containerEdits is empty"),
        (spec(cdiVersion="0.9.0"), "is not one of"),
        (spec(kind="gpu"), "vendor/class"),
        (spec(devices=[]), "no devices"),
        (spec(devices=spec()["devices"] * 2), "is repeated"),
        (spec(name="a-"), "not a valid device name"),
        (spec(name="0a", cdiVersion="0.4.0"), "starts with a digit needs 0.5.0"),
        (spec(kind="example.com/a.b", cdiVersion="0.5.0"), "class needs 0.6.0"),
        (spec({"additionalGids": [1]}, cdiVersion="0.6.0"), "needs 0.7.0"),
        (spec({"intelRdt": {"enableMonitoring": True}}, cdiVersion="1.0.0"), "needs 1.1.0"),
        (spec({"additionalGids": [-1]}), "out of range"),
        (spec({"deviceNodes": [{"path": "/dev/null", "type": "x"}]}), "not b, c, u or p"),
        (spec({"deviceNodes": [{"path": "/dev/null", "permissions": "x"}]}), "r, w and m"),
        (spec({"mounts": [{"hostPath": "/"}]}), "has no containerPath"),
        (spec({"hooks": [{"hookName": "later", "path": "/x"}]}), "hookName is not one of"),
        (
            spec(containerEdits={"netDevices": [{"name": "a"}]}, cdiVersion="1.1.0"),
            "has no hostInterfaceName",
        ),
        (yaml.safe_dump(spec()) + "kind: example.com/gpu\n", '"kind" is repeated'),
        ("", "the document has the wrong type"),
        pytest.param("[" * 100_000, "is invalid", id="deep"),
    ],
)
def test_an_invalid_spec_is_dropped_and_the_field_is_named(tmp_path, document, words):
    [problem] = resolved(tmp_path, document).problems
    assert problem.rule == "cdi-unresolved"
    assert words in problem.message


@pytest.mark.parametrize("file", ["a.yml", "below/a.json"])
def test_other_files_are_not_read(tmp_path, file):
    assert f"{file} is not read" in resolved(tmp_path, spec(), file).problems[0].message


def test_a_pci_address_needs_no_quotes(tmp_path):
    text = yaml.safe_dump(spec()).replace("name: a", "name: 0000:01:00.0")
    assert resolved(tmp_path, text, "a.yaml", "example.com/gpu=0000:01:00.0").problems == ()


def test_a_malformed_id_is_named_as_such(tmp_path):
    assert "not of the form" in resolved(tmp_path, spec(), id_="a").problems[0].message


def test_two_files_of_one_directory_cancel_out_but_a_later_directory_wins(tmp_path):
    etc, run = tmp_path / "etc", tmp_path / "run"
    resolved(etc, spec())
    resolved(run, spec({"env": ["A=2"]}))
    assert resolve([ID], [etc, run, tmp_path / "absent"]).edits.envs == {"A": "2"}
    assert "so by neither" in resolved(run, spec(), "b.json").problems[0].message


def test_the_edits_of_a_file_apply_once_and_before_those_of_its_devices(tmp_path):
    common = {"env": ["A=0", "B=0"], "hooks": [{"hookName": "prestart", "path": "/hook"}]}
    devices = spec()["devices"] + spec({"env": ["C=x=y"]}, "b")["devices"]
    resolved(tmp_path, spec(devices=devices, containerEdits=common))
    edits = resolve([ID, "example.com/gpu=b"], [tmp_path]).edits
    assert (edits.envs, edits.hooks) == ({"A": "1", "B": "0", "C": "x=y"}, ("/hook",))


@pytest.mark.parametrize(
    ("node", "is_missing"),
    [
        ({"path": "/dev/null"}, False),
        ({"path": "/dev/absent", "hostPath": "/dev/null", "type": "c"}, False),
        ({"path": "/dev/absent", "type": "c", "major": 195}, False),
        ({"path": "/dev/absent", "type": "p"}, False),
        ({"path": "/dev/absent", "type": "c"}, True),
        ({"path": "/dev/null", "type": "b"}, True),
        ({"path": "/dev"}, True),
    ],
)
def test_a_device_node_without_numbers_must_be_on_the_host(tmp_path, node, is_missing):
    problems = resolved(tmp_path, spec({"deviceNodes": [node]})).problems
    assert [each.rule for each in problems] == ["cdi-device-missing"] * is_missing


def test_only_a_bind_mount_needs_its_source(tmp_path):
    mounts = [
        {"hostPath": "tmpfs", "containerPath": "/a", "type": "tmpfs"},
        {"hostPath": "/absent", "containerPath": "/b", "options": ["ro", "bind"]},
    ]
    [problem] = resolved(tmp_path, spec({"mounts": mounts})).problems
    assert (problem.rule, "/absent" in problem.message) == ("cdi-mount-missing", True)


def test_a_huge_spec_is_refused_and_not_judged(tmp_path):
    with pytest.raises(SetupError, match="over 4 MiB"):
        resolved(tmp_path, " " * (LARGEST_SPEC + 1))


def test_annotations_ask_for_ids():
    assert annotated_ids({"cdi.k8s.io/x": "a/b=c,a/b=d", "other": "e"}) == ["a/b=c", "a/b=d"]
