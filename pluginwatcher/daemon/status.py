"""A running Kubelet's state as the JSON of `status` and /status."""

import time
from dataclasses import asdict

from pluginwatcher.daemon.control import Status
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.events import PluginStatus
from pluginwatcher.model.node import Resource
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding
from pluginwatcher.model.text import printable


def status_of(kubelet: Kubelet, problems: list[Finding]) -> Status:
    resources = kubelet.state.resources
    return {
        "schema": 1,
        "plugins": [_plugin(status, resources) for status in kubelet.plugins()],
        "resources": {name: _counts(resources[name]) for name in sorted(resources)},
        "problems": [asdict(problem) for problem in problems],
    }


def _counts(resource: Resource) -> Status:
    return {"capacity": resource.capacity, "allocatable": resource.allocatable}


def _plugin(status: PluginStatus, resources: dict[str, Resource]) -> Status:
    plugin, finding = status.plugin, status.finding
    has_devices = plugin and plugin.type == DEVICE and status.state == "registered"
    resource = resources.get(plugin.name) if plugin and has_devices else None
    retry_in = status.retry_at and round(max(status.retry_at - time.time(), 0), 1)
    return {
        "type": plugin and printable(plugin.type),
        "name": plugin and printable(plugin.name),
        "socket": printable(status.socket, 5000),
        "endpoint": plugin and printable(plugin.endpoint),
        "route": plugin.route if plugin else "registry",
        "state": status.state,
        "reachable": status.reachable,
        "error": finding and f"{finding.rule}: {finding.message}",
        "rule": finding and finding.rule,
        "fix": finding and finding.fix,
        "retry_in": retry_in,
        "devices": resource and _counts(resource),
    }
