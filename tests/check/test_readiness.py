"""Whether a plugin works, and why not, by table."""

import pytest

from pluginwatcher.check.readiness import causes, readiness
from pluginwatcher.model.plugin import DEVICE, DRA
from pluginwatcher.sandbox.container import PodEvent
from tests.check.observations import (
    NAME,
    ended,
    failure,
    pending,
    plugin,
    pod,
    refused,
    registered,
    rules,
    seen,
)

DEAD = pending(
    state="failed", failure=(F := failure("stale-socket", step="dial")), earlier_failures=(F,)
)
STRAY = refused("not-a-registration-socket", step="get_info", plugin=None, state="failed")
CUT_OFF = registered(is_working=False, lost=(failure("endpoint-dead").finding,))
NO_MOUNT = pod(events=(PodEvent("FailedMount", "", "no such directory", 1),), is_ready=False)

# What was seen, whether the plugin is ready, and its faults.
FIRST_START = {
    "nothing": (seen(), False, ""),
    "registered": (seen(registered()), True, ""),
    "in its handshake": (seen(pending()), False, ""),
    "a second one is in its handshake": (seen(registered(), pending(2)), False, ""),
    "refused": (seen(refused("node-id-empty")), False, "node-id-empty"),
    "a second one is refused": (
        seen(registered(), refused("csi-name-taken")),
        False,
        "csi-name-taken",
    ),
    "refused on purpose": (seen(refused("handler-refused")), False, ""),
    "a dead socket": (seen(DEAD), False, "stale-socket"),
    "a slow dial": (seen(pending(state="failed", failure=F)), False, ""),
    "a temporary name": (seen(registered(), pending(has_vanished=True)), True, ""),
    "a service socket alone": (seen(STRAY), False, "not-a-registration-socket"),
    "a service socket beside it": (seen(registered(), STRAY), True, ""),
    "its endpoint has died": (seen(CUT_OFF), False, "endpoint-dead"),
    "its socket has just gone": (seen(registered(is_leaving=True)), False, ""),
    "it is only history": (seen(registered(is_current=False)), False, ""),
    "a volume is missing": (seen(pods=(NO_MOUNT,)), False, "mount-failed"),
    "our registrar gets no name": (
        seen(registrar_problem=failure("getplugininfo-failed").finding),
        False,
        "getplugininfo-failed",
    ),
}


@pytest.mark.parametrize(("observed", "is_ready", "faults"), FIRST_START.values(), ids=FIRST_START)
def test_the_first_start(observed, is_ready, faults):
    state = readiness(observed)
    assert (state.is_ready, rules(state.faults)) == (is_ready, faults)


@pytest.mark.parametrize(
    ("observed", "names", "is_ready"),
    [
        (seen(registered(4)), [NAME], False),
        (seen(registered(6)), [NAME], True),
        (seen(DEAD, registered(6)), [NAME], True),
        (seen(registered(6)), [NAME, "other"], False),
        (seen(registered(6), registered(7, plugin=plugin(name="other"))), [NAME, "other"], True),
    ],
)
def test_after_a_restart_each_name_needs_a_new_registration(observed, names, is_ready):
    assert readiness(observed, 5, names).is_ready is is_ready


@pytest.mark.parametrize(
    ("instance", "awaits"),
    [
        (registered(is_working=False, plugin=plugin(DEVICE)), True),
        (registered(is_leaving=True, plugin=plugin(DEVICE)), False),
        (registered(is_leaving=True), False),
        (registered(is_working=False, plugin=plugin(DRA)), False),
    ],
)
def test_only_a_device_plugin_is_awaited_for_its_list(instance, awaits):
    assert readiness(seen(instance)).awaits_device_list is awaits


@pytest.mark.parametrize(
    ("observed", "cause"),
    [
        (seen(refused("node-id-empty", is_current=False), DEAD, ended(2)), "node-id-empty"),
        (seen(CUT_OFF, ended(2)), "command-exited"),
        (seen(ended(2, cause="liveness probe")), "probe-failed"),
        (seen(DEAD), "stale-socket"),
        (seen(STRAY), "not-a-registration-socket"),
    ],
)
def test_the_cause_is_an_error_and_not_its_effect(observed, cause):
    found = causes(readiness(observed))
    assert [(each.finding.rule, each.finding.severity) for each in found] == [(cause, "error")]


def test_a_fault_of_the_image_has_the_runtimes_words():
    event = PodEvent("Failed", "driver", "mode 644", 1, is_from_runtime=True)
    found = readiness(seen(pods=(pod(events=(event,), is_ready=False),))).cause
    assert (found.rule, found.kubelet_error) == ("container-not-created", "RunContainerError")


def test_the_drivers_exit_is_the_cause_of_its_sidecars():
    observed = seen(ended(2), ended(3, container="sidecar"))
    assert causes(readiness(observed))[0].finding.subject == "driver"
