"""What is kept of a pod's output, and of how it treated SIGTERM."""

import os
import subprocess
import sys

import pytest

from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Container, PodSpec
from pluginwatcher.model.redaction import conceal, redacting
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shim.launch import Launch
from pluginwatcher.sandbox.container import Overrun
from pluginwatcher.sandbox.sandbox import Sandbox
from tests.model.test_failed_tests import GINKGO_2, NOISE
from tests.model.test_output import GLOG, GLOG_CRASH
from tests.sandbox.pods import eventually, isolated, printed, sh


def python(code):
    return Container(name="main", command=(sys.executable, "-uc", code))


async def test_the_cause_is_kept_however_long_the_stacks_after_it(node, tmp_path):
    (tmp_path / "crash").write_text(GLOG_CRASH)
    pod = await node.start(PodSpec(containers=(sh(f"cat {tmp_path}/crash; exit 2"),)))
    await eventually(pod, lambda: pod.exits)
    assert pod.exits[0].last_words == (GLOG,)
    await printed(pod, GLOG)


async def test_an_exit_on_sigterm_has_only_the_words_after_the_signal(node):
    script = "trap 'echo bye; exit 2' TERM; seq 30000; echo idle; while :; do sleep 0.01; done"
    pod = await node.start(isolated(sh(script)))
    await printed(pod, "idle")
    await pod.terminate(30)
    assert [(each.output, each.last_words) for each in pod.last_exits] == [(("bye",), ("bye",))]


@pytest.mark.parametrize(
    ("text", "line"),
    [(NOISE + GINKGO_2 + NOISE, "  [FAILED] Expected an error"), (GLOG_CRASH, GLOG)],
    ids=["test runner", "other program"],
)
async def test_the_excerpt_of_a_failed_command(tmp_path, text, line):
    (tmp_path / "output").write_text(text)
    process = Process(Launch(["/bin/cat", f"{tmp_path}/output"], {}))
    await process.ended()
    assert line in process.failure_excerpt()


@pytest.mark.parametrize(
    ("setup", "wait", "expected"),
    [
        ("", "time.sleep(1)", "default"),
        ("signal(SIGTERM, SIG_IGN)", "time.sleep(1)", "ignored"),
        ("signal(SIGTERM, lambda *_: signal(SIGTERM, SIG_DFL))", "time.sleep(1)", "caught"),
        ("pthread_sigmask(SIG_BLOCK, [SIGTERM])", "sigwait([SIGTERM])", "caught"),
        ("pthread_sigmask(SIG_BLOCK, [SIGTERM])", "time.sleep(1)", "ignored"),
    ],
)
async def test_terminate_says_how_sigterm_was_treated(node, setup, wait, expected):
    code = f"import time; from signal import *\n{setup}\nprint('idle')\nwhile True: {wait}"
    pod = await node.start(isolated(python(code)))
    await printed(pod, "idle")
    seconds = timings.IGNORED_GRACE if "SIG_IGN" in setup else 1
    assert await pod.terminate(1) == {"main": Overrun(expected, seconds)}


async def test_a_log_has_the_whole_output_across_restarts(tmp_path):
    script = f"seq 50000; printf end; mkdir {tmp_path}/once 2>/dev/null && exit 3; exec sleep 600"
    async with Sandbox(log_dir=tmp_path / "logs") as sandbox:
        pod = await sandbox.run(PodSpec(containers=(sh(script),)))
        await eventually(pod, lambda: pod.exits and pod.process_ids())
        await eventually(pod, lambda: pod.processes[0].output.endswith("end"))
        await sandbox.run(PodSpec(containers=(sh("sleep 600", name="../../up"),)))
    once = [*map(str, range(1, 50001)), "end"]
    separator = "--- pluginwatcher: the process ended with status 3, and is started again ---"
    assert (tmp_path / "logs/pod-1/main.log").read_text().splitlines() == [*once, separator, *once]
    assert os.listdir(tmp_path / "logs/pod-2") == ["..%2F..%2Fup.log"]


async def test_a_log_is_masked_and_appended_to(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    code = (
        "import os, time; os.write(1, b'hunt'); time.sleep(0.05); os.write(1, b'er22\\n')\n"
        "print('hunter22.' * 100_000)"
    )
    with redacting():
        conceal([(b"hunter22", "***")])
        await Process(Launch([sys.executable, "-c", code], {}), log=log).ended()
    assert log.read_text().splitlines() == ["earlier", "***", "***." * 100_000]


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo, lambda path: os.symlink("other", path)])
def test_a_log_that_cannot_be_opened_is_a_setup_error(tmp_path, make):
    make(tmp_path / "log")
    with pytest.raises(SetupError, match="cannot write the log"):
        Process(Launch(["/bin/true"], {}), log=tmp_path / "log")


@pytest.mark.parametrize(
    ("script", "then"),
    [
        ("seq 99999; sleep 600", "await sandbox.until(lambda: pod.exits, 60)"),
        ("trap 'seq 99999; exit' TERM; echo idle; while :; do sleep 0.01; done", "await stop(pod)"),
    ],
)
def test_a_full_disk_is_a_setup_error(tmp_path, script, then):
    code = f"""
import asyncio, pathlib
from tests.sandbox.test_output import *
async def stop(pod):
    await printed(pod, "idle")
    await pod.terminate(30)
async def main():
    async with Sandbox(log_dir=pathlib.Path({str(tmp_path)!r})) as sandbox:
        pod = await sandbox.run(PodSpec(containers=(sh({script!r}),)))
        {then}
try:
    asyncio.run(main())
except SetupError as error:
    print(error)
"""
    on_small_disk = f'mount -t tmpfs -o size=16k tmpfs {tmp_path} && exec "$@"'
    command = ["unshare", "-rm", "sh", "-c", on_small_disk, "sh", sys.executable, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True)
    expected = f"cannot write the log {tmp_path}/pod-1/main.log: No space left on device\n"
    assert (done.stdout, done.stderr) == (expected, "")
