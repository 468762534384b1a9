"""Drivers that publish otherwise than the fake does. Each is the fake with one method replaced."""

import shlex
import sys
import textwrap

import pytest

from tests.check.test_volumes import BOTH_MODES, ONLY, manifest, serve
from tests.checking import NOT_FOR_SPEED, noticed
from tests.support import cli_json
from tests.volumes import INLINE_ONLY, WITH_PV, csi_driver, inline, persistent_volume, pod_with

pytestmark = pytest.mark.slow

PROGRAM = """
import ctypes, os, time
from pathlib import Path
from grpc import StatusCode
from fakeplugin.cli import main
from fakeplugin.csi import CsiDriver, VolumeRefused

STARTED = time.monotonic()

def mount(source, target, type_="", flags=0):
    assert not ctypes.CDLL(None).mount(bytes(source), bytes(target), type_.encode(), flags, None)

def replaced(self, request, usual=CsiDriver.{method}):
    target = Path(getattr(request, "target_path", "/"))
{body}

CsiDriver.{method} = replaced
main()
"""
READ_ONLY = [*INLINE_ONLY, pod_with(data=inline(readOnly=True))]
TMPFS = """
    target.mkdir(exist_ok=True)
    mount(b"none", target, "tmpfs")
    (target / "key").write_text("value")
"""
# The input, the method, its new body, the stage's status, and the errors and warnings.
STYLES = {
    "a tmpfs for each pod": (
        READ_ONLY,
        "_publish",
        f"if not os.path.ismount(target):{TMPFS}",
        "passed",
        "",
    ),
    "a tmpfs that a reboot leaves empty": (
        READ_ONLY,
        "_publish",
        f"if not target.exists():{TMPFS}",
        "failed",
        "volume-not-mounted",
    ),
    "files of its own container": (
        READ_ONLY,
        "_source",
        'os.makedirs("/tmp/own", exist_ok=True); Path("/tmp/own/key").touch()\n'
        'return Path("/tmp/own")',
        "failed",
        "volume-data-lost",
    ),
    "slow to recover": (
        WITH_PV,
        "_publish",
        'if Path("/csi/volumes/disk/pluginwatcher-was-here").exists() and (\n'
        "    time.monotonic() - STARTED < 5\n"
        '): raise VolumeRefused(StatusCode.UNAVAILABLE, "still recovering")\n'
        "usual(self, request)",
        "passed",
        "",
    ),
    "a PersistentVolume that fails beside an inline volume of ours": (
        [csi_driver(**BOTH_MODES), persistent_volume()],
        "_stage",
        'raise VolumeRefused(StatusCode.INTERNAL, "no disk")',
        "not-judged",
        "",
    ),
    "no backend, and content with any target": (
        WITH_PV,
        "_publish",
        'if not target.exists(): raise VolumeRefused(StatusCode.INTERNAL, "no server")',
        "not-judged",
        "",
    ),
    "a failed unstage, after which it cannot stage": (
        WITH_PV,
        "_unstage",
        'self._faults |= {"strict-stage"}; raise VolumeRefused(StatusCode.INTERNAL, "busy")',
        "failed",
        "volume-not-repeatable volume-cleanup-failed",
    ),
}


@pytest.mark.parametrize(
    ("objects", "method", "body", "status", "rules"), STYLES.values(), ids=STYLES
)
def test_a_style(tmp_path, objects, method, body, status, rules):
    program = tmp_path / "driver.py"
    program.write_text(PROGRAM.format(method=method, body=textwrap.indent(body, "    ")))
    words = [f"--exec=driver={shlex.join([sys.executable, str(program)])}", ONLY, NOT_FOR_SPEED]
    _, report = cli_json("check", "-f", "-", "--settle=0.4", *words, input=manifest(objects))
    assert (serve(report), noticed(report, "error", "warning")) == (status, set(rules.split()))
