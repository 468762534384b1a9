"""A kubelet for synchronous tests, with or without pytest. docs/fixtures.md is the guide."""

from pluginwatcher.check.report import Report
from pluginwatcher.model.allocation import Allocation
from pluginwatcher.testing.admission import AllocationError
from pluginwatcher.testing.apply import AppliedPod
from pluginwatcher.testing.check import check_plugin
from pluginwatcher.testing.kubelet import SyncKubelet
from pluginwatcher.testing.process import PluginProcess
from pluginwatcher.testing.records import Devices, Registration
from pluginwatcher.testing.resource_claims import Claim
from pluginwatcher.testing.volumes import Volume
from pluginwatcher.testing.waiting import WaitTimeout

__all__ = [
    "Allocation",
    "AllocationError",
    "AppliedPod",
    "Claim",
    "Devices",
    "PluginProcess",
    "Registration",
    "Report",
    "SyncKubelet",
    "Volume",
    "WaitTimeout",
    "check_plugin",
]
