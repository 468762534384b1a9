"""What a scenario plays against: the library here; the daemon and a real kubelet in tests/e2e."""

import itertools
import json

from fakeplugin import FakePlugin
from pluginwatcher.rules import RULES
from tests.support import until

NODE_ID = "csi.volume.kubernetes.io/nodeid"
_serial = itertools.count()


class Subject:
    """Subclasses give `root`, `node()`, `csinode()` and `restart()`."""

    is_kubelet = False

    def plugin(self, stack, kind, *faults, **settings):
        """A fake that, like the stock registrar, never makes a deleted socket again."""
        faults = [*faults, *settings.pop("faults", ()), "no-recreate"]
        return stack.enter_context(FakePlugin(kind, self.root, faults=faults, **settings))

    def differs(self, difference, *, kubelet, ours):
        """The right one of two values. The id is that of a row in docs/differences.md."""
        return kubelet if self.is_kubelet else ours

    def holdings(self, name, labels=()):
        """All that the Node and CSINode hold for one plugin."""
        node, drivers = self.node(), self.csinode()["spec"]["drivers"] or []
        metadata, status = node["metadata"], node["status"]
        devices = tuple(status.get(key, {}).get(name) for key in ("capacity", "allocatable"))
        entries = [
            {k: v for k, v in d.items() if k != "name"} for d in drivers if d["name"] == name
        ]
        found = {
            "entry": entries[0] if entries else None,
            "annotation": json.loads(metadata.get("annotations", {}).get(NODE_ID, "{}")).get(name),
            "labels": {key: metadata["labels"][key] for key in labels if key in metadata["labels"]},
            "devices": devices if any(devices) else None,
        }
        return {key: value for key, value in found.items() if value}

    def holds(self, name, expected, labels=()):
        until(lambda: self.holdings(name, labels), expected=expected)

    def stays(self, name, expected, labels=()):
        self.settle()
        self.holds(name, expected, labels)

    def settle(self):
        """Return once all earlier file events have had their effect.

        Two plugins that come later are seen through to the API objects, one after the other.
        """
        for _ in range(2):
            name = f"example.com/sentinel-{next(_serial)}"
            with FakePlugin("device", self.root, name=name):
                self.holds(name, {"devices": ("2", "2")})


class Library(Subject):
    def __init__(self, kubelet):
        self.root = kubelet.root_dir
        self.node, self.csinode, self.restart = kubelet.node, kubelet.csinode, kubelet.restart


def assert_outcome(subject, scenario, plugin):
    """The plugin of a scenario was told, and the objects hold, what the table says."""
    if scenario.told is None:
        assert plugin.verdicts == []
    else:
        is_registered, error = plugin.wait_verdict(timeout=30)
        assert is_registered is scenario.told, error
        if not scenario.told:
            assert (scenario.says or RULES[scenario.rule].kubelet) in error
            assert subject.is_kubelet or error.startswith(f"{scenario.rule}: ")
    expected = scenario.holds
    if scenario.id == "notify-fails":
        expected = subject.differs("notify-fails", kubelet=expected, ours={})
    subject.holds(plugin.name, expected, expected.get("labels", ()))
