"""Our own lack is never the plugin's fault, by table."""

import resource

import pytest

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.check.blame import our_limit, unserved_cause, unserved_findings
from pluginwatcher.check.entry import make_plan
from pluginwatcher.check.session import new_session
from pluginwatcher.check.suite import registration
from pluginwatcher.check.suite.csi_spec import csi_spec
from pluginwatcher.check.suite.dra_service import dra_service
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import finding
from tests.check.observations import failure, pending, plugin, refused, rules, seen
from tests.checking import fake_command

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


@pytest.mark.slow
@pytest.mark.parametrize(("fake", "check"), [("csi", csi_spec), ("dra", dra_service)])
async def test_a_call_for_which_no_descriptor_is_free_is_not_the_plugins_fault(fake, check):
    plan, limits = (
        make_plan(fake_command(fake), settle=0),
        resource.getrlimit(resource.RLIMIT_NOFILE),
    )
    async with new_session(plan, plan.releases[-1], None, None) as session:
        assert await registration.start(session)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            with pytest.raises(SetupError, match="a limit of its own: no descriptor is free"):
                await check.function(session)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_each_request_is_named_once():
    observed = seen(unserved=(REQUEST,))
    assert rules(unserved_findings(observed, [])) == "api-request-unserved"
    assert unserved_findings(observed, [REQUEST]) == []
