"""Gives each finding the fix and the kubelet's error for the type of plugin that it is about."""

from collections.abc import Iterable

from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.plugins import is_called_csi
from pluginwatcher.doctor.rules.pods import PodSummary
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding


def with_advice_by_type(
    findings: Iterable[Finding], chains: list[PluginChain], pods: Iterable[PodSummary]
) -> list[Finding]:
    """A finding about a plugin of unknown type keeps the advice that suits every type."""
    types = {str(pod): pod.roles.sure_type for pod in pods}
    types |= {subject: each.type for each in chains if each.type for subject in each.subjects}
    return [each.for_type(types.get(each.subject) or _type_by_name(each)) for each in findings]


def _type_by_name(found: Finding) -> str | None:
    return CSI if found.rule == "expected-missing" and is_called_csi(found.subject) else None
