"""Which failure is put down to which denied request, by table."""

import pytest

from pluginwatcher.apiserver.denials import Denial
from pluginwatcher.check.crashes import exit_finding
from pluginwatcher.check.denials import standing, with_causes
from pluginwatcher.model.rbac import Access
from pluginwatcher.model.rules import finding
from tests.check.observations import ended, pod, seen

DRA = "resource.k8s.io"


def denial(verb, resource, time=1, group="", by="rbac", **fields):
    access = Access(verb=verb, resource=resource, group=group)
    return Denial(by=by, access=access, user="system:serviceaccount:ns:a", time=time, **fields)


def failed(rule, message="it failed"):
    return finding(rule, "a", message)


def exited(words):
    end = ended(2, code=1, words=words)
    return exit_finding(seen(pod(end)), end)


NODE, MAP, EVENT = (
    denial("get", "nodes"),
    denial("get", "configmaps", 2),
    denial("create", "events", 3),
)
SLICE, INFORMER = (
    denial("create", "resourceslices", group=DRA),
    denial("list", "pods", is_of_informer=True),
)
BETA = denial("create", "resourceslices", group=DRA, by="version", version="v1beta1")
POLICY = denial("create", "resourceslices", group=DRA, by="policy", message="policy 'p' says no")
TOO_BIG = 'Board.a.io "b" is invalid: spec.slots: Invalid value: 5'
SCHEMA = denial("create", "boards", group="a.io", by="schema", message=TOO_BIG)
QUOTED = r"is forbidden: User \"u\" cannot get resource \"nodes\" in API group"


@pytest.mark.parametrize(
    ("findings", "denials", "survived", "cause", "left"),
    [
        ([failed("nodegetinfo-failed", QUOTED)], [NODE, MAP], [], NODE, []),
        ([failed("dra-prepare-failed", QUOTED)], [NODE], [NODE], NODE, []),
        ([failed("nodegetinfo-failed", QUOTED), failed("never-retried")], [NODE], [], NODE, []),
        ([failed("plugin-crashed", QUOTED)], [NODE], [], NODE, []),
        ([exited("HTTP Error 403")], [NODE, MAP, EVENT], [], MAP, []),
        ([exited("cannot read my Node")], [NODE, MAP], [], NODE, []),
        ([exited("timed out waiting for caches to sync")], [INFORMER, MAP], [], INFORMER, []),
        ([failed("nothing-appeared")], [NODE], [], NODE, []),
        ([failed("dra-slices-missing")], [SLICE, MAP], [SLICE, MAP], SLICE, []),
        ([failed("dra-slices-missing")], [BETA], [BETA], BETA, []),
        ([failed("dra-slices-missing")], [POLICY], [POLICY], POLICY, []),
        ([failed("dra-prepare-failed", TOO_BIG)], [SCHEMA], [SCHEMA], SCHEMA, []),
        ([failed("dra-slices-missing")], [MAP], [], None, ["dra-slices-missing"]),
        ([exited("iscsid does not run on this node")], [NODE], [], None, ["command-exited"]),
        ([exited("cannot find a GPU on this node")], [NODE], [], None, ["command-exited"]),
        ([exited(f"{QUOTED} | mount: not installed")], [NODE], [], None, ["command-exited"]),
        ([exited(f"{QUOTED} | giving up")], [NODE], [], NODE, []),
        ([exited("no such device")], [NODE], [], None, ["command-exited"]),
        ([failed("nothing-appeared")], [EVENT], [], None, ["nothing-appeared"]),
        ([failed("lost-after-restart", QUOTED)], [NODE], [NODE], None, ["lost-after-restart"]),
        ([failed("csi-name-invalid", QUOTED)], [NODE], [], None, ["csi-name-invalid"]),
        (
            [failed("node-id-empty"), failed("never-retried")],
            [MAP],
            [],
            None,
            ["node-id-empty", "never-retried"],
        ),
    ],
)
def test_the_cause_of_a_failure(findings, denials, survived, cause, left):
    found = with_causes(findings, denials, [each.key for each in survived])
    if cause:
        blamed = found.pop(0)
        assert (blamed.request, blamed.severity) == (cause.key, "error")
        assert findings[0].rule in blamed.message
    assert [each.rule for each in found] == left


def test_nothing_is_guessed_if_a_lack_of_ours_may_be_the_cause():
    silence = [failed("nothing-appeared")]
    assert with_causes(silence, [NODE], [], may_guess=False) == silence


@pytest.mark.parametrize(
    ("denied", "awaits_slices", "must_serve", "expected"),
    [
        (MAP, True, True, [("api-request-denied", "warning")]),
        (SLICE, False, True, [("api-request-denied", "warning")]),
        (SLICE, True, True, [("api-request-denied", "error")]),
        (INFORMER, False, True, [("api-request-denied", "error")]),
        (INFORMER, False, False, [("api-request-denied", "warning")]),
        (POLICY, False, True, [("api-policy-denied", "error")]),
        (SCHEMA, False, False, [("custom-resource-refused", "error")]),
        (BETA, True, True, [("api-version-off", "error")]),
        (BETA, False, True, []),
    ],
)
def test_a_denial_that_has_failed_no_check(denied, awaits_slices, must_serve, expected):
    found = standing(seen(denials=(denied,)), must_serve=must_serve, awaits_slices=awaits_slices)
    assert [(each.rule, each.severity) for each in found] == expected


def test_an_informers_watch_is_no_second_finding():
    [found] = standing(seen(denials=(denial("watch", "pods"), INFORMER)), must_serve=True)
    assert 'verbs: ["list", "watch"]' in found.fix
