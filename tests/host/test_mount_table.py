"""Paths are followed through real mount tables as the kernel follows them."""

import os
import random
import subprocess
import sys
from pathlib import PurePath

import pytest

from pluginwatcher.host.mount_table import count_mounts, place_of, visible_mounts

PLACES = "a", "a b", "a/b", "a/b/c", "a/c", "a-b", "b"


@pytest.fixture
def mounted(stack, tmp_path):
    """The PID of a process that has run a script in a mount namespace of its own."""

    def start(script):
        words = "unshare", "-Urm", "sh", "-ec", f"{script}; echo ready; exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = stack.enter_context(subprocess.Popen(words, cwd=tmp_path, **pipes))
        assert process.stdout.readline() == b"ready\n"
        return process.pid

    return start


def tmpfs_at(*places):
    return "; ".join(f"mkdir -p '{each}'; mount -t tmpfs none '{each}'" for each in places)


@pytest.mark.parametrize("seed", range(12))
def test_a_path_is_on_the_device_that_the_kernel_finds(mounted, tmp_path, seed):
    order = random.Random(seed).choices(PLACES, k=8)
    folders = " ".join(f"'{each}'" for each in PLACES)
    pid = mounted(f'{tmpfs_at(".")}; cd "$PWD"; {tmpfs_at(*order)}; mkdir -p {folders}')
    for each in PLACES:
        device = os.stat(f"/proc/{pid}/root{tmp_path}/{each}").st_dev
        place = place_of(pid, f"{tmp_path}/{each}")
        assert place.device == f"{os.major(device)}:{os.minor(device)}", (order, each)


def test_stacked_mounts_count_and_covered_ones_do_not(mounted, tmp_path):
    pid = mounted(tmpfs_at("a", "a/b", "a", "a/c", "a/c"))
    assert [count_mounts(pid, f"{tmp_path}/{each}") for each in ("a", "a/b", "a/c")] == [2, 0, 2]
    assert place_of(pid, f"{tmp_path}/a/b/file").path == PurePath("/b/file")


def test_a_mount_over_the_root_covers_nothing(mounted, tmp_path):
    pid = mounted(f"{tmpfs_at('a')}; mount -t tmpfs none /")
    points = [each.point for each in visible_mounts(pid)]
    assert (points.count("/"), points.count(f"{tmp_path}/a")) == (1, 1)


def test_the_hosts_path_to_a_place_is_one_that_leads_there(tmp_path):
    code = "from pluginwatcher.host.mount_table import host_path, place_of\n"
    code += f"print(host_path(place_of(1, '{tmp_path}/new/file')))"
    script = f"{tmpfs_at('old')}; mkdir new; mount --bind old new; {tmpfs_at('old')}"
    words = "unshare", "-Urpf", "--mount-proc", "sh", "-ec", f'{script}; "$@"', "sh"
    said = subprocess.check_output([*words, sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said == f"{tmp_path}/new/file\n"
