"""The rule for memory limits that are too low for any program."""

import math

from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.model.memory import why_too_low


@rule("memory-limit-too-low")
def memory_limits(pod: LintedPod) -> Findings:
    owners = [("the pod", pod.workload.pod, False)]
    owners += [(each.name, each.source, bool(each.sidecar)) for each in pod.containers]
    for name, source, is_stock in owners:
        field = source["resources"]["limits"]["memory"]
        if why := why_too_low(math.ceil(field.quantity()) or None, is_stock_sidecar=is_stock):
            yield pod.finding("memory-limit-too-low", field, f"the memory limit of {name} {why}")
