"""`--save` and `--load`: the format, its limits, and files that are not what they should be."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from pluginwatcher.cli.diagnosis import report_saved
from pluginwatcher.doctor import saving
from pluginwatcher.model.errors import SetupError
from tests.doctor.planted import Planted, looping
from tests.manifests import CSI
from tests.support import PLUGINWATCHER, cli, cli_json, rules_in


@pytest.fixture
def evidence():
    planted = Planted()
    planted.node("b")
    planted.daemonset(CSI)
    planted.pod(CSI, "b", driver=looping(), logs={"driver": "no zone \udcff é"})
    return planted.evidence()


@pytest.fixture
def saved(evidence, tmp_path):
    saving.save(evidence, tmp_path / "saved.json")
    return tmp_path / "saved.json"


@pytest.mark.parametrize("name", ["a.json", "a.json.gz", "a"])
def test_what_is_saved_is_loaded_whole_and_only_by_its_owner(evidence, tmp_path, name):
    saving.save(evidence, path := tmp_path / name)
    assert saving.load(path) == evidence
    assert path.stat().st_mode & 0o777 == 0o600 and list(tmp_path.iterdir()) == [path]
    saving.require_replaceable(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_or_a_shell_has_saved_again(evidence, saved, encoding):
    text = json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True)
    saved.write_text(text, encoding=encoding, newline="\r\n")
    assert saving.load(saved) == evidence


def changed(*keys, to):
    def change(data):
        document = holder = json.loads(data)
        for key in keys[:-1]:
            holder = holder[key]
        holder[keys[-1]] = to
        return json.dumps(document).encode()

    return change


NODE = ("evidence", "cluster", "nodes", "b")
REVISION = ("evidence", "cluster", "revisions", 0)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-9], "cut short"),
        (lambda _: b"", "is not JSON"),
        (lambda _: b"[]", "is not the evidence"),
        (lambda _: b'{"schema": 1, "findings": []}', "a report of --format json"),
        (lambda _: b"[" * 1_000_000, "nests too deeply"),
        (gzip.compress, "is not JSON"),
        (changed("version", to=2), "version 2 of the format"),
        (changed("evidence", to={}), "cluster is missing"),
        (changed(*NODE, "ready", to=True), "cluster.nodes.b.ready should be of the type str"),
        (changed(*NODE, "\x1b[2J", to=1), r"b.\x1b[2J is no field"),
        (changed(*NODE, "since", to="2026-01-01T00:00:00"), "with a zone"),
        (changed(*NODE, "resources", to={"a.io/b": [1]}), "a list of 2"),
        (changed(*REVISION, "spec", "x", to=json.loads("[" * 50 + "]" * 50)), "nested less"),
    ],
)
def test_a_damaged_file_is_refused_with_the_reason(saved, damage, words):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(SetupError) as caught:
        saving.load(saved)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9],
        lambda _: b"[]",
        changed("version", to=2),
        changed("evidence", to={}),
        changed(*REVISION, "workload", to=""),
    ],
)
def test_an_error_calls_standard_input_by_its_name(saved, damage, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(damage(saved.read_bytes()))))
    with pytest.raises(SetupError, match=r"^standard input "):
        report_saved(saving.STANDARD_STREAM, (), "json", strict=False)


def test_a_file_that_unpacks_to_more_than_the_limit(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b" " * 2**20) * 4096)
    with pytest.raises(SetupError, match="over 64 MiB"):
        saving.load(path)


def test_values_that_are_at_odds_give_no_verdict(saved):
    saved.write_bytes(changed(*REVISION, "workload", to="")(saved.read_bytes()))
    done = cli("doctor", "--load", saved)
    assert (done.returncode, done.stdout) == (2, "") and "cannot be judged" in done.stderr


def test_load_needs_no_extra_and_takes_more_names(saved):
    code = "import sys; sys.modules.update(httpcore2=None, grpc=None, aiohttp=None)\n"
    code += "from pluginwatcher.cli import main; main()"
    words = [sys.executable, "-c", code, "doctor", "--load=-", "--format=json", "--expect=a.io"]
    done = subprocess.run(words, input=saved.read_bytes(), capture_output=True, timeout=60)
    assert done.returncode == 1 and b"2026-01-01 12:00:00 UTC" in done.stderr
    assert rules_in(json.loads(done.stdout)) == {"crash-looping", "expected-missing"}


def test_the_kubectl_plugin_loads_too(saved):
    words = [Path(sys.executable).with_name("kubectl-pluginwatcher"), "--load", saved]
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "crash-looping" in done.stdout


def test_load_looks_at_nothing_else(saved):
    done = cli("doctor", "--load", saved, "--in-cluster")
    assert done.returncode == 2 and "--in-cluster cannot be used with --load" in done.stderr


@pytest.mark.parametrize("name", ["kubeconfig", ".", "none/a.json"])
def test_only_evidence_is_replaced(root, tmp_path, name):
    (tmp_path / "kubeconfig").write_text("kind: Config")
    done = cli("doctor", "--root-dir", root, "--save", tmp_path / name)
    assert (done.returncode, done.stdout) == (2, "")
    assert (tmp_path / "kubeconfig").read_text() == "kind: Config"


def test_an_option_is_no_files_name(root):
    done = cli("doctor", "--root-dir", root, "--save", "--strict")
    assert done.returncode == 2 and "--strict is an option" in done.stderr


def test_a_node_is_judged_the_same_once_it_has_gone(root, fake, tmp_path):
    plugin = fake("csi")
    plugin.kill()
    live = cli_json("doctor", "--root-dir", root, "--save", tmp_path / "a.json")
    piped = subprocess.run(
        [*PLUGINWATCHER, "doctor", "--root-dir", root, "--save=-"], capture_output=True, timeout=60
    )
    plugin.socket.unlink()
    assert "stale-socket" in rules_in(live[1])
    assert cli_json("doctor", "--load", tmp_path / "a.json") == live
    assert (piped.returncode, json.loads(piped.stdout)["version"]) == (1, saving.VERSION)
