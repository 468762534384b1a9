"""`pluginwatcher check`, as a command."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.checking import (
    DRIVER_ONLY,
    LEGACY,
    NO_LONG_CALLS,
    NOT_FOR_SPEED,
    check,
    fake_command,
    noticed,
    raises,
    statuses,
)
from tests.support import FAKEPLUGIN, PLUGINWATCHER, REPORTED_RULES, cli, cli_json, rules_in, until

pytestmark = pytest.mark.slow


def test_the_harness_plays_the_registrar_and_makes_no_volume_call(tmp_path):
    script = f"exec {shlex.join(FAKEPLUGIN)} csi --route=none"
    script += f' --endpoint="$CSI_ENDPOINT" --root-dir="$PLUGINWATCHER_ROOT" >> {tmp_path}/calls'
    code, report = cli_json("check", "--strict", NOT_FOR_SPEED, "--", "sh", "-c", script)
    assert (code, report["played_registrar"]) == (0, True)
    assert statuses(report)["sigkill"] == "passed"
    assert report["csinode"]["spec"]["drivers"] == [
        {"name": "fake.csi.example.com", "nodeID": "node-1", "topologyKeys": None}
    ]
    calls = {json.loads(line)["call"] for line in (tmp_path / "calls").read_text().splitlines()}
    assert calls == {
        "GetPluginInfo",
        "GetPluginCapabilities",
        "Probe",
        "NodeGetInfo",
        "NodeGetCapabilities",
    }


def stock_registrar(advertised="{csi_socket}"):
    faults = [
        f"--fault={name}" for name in ("exit-when-refused", "no-recreate", "unlink-successor")
    ]
    return shlex.join(
        [
            *("sh", "-c", 'until test -S {csi_socket}; do sleep 0.02; done; exec "$@"', "sh"),
            *fake_command("csi --shared"),
            *faults,
            "--settings",
            json.dumps({"advertise": advertised, "file": "registrar.sock"}),
        ]
    )


def test_the_stock_registrar_as_a_sidecar_earns_only_warnings():
    code, report = check(DRIVER_ONLY, "--sidecar", stock_registrar())
    assert (code, report["played_registrar"]) == (0, False)
    assert noticed(report) == {"socket-not-recreated", "upgrade-loses-socket"}


def test_a_missing_endpoint_names_the_missing_part_and_the_likely_socket():
    _, report = check(DRIVER_ONLY, "--sidecar", stock_registrar("{root}/plugin/a/csi.sock"))
    [finding] = [each for each in report["findings"] if each["rule"] == "endpoint-missing"]
    assert "/plugin does not exist; the likely socket is /tmp/pw-" in finding["message"]
    assert finding["message"].endswith("/plugins/csi.sock")


def test_a_sidecar_that_crashes_is_not_covered_for():
    code, report = check(DRIVER_ONLY, "--sidecar", "sh -c 'echo oh no; exit 3'")
    assert (code, rules_in(report)) == (1, {"command-exited"})
    assert "[sidecar 1] oh no" in report["output"]


def in_turn(*steps):
    """A shell script of fakes, which run in the background, and of other commands."""
    lines = (
        f"{shlex.join(fake_command(s))} &" if s[:3] in ("csi", "dev") else f"{s};" for s in steps
    )
    return ["sh", "-c", f"{' '.join(lines)} wait"]


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        ([DRIVER_ONLY, "sleep 1.7", "csi --shared --fault=bad-version"], "csi-version-unsupported"),
        (["device", "sleep 1", "device --name=bad"], "resource-name-invalid"),
        (
            ["device --fault=register-once", "sleep 3", "kill -9 $!", "sleep 600"],
            "device-stream-failed",
        ),
        (["csi", "sleep 3", "exit 1"], "command-exited"),
    ],
    ids=["late own registrar", "second resource", "stream dies", "crashes"],
)
def test_a_fault_that_follows_a_good_start(steps, rule):
    code, report = cli_json("check", "--settle=4", "--only=registration", "--", *in_turn(*steps))
    assert (code, rules_in(report, "error")) == (1, {rule})


def test_a_slow_starter_is_really_started_first():
    command = in_turn("sleep 3", "device --fault=no-wait-for-kubelet")
    _, report = cli_json("check", "--settle=0", "--only=plugin-first", "--", *command)
    assert rules_in(report) == {"needs-kubelet-first"}


def test_a_sidecar_may_exit_until_a_slow_driver_is_up():
    sidecar = shlex.join(["sh", "-c", f"test -S {{csi_socket}} && exec {stock_registrar()}"])
    words = ["--only=registration", "--settle=0", "--sidecar", sidecar]
    code, report = cli_json("check", *words, "--", *in_turn("sleep 6", DRIVER_ONLY))
    assert (code, rules_in(report)) == (0, {"registered-late"})


def test_the_stand_in_finds_any_csi_socket_or_says_why_it_stayed_out():
    driver = "csi --route=none --endpoint=plugins/a/driver.sock"
    assert check(driver, "--only=registration")[1]["played_registrar"]
    [finding] = check(driver, "--no-registrar")[1]["findings"]
    assert "did not play the registrar, because --no-registrar is set" in finding["message"]


def test_only_does_not_hide_that_it_never_registered():
    code, report = check("csi --fault=empty-node-id", "--only=socket,kubelet-restart")
    assert (code, rules_in(report)) == (1, {"node-id-empty"})
    _, report = check("csi --fault=empty-node-id", "--skip=node-id-empty")
    assert (statuses(report)["registration"], report["findings"]) == ("skipped", [])


def test_a_running_socket(fake):
    plugin = fake("csi")
    code, report = cli_json("check", "--socket", f"unix://{plugin.socket}")
    assert (code, report["plugins"][0]["socket"]) == (0, str(plugin.socket))
    assert plugin.verdicts == [(True, "")]
    skipped = [each for each in report["checks"] if each["status"] == "skipped"]
    assert len(skipped) == 8
    assert all("needs the plugin's process" in each["reason"] for each in skipped)
    assert plugin.socket.exists()


def test_a_running_csi_driver(fake):
    plugin = fake("csi", route="none", node_id="")
    code, report = cli_json("check", "--csi-endpoint", plugin.endpoint)
    assert (code, noticed(report)) == (1, {"node-id-empty"})


@pytest.mark.parametrize(
    ("fault", "rule"),
    [
        ("never-listens", "stale-socket"),
        ("hidden-socket", "socket-ignored"),
        ("long-path", "socket-path-too-long"),
    ],
)
def test_a_running_socket_that_a_kubelet_cannot_use(fake, fault, rule):
    plugin = fake("dra", faults=fault)
    code, report = cli_json("check", "--socket", plugin.socket)
    assert (code, [(f["rule"], f["subject"]) for f in report["findings"]]) == (
        1,
        [(rule, str(plugin.socket))],
    )


@raises("socket-denied")
def test_a_socket_that_we_may_not_dial(fake):
    plugin = fake("csi")
    plugin.endpoint.chmod(0)
    # In a user namespace that maps nobody, even root has no way past a file's mode.
    command = [
        "unshare",
        "--user",
        *PLUGINWATCHER,
        "check",
        "--format=json",
        "--socket",
        plugin.socket,
    ]
    done = subprocess.run(command, capture_output=True, timeout=60)
    REPORTED_RULES.update(rules := rules_in(json.loads(done.stdout)))
    assert rules == {"socket-denied"}


@raises("node-annotation-invalid")
def test_the_given_node_is_the_start(tmp_path):
    def run(labels, ids):
        metadata = {
            "name": "n7",
            "labels": labels,
            "annotations": {"csi.volume.kubernetes.io/nodeid": ids},
        }
        (tmp_path / "node").write_text(json.dumps({"kind": "Node", "metadata": metadata}))
        return check(
            "csi --topology=a.io/zone=z", "--only=registration", "--node", tmp_path / "node"
        )[1]

    assert rules_in(run({"a.io/zone": ""}, "")) == {"topology-collision"}
    assert rules_in(run({}, "junk")) == {"node-annotation-invalid"}
    metadata = run({"a.io/zone": "z"}, '{"other":"o"}')["node"]["metadata"]
    assert (metadata["name"], metadata["labels"]) == ("n7", {"a.io/zone": "z"})
    assert (
        metadata["annotations"]["csi.volume.kubernetes.io/nodeid"]
        == '{"fake.csi.example.com":"node-1","other":"o"}'
    )


def test_host_paths_leave_the_host_alone():
    before = sorted(os.listdir("/var/lib")), os.path.exists("/var/lib/kubelet/device-plugins")
    others = len(set(before[0]) - {"kubelet"})
    script = f'test "$(ls -A /var/lib | grep -cv ^kubelet$)" = {others} && exec "$@"'
    command = [
        "sh",
        "-c",
        script,
        "sh",
        *FAKEPLUGIN,
        *LEGACY.split(),
        "--root-dir=/var/lib/kubelet",
    ]
    code, report = cli_json(
        "check", "--host-paths", "--only=registration,kubelet-restart", "--", *command
    )
    assert (code, report["plugins"][0]["socket"]) == (
        0,
        "/var/lib/kubelet/device-plugins/example.com_fake.sock",
    )
    assert (
        sorted(os.listdir("/var/lib")),
        os.path.exists("/var/lib/kubelet/device-plugins"),
    ) == before


def test_host_paths_where_namespaces_are_forbidden():
    forbid = [
        "unshare",
        "-Ur",
        "sh",
        "-c",
        'echo 1 > /proc/sys/user/max_user_namespaces && exec unshare --user "$@"',
        "sh",
    ]
    done = subprocess.run(
        [*forbid, *PLUGINWATCHER, "check", "--host-paths", "--", "true"],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, "namespaces, which are forbidden here" in done.stderr) == (2, True)


def test_placeholders_are_filled_and_other_braces_stay():
    words = ["{root}|{registry}|{device_plugins}|{csi_socket}", '{"a": {}} {other} {{root}']
    _, report = cli_json(
        "check", "--", "sh", "-c", 'printf "%s\\n" "$@"; exec sleep 60', "sh", *words
    )
    root = report["output"][0].partition("|")[0].removeprefix("[sh] ")
    assert len(root) == len("/var/lib/kubelet")
    assert report["output"] == [
        f"[sh] {root}|{root}/plugins_registry|{root}/device-plugins|{root}/plugins/csi.sock",
        f'[sh] {{"a": {{}}}} {{other}} {{{root}',
    ]
    assert not os.path.exists(root)


def is_alive(pid):
    return os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("host_paths", [[], ["--host-paths"]], ids=["plain", "host paths"])
@pytest.mark.parametrize(
    "number", [None, signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
)
def test_nothing_survives(tmp_path, number, host_paths):
    note = tmp_path / "note"
    announce = f"echo $$ {{root}} > {note}.new; mv {note}.new {note}"
    daemonise = f"(setsid env -i sh -c 'trap \"\" TERM; {announce}; exec sleep 600' &)"
    words = [
        "check",
        *host_paths,
        "--timeout=60" if number else NO_LONG_CALLS,
        "--",
        "sh",
        "-c",
        f"{daemonise}; exec sleep 600",
    ]
    with subprocess.Popen(
        [*PLUGINWATCHER, *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as process:
        until(note.exists)
        pid, root = note.read_text().split()
        if number:
            process.send_signal(number)
        assert process.communicate()[1] == b""
    if number == signal.SIGKILL:
        until(lambda: not is_alive(pid))
        until(lambda: host_paths or not os.path.exists(root))
    else:
        assert process.returncode == (128 + number if number else 1)
        assert not is_alive(pid)
        assert host_paths or not os.path.exists(root)


def test_under_nohup_a_hangup_does_not_end_the_check(tmp_path):
    started, go_on = tmp_path / "started", tmp_path / "go-on"
    script = f': >{started}; until [ -e {go_on} ]; do sleep 0.05; done; exec "$@"'
    words = "check", "--settle=0.4", "--only=registration", NOT_FOR_SPEED
    command = ["nohup", *PLUGINWATCHER, *words, "--", "sh", "-c", script, "sh"]
    with subprocess.Popen(
        [*command, *fake_command("csi")], stdout=subprocess.DEVNULL, start_new_session=True
    ) as process:
        until(started.exists)
        os.killpg(process.pid, signal.SIGHUP)
        go_on.touch()
    assert process.returncode == 0


def test_the_text_report_and_junit_with_hostile_text(tmp_path):
    name = "\x1b[31m<b>[red]&\ufffe"
    script = "printf '\\033[2J\\377\\0 last words\\n'; exec \"$@\""
    done = cli(
        "check",
        "--junit",
        tmp_path / "new/out.xml",
        "--",
        "sh",
        "-c",
        script,
        "sh",
        *fake_command("csi --shared --file=a"),
        "--name",
        name,
    )
    assert done.returncode == 1
    for text in (
        "observed",
        "expected",
        "fix",
        "DEADLINE",
        r"\x1b[31m<b>[red]&",
        "last words",
        "would not work on kubelet 1.34-1.37",
    ):
        assert text in done.stdout
    assert all(line.isprintable() for line in done.stdout.split("\n"))
    suite = ElementTree.parse(tmp_path / "new/out.xml").find("testsuite")
    assert (suite.get("failures"), len(suite.findall("testcase/skipped"))) == (
        "1",
        int(suite.get("skipped")),
    )
    assert suite.find("testcase[@name='registration']/failure").get("type") == "csi-name-invalid"


def test_progress_is_shown_on_a_terminal():
    ours, theirs = pty.openpty()
    words = ["check", "--only=kubelet-restart", "--", *fake_command("dra")]
    with subprocess.Popen(
        [*PLUGINWATCHER, *words],
        stdout=subprocess.DEVNULL,
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", 0) as terminal:
            while data := terminal.read(4096):
                shown += data
    assert b"Waiting for the plugin" in shown


def test_strict_only_and_skip():
    fault = "csi --fault=other-name"
    code, report = check(fault, "--only=csi-name-mismatch", "--strict")
    assert (code, statuses(report)) == (1, {"csi-spec": "failed"})
    code, report = check(fault, "--only=csi-spec", "--skip=csi-name-mismatch", "--strict")
    assert (code, statuses(report)) == (0, {"csi-spec": "passed"})


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ([], "exactly one of"),
        (["node.yaml"], "give a manifest with -f"),
        (["-f", "node.yaml", "--exec", "driver=python3", "driver.py"], "use quotes"),
        (["--socket=a", "--", "true"], "exactly one of"),
        (["--socket=/no/such.sock"], "/no does not exist"),
        (["--socket", sys.executable], "is not a socket"),
        (["--socket=a", "--host-paths"], "need a command"),
        (["--", "no-such-command"], 'cannot run "no-such-command": No such file'),
        (["--host-paths", "--", "no-such-command"], 'cannot run "no-such-command"'),
        (["--", str(Path(__file__))], "Permission denied"),
        (["--sidecar=a 'b", "--", "true"], "cannot split"),
        (["--then=true && false", "--", "true"], "write sh -c"),
        (["--sidecar=no-such-command", "--", "sleep", "600"], "cannot run"),
        (["--only=sigtrem", "--", "true"], "did you mean sigterm?"),
        (["--only=sigterm", "--skip=sigterm", "--", "true"], "no check to run"),
        (["--only=devices", "--", *fake_command("dra")], "no check ran"),
        (["--junit=/dev/null/x", "--", "true"], "cannot write"),
        (["--node=/no/such", "--", "true"], "cannot use --node"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_cannot_do_its_job(words, text):
    done = cli("check", *words)
    assert (done.returncode, done.stdout) == (2, "")
    assert text in done.stderr
