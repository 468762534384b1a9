"""`check` and the fixtures show no secret, and a plugin's text reaches no shell or CI runner."""

import json
import os
import shlex

import pytest

from pluginwatcher.testing import WaitTimeout
from tests.check.test_manifest import DRIVER, MANIFEST, shipped
from tests.checking import fake_command
from tests.manifests import edited
from tests.support import cli, cli_json, until

pytestmark = pytest.mark.slow

SECRET = """---
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {PIN: hunter2-hunter2}
"""
WITH_SECRET = edited(
    MANIFEST, "ports: [", "envFrom: [{secretRef: {name: login}}]\n          ports: ["
)
WITH_SECRET += SECRET
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
TALKER = ["sh", "-c", f"echo pin $PIN; printf %s $PIN | base64; echo is $(cat {TOKEN}); exit 1"]


def starts(text):
    return [line.lstrip()[:2] for line in text.splitlines()]


@pytest.mark.parametrize("format_", ["text", "json"])
def test_what_a_plugin_logs_is_masked(tmp_path, format_):
    words = [f"--exec=driver={shlex.join(TALKER)}", f"--junit={tmp_path}/out.xml"]
    done = cli("check", "-f-", f"--format={format_}", *words, input=WITH_SECRET)
    assert done.returncode == 1
    for report in (done.stdout, (tmp_path / "out.xml").read_text()):
        assert "hunter2" not in report and "aHVudGVy" not in report
        assert "Secret key PIN" in report and "[driver] is ***" in report


def test_what_a_plugin_answers_is_masked():
    manifest = edited(
        WITH_SECRET, "- --route=none", "- --route=none\n            - --node-id=$(PIN)"
    )
    code, report = shipped(manifest, "--only=registration")
    assert (code, "hunter2" in json.dumps(report)) == (0, False)
    assert report["csinode"]["spec"]["drivers"][0]["nodeID"] == "<Secret key PIN>"


def test_a_commands_tokens_are_masked():
    script = 'echo "$CI_JOB_TOKEN"; grep -h -e server -e token {kubeconfig}; exit 1'
    env = os.environ | {"CI_JOB_TOKEN": "glcbt-abcdef"}
    _, report = cli_json("check", "--", "sh", "-c", script, env=env)
    job, server, token = report["output"][:3]
    assert (job, server[-5:], token[-5:]) == ("[sh] ***", '/***"', '"***"')


def test_a_failed_wait_is_masked(kubelet):
    pod = kubelet.apply(WITH_SECRET, exec={"driver": TALKER})
    until(lambda: "[driver] pin <Secret key PIN>" in pod.output)
    with pytest.raises(WaitTimeout, match="pin <Secret key PIN>") as failure:
        kubelet.wait_registered("other", timeout=0)
    assert "hunter2" not in str(failure.value) + kubelet.timeline()


def test_pytests_traceback_has_no_secret(pytester):
    pytester.makefile(".yaml", m=edited(WITH_SECRET, "hunter2-hunter2", "84736251"))
    pytester.makepyfile("""
        def test_apply(kubelet):
            kubelet.apply(open("m.yaml").read(), exec={"driver": "true"})
        def test_check(check_plugin):
            report = check_plugin(manifest="m.yaml", exec={"driver": "true"})
            assert report.ok, report
    """)
    result = pytester.runpytest_subprocess("-vv", "--tb=long", "--showlocals", "-Wignore")
    result.assert_outcomes(failed=2)
    assert "stringData.PIN" in result.stdout.str() and "84736251" not in result.stdout.str()


def test_an_endpoint_does_not_reach_the_shell_of_then(tmp_path):
    driver = [*fake_command("csi"), "--endpoint={root}/plugins/$(touch mark).sock"]
    then = "sh -c 'test -S {csi_socket} && test -S $PLUGINWATCHER_CSI_SOCKET'"
    done = cli("check", "--only=then", "--settle=0", "--then", then, "--", *driver, cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (0, [])


def test_a_link_that_a_pod_makes_does_not_reach_it_either(tmp_path):
    mount, volume = "- {mountPath: /csi,", "- {name: registry, h"
    manifest = edited(MANIFEST, mount, f"- {{mountPath: /h, name: run}}\n            {mount}")
    manifest = edited(
        manifest, volume, f"- {{name: run, hostPath: {{path: /run}}}}\n        {volume}"
    )
    link = 'mkdir -p "/h/;touch mark;" && ln -sfn ";touch mark;" /h/cdi && exec "$@"'
    driver = f"--exec=driver={shlex.join(['sh', '-c', link, 'sh'])} {DRIVER}"
    words = ["-f-", driver, "--only=then", "--settle=0", "--then=sh -c 'test -d {cdi}'"]
    done = cli("check", *words, input=manifest, cwd=tmp_path)
    assert (done.returncode, os.listdir(tmp_path)) == (0, []), done.stdout


@pytest.mark.parametrize(
    "option", ["--exec=driver=sh -c 'ls {csi_socket}'", "--env=A={csi_socket}"]
)
def test_a_mount_path_does_not_reach_a_shell(option):
    manifest = edited(MANIFEST, "mountPath: /csi,", 'mountPath: "/$(reboot)",')
    given = [] if "exec" in option else ["--exec=driver=true"]
    done = cli("check", "-f-", option, *given, input=manifest)
    assert done.returncode == 2 and "a shell could take for more than a path" in done.stderr


def test_a_commands_lines_are_prefixed(tmp_path):
    script = r"printf '::error::forged\na\r::error::again\n##[error]old\n'; exit 1"
    done = cli("check", f"--junit={tmp_path}/out.xml", "--", "sh", "-c", script)
    for report in (done.stdout, (tmp_path / "out.xml").read_text()):
        assert "[sh] ::error::forged" in report
        assert "::" not in starts(report) and "##[" not in report


def test_a_node_id_stays_on_its_line():
    driver = [*fake_command("csi"), f"--node-id=a\n::error::forged {'word ' * 30}\n\n::error::x"]
    done = cli("check", "--only=registration", "--settle=0", "--", *driver)
    assert (done.returncode, "::error::forged" in done.stdout) == (0, True)
    assert "::" not in starts(done.stdout)


def test_a_name_starts_no_line_of_status_or_doctor(root, daemon, fake):
    service = daemon()
    fake("csi", name="::error::forged")
    service.wait_log("rejected")
    for command in ("status", "doctor"):
        printed = cli(command, "--root-dir", root).stdout
        assert '\n"::error::forged"' in printed and "::" not in starts(printed)
