"""What is charged against a memory limit."""

import subprocess
import sys

import pytest

from pluginwatcher.host import usage
from pluginwatcher.model.podspec import Container, PodSpec
from tests.sandbox.pods import IDLE, eventually, isolated, printed, sh

MIB = 2**20
HOLDS = "held = b'x' * SIZE"
SHARES = "held = mmap.mmap(-1, SIZE); held.write(b'x' * SIZE)"


def python(code, name="main", **fields):
    lines = f"import mmap, os, time; SIZE = {40 * MIB}\n{code}\nprint('idle'); time.sleep(600)"
    return Container(name=name, command=(sys.executable, "-uISc", lines), **fields)


@pytest.mark.parametrize(
    ("code", "copies"),
    [
        (HOLDS, 1),
        (SHARES, 1),
        ("held = mmap.mmap(-1, SIZE)", 0),
        (f"{HOLDS}\nif not os.fork(): time.sleep(600)", 1),
        (f"if os.fork(): time.sleep(600)\n{HOLDS}", 1),
    ],
    ids=["anonymous", "shared", "untouched", "forked", "in a child"],
)
async def test_what_a_container_holds(node, code, copies):
    pod = await node.start(isolated(python(code)))
    await printed(pod, "idle")
    assert usage.held_memory(*pod.process_ids()) // (40 * MIB) == copies


async def test_a_mapped_file_is_not_held(node, tmp_path):
    if subprocess.check_output(["stat", "-fc%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("a file of a tmpfs is shared memory")
    (tmp_path / "file").write_bytes(b"x" * 40 * MIB)
    code = f"held = mmap.mmap(os.open('{tmp_path}/file', 0), 0, prot=1); held[::4096]"
    pod = await node.start(PodSpec(containers=(python(code),)))
    await printed(pod, "idle")
    assert usage.held_memory(*pod.process_ids()) < 40 * MIB


async def test_only_the_container_over_its_limit_is_killed_and_never_a_stand_in(node):
    stand_in = python(HOLDS, "stand-in", memory_limit=20 * MIB, is_stand_in=True)
    roomy = python(HOLDS, "roomy", memory_limit=80 * MIB)
    pod = await node.start(isolated(python(HOLDS, memory_limit=20 * MIB), stand_in, roomy))
    await eventually(pod, lambda: len(pod.exits) > 1)
    assert {(e.container, e.code, e.cause) for e in pod.exits} == {("main", 137, "memory limit")}
    assert "the limit is 20 MiB; the program of --exec" in pod.exits[0].evidence


async def test_a_pods_limit_is_for_its_containers_together(node):
    pod = await node.start(isolated(python(HOLDS), python(HOLDS, "b"), memory_limit=70 * MIB))
    await eventually(pod, lambda: pod.exits)
    assert pod.exits[0].evidence.startswith("the pod's containers had come to hold")


async def test_nothing_starts_under_a_tiny_limit(node):
    pod = await node.start(isolated(sh(IDLE, memory_limit=1, is_stand_in=True)))
    assert ([each.reason for each in pod.events], pod.processes) == (["OOMKilled"], [])
