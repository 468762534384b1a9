"""Which exits are crashes, and which finding tells of each, by table."""

from dataclasses import replace

import pytest

from pluginwatcher.check.crashes import (
    because_of,
    crashes,
    exit_finding,
    has_ended_since_registering,
    with_crashes,
)
from pluginwatcher.check.observation import Observation, ObservedPod
from pluginwatcher.check.outcome import ExitFinding, keyed
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import finding
from pluginwatcher.rpc.dialing import unreachable
from tests.check.observations import NAME, PANIC, ended, pod, refused, registered, rules, seen

UP = registered()
EXITS = {
    "inside its refusal": (seen(ended(1.9), refused("node-id-empty", 2)), False),
    "after it has registered": (seen(UP, ended(5)), True),
    "before it has registered": (seen(ended(0.5), UP), True),
    "in the call that then failed": (seen(refused("nodegetinfo-failed"), ended(1.1)), True),
    "with status 0, to be restarted": (seen(UP, ended(5, code=0)), False),
    "because it was refused": (seen(refused("handler-refused"), ended(3)), False),
    "long after an earlier process was refused": (
        seen(refused("handler-refused"), ended(9, started_at=8)),
        True,
    ),
    "for want of a kubelet": (seen(ended(2), disruptions=((0, 3),)), False),
    "once the kubelet is back": (seen(ended(5, started_at=4), disruptions=((0, 3),)), True),
    "at a kubelet restart": (seen(UP, ended(5), disruptions=((4, 6),)), True),
    "killed by a probe": (seen(UP, ended(5, cause="liveness probe")), False),
    "a panic on SIGTERM": (seen(UP, ended(5, cause="stop")), True),
    "SIGSEGV on SIGTERM": (seen(UP, ended(5, 139, cause="stop", words="")), True),
    "Go's silent end as PID 1": (seen(UP, ended(5, cause="stop", words="")), False),
    "the usual end on SIGTERM": (seen(UP, ended(5, 143, cause="stop")), False),
    "a sidecar, later": (seen(UP, ended(5, container="sidecar")), True),
    "a sidecar that waits for its driver": (seen(UP, ended(1.1, container="sidecar")), False),
    "a registrar that is refused": (
        seen(UP, refused("csi-name-taken", 5), ended(5.1, container="sidecar")),
        False,
    ),
    "a segfault when refused": (seen(refused("handler-refused"), ended(3, 139)), True),
    "glog.Fatal for want of a kubelet": (seen(ended(2, 134), disruptions=((0, 3),)), False),
    "a Rust panic on SIGTERM": (
        seen(UP, ended(5, 101, cause="stop", words="thread 'main' panicked at a.rs:1:1:")),
        True,
    ),
    "a traceback on SIGTERM": (
        seen(UP, ended(5, 1, cause="stop", words="Traceback (most recent call last):")),
        True,
    ),
    "our own stand-in": (seen(UP, ended(5, container="stand-in")), False),
}


@pytest.mark.parametrize(("observed", "is_crash"), EXITS.values(), ids=EXITS)
def test_an_exit(observed, is_crash):
    assert bool(list(crashes(observed, observed.pod))) is is_crash
    assert rules(with_crashes([], Observation(), observed)) == "plugin-crashed" * is_crash


def test_a_crash_comes_with_its_last_words_and_calls():
    calls = ((0.9, "GetInfo"), (4.9, "NodeGetInfo (UNAVAILABLE)"), (9, "Later"))
    [found] = with_crashes([], Observation(), seen(UP, ended(5), ended(6), call_log=calls))
    assert found.message == (
        "it crashed 2 times: first after it had registered, driver exited with status 2, "
        f"after printing: {PANIC}; the last calls were GetInfo, NodeGetInfo (UNAVAILABLE)"
    )


def test_a_crash_is_reported_only_for_the_time_in_which_it_happened():
    before = seen(UP, ended(5))
    assert with_crashes([], before, before) == []
    assert rules(with_crashes([], before, seen(UP, ended(5), ended(7)))) == "plugin-crashed"


def test_a_crash_before_a_restart_of_the_pod_is_kept():
    observed = seen(UP, pods=(pod(ended(5)), pod(started_at=6)))
    assert rules(with_crashes([], Observation(), observed)) == "plugin-crashed"


def test_an_error_takes_the_crash_as_its_evidence():
    [found] = with_crashes([finding("allocate-failed", NAME, "no")], seen(UP), seen(UP, ended(5)))
    assert isinstance(found, ExitFinding) and PANIC in found.message


def test_a_warning_about_the_call_that_it_died_in_takes_it_too():
    cut_off = finding("csi-identity-incomplete", NAME, "Probe failed with UNAVAILABLE")
    assert rules(with_crashes([cut_off], seen(UP), seen(UP, ended(5)))) == cut_off.rule


@pytest.mark.parametrize("reach", ["refused", "missing", "timed out", "listening"])
@pytest.mark.parametrize("rule", ["csi-identity-incomplete", "lost-after-refusal"])
def test_a_warning_about_the_socket_of_a_dead_driver_is_an_effect_of_its_end(rule, reach):
    cut_off = finding(rule, NAME, str(unreachable("/none/csi.sock", reach, "endpoint-dead")))
    after = seen(UP, ended(5, 137, cause="memory limit"))
    kill, effect = with_crashes([cut_off], seen(UP), after)
    assert (kill.rule, effect.rule, effect.exit) == ("memory-limit-too-low", rule, kill.exit)
    assert with_crashes([cut_off], seen(UP), seen(UP)) == [cut_off]


@pytest.mark.parametrize("rule", ["csi-name-invalid", "slow-call"])
def test_a_crash_is_not_hidden_by_a_finding_that_it_cannot_have_caused(rule):
    found = with_crashes([finding(rule, NAME, "no")], seen(UP), seen(UP, ended(5)))
    assert rules(found) == f"{rule} plugin-crashed"


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        (ended(9, words="F0102 11:22:33.4 77 a.go:1] lost 0xc0ffee in /tmp/pw-b9"), True),
        (ended(9, words="F0102 11:22:33.4 77 a.go:1] no backend"), False),
        (ended(9, 1, words="F0101 10:00:00.0 1 a.go:1] lost 0xab in /tmp/pw-aa"), False),
    ],
)
def test_a_crash_is_known_again_in_another_run(other, is_same):
    first = ended(1, words="F0101 10:00:00.0 1 a.go:1] lost 0xab in /tmp/pw-aa")
    assert (exit_finding(seen(), first).exit == exit_finding(seen(), other).exit) is is_same


def test_a_number_is_a_number_with_or_without_a_fraction():
    texts = ("lost after 3s", "lost after 2.8s", "lost after 1m2.05s")
    assert len({exit_finding(seen(), ended(1, words=each)).exit for each in texts}) == 1
    slow = (finding("slow-call", NAME, f"it took {each} s") for each in ("3", "2.8"))
    assert len({key for each in slow for key, _ in keyed([each])}) == 1


def test_kills_at_a_memory_limit_are_the_same_whatever_was_held():
    kill = ended(1, 137, cause="memory limit")
    kills = (replace(kill, evidence=each) for each in ("16.9 MiB", "12 MiB", "1 GiB"))
    assert len({exit_finding(seen(), each).exit for each in kills}) == 1


@pytest.mark.parametrize(
    ("observed", "has_ended"),
    [
        (seen(UP), False),
        (seen(UP, ended(5)), True),
        (seen(UP, ended(5, 137, cause="memory limit")), True),
        (seen(UP, ended(5), registered(6)), False),
        (seen(UP, ended(5, container="sidecar")), False),
        (seen(UP, ended(5, cause="stop")), False),
    ],
)
def test_whether_the_process_that_registered_was_there_for_the_signal(observed, has_ended):
    assert has_ended_since_registering(observed) is has_ended


def test_a_real_registrar_is_not_taken_for_the_driver():
    registrar = Container(name="registrar", image="a/csi-node-driver-registrar:v2.3.0")
    assert ObservedPod(containers=(registrar, Container(name="disk"))).driver == "disk"


def test_a_kill_at_the_memory_limit_is_an_error_of_whichever_check_it_comes_in():
    after = seen(UP, *(ended(time, 137, cause="memory limit") for time in (5, 7)))
    found = with_crashes([], seen(UP), after)
    assert rules(found) == rules(with_crashes(found, seen(UP), after)) == "memory-limit-too-low"
    assert with_crashes([], after, after) == []
    lost = because_of(finding("lost-after-restart", NAME, "no"), found[0])
    assert rules(with_crashes([lost], seen(UP), after)) == "memory-limit-too-low lost-after-restart"
