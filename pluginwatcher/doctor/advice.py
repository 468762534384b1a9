"""Gives each finding the fix and the kubelet's error for the type of plugin that it is about."""

import re
from collections.abc import Iterable

from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.pods import name_of, roles_of
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding


def with_advice_by_type(
    findings: Iterable[Finding], chains: list[PluginChain], cluster: NodeObjects
) -> list[Finding]:
    """A finding about a plugin of unknown type keeps the advice that suits every type."""
    types = {name_of(pod): roles_of(pod).sure_type for pod in cluster.pods or ()}
    types |= {subject: each.type for each in chains if each.type for subject in each.subjects}
    return [each.for_type(types.get(each.subject) or type_by_name(each)) for each in findings]


def type_by_name(found: Finding) -> str | None:
    """An absent driver shows its type only by its name, as ebs.csi.aws.com does."""
    is_driver = found.rule == "expected-missing" and "/" not in found.subject
    return CSI if is_driver and "csi" in re.split(r"[-.]", found.subject) else None
