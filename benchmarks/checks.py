"""How long `check` and `lint` take, beside an earlier commit of ours."""

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import yaml

from benchmarks import baseline
from tests.manifests import CSI, device_class, edited, serving_dra
from tests.volumes import persistent_volume

REPEATS = 3
_SLOW_START = ("sh", "-c", 'sleep 2; exec "$@"', "sh")
_DEAF_HANDLER = (
    "import signal, subprocess, sys; signal.signal(signal.SIGTERM, lambda *_: None); "
    "subprocess.call(sys.argv[1:])"
)

Measure = Callable[[str], float]
"""Given a Python, it runs the pluginwatcher of that Python, and returns the seconds."""


def seconds_of(python: str, *words: str, manifest: str = "") -> float:
    started = time.perf_counter()
    command = [python, "-P", "-m", "pluginwatcher", *words]
    done = subprocess.run(command, input=manifest, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - started


def _fake(python: str, *words: str) -> list[str]:
    return [python, "-P", "-m", "fakeplugin", *words]


def _command(python: str, wrapper: Sequence[str] = (), faults: Sequence[str] = ()) -> float:
    driver = *wrapper, *_fake(python, "csi", "--root-dir={root}", *faults)
    return seconds_of(python, "check", "--kubelet-version=all", "--", *driver)


def _csi(
    python: str,
    options: Sequence[str] = (),
    wrapper: Sequence[str] = (),
    faults: Sequence[str] = (),
) -> float:
    """The driver has both stock sidecars, two liveness probes and a PersistentVolume."""
    flags = "- --name=disk.example.com\n            - --route=none\n            - --root-dir=/tmp"
    manifest = edited(CSI, "- --drivername=disk.example.com", flags)
    manifest += f"---\n{json.dumps(persistent_volume(csi={'driver': 'disk.example.com'}))}"
    program = f"--exec=driver={shlex.join([*wrapper, *_fake(python, 'csi', *faults)])}"
    options = "--filename=-", "--kubelet-version=all", program, *options
    return seconds_of(python, "check", *options, manifest=manifest)


def _dra(python: str) -> float:
    """Like dra-example-driver, it loses its CDI specs in a reboot, and keeps a deleted socket."""
    manifest = serving_dra("--fault=trust-checkpoint", "--fault=no-recreate")
    manifest += device_class("fake", "device.driver == 'fake.dra.example.com'")
    program = f"--exec=main={shlex.join(_fake(python))}"
    return _with_claims(["--filename=-", program], python, manifest)


def _with_claims(options: Sequence[str], python: str, manifest: str = "") -> float:
    """The baseline prepares claims only with --allocate."""
    more = ["--allocate"] * (python == baseline.PYTHON)
    return seconds_of(python, "check", *more, *options, manifest=manifest)


def _lint(python: str) -> float:
    """Each file has a DaemonSet and three other workloads: 320 lines, as a chart renders."""
    with TemporaryDirectory() as folder:
        for n in range(20):
            plugin = CSI.replace("disk", f"disk{n}")
            other = plugin.replace("regist", "other").replace("DaemonSet", "Deployment")
            other = other.replace("kubelet/plugins/", "controller/")
            other = other.replace("updateStrategy", "strategy")
            documents = yaml.safe_load_all("---\n".join([plugin, other, other, other]))
            Path(folder, f"{n}.yaml").write_text(yaml.safe_dump_all(documents))
        return median(seconds_of(python, "lint", folder) for _ in range(5))


_IGNORES = ["--fault=ignore-sigterm"]
QUICK: dict[str, Measure] = {
    "`check -f` of the fake CSI driver": _csi,
    "The same as a bare command": _command,
    "`lint` of twenty manifests": _lint,
}
SLOW: dict[str, Measure] = {
    "`check -f` of a driver that ignores SIGTERM": partial(_csi, faults=_IGNORES),
    "`check -f` of a driver whose SIGTERM handler never ends it": partial(
        _csi, wrapper=(sys.executable, "-IS", "-c", _DEAF_HANDLER)
    ),
    "`check -f` of a driver that takes 2 s to start": partial(_csi, wrapper=_SLOW_START),
    "`check -f` of the fake DRA driver": _dra,
    "A bare command that ignores SIGTERM": partial(_command, faults=_IGNORES),
    "A bare command that takes 2 s to start": partial(_command, wrapper=_SLOW_START),
}
"""These mostly wait, and so are run once."""


def print_table(drivers: Sequence[str]) -> None:
    """`drivers` has the arguments of `check` for each further driver to time."""
    own = {f"`check {each}`": partial(_with_claims, shlex.split(each)) for each in drivers}
    print(f"| Measure | At {baseline.COMMIT} | Now | Share of that time |\n|---|---|---|---|")
    for title, measure in (own or QUICK | SLOW).items():
        repeats = REPEATS if title in QUICK else 1
        # The two take turns, so that both meet the same machine.
        rounds = [(measure(baseline.PYTHON), measure(sys.executable)) for _ in range(repeats)]
        before, now = map(median, zip(*rounds, strict=True))
        print(f"| {title} | {before:.3g} s | {now:.3g} s | {now / before:.2f} |", flush=True)
    print()
