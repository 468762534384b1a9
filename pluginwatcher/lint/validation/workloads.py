"""The kinds that have a pod or a template of one. Jobs have a module of their own."""

import re

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.claim_spec import claim_spec
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    Validator,
    before,
    forbidden,
    given,
    in_range,
    one_of,
    only_in,
    only_in_pod,
    since,
)
from pluginwatcher.lint.validation.jobs import cron_job, job
from pluginwatcher.lint.validation.names import DNS_LABEL
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.pod.spec import pod, template
from pluginwatcher.lint.validation.selectors import is_empty_selector, selects_template, unmatched
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

LONGEST_STATEFUL_SET_NAME = 52
"""Its pods have a label of the name, a dash and a hash of up to 10 characters."""
DEFAULT_PROGRESS_DEADLINE = 600

_CHECKED_IN_EVERY_STATEFUL_SET = (
    "spec.template.metadata.labels",
    "spec.template.metadata.annotations",
    "spec.template.spec.restartPolicy",
)


def _daemon_set(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _controller(source)
    yield from template(spec["template"])
    yield from in_range(spec["revisionHistoryLimit"], 0)
    strategy = spec["updateStrategy"]
    yield from one_of(strategy["type"], "", "RollingUpdate", "OnDelete")
    if not _is_rolling(strategy):
        return
    unavailable, surge = (strategy["rollingUpdate"][key] for key in ("maxUnavailable", "maxSurge"))
    yield from count_or_percent(unavailable, 100)
    yield from count_or_percent(surge, 100)
    has_surge = bool(surge) and not _is_zero(surge)
    if has_surge and not _is_zero(unavailable):
        problem = "needs maxUnavailable to be 0, and its default is 1"
        yield Invalid(surge, problem, "Write maxUnavailable: 0 beside it.")
    elif _is_zero(unavailable) and not has_surge:
        yield Invalid(unavailable, "may not be 0 when maxSurge is 0", "Write 1, or maxSurge: 1.")


def _deployment(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _replica_set(source)
    yield from in_range(spec["revisionHistoryLimit"], 0)
    deadline, ready = spec["progressDeadlineSeconds"], spec["minReadySeconds"].integer()
    if (seconds := deadline.integer(DEFAULT_PROGRESS_DEADLINE)) <= ready:
        problem = f"is {seconds}, but must be more than minReadySeconds"
        yield Invalid(deadline, problem, f"Write {ready + DEFAULT_PROGRESS_DEADLINE}.")
    strategy = spec["strategy"]
    yield from _strategy(strategy, "Recreate")
    unavailable, surge = (strategy["rollingUpdate"][key] for key in ("maxUnavailable", "maxSurge"))
    yield from count_or_percent(unavailable, 100)
    yield from count_or_percent(surge)
    if _is_zero(unavailable) and _is_zero(surge):
        yield Invalid(unavailable, "may not be 0 when maxSurge is 0", "Write 1, or maxSurge: 1.")


def _replica_set(source: Field) -> Invalids:
    yield from _controller(source)
    yield from template(source["spec"]["template"])


def _stateful_set(source: Field) -> Invalids:
    spec, name = source["spec"], source["metadata"]["name"]
    yield from _controller(source)
    # The hash is often one character shorter.
    if LONGEST_STATEFUL_SET_NAME + 1 < len(name.text()) <= DNS_LABEL.longest:
        problem = "is too long for the label controller-revision-hash of its pods"
        fix = f"Cut it to {LONGEST_STATEFUL_SET_NAME} characters."
        yield Invalid(name, problem, fix, is_only_in_pod=True)
    yield from _only_in_pod_before("1.33", DNS_LABEL.optional(spec["serviceName"]))
    yield from _only_in_pod_before("1.34", _stateful_pods(spec))
    yield from one_of(spec["podManagementPolicy"], "", "OrderedReady", "Parallel")
    yield from in_range(spec["ordinals"]["start"], 0)
    for key in ("whenDeleted", "whenScaled"):
        yield from one_of(spec["persistentVolumeClaimRetentionPolicy"][key], "", "Retain", "Delete")
    yield from _strategy(spec["updateStrategy"], "OnDelete")
    rolling = spec["updateStrategy"]["rollingUpdate"]
    yield from in_range(rolling["partition"], 0)
    unavailable, gate = rolling["maxUnavailable"], gates.MAX_UNAVAILABLE_STATEFUL_SET
    yield from only_in(gate, count_or_percent(unavailable, 100))
    if _is_zero(unavailable):
        yield Invalid(unavailable, "may not be 0", "Write 1.", gate)


def _stateful_pods(spec: Field) -> Invalids:
    claims = spec["volumeClaimTemplates"].items()
    for claim in claims:
        yield from DNS_LABEL.required(claim["metadata"]["name"])
        for each in claim_spec(claim["spec"]):
            # A claim that is made from the template may only lose a bad data source.
            yield from only_in(since("1.34"), [each]) if ".dataSource" in each.at.path else [each]
    yield from template(spec["template"], tuple(each["metadata"]["name"].text() for each in claims))


def _only_in_pod_before(version: str, invalids: Invalids) -> Invalids:
    """Earlier releases take the StatefulSet, and refuse what its controller makes from it."""
    for invalid in invalids:
        if invalid.is_only_in_pod or invalid.at.path.startswith(_CHECKED_IN_EVERY_STATEFUL_SET):
            yield invalid
        else:
            yield from only_in(since(version), [invalid])
            yield from only_in(before(version), only_in_pod([invalid]))


def _replication_controller(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _long_running(source)
    yield from template(spec["template"])
    # The selector defaults to the template's labels.
    selector = given(spec["selector"])
    found = given(spec["template"]["metadata"]["labels"])
    if not (selector or found):
        yield Invalid(spec["selector"], "selects nothing", "Give the template a label.")
    for key, value in selector.items():
        if key not in found or found[key].text() != value.text():
            yield unmatched(value)


def _pod_template(source: Field) -> Invalids:
    yield from (each for each in template(source["template"]) if not each.is_only_in_pod)


def _controller(source: Field) -> Invalids:
    spec = source["spec"]
    yield from _long_running(source)
    if is_empty_selector(spec["selector"]):
        fix = "Set selector.matchLabels to labels that the template has."
        yield Invalid(spec["selector"], "is empty" if spec["selector"] else "is missing", fix)
    yield from selects_template(spec["selector"], Pod(spec["template"]).labels)


def _long_running(source: Field) -> Invalids:
    spec, kind = source["spec"], source["kind"].text()
    yield from in_range(spec["replicas"], 0)
    yield from in_range(spec["minReadySeconds"], 0)
    pod_spec = spec["template"]["spec"]
    if (policy := pod_spec["restartPolicy"]).text() in ("OnFailure", "Never"):
        yield Invalid(policy, f"may not be {policy.text()} in a {kind}", "Write Always.")
    yield from forbidden(pod_spec["activeDeadlineSeconds"], f"in a {kind}")


def _strategy(strategy: Field, other_type: str) -> Invalids:
    yield from one_of(strategy["type"], "", "RollingUpdate", other_type)
    if strategy["type"].text() == other_type:
        yield from forbidden(strategy["rollingUpdate"], f"with the type {other_type}")


def _is_rolling(strategy: Field) -> bool:
    return strategy["type"].text() in ("", "RollingUpdate")


def count_or_percent(field: Field, most_percent: int | None = None) -> Invalids:
    if field.type != "a string":
        yield from in_range(field, 0)
    elif not re.fullmatch("[0-9]+%", text := field.text()):
        fix = (
            f"Write {text[:20]} without quotes." if text.isdecimal() else "Write it as in 1 or 25%."
        )
        yield Invalid(field, f"is the string {quote(text)}, which is no percentage", fix)
    elif most_percent and float(text[:-1]) > most_percent:
        yield Invalid(field, f"is more than {most_percent}%", f"Write {most_percent}% or less.")


def _is_zero(field: Field) -> bool:
    if field.type == "a string":
        return bool(re.fullmatch("0+%?", field.text()))
    return bool(field) and not field.integer()


VALIDATORS: dict[tuple[str, str], Validator] = {
    ("", "Pod"): pod,
    ("", "PodTemplate"): _pod_template,
    ("", "ReplicationController"): _replication_controller,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
    ("batch", "CronJob"): cron_job,
    ("batch", "Job"): job,
}
