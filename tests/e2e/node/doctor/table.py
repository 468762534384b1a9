"""Reads the plants in plants/: how each is made on the node, and what `doctor` must say of it."""

from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.e2e.node.doctor import objects

VIEWS = {
    "admin": {"node", "admin"},
    "kubelet": {"node", "kubelet"},
    "debug-pod": {"node", "kubelet"},
    "all-nodes": {"cluster", "admin"},
    "admin-expect": {"node", "admin", "expect"},
    "all-nodes-expect": {"cluster", "admin", "expect"},
}
"""The ways in which `doctor` is run, with their tags: where it looks, and with whose rights."""


@dataclass(frozen=True)
class Expected:
    """One finding. Its patterns are searched in texts in which <row> stands for the plant."""

    rule: str
    severity: str = "error"
    when: str = ""
    """The tags that a view must have for this to hold. See `VIEWS`."""
    subject: str = ""
    """A pattern, for a finding whose subject does not have the plant's name."""
    says: list = field(default_factory=list)
    fix: list = field(default_factory=list)
    never: list = field(default_factory=list)
    """Patterns that neither the message nor the fix may have."""
    is_late: bool = False
    """Whether it takes minutes to come, so that only a slow run has it."""
    is_unjudged: bool = False
    """Whether it leaves nothing to judge, so that the exit status is 2."""


@dataclass(frozen=True)
class Plant:
    """A fault, or a healthy state. Its name takes the place of <row> in its steps."""

    name: str
    number: int
    phase: str
    """By default, the name of its file. A phase's plants are made side by side."""
    steps: list
    """Each has one key, which `Planting` explains."""
    undo: list = field(default_factory=list)
    """The steps that remove it after its phase. With none, it stays for all later phases."""
    expect: str = ""
    """A name that some views give to --expect."""
    flags: list = field(default_factory=list)
    """More flags for `doctor` on the node."""
    rows: int | None = None
    """How many rows of the node's table have its name. By default, one if it has a plugin."""
    breaks: str = ""
    """The link of its chain that breaks first. A view that cannot tell may not call it ok."""
    finds: list = field(default_factory=list)
    """The fields of each `Expected`. In a view that has none, nothing above info may be said."""

    def plugin(self, fields):
        return objects.plugin(self.name, self.number, **fields)

    def expected(self, view):
        every = (Expected(**fields) for fields in self.finds)
        return [each for each in every if set(each.when.split()) <= VIEWS[view]]

    @property
    def row_count(self):
        return int(any("plugin" in step for step in self.steps)) if self.rows is None else self.rows

    @property
    def images(self):
        plugins = [self.plugin(step["plugin"]) for step in self.steps if "plugin" in step]
        return [image for each in plugins for image in each.container_images.values()]


def _read_plants():
    entries = [
        {"phase": file.stem.partition("-")[2], **entry}
        for file in sorted(Path(__file__).with_name("plants").glob("*.yaml"))
        for entry in yaml.safe_load(file.read_text())
    ]
    plants = {entry["name"]: Plant(number=n, **entry) for n, entry in enumerate(entries)}
    assert len(plants) == len(entries), "two plants share a name"
    return plants


PLANTS = _read_plants()
PHASES = list(dict.fromkeys(plant.phase for plant in PLANTS.values()))


def new_in(phase):
    return [plant for plant in PLANTS.values() if plant.phase == phase]


def present_in(phase):
    earlier = PHASES[: PHASES.index(phase)]
    staying = [plant for plant in PLANTS.values() if plant.phase in earlier and not plant.undo]
    return [*staying, *new_in(phase)]


def views_of(phase):
    if phase == "cluster":
        return ["all-nodes"]
    return [view for view, tags in VIEWS.items() if phase == "crowd" or "expect" not in tags]


LOOKS = [(phase, view) for phase in PHASES for view in views_of(phase)]
