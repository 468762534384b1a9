"""Every check, in the order of the report."""

from pluginwatcher.check import (
    admission,
    csispec,
    dra,
    dra_lifecycles,
    dra_pod,
    lifecycles,
    manifest,
    opening,
    then,
    timing,
    upgrade,
)
from pluginwatcher.check.definition import Check

_MODULES = (
    *(opening, manifest, csispec, dra, admission, dra_pod, timing),
    *(then, lifecycles, upgrade, dra_lifecycles),
)
CHECKS = tuple(
    each for module in _MODULES for each in vars(module).values() if isinstance(each, Check)
)
