"""What a lint rule is: the ids that it can cite, and one function that yields findings."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pluginwatcher.lint.input import LintedInput
from pluginwatcher.lint.pod import LintedPod
from pluginwatcher.model.manifest_finding import ManifestFinding

Findings = Iterator[ManifestFinding]


@dataclass(frozen=True)
class LintRule:
    ids: tuple[str, ...]
    function: Callable[[LintedInput], Findings]


def rule(ids: str) -> Callable[[Callable[[LintedPod], Findings]], LintRule]:
    """Make a rule of a function that is given each plugin's pod in turn."""
    return lambda function: rule_across_pods(ids)(
        lambda pods: (each for pod in pods if pod.workload.is_plugin for each in function(pod))
    )


def rule_across_pods(ids: str) -> Callable[[Callable[[Sequence[LintedPod]], Findings]], LintRule]:
    """Make a rule of a function that is given all the pods that use a node's paths or ports."""
    return lambda function: rule_on_input(ids)(lambda given: function(given.pods))


def rule_on_input(ids: str) -> Callable[[Callable[[LintedInput], Findings]], LintRule]:
    """Make a rule of a function that is given every object, and the releases asked for."""
    return lambda function: LintRule(tuple(ids.split()), function)
