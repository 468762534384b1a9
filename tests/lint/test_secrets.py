"""No report and no error of `lint` shows a value of the input's Secrets."""

import json

import pytest

from tests.manifests import CSI, edited
from tests.support import cli

HEAD = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\n"
USER = edited(
    CSI,
    "- --http-endpoint=:9809\n",
    "- --http-endpoint=:9809\n            - --v=$(PIN)\n"
    "          envFrom: [{secretRef: {name: login}}]\n",
)


def test_a_number_in_a_secret_is_named_by_its_key_and_line():
    done = cli("lint", "-", input=f"{USER}{HEAD}stringData: {{PIN: 84736251}}\n")
    line = USER.count("\n") + 5
    assert (done.returncode, "84736251" in done.stdout) == (1, False)
    assert done.stdout.startswith(
        f"<stdin>:{line}: error object-invalid  Secret/login\n"
        "  observed  stringData.PIN should be a string, not a number\n"
    )


@pytest.mark.parametrize(
    "body",
    [
        "stringData: hunter2",
        "stringData:\n  PIN:hunter2",
        "stringData: {PIN: [hunter2]}",
        "stringData:\n  PIN: *hunter2",
        "stringData:\n  PIN: {{hunter2}}",
        "stringData:\n  PIN: {%hunter2",
        'stringData:\n  PIN: "{{hunter2\n  a: b: "c',
        "stringData:\n  PIN: @hunter2",
        "data: {PIN: hunter2}",
    ],
)
def test_a_malformed_secret_is_not_quoted(body):
    done = cli("lint", "-", input=f"{USER}{HEAD}{body}\n")
    assert done.returncode and "hunter2" not in done.stdout + done.stderr
    assert (done.stdout or done.stderr).startswith(("<stdin>:", "Error: <stdin>:"))


@pytest.mark.parametrize("format_", ["text", "json", "sarif"])
@pytest.mark.parametrize("body", ["stringData: {PIN: hunter2}", "data: {PIN: aHVudGVyMg==}"])
def test_a_bad_flag_shows_the_key_in_place_of_the_value(tmp_path, format_, body):
    (tmp_path / "a.yaml").write_text(USER)
    (tmp_path / "b.yaml").write_text(f"{HEAD}{body}\n")
    done = cli("lint", tmp_path, f"--format={format_}", "--junit", tmp_path / "out.xml")
    assert (done.returncode, "--v=<Secret key PIN>" in done.stdout) == (1, True)
    junit = (tmp_path / "out.xml").read_text()
    assert "hunter2" not in done.stdout + done.stderr + junit and "Secret key PIN" in junit


def test_a_value_that_is_one_of_our_words_leaves_the_ids_and_the_file_alone(tmp_path):
    words = "stringData: {PIN: x, a: sidecar-flags-invalid, b: error, c: findings, d: deploy}"
    (tmp_path / "deploy.yaml").write_text(f"{USER}{HEAD}{words}\n")
    done = cli("lint", "deploy.yaml", "--format=json", cwd=tmp_path)
    [found] = json.loads(done.stdout)["findings"]
    facts = [found[key] for key in ("rule", "severity", "file")]
    assert facts == ["sidecar-flags-invalid", "error", "deploy.yaml"]


def test_a_files_name_does_not_start_a_line(tmp_path):
    (tmp_path / "::error::x.yaml").write_text(edited(CSI, "plugins_registry", "registry"))
    done = cli("lint", "::error::x.yaml", cwd=tmp_path)
    assert done.stdout.startswith('"::error::x.yaml":')
