"""--node, with files as people save them."""

import io
import json
from pathlib import Path

import pytest
import yaml

from pluginwatcher import SetupError
from pluginwatcher.check.nodefile import MAX_BYTES, read_node

LABELS = {"a.io/zone": "1.10", "a.io/ssd": "true", "a.io/empty": "", "a.io/rack": "007"}
NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "n1", "labels": LABELS, "annotations": {"note": "é😀"}},
}
OTHER = {"kind": "Node", "metadata": {"name": "n2"}}
TYPED = """# mine
---
kind: Node
metadata:
  name: n1
  labels:
    a.io/zone: 1.10
    a.io/ssd: true
    a.io/empty:
    a.io/rack: 007
---
"""
TEXTS = {
    "json": json.dumps(NODE, indent=4),
    "json with tabs": json.dumps(NODE, indent="\t", ensure_ascii=False),
    "json unquoted": json.dumps(NODE).replace('"1.10"', "1.10").replace('"true"', "true"),
    "yaml": yaml.safe_dump(NODE, allow_unicode=True),
    "yaml typed": TYPED,
    "list": yaml.safe_dump({"kind": "List", "items": [NODE]}),
    "nodelist": json.dumps({"kind": "NodeList", "items": [{"metadata": NODE["metadata"]}]}),
}


@pytest.fixture
def read(tmp_path):
    def read(content, name=None):
        (tmp_path / "node").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_node(tmp_path / "node", name)["metadata"]

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", TEXTS)
def test_every_form_gives_the_same_node(read, form, encoding, newline):
    metadata = read(TEXTS[form].replace("\n", newline).encode(encoding))
    assert (metadata["name"], metadata["labels"]) == ("n1", LABELS)


@pytest.mark.parametrize(
    "text",
    [json.dumps({"kind": "List", "items": [NODE, OTHER]}), yaml.safe_dump_all([NODE, OTHER])],
    ids=["list", "documents"],
)
def test_several_nodes_need_a_name(read, text):
    assert read(text, "n2")["labels"] == {}
    with pytest.raises(SetupError, match=r'"n1", "n2".*choose one with --node-name'):
        read(text)
    with pytest.raises(SetupError, match='not the --node-name "n3"'):
        read(text, "n3")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no Node"),
        ('{"kind": "List", "items": []}', "holds no Node"),
        ("NAME   STATUS\nn1     Ready\n", "something other than a Node"),
        ('{"kind": "Pod", "metadata": {"name": "a"}}', 'its kind is "Pod", not "Node"'),
        ('{"kind": "List", "items": 3}', "items should be a list"),
        ('{"kind": "Node"}', "no valid metadata.name"),
        (
            '{"kind": "Node", "metadata": {"name": "a", "labels": ["x"]}}',
            "labels should be a mapping",
        ),
        (
            '{"kind": "Node", "metadata": {"name": "a", "labels": {"k": "a b"}}}',
            'label "k", whose value is "a b"',
        ),
        (TEXTS["json"][:-20], r":\d+: it is neither JSON nor YAML"),
        (TYPED.replace("mine", "café").encode("cp1252"), "save the file as UTF-8"),
        ("[" * 200_000, "nested more than 100 deep"),
        ("a: " + "[" * 200_000, "nest(ed|ing)"),
        (" " * (MAX_BYTES + 1), "over 4 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_names_its_cause(read, content, cause):
    with pytest.raises(SetupError, match=cause):
        read(content)


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TYPED.encode())))
    assert read_node(Path("-"), None)["metadata"]["labels"] == LABELS


def test_aliases_are_not_expanded(read):
    bomb = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
    assert read(f"a0: &a0 x\n{bomb}kind: Node\nmetadata: {{name: n1}}\n")["name"] == "n1"
