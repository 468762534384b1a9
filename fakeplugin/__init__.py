"""Fake CSI, device and DRA plugins, healthy or with named faults. See docs/fakeplugin.md.

Only the message classes are shared with pluginwatcher, so that the two cannot share a bug.
"""

from fakeplugin.faults import FAULTS
from fakeplugin.plugin import FakePlugin
from fakeplugin.services import Call

__all__ = ["FAULTS", "Call", "FakePlugin"]
