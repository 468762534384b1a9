"""Telling the stock sidecars, and reading their flags as Go does."""

import pytest

from pluginwatcher.model import sidecar_faults as faults
from pluginwatcher.model.broken_releases import broken_release
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE, REGISTRAR
from pluginwatcher.model.sidecars import recognise


@pytest.mark.parametrize(
    ("image", "command", "expected"),
    [
        (
            "a:5000/csi-node-driver-registrar:v2.17.0-eks.5@sha256:0",
            [],
            (REGISTRAR, (2, 17, 0)),
        ),
        ("a/mirrored-sig-storage-livenessprobe:2.9.0", [], (LIVENESS_PROBE, (2, 9, 0))),
        ("a/livenessprobe:v2.11", [], (LIVENESS_PROBE, (2, 11))),
        ("a/ose-csi-node-driver-registrar-rhel9:v4.16", [], (REGISTRAR, None)),
        ("a/bundle:v2.1.0", ["/livenessprobe"], (LIVENESS_PROBE, None)),
        ("a/csi-node-driver-registrar:v2.8.0", ["/bin/sh"], None),
        ("livenessprobe/driver:v2.8.0", [], None),
    ],
)
def test_a_sidecar_and_its_version(image, command, expected):
    sidecar = recognise(image, command, [])
    assert (sidecar and (sidecar.program, sidecar.version)) == expected


def parse(line, image="csi-node-driver-registrar:v2.17.0"):
    return recognise(image, [], line.split()).parse()


def test_flags_are_read_up_to_the_first_other_word():
    flags = parse("-v 1 --v=2 --timeout 1m1.5s --enable-pprof false --csi-address=/a")
    assert (flags.errors, flags.ignored_from) == ([], 6)
    assert (flags.number("v"), flags.number("timeout"), flags.text("csi-address")) == (
        2,
        61.5,
        "/run/csi/socket",
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--logtostderr", "flag provided but not defined: -logtostderr"),
        ("--timeout", "flag needs an argument: -timeout"),
        ("--health-port=:80", 'invalid value ":80" for flag -health-port'),
        ("---v=1", "bad flag syntax: ---v=1"),
    ],
)
def test_a_mistake_has_gos_words(line, message):
    assert [error.message for error in parse(line).errors] == [message]


def test_a_default_follows_the_version():
    images = ["livenessprobe:v2.16.0", "livenessprobe:v2.17.0", "livenessprobe"]
    assert [parse("", image).number("probe-timeout") for image in images] == [1, 3, 3]


RUNS = None
REG, LIVE = "csi-node-driver-registrar", "livenessprobe"


def exit_status(image, line):
    required = "--kubelet-registration-path=/a/csi.sock" if image.startswith(REG) else ""
    sidecar = recognise(image, [], f"{required} {line}".split())
    flags = sidecar.parse()
    if flags.errors:
        return 2
    stages = (faults.fatal_at_start, faults.fatal_before_dialling, faults.fatal_after_dialling)
    return next((each.status for stage in stages for each in stage(sidecar, flags)), RUNS)


@pytest.mark.parametrize(
    ("program", "line", "statuses"),
    [
        (REG, "--logtostderr", {"v2.10.1": RUNS, "v2.11.0": 2, "canary": RUNS}),
        (LIVE, "--logtostderr", {"v2.11.0": RUNS, "v2.12.0": 2}),
        (REG, "--one_output", {"v2.0.1": 2, "v2.1.0": RUNS}),
        (REG, "--enable-pprof", {"v2.3.0": 2, "v2.4.0": RUNS}),
        (REG, "--automaxprocs", {"v2.13.0": 2, "v2.14.0": RUNS}),
        (LIVE, "--automaxprocs", {"v2.15.0": 2, "v2.16.0": RUNS}),
        (LIVE, "--version", {"v2.19.0": 2}),
        (LIVE, "--http-endpoint=:1", {"v2.1.0": 2, "v2.2.0": RUNS}),
        (LIVE, "--connection-timeout=3s", {"v1.1.0": RUNS, "v2.0.0": 2}),
        (REG, "--v=-1", {"v2.10.1": RUNS, "v2.11.0": 2, "canary": RUNS}),
        (LIVE, "--v=-1", {"v2.11.0": RUNS, "v2.12.0": 2}),
        (REG, "--v=0x2", {"v2.8.0": 2, "v2.17.0": 2}),
        (REG, "--vmodule=a=1,b*=2,", {"v2.8.0": RUNS, "v2.17.0": RUNS}),
        (REG, "--vmodule=a=1b=2", {"v2.8.0": 2, "v2.17.0": 2}),
        (REG, "--stderrthreshold=Info --log_backtrace_at=a.go:3", {"v2.8.0": RUNS}),
        (REG, "--stderrthreshold=warn", {"v2.8.0": 2}),
        (REG, "--logging-format=json", {"v2.10.1": 2, "v2.11.0": RUNS}),
        (REG, "--logging-format=JSON", {"v2.17.0": 1, "canary": 1}),
        (LIVE, "--logging-format=json --vmodule=a=1", {"v2.12.0": 1}),
        (LIVE, "--log-text-split-stream=false", {"v2.12.0": 2, "v2.13.0": RUNS}),
        (REG, "--log-json-split-stream", {"v2.17.0": 1}),
        (REG, "--log-json-info-buffer-size=0", {"v2.17.0": RUNS}),
        (REG, "--log-json-info-buffer-size=1Ki", {"v2.17.0": 1}),
        (REG, "--log-json-info-buffer-size=", {"v2.17.0": 2}),
        (REG, "--log-flush-frequency=0", {"v2.11.0": 2, "v2.17.0": 1}),
        (REG, "--csi-address=unix://csi/csi.sock", {"v2.0.1": RUNS, "v2.3.0": 1, "v2.17.0": 1}),
        (LIVE, "--csi-address=unix://csi/csi.sock", {"v2.0.0": RUNS, "v2.11.0": 255, "v2.12.0": 1}),
        (REG, "--csi-address=unix://csi.sock", {"v2.5.0": RUNS, "v2.6.0": 1}),
        (REG, "--csi-address=unix:csi/csi.sock", {"v2.17.0": RUNS}),
        (REG, "--timeout=0", {"v2.0.1": 2, "v2.17.0": 1}),
        (REG, "--health-port=-1", {"v2.17.0": RUNS}),
        (REG, "--health-port=0x2661", {"v2.17.0": RUNS}),
        (REG, "--health-port=09809", {"v2.17.0": 2}),
        (REG, "--health-port=70000", {"v2.10.1": 255, "v2.11.0": 1}),
        (REG, "--http-endpoint=9809", {"v2.10.1": 255, "v2.11.0": 1}),
        (REG, "--http-endpoint=[::1]:9809", {"v2.17.0": RUNS}),
        (LIVE, "--health-port=:9808", {"v2.11.0": 255, "v2.12.0": 0}),
        (LIVE, "--metrics-address=9809", {"v2.11.0": 255, "v2.12.0": 1}),
    ],
)
def test_each_version_takes_its_own_flags_and_values(program, line, statuses):
    assert {tag: exit_status(f"{program}:{tag}", line) for tag in statuses} == statuses


@pytest.mark.parametrize(
    ("image", "mended_in"),
    [
        (f"{REG}:v2.4.0", "v2.5.1"),
        (f"{REG}:v2.5.1", None),
        (f"{REG}:v2.6.1", "v2.6.2"),
        (f"{REG}:v2.11.0-eks-1-30-8", "v2.11.1"),
        (f"{REG}:v2.11.1", None),
        (f"{REG}:v2.11", None),
        (f"{LIVE}:v2.4.0", None),
    ],
)
def test_a_broken_release_is_known_by_its_whole_version(image, mended_in):
    broken = broken_release(recognise(image, [], []))
    assert (broken and broken.mended_in) == mended_in
