"""It runs when installed outside the checkout, with only its core dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.installing import (
    OLD_CLICK,
    PINNED,
    copy_sources,
    installed,
    pin,
    run,
    unpinned_environment,
)
from tests.support import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_installed_from_a_wheel(tmp_path, root, fake):
    env = unpinned_environment() | PINNED
    run(sys.executable, "-m", "build", "--outdir", tmp_path, CHECKOUT, env=env)
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", next(tmp_path.glob("*.whl")), env=env)
    with subprocess.Popen([programs / "pluginwatcher", "run", "--root-dir", root]) as daemon:
        try:
            waits = [f"--wait={fake(kind).name}" for kind in ("csi", "device", "dra")]
            status = run(programs / "pluginwatcher", "status", "--root-dir", root, *waits)
        finally:
            daemon.terminate()
    assert status.count(" registered ") == 3
    plugin = [programs / "fakeplugin", "dra", "--root-dir={root}"]
    assert "It would register;" in run(
        programs / "pluginwatcher", "check", "--only=registration", "--", *plugin, cwd=tmp_path
    )
    assert run(programs / "pluginwatcher", "doctor", "--help").startswith("Usage")


def test_the_contents_of_the_image(tmp_path, root):
    """The Dockerfile's own steps, with a fresh virtual environment in place of its base image."""
    run(sys.executable, "-m", "venv", tmp_path / "base")
    env = unpinned_environment() | {"PATH": f"{tmp_path}/base/bin:{os.defpath}"}
    lines = (CHECKOUT / "deploy/Dockerfile").read_text().replace("/src", f"{tmp_path}/src")
    lines = lines.replace("\\\n", "")
    steps = [line.split(" ", 1) for line in lines.splitlines() if not line.startswith("#")]
    assert {step for step, _ in steps} == {"FROM", "COPY", "RUN", "ENTRYPOINT"}
    for step, text in steps:
        if step == "COPY":
            *sources, target = text.split()
            for source in (CHECKOUT / each for each in sources):
                os.makedirs(target, exist_ok=True)
                if source.is_dir():
                    copy_sources(source, target)
                else:
                    shutil.copy(source, target)
        elif step == "RUN":
            pin(tmp_path / "src", "click", OLD_CLICK)
            run("sh", "-c", text, env=env, cwd=tmp_path)
    assert installed(tmp_path / "base")["click"] == OLD_CLICK

    # As in the DaemonSet, nothing can be written, not even in /tmp.
    (root / "plugins_registry").mkdir()
    script = 'for d in / /tmp; do mount --rbind $d $d; mount -o remount,bind,ro $d; done; exec "$@"'
    words = ["unshare", "-Urm", "sh", "-ec", script, "sh", *json.loads(dict(steps)["ENTRYPOINT"])]
    words += ["monitor", f"--root-dir={root}", "--http-endpoint=127.0.0.1:0", "--log-format=json"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(words, env=env, cwd="/", **output) as monitor:
        try:
            assert any("with no API access" in line for line in monitor.stdout)
        finally:
            monitor.terminate()
    assert monitor.returncode == 0
