"""As a release, the fixtures make of each fault what `check` makes of it in test_rules.py."""

import pytest

from fakeplugin import FAULTS
from pluginwatcher.testing import SyncKubelet, WaitTimeout
from tests.check.test_rules import ERRORS, FIRST, HARMLESS, WARNINGS
from tests.support import until

# The kubelet sees no socket, so the wait can only list those that there are.
UNSEEN = {"nothing-appeared": "No plugin has a socket", "socket-ignored": "not watched"}
# It registers. `check` fails it for a call of its own, for the second of two sockets, or from 1.36.
WORKS_AT_FIRST = ("unserved-dra", "twin", "failing-notify")


def rows():
    for arguments, only, rules in ERRORS + WARNINGS + HARMLESS:
        kind, *flags = arguments.split()
        faults = [each.removeprefix("--fault=") for each in flags if each.startswith("--fault=")]
        route = "kubelet.sock" if "--route=kubelet.sock" in flags else None
        is_plain = len(flags) == len(faults) + bool(route)
        if is_plain and faults and set(faults) <= set(FAULTS) - {"crash"}:
            fails = (arguments, only, rules) in ERRORS and only == FIRST
            rule = rules.split()[0] if fails and faults[0] not in WORKS_AT_FIRST else None
            yield pytest.param(kind, route, faults, rule, id=arguments)


@pytest.mark.parametrize(("kind", "route", "faults", "rule"), list(rows()))
def test_a_fault(kind, route, faults, rule):
    deadlines = {"dial": 0.3} if rule in ("stale-socket", "socket-unresponsive", "not-grpc") else {}
    with SyncKubelet(kubelet_version="1.34", deadlines=deadlines) as kubelet:
        name = kubelet.start_fake(kind, route=route, faults=faults).name

        def failure(timeout=0.01):
            try:
                kubelet.wait_registered(name, timeout)
                if kind == "device":
                    kubelet.wait_devices(name, None if rule is None else 2, timeout=timeout)
            except WaitTimeout as error:
                return str(error)
            return ""

        if rule is None:
            assert failure(timeout=30) == ""
        else:
            words = "did not report" if faults == ["silent-stream"] else UNSEEN.get(rule, rule)
            until(lambda: words in failure())
