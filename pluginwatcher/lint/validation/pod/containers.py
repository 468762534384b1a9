"""A pod's containers and init containers, and how they restart."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    before,
    forbidden,
    given,
    is_empty,
    one_of,
    only_in,
    only_in_pod,
    required,
    required_one_of,
    since,
    unique,
)
from pluginwatcher.lint.validation.names import DNS_LABEL, Form
from pluginwatcher.lint.validation.pod.context import Pod, is_sidecar
from pluginwatcher.lint.validation.pod.env import environment
from pluginwatcher.lint.validation.pod.mounts import mounts
from pluginwatcher.lint.validation.pod.probes import probes_and_hooks
from pluginwatcher.lint.validation.pod.resources import container_resources
from pluginwatcher.manifest.fields import Field

PULL_POLICIES = ("", "Always", "IfNotPresent", "Never")

_IMAGE = Form("an image's name", "no space before or after it", lambda text: text == text.strip())
_PROBES_AND_HOOKS = ("livenessProbe", "readinessProbe", "startupProbe", "lifecycle")


def containers(pod: Pod) -> Invalids:
    yield from required(pod.spec["containers"])
    yield from unique(container["name"] for container in pod.containers)
    for container in pod.containers:
        yield from DNS_LABEL.required(container["name"])
        yield from required(container["image"])
        yield from only_in_pod(_IMAGE(container["image"]))
        yield from one_of(container["imagePullPolicy"], *PULL_POLICIES)
        yield from one_of(
            container["terminationMessagePolicy"], "", "File", "FallbackToLogsOnError"
        )
        for part in (environment, mounts, container_resources):
            yield from part(container, pod)
        yield from only_in(gates.CONTAINER_RESTART_RULES, _restart_rules(container))
        yield from only_in(gates.IN_PLACE_POD_VERTICAL_SCALING, _resize_policy(container, pod))
    # 1.34 drops a restartPolicy that the releases before it refuse.
    for container in pod.spec["containers"].items():
        yield from probes_and_hooks(container, pod)
        if policy := container["restartPolicy"]:
            problem, fix = "is only for an init container", "Remove restartPolicy."
            yield Invalid(policy, problem, fix, before("1.34"))
    for container in pod.spec["initContainers"].items():
        yield from only_in(before("1.34"), one_of(container["restartPolicy"], "Always"))
        yield from _sidecar(container, pod) if is_sidecar(container) else _plain_init(container)


def _sidecar(container: Field, pod: Pod) -> Invalids:
    yield from probes_and_hooks(container, pod)
    releases = gates.CONTAINER_RESTART_RULES - gates.RESTART_ALL_CONTAINERS
    yield from only_in(releases, forbidden(container["restartPolicyRules"], "in a sidecar"))


def _plain_init(container: Field) -> Invalids:
    otherwise = "make the container a sidecar with restartPolicy: Always"
    for key in _PROBES_AND_HOOKS:
        # Its gate is off, so the server drops a stopSignal, and a lifecycle that has no more.
        if list(given(container[key])) != ["stopSignal"]:
            yield from forbidden(container[key], "in a plain init container", otherwise)
    for policy in container["resizePolicy"].items():
        if policy["restartPolicy"].text() == "RestartContainer":
            problem = "may not be RestartContainer in a plain init container"
            yield Invalid(policy["restartPolicy"], problem, "Write NotRequired.", since("1.36"))


def _restart_rules(container: Field) -> Invalids:
    rules = container["restartPolicyRules"]
    check = one_of if is_empty(rules) else required_one_of
    yield from check(container["restartPolicy"], "Always", "OnFailure", "Never")
    yield from at_most(rules, 20)
    for rule in rules.items():
        action, gate = rule["action"], gates.RESTART_ALL_CONTAINERS
        yield from only_in(gate, required_one_of(action, "Restart", "RestartAllContainers"))
        yield from only_in(gates.without(gate), required_one_of(action, "Restart"))
        yield from required_one_of(rule["exitCodes"]["operator"], "In", "NotIn")
        yield from at_most(rule["exitCodes"]["values"], 255)


def _resize_policy(container: Field, pod: Pod) -> Invalids:
    policies = container["resizePolicy"].items()
    yield from unique(policy["resourceName"] for policy in policies)
    for policy in policies:
        restart = policy["restartPolicy"]
        yield from required_one_of(policy["resourceName"], "cpu", "memory")
        yield from required_one_of(restart, "NotRequired", "RestartContainer")
        if (restart.text(), pod.spec["restartPolicy"].text()) == ("RestartContainer", "Never"):
            problem = "may not be RestartContainer in a pod whose restartPolicy is Never"
            yield Invalid(restart, problem, "Write NotRequired.")
