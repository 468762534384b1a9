"""What a scenario plays against: the library here; the daemon and a real kubelet in tests/e2e."""

import itertools
import json

from fakeplugin import FakePlugin
from pluginwatcher.model.release import RELEASES
from pluginwatcher.model.rules import RULES
from tests.support import until

YES = (True, "")
"""The verdict of a plugin that has been registered."""
NODE_ID = "csi.volume.kubernetes.io/nodeid"
ALWAYS_OURS = (
    "refusal-text",
    "never-ready",
    "register-node",
    "register-schedulable",
    "device-plugins",
)
"""The differences that remain when pluginwatcher behaves as a release."""
_serial = itertools.count()


class Subject:
    """Subclasses give `root`, `node()`, `csinode()` and `restart()`."""

    is_kubelet = False
    release = None
    """The Release that it is or behaves as. None when pluginwatcher recovers."""

    def plugin(self, stack, kind, *faults, **settings):
        """A fake that, like the stock registrar, never makes a deleted socket again."""
        faults = [*faults, *settings.pop("faults", ()), "no-recreate", "ignore-stream-end"]
        return stack.enter_context(FakePlugin(kind, self.root, faults=faults, **settings))

    def differs(self, difference, *, kubelet, ours):
        """The right one of two values. The id is that of a row in docs/differences.md."""
        is_mimicked = self.release and difference not in ALWAYS_OURS
        return kubelet if self.is_kubelet or is_mimicked else ours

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
        self.root, self.release = kubelet.root_dir, RELEASES.get(kubelet.kubelet_version)
        self.node, self.csinode, self.restart = kubelet.node, kubelet.csinode, kubelet.restart


class Play:
    """A subject, with names that no other scenario uses."""

    def __init__(self, subject, stack, scenario):
        self.subject, self._stack = subject, stack
        self.slug = scenario.slug
        self.name, self.resource = f"{self.slug}.example.com", f"example.com/{self.slug}"
        self.zone = f"{self.slug}.example.com/zone"
        self.registry = subject.root / "plugins_registry"
        self.differs = subject.differs

    def since(self, version):
        return self.subject.release.version >= version

    def start(self, kind, *faults, file="a", **settings):
        name = self.resource if kind == "device" else self.name
        usual = {"name": name, "file": f"{self.slug}-{file}.sock", "shared": True, "node_id": "n1"}
        if "/" in file:
            usual["file"] = file
        return self.subject.plugin(self._stack, kind, *faults, **usual | settings)

    def registered(self, kind, *faults, **settings):
        plugin = self.start(kind, *faults, **settings)
        assert plugin.wait_verdict(timeout=30) == YES
        return plugin

    def outside(self, **settings):
        """A CSI plugin whose socket is not in the registry."""
        return self.start("csi", file=f"../{self.slug}.sock", **settings)

    def leaves(self, path):
        self._stack.callback(path.unlink, missing_ok=True)
        return path

    def holds(self, expected, name=None):
        self.subject.holds(name or self.name, expected, [self.zone])

    def stays(self, expected, name=None):
        self.subject.stays(name or self.name, expected, [self.zone])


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
