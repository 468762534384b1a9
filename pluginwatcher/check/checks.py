"""Every check, in the order of the report."""

from pluginwatcher.check.scenario import Check
from pluginwatcher.check.suite import csi_spec as csispec
from pluginwatcher.check.suite import deadlines as timing
from pluginwatcher.check.suite import device_allocation as admission
from pluginwatcher.check.suite import dra_lifecycles, dra_pod, lifecycles, then, upgrade
from pluginwatcher.check.suite import dra_service as dra
from pluginwatcher.check.suite import pod as manifest
from pluginwatcher.check.suite import registration as opening

_MODULES = (
    *(opening, manifest, csispec, dra, admission, dra_pod, timing),
    *(then, lifecycles, upgrade, dra_lifecycles),
)
CHECKS = tuple(
    each for module in _MODULES for each in vars(module).values() if isinstance(each, Check)
)
