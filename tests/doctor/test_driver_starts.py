"""A pod that was only ahead of its driver is no fault, and any other excuse is refused."""

from datetime import timedelta

import pytest

from pluginwatcher.doctor.evidence.consumers import AwaitedVolume, Consumer, Consumers
from pluginwatcher.doctor.evidence.events import WarningEvent
from pluginwatcher.doctor.rules.consumers import judge_consumers
from tests.consumers import DISK, GPU, set_up
from tests.doctor.planted import NOW, Planted, ago, waiting
from tests.manifests import CSI, DEVICE, DRA

ERRORS = {
    "FailedMount": set_up(error=f"driver name {DISK} not found in the list of registered"),
    "FailedAttachVolume": (
        f'AttachVolume.Attach failed for volume "pv-1" : CSINode b does not contain driver {DISK}'
    ),
    "FailedPrepareDynamicResources": f"DRA driver {GPU} is not registered",
}
MOUNT, ATTACH, PREPARE = ERRORS
TIMEOUT = "unmounted volumes=[data], unattached volumes=[]: timed out waiting for the condition"


def running(seconds):
    return {"state": {"running": {"startedAt": ago(seconds)}}}


def severity(planted, reason, failed, waited=3600, timed_out=None):
    said = [(ERRORS[reason], failed), *([(TIMEOUT, timed_out)] if timed_out else [])]
    events = tuple(WarningEvent(reason, e, NOW - timedelta(seconds=age), 9) for e, age in said)
    is_dra = reason == PREPARE
    volumes, drivers = ((), (GPU,)) if is_dra else ((AwaitedVolume("data", "pv-1", DISK),), ())
    started = NOW - timedelta(seconds=waited)
    pod = Consumer("ns", "app", "b", started, True, volumes, drivers, events=events)
    [problem] = judge_consumers(planted.evidence(consumers=Consumers(True, pods=(pod,)))).problems
    return problem.finding.severity


@pytest.mark.parametrize("reason", [MOUNT, ATTACH])
@pytest.mark.parametrize(
    ("failed", "started", "expected"),
    [(100, 3600, "error"), (600, 3600, "info"), (100, 110, "info")],
)
def test_a_csi_driver_may_have_registered_since_the_error(reason, failed, started, expected):
    planted = Planted()
    planted.node("b", DISK)
    planted.pod(CSI, "b", registrar=running(started))
    assert severity(planted, reason, failed) == expected


@pytest.mark.parametrize(("started", "expected"), [(90, "info"), (110, "info"), (140, "error")])
def test_a_dra_driver_must_have_been_starting_or_have_started_since(started, expected):
    planted = Planted()
    planted.node("b")
    planted.pod(DRA, "b", main=running(started))
    assert severity(planted, PREPARE, 100) == expected


def test_neither_another_plugins_start_nor_age_excuses_a_pod_that_still_times_out():
    planted = Planted()
    planted.node("b", DISK)
    planted.pod(CSI, "b")
    planted.pod(DEVICE, "b", main=running(50))
    assert severity(planted, MOUNT, 100) == "error"
    assert severity(planted, MOUNT, 420, timed_out=30) == "error"


@pytest.mark.parametrize(
    ("waited", "is_warned", "expected"),
    [(15, False, "info"), (15, True, "error"), (600, False, "error")],
)
def test_a_new_pod_may_wait_for_a_driver_that_is_starting(waited, is_warned, expected):
    planted = Planted()
    planted.node("b")
    states = dict.fromkeys(["driver", "registrar", "liveness"], waiting("ContainerCreating"))
    pod = planted.pod(CSI, "b", status={"phase": "Pending", "startTime": ago(20)}, **states)
    if is_warned:
        planted.warn(pod, "FailedMount", "the hostPath is not a directory")
    assert severity(planted, MOUNT, 3, waited) == expected
