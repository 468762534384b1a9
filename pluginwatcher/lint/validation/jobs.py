"""Jobs and CronJobs."""

import re
from itertools import pairwise

from pluginwatcher.lint.validation import gates
from pluginwatcher.lint.validation.cron import SCHEDULE, TIME_ZONE
from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    at_most,
    exactly_one,
    forbidden,
    given,
    in_range,
    not_true,
    one_of,
    only_in,
    refers_to,
    required,
    required_in_range,
    required_one_of,
)
from pluginwatcher.lint.validation.metadata import is_stored
from pluginwatcher.lint.validation.names import (
    DNS_LABEL,
    LABEL_VALUE,
    QUALIFIED_NAME,
    Form,
)
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.lint.validation.pod.spec import template
from pluginwatcher.lint.validation.selectors import (
    label_selector,
    selects_template,
    unmet_requirements,
)
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_dns_label, is_subdomain

MAX_INDEXES = 100_000
MAX_INDEXES_OF_HUGE_JOB = 10_000
LONGEST_CRON_JOB_NAME = 52

_COUNTS = (
    *("parallelism", "completions", "activeDeadlineSeconds", "ttlSecondsAfterFinished"),
    *("backoffLimit", "backoffLimitPerIndex", "maxFailedIndexes"),
)
_CONTROLLER = Form(
    "a path with a domain",
    "at most 63 characters, as in example.com/controller",
    lambda text: (
        re.fullmatch("(?=.{1,63}$)[^/]+/[-A-Za-z0-9/._~%!$&'()*+,;=:]+", text)
        and is_subdomain(text.partition("/")[0])
    ),
)


def job(source: Field) -> Invalids:
    spec, name = source["spec"], source["metadata"]["name"]
    yield from _job_spec(spec)
    yield from only_in(gates.JOB_MANAGED_BY, _CONTROLLER(spec["managedBy"]))
    if spec["manualSelector"].boolean():
        yield from required(spec["selector"])
        yield from selects_template(spec["selector"], Pod(spec["template"]).labels)
    elif not is_stored(source):
        yield from _generated_selector(spec, name)
    if _is_indexed(spec) and (count := _completions(spec) or 0) > 0 and is_subdomain(name.text()):
        last = f"-{count - 1}"
        if not is_dns_label(hostname := name.text() + last):
            fix = f"Use at most {DNS_LABEL.longest - len(last)} characters, and no dot."
            yield Invalid(name, f"gives a pod the invalid hostname {quote(hostname)}", fix)


def cron_job(source: Field) -> Invalids:
    spec = source["spec"]
    yield from at_most(source["metadata"]["name"], LONGEST_CRON_JOB_NAME)
    yield from SCHEDULE.required(spec["schedule"])
    yield from TIME_ZONE(spec["timeZone"])
    yield from one_of(spec["concurrencyPolicy"], "", "Allow", "Forbid", "Replace")
    for key in ("startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"):
        yield from in_range(spec[key], 0)
    job_spec = spec["jobTemplate"]["spec"]
    yield from _job_spec(job_spec)
    yield from _CONTROLLER(job_spec["managedBy"])
    yield from forbidden(job_spec["selector"], "in a CronJob")
    yield from not_true(job_spec["manualSelector"], "in a CronJob")


def _generated_selector(spec: Field, name: Field) -> Invalids:
    """The server labels the template with the Job's name and UID, and selects by the UID."""
    yield from at_most(name, LABEL_VALUE.longest)
    generated = {
        f"{prefix}{key}": value
        for prefix in ("", "batch.kubernetes.io/")
        for key, value in (
            ("job-name", name.text()),
            ("controller-uid", "a UID that is yet to come"),
        )
    }
    for key, label in given(spec["template"]["metadata"]["labels"]).items():
        if label.text() != generated.get(key, label.text()):
            yield Invalid(label, "is the server's to set", "Remove this label.")
    yield from label_selector(spec["selector"])
    if unmet_requirements(spec["selector"], generated):
        yield from forbidden(spec["selector"], "in a Job", "add manualSelector: true")


def _job_spec(spec: Field) -> Invalids:
    yield from template(spec["template"])
    for key in _COUNTS:
        yield from in_range(spec[key], 0)
    policy = spec["template"]["spec"]["restartPolicy"]
    if policy.text("Always") == "Always":
        problem = "may not be Always in a Job, and that is its default"
        yield Invalid(policy, problem, "Write restartPolicy: Never, or OnFailure.")
    yield from one_of(spec["completionMode"], "NonIndexed", "Indexed")
    if _is_indexed(spec):
        yield from _indexed(spec)
    else:
        for key in ("backoffLimitPerIndex", "maxFailedIndexes", "successPolicy"):
            yield from forbidden(spec[key], "in this mode", "write completionMode: Indexed")
    if not spec["podFailurePolicy"]:
        yield from one_of(spec["podReplacementPolicy"], "TerminatingOrFailed", "Failed")
        return
    yield from one_of(spec["podReplacementPolicy"], "Failed")
    if policy.text() == "OnFailure":
        yield Invalid(policy, "may not be OnFailure with a podFailurePolicy", "Write Never.")
    yield from at_most(spec["podFailurePolicy"]["rules"], 20)
    for rule in spec["podFailurePolicy"]["rules"].items():
        yield from _failure_rule(rule, spec)


def _is_indexed(spec: Field) -> bool:
    return spec["completionMode"].text() == "Indexed"


def _completions(spec: Field) -> int | None:
    """A Job, though not a CronJob's template, has 1 if it has no parallelism either."""
    if spec["completions"]:
        return spec["completions"].integer()
    return None if spec["parallelism"] or spec.document["kind"].text() == "CronJob" else 1


def _indexed(spec: Field) -> Invalids:
    if (completions := _completions(spec)) is None:
        yield from required(spec["completions"])
        return
    is_huge = completions > MAX_INDEXES and spec["backoffLimitPerIndex"]
    most = MAX_INDEXES_OF_HUGE_JOB if is_huge else MAX_INDEXES
    yield from in_range(spec["parallelism"], 0, most)
    check = required_in_range if is_huge else in_range
    yield from check(spec["maxFailedIndexes"], 0, min(most, completions))
    if spec["maxFailedIndexes"]:
        yield from required(spec["backoffLimitPerIndex"])
    if spec["successPolicy"]:
        rules = spec["successPolicy"]["rules"]
        yield from required(rules)
        yield from at_most(rules, 20)
        for rule in rules.items():
            yield from _success_rule(rule, completions)


def _success_rule(rule: Field, completions: int) -> Invalids:
    indexes, most = rule["succeededIndexes"], completions
    if not indexes:
        yield from required(rule["succeededCount"])
    elif (count := _count_indexes(indexes.text(), completions)) is None:
        problem = (
            f"is {quote(indexes.text())}, which is no rising list of indexes below {completions}"
        )
        yield Invalid(indexes, problem, 'Write it as in "0,2-4".')
    else:
        most = count
    yield from in_range(rule["succeededCount"], 0, most)


def _count_indexes(text: str, completions: int) -> int | None:
    parts = text.split(",") if text else []
    if not all(re.fullmatch(r"\+?[0-9]{1,18}(-\+?[0-9]{1,18})?", part) for part in parts):
        return None
    spans = [[int(end) for end in part.split("-")] for part in parts]
    ends = [*(end for span in spans for end in span), completions]
    is_rising = all(earlier < later for earlier, later in pairwise(ends))
    return sum(span[-1] - span[0] + 1 for span in spans) if is_rising else None


def _failure_rule(rule: Field, spec: Field) -> Invalids:
    yield from required_one_of(rule["action"], "FailJob", "FailIndex", "Ignore", "Count")
    if rule["action"].text() == "FailIndex":
        yield from required(spec["backoffLimitPerIndex"])
    yield from exactly_one(rule, "onExitCodes", "onPodConditions")
    yield from at_most(rule["onPodConditions"], 20)
    for condition in rule["onPodConditions"].items():
        yield from QUALIFIED_NAME.required(condition["type"])
        yield from one_of(condition["status"], "", "True", "False", "Unknown")
    if requirement := rule["onExitCodes"]:
        yield from _exit_codes(requirement, Pod(spec["template"]))


def _exit_codes(requirement: Field, pod: Pod) -> Invalids:
    yield from required_one_of(requirement["operator"], "In", "NotIn")
    if name := requirement["containerName"]:
        yield from required(name)
        names = [container["name"].text() for container in pod.containers]
        yield from refers_to(name, names, "container of the pod")
    values = requirement["values"]
    yield from required(values)
    yield from at_most(values, 255)
    codes = [each.integer() for each in values.items()]
    if codes != (rising := sorted(set(codes))):
        yield Invalid(
            values, "is not in rising order, with each code once", f"Write {rising[:255]}."
        )
    if 0 in codes and requirement["operator"].text() == "In":
        yield Invalid(values, "may not have 0 with the operator In", "Remove 0.")
