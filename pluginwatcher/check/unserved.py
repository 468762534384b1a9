"""Requests that the sandbox's API server could not serve, which are never the plugin's fault."""

from collections.abc import Iterable

from pluginwatcher.check.scenario import Check
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite import lifecycles, upgrade
from pluginwatcher.check.suite import registration as opening
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import Finding, finding

RULE = "api-request-unserved"

_NO_ANSWER_MENDS = [
    "socket-ignored",
    "socket-path-too-long",
    "socket-path-misread",
    "mount-failed",
    "not-grpc",
    "authority-rejected",
    "unknown-plugin-type",
    "endpoint-not-a-path",
    "endpoint-outside-directory",
    "csi-version-unsupported",
    "csi-name-invalid",
    "node-id-too-long",
    "topology-key-invalid",
    "device-version-unsupported",
    "resource-name-invalid",
    "dra-service-unsupported",
    "dra-version-unsupported",
]
"""The plugin would break these rules whatever an API server had answered."""
_REPEAT_THE_START = (lifecycles.__name__, upgrade.__name__)
"""The checks of these modules ask no more of a plugin than it has done in the first run."""


def newly_unserved(run: Run) -> list[Finding]:
    """Each request is reported once, by the check during which it was first seen."""
    earlier = (*run.reported_requests, *(run.known.unserved if run.known else ()))
    new = [each for each in run.sandbox.api.unserved if each not in earlier]
    run.reported_requests += new
    return [finding(RULE, run.name, str(each)) for each in new]


def refuse_to_blame(check: Check, run: Run, findings: Iterable[Finding]) -> None:
    """Raise SetupError if an error may have come of a request that we could not serve."""
    is_repeat = run.known and check.function.__module__ in _REPEAT_THE_START
    survived = run.known.unserved if run.known and is_repeat else ()
    requests = [str(each) for each in run.sandbox.api.unserved if each not in survived]
    errors = [each for each in findings if each.severity == "error"]
    is_own_fault = check is opening.lint or any(each.rule in _NO_ANSWER_MENDS for each in errors)
    if requests and errors and not is_own_fault:
        remedy = (
            "Provide that on the server of --kubeconfig"
            if run.plan.kubeconfig
            else "Add what it needs to the input of -f, or use a real server with --kubeconfig"
        )
        raise SetupError(
            f"cannot judge the plugin, which failed after a request that we could not serve "
            f"({RULE}): {'; '.join(requests[-3:])}. Then came {errors[0].rule}: "
            f"{errors[0].message}. {remedy}; --skip {RULE} gives the verdict all the same"
        )
