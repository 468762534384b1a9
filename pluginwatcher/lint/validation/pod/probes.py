"""A container's probes and lifecycle hooks."""

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    exactly_one,
    forbidden,
    in_range,
    one_of,
    required,
    required_in_range,
)
from pluginwatcher.lint.validation.names import Form, matching, named_port
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.pod.network import MAX_PORT
from pluginwatcher.manifest.fields import Field

DEFAULT_GRACE_PERIOD = 30

_HEADER = Form("the name of an HTTP header", 'letters, digits and "-"', matching("[-A-Za-z0-9]+"))
_COUNTS = (
    *("initialDelaySeconds", "timeoutSeconds", "periodSeconds"),
    *("successThreshold", "failureThreshold"),
)


def probes_and_hooks(container: Field, pod: Pod) -> Invalids:
    for key in ("livenessProbe", "readinessProbe", "startupProbe"):
        if probe := container[key]:
            yield from _probe(probe)
    for key in ("postStart", "preStop"):
        if hook := container["lifecycle"][key]:
            yield from _handler(hook, "sleep")
            if hook["sleep"]:
                yield from _sleep(hook["sleep"]["seconds"], pod)


def _probe(probe: Field) -> Invalids:
    yield from _handler(probe, "grpc")
    if probe["grpc"]:
        yield from required_in_range(probe["grpc"]["port"], 1, MAX_PORT)
    for key in _COUNTS:
        yield from in_range(probe[key], 0)
    grace_period, threshold = probe["terminationGracePeriodSeconds"], probe["successThreshold"]
    if probe.key == "readinessProbe":
        yield from forbidden(grace_period, "in a readinessProbe")
        return
    yield from in_range(grace_period, 1)
    if threshold.integer() > 1:
        yield Invalid(threshold, f"may not be more than 1 in a {probe.key}", "Write 1.")


def _handler(handler: Field, other_action: str) -> Invalids:
    yield from exactly_one(handler, "exec", "httpGet", "tcpSocket", other_action)
    if handler["exec"]:
        yield from required(handler["exec"]["command"])
    if handler["tcpSocket"]:
        yield from _port(handler["tcpSocket"]["port"])
    if request := handler["httpGet"]:
        yield from _port(request["port"])
        yield from one_of(request["scheme"], "", "HTTP", "HTTPS")
        for header in request["httpHeaders"].items():
            yield from _HEADER.required(header["name"])


def _port(port: Field) -> Invalids:
    if port.type != "a string":
        yield from required_in_range(port, 1, MAX_PORT)
    else:
        yield from named_port(port)


def _sleep(seconds: Field, pod: Pod) -> Invalids:
    grace_period = pod.spec["terminationGracePeriodSeconds"].integer(DEFAULT_GRACE_PERIOD)
    if grace_period < 0 and not pod.is_template:
        grace_period = 1
    yield from in_range(seconds, 0)
    if (length := seconds.integer()) > grace_period:
        problem = f"is {length}, which is more than the pod's grace period of {grace_period}"
        yield Invalid(seconds, problem, f"Give the pod terminationGracePeriodSeconds: {length}.")
    elif length == 0:
        releases = gates.without(gates.POD_LIFECYCLE_SLEEP_ACTION_ALLOW_ZERO)
        yield Invalid(seconds, "may not be 0", "Write 1, or remove the hook.", releases)
