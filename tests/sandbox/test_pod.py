"""A bare command as a pod."""

import asyncio
import os
import sys
from contextlib import suppress

import pytest

from pluginwatcher import Kubelet, SetupError
from pluginwatcher.host.proc import process_ids
from pluginwatcher.model import timings
from pluginwatcher.sandbox.bare_pod import bare_pod
from pluginwatcher.sandbox.container import Overrun
from pluginwatcher.sandbox.pod import Pod
from tests.aio import next_event
from tests.sandbox.pods import IDLE, eventually, printed, skip_ahead
from tests.support import FAKEPLUGIN

ISOLATIONS = ["none", "kubelet root", "containers"]
every_isolation = pytest.mark.parametrize("isolation", ISOLATIONS)


def command_lines():
    for pid in process_ids():
        with suppress(OSError), open(f"/proc/{pid}/cmdline", errors="replace") as file:
            yield file.read().replace("janitor\0/tmp", "")


@every_isolation
async def test_placeholders_are_paths_as_the_pod_sees_them(node, isolation):
    script = 'echo "$1 $PLUGINWATCHER_POD_UID $X"; touch {device_plugins}/here'
    spec = bare_pod(
        ["sh", "-c", script, "sh", "{registry} {pod_uid} {other}"],
        node.layout,
        env={"X": "{node_name}"},
        isolation=isolation,
        node_name="n7",
    )
    pod = await node.start(spec)
    await eventually(pod, lambda: pod.exits)
    root = node.layout.root if isolation == "none" else "/var/lib/kubelet"
    assert pod.exits[0].output == (f"{root}/plugins_registry {spec.uid} {{other}} {spec.uid} n7",)
    assert (node.layout.device_plugins / "here").exists()
    assert spec.uid != bare_pod("true", node.layout).uid


@every_isolation
async def test_an_exit_is_told_and_the_container_restarted(node, isolation):
    spec = bare_pod(
        ["sh", "-c", IDLE], node.layout, sidecars=["sh -c 'echo bye; exit 3'"], isolation=isolation
    )
    changed = asyncio.Event()
    pod = Pod(spec, node.layout, changed.set, node=node.node)
    try:
        await pod.start()
        while len(pod.exits) < 2:
            changed.clear()
            await changed.wait()
        await printed(pod, "idle")
    finally:
        await pod.close()
    ends = {(e.container, e.program, e.code, e.output, e.cause) for e in pod.exits}
    assert ends == {("sidecar 1", "sh", 3, ("bye",), "itself")}
    assert pod.last_output()[:2] == ["[sh] idle", "[sidecar 1] bye"]


async def test_a_lone_process_that_ignores_sigterm_is_not_waited_for(node):
    pod = await node.start(
        bare_pod(["sh", "-c", "trap '' TERM; echo deaf; exec sleep 600"], node.layout)
    )
    await printed(pod, "deaf")
    assert await pod.terminate(600) == {"sh": Overrun("ignored", timings.IGNORED_GRACE)}


async def test_a_process_that_ignores_sigterm_but_waits_for_it_has_its_time(node):
    script = (
        "from signal import *; import threading, time; signal(SIGTERM, SIG_IGN); "
        "threading.Thread(target=time.sleep, args=[600], daemon=True).start(); "
        "pthread_sigmask(SIG_BLOCK, [SIGTERM]); print('waiting'); sigwait([SIGTERM]); "
        f"time.sleep({3 * timings.IGNORED_GRACE})"
    )
    pod = await node.start(bare_pod([sys.executable, "-c", script], node.layout))
    await printed(pod, "waiting")
    assert await pod.terminate(600) == {}


async def test_a_wrapper_that_ignores_sigterm_has_time_for_its_child_to_end(node):
    script = (
        "from signal import *; import time; "
        f"signal(SIGTERM, lambda *_: time.sleep({3 * timings.IGNORED_GRACE}) or exit()); "
        "print('waiting'); time.sleep(600)"
    )
    wrapper = ["sh", "-c", 'trap "" TERM; "$@"; echo done', "sh", sys.executable, "-c", script]
    pod = await node.start(bare_pod(wrapper, node.layout))
    await printed(pod, "waiting")
    assert await pod.terminate(600) == {}


@every_isolation
async def test_terminate_names_what_needed_sigkill_and_the_pod_starts_again(node, isolation):
    deaf = ["sh", "-c", "trap '' TERM; echo deaf; exec sleep 600"]
    pod = await node.start(
        bare_pod(["sh", "-c", IDLE], node.layout, sidecars=[deaf], isolation=isolation)
    )
    await printed(pod, "idle")
    await printed(pod, "[sidecar 1] deaf")
    stopping = asyncio.create_task(pod.terminate(600))
    await eventually(pod, lambda: pod.last_exits)
    skip_ahead(600)
    killed = {"sidecar 1": Overrun("ignored", timings.UNHANDLED_GRACE)}
    assert (await stopping, pod.is_running, pod.exits) == (killed, False, [])
    await pod.start()
    await printed(pod, "idle", 2)
    assert pod.is_running


@every_isolation
async def test_a_program_that_cannot_run_has_its_reason(node, isolation, tmp_path):
    (tmp_path / "plain").write_text("")
    (tmp_path / "script").write_text("#!/no/such/shell\n")
    (tmp_path / "script").chmod(0o755)
    for program, reason in {
        "no-such-program": "No such file or directory",
        f"{tmp_path}/plain": "Permission denied",
        f"{tmp_path}/script": "the interpreter or dynamic loader",
        "/bin/sh\0": "null",
    }.items():
        with pytest.raises(SetupError, match=f'cannot run ".*": .*{reason}'):
            await node.start(bare_pod([program], node.layout, isolation=isolation))


async def test_a_program_that_is_gone_at_its_restart_is_a_failure(node, tmp_path):
    (tmp_path / "once").write_text('#!/bin/sh\nrm "$0"\n')
    (tmp_path / "once").chmod(0o755)
    changed = asyncio.Event()
    pod = Pod(bare_pod([tmp_path / "once"], node.layout), node.layout, changed.set)
    await pod.start()
    while not pod.failure:
        changed.clear()
        await changed.wait()
    await pod.close()
    assert "No such file" in str(pod.failure)


@every_isolation
async def test_a_relative_program_runs_and_nothing_is_imported_from_its_directory(
    node, isolation, tmp_path, monkeypatch
):
    for name in ("json", "ctypes", "socket", "pluginwatcher"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    (tmp_path / "driver").write_text("#!/bin/sh\npwd\n")
    (tmp_path / "driver").chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", ".")
    pod = await node.start(bare_pod("./driver", node.layout, isolation=isolation))
    await eventually(pod, lambda: pod.exits)
    assert pod.exits[0].output == (str(tmp_path),)


@every_isolation
async def test_tcp_ports_are_those_that_any_of_its_processes_listens_on(node, isolation):
    code = (
        "import socket, time; s = socket.create_server(('127.0.0.1', 0)); "
        "c = socket.create_connection(s.getsockname()); print(s.getsockname()[1]); time.sleep(600)"
    )
    command = ["sh", "-c", '"$@" & wait', "sh", sys.executable, "-c", code]
    pod = await node.start(bare_pod(command, node.layout, isolation=isolation))
    await eventually(pod, pod.last_output)
    assert pod.tcp_ports() == {int(pod.last_output()[0].split()[-1])}
    await pod.kill()
    assert pod.tcp_ports() == set()


async def test_a_private_kubelet_root_leaves_the_rest_of_var_lib(node):
    before = sorted(os.listdir("/var/lib"))
    command = "sh -c 'echo $(id -u) $(ls -A /var/lib)'"
    pod = await node.start(bare_pod(command, node.layout, isolation="kubelet root"))
    await eventually(pod, lambda: pod.exits)
    assert set(pod.exits[0].output[0].split()) == {"0", "kubelet", *before}
    assert sorted(os.listdir("/var/lib")) == before


@pytest.mark.parametrize("isolation", ["none", "containers"])
async def test_a_start_that_is_cancelled_at_any_moment_leaves_nothing(node, isolation):
    before = set(os.listdir("/proc/self/fd"))
    command = ["sh", "-c", IDLE, str(node.layout.root)]
    spec = bare_pod(command, node.layout, sidecars=[command], isolation=isolation)
    for delay in (0, 0.001, 0.02, 0.06, 0.12, 0.25):
        pod = Pod(spec, node.layout, lambda: None, node=node.node)
        with suppress(TimeoutError):
            await asyncio.wait_for(pod.start(), delay)
        await pod.close()
        assert not any(command[-1] in line for line in command_lines())
    assert set(os.listdir("/proc/self/fd")) <= before


@every_isolation
async def test_a_plugin_in_it_registers_with_a_manager_outside(node, isolation):
    command = [*FAKEPLUGIN, "device", "--route=kubelet.sock", "--root-dir={root}"]
    async with Kubelet(node.layout.root) as kubelet:
        await node.start(bare_pod(command, node.layout, isolation=isolation))
        assert (await next_event(kubelet, "registered")).plugin.name == "example.com/fake"
