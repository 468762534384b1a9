"""Telling the stock sidecars, and reading their flags as Go does."""

import pytest

from pluginwatcher.model.sidecars import LIVENESS_PROBE, REGISTRAR, recognise


@pytest.mark.parametrize(
    ("image", "command", "expected"),
    [
        ("a:5000/csi-node-driver-registrar:v2.17.0-eksbuild.5@sha256:0", [], (REGISTRAR, (2, 17))),
        ("a/mirrored-sig-storage-livenessprobe:2.9.0", [], (LIVENESS_PROBE, (2, 9))),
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
