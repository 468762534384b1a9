"""`check --kubelet-version`."""

import shlex
from xml.etree import ElementTree

import pytest

from pluginwatcher.testing import SyncKubelet, WaitTimeout
from tests.checking import LEGACY, NO_LONG_CALLS, check, fake_command, noticed, raises
from tests.support import cli, cli_json, until

pytestmark = pytest.mark.slow

ALL = ["1.31", "1.32", "1.33", "1.34", "1.35", "1.36", "1.37"]


def holds_for(report):
    return {(f["rule"], f["severity"]): f["releases"] for f in report["findings"]}


def working(report):
    return [each["version"] for each in report["releases"] if each["ok"]]


def test_a_failure_that_only_newer_releases_retry():
    words = ["--kubelet-version=all", "--only=registration"]
    code, report = check("csi --fault=flaky-nodegetinfo", *words)
    assert (code, report["ok"], working(report)) == (1, False, ALL[5:])
    assert holds_for(report) == {
        ("nodegetinfo-failed", "error"): ALL[:5],
        ("never-retried", "error"): ALL[:5],
        ("registered-late", "warning"): ALL[5:],
    }


def test_a_failure_that_only_newer_releases_mind(tmp_path):
    words = [
        "--kubelet-version=1.35+",
        "--only=registration",
        "--settle=0",
        "--junit",
        tmp_path / "r",
    ]
    done = cli("check", *words, "--", *fake_command("csi --fault=failing-notify"))
    assert done.returncode == 1
    for text in (
        "releases  1.36-1.37",
        "not work on kubelet 1.36-1.37: it does not register. It would register on 1.35",
    ):
        assert text in done.stdout
    assert "Kubelet 1.37 is modelled from source alone." in done.stdout
    suites = ElementTree.parse(tmp_path / "r").findall("testsuite")
    assert [(each.get("name"), each.get("failures")) for each in suites] == [
        ("pluginwatcher check (kubelet 1.35.6)", "0"),
        ("pluginwatcher check (kubelet 1.36.3)", "1"),
        ("pluginwatcher check (kubelet 1.37.0)", "1"),
    ]


def test_releases_that_agree_share_a_run(tmp_path):
    def starts(versions):
        (log := tmp_path / versions).touch()
        counted = ["sh", "-c", f'echo >> {log}; exec "$@"', "sh", *fake_command("csi")]
        words = [f"--kubelet-version={versions}", "--only=kubelet-restart", "--settle=0"]
        assert cli("check", *words, "--", *counted).returncode == 0
        return len(log.read_text())

    assert starts("all") == starts("1.34") == 2


@raises("dra-gate-off dra-version-unsupported")
def test_a_dra_driver_is_judged_with_its_gate_on():
    _, report = check("dra", "--kubelet-version=1.31-1.34", "--only=registration,dra-service")
    assert (working(report), holds_for(report)) == (
        ["1.34"],
        {
            ("dra-version-unsupported", "error"): ["1.31"],
            ("dra-service-missing", "error"): ["1.32", "1.33"],
            ("dra-gate-off", "info"): ALL[:3],
        },
    )
    versions = "--version=1.0.0 --version=v1beta1.DRAPlugin"
    words = ["--kubelet-version=v1.31.2+k3s1,1.33", "--only=registration,dra-service", "--strict"]
    assert check(f"dra {versions}", *words)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "version", "rule"),
    [
        pytest.param(
            "dra --version=1.0.0 --fault=twin",
            "1.31",
            "dra-name-taken",
            marks=raises("dra-name-taken"),
        ),
        ("dra --version=v1beta1.DRAPlugin --file={pod_uid}", "1.32", "dropped-by-name"),
        (LEGACY, "1.37", "device-endpoint-taken"),
    ],
)
def test_a_second_instance_on_one_release(arguments, version, rule):
    _, report = check(arguments, f"--kubelet-version={version}", "--only=upgrade")
    assert rule in str(report["findings"])


def test_an_overlap_costs_the_devices_up_to_1_36():
    plugin = "device --file={pod_uid} --fault=ignore-stream-end"
    code, report = check(plugin, "--kubelet-version=1.36+", "--only=upgrade")
    assert (code, holds_for(report)) == (0, {("upgrade-loses-devices", "warning"): ["1.36"]})
    assert "allocatable fell to 0" in report["findings"][0]["message"]


@raises("csi-entry-immutable dropped-by-name")
def test_a_higher_version_with_another_node_id_is_refused():
    second = shlex.join(fake_command("csi --shared --file=b --version=1.1.0 --node-id=other"))
    # The second starts once the first has printed its verdict.
    script = f'"$@" | {{ grep -qm1 plugin_registered; {second}; }}'
    command = ["sh", "-c", script, "sh", *fake_command("csi --shared --file=a")]
    words = ["--only=registration", "--settle=30", "--timeout=30"]
    _, report = cli_json("check", *words, "--", *command)
    assert noticed(report, "error") == {"csi-entry-immutable", "dropped-by-name"}


def test_a_socket_in_a_linked_directory(root, fake):
    plugin = fake("dra", file="../real/a.sock")
    (root / "plugins_registry/linked").symlink_to(plugin.socket.resolve().parent)
    code, report = cli_json("check", "--socket", root / "plugins_registry/linked/a.sock")
    assert (code, noticed(report), plugin.calls) == (1, {"socket-ignored"}, [])


@pytest.mark.parametrize(
    ("words", "text"),
    [
        (["--kubelet-version=1.30", "--", "true"], "knows 1.31, 1.32"),
        (["--kubelet-version=1.36-1.33", "--", "true"], "runs backwards"),
        (["--kubelet-version=", "--", "true"], "is unknown"),
        (
            [NO_LONG_CALLS, "--", *fake_command("device --fault=GetDevicePluginOptions=hang")],
            "a kubelet would go on waiting",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_cannot_judge(words, text):
    done = cli("check", *words)
    assert (done.returncode, done.stdout, text in done.stderr) == (2, "", True)


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("flaky-nodegetinfo", "nodegetinfo-failed"),
        ("strict-authority", "authority-rejected"),
        ("url-path", "socket-path-misread"),
        ("long-path", "socket-path-too-long"),
        ("link-first", "link-before-socket"),
    ],
)
def test_the_fixtures_give_the_same_cause(fault, rule):
    with SyncKubelet(kubelet_version="1.34") as kubelet:
        name = kubelet.start_fake("csi", faults=fault).name
        until(lambda: rule in [event.finding.rule for event in kubelet.events if event.finding])
        with pytest.raises(WaitTimeout, match=rule):
            kubelet.wait_registered(name, timeout=0.01)
