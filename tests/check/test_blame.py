"""Our own lack is never the plugin's fault, by table."""

import pytest

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.check.blame import our_limit, unserved_cause, unserved_findings
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import finding
from tests.check.observations import failure, pending, plugin, refused, rules, seen

REQUEST = Refused("GET", "/apis/a.io/v1/things", "things", 404, "no such kind")
HUNG = pending(plugin=plugin(DEVICE), awaits_verdict=True)


@pytest.mark.parametrize(
    ("observed", "words"),
    [
        (seen(refused("node-id-empty")), None),
        (seen(refused("descriptors-exhausted")), "a limit of its own"),
        (seen(problems=(failure("inotify-exhausted").finding,)), "a limit of its own"),
        (seen(HUNG, time=100), None),
        (seen(HUNG, time=200), "a kubelet would go on waiting"),
    ],
)
def test_a_limit_of_ours(observed, words):
    reason = our_limit(observed, None)
    assert words in reason if words else reason is None


@pytest.mark.parametrize(
    ("rule", "requests", "is_ours"),
    [
        ("command-exited", [REQUEST], True),
        ("command-exited", [], False),
        ("csi-name-invalid", [REQUEST], False),
        ("slow-call", [REQUEST], False),
    ],
)
def test_a_failure_after_a_request_that_we_could_not_serve(rule, requests, is_ours):
    reason = unserved_cause([finding(rule, "a", "b")], requests, has_kubeconfig=False)
    assert bool(reason) is is_ours


def test_each_request_is_named_once():
    observed = seen(unserved=(REQUEST,))
    assert rules(unserved_findings(observed, [])) == "api-request-unserved"
    assert unserved_findings(observed, [REQUEST]) == []
