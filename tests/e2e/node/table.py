"""Reads the rows in rows/, and makes each one's manifest and images."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import yaml

from tests.e2e.node.images import Image
from tests.e2e.node.layers import PYTHON_PROGRAMS

_HERE = Path(__file__).parent
_BASES = yaml.safe_load((_HERE / "bases.yaml").read_text())
_FIRST_PORT = 20000


@dataclass(frozen=True)
class Row:
    """A change to a base, and what comes of it. With no `fails`, the plugin works."""

    name: str
    number: int
    base: str = "device"

    # The change. See `merged` for how a patch is read.
    workload: dict = field(default_factory=dict)
    pod: dict = field(default_factory=dict)
    containers: dict = field(default_factory=dict)
    """Patches, by container."""
    namespace_labels: dict = field(default_factory=dict)
    objects: list = field(default_factory=list)
    images: dict = field(default_factory=dict)
    """The fields of `Image`, by container."""
    shows: dict = field(default_factory=dict)
    """Shell commands and their outputs. A last init container, `witness`, fails on any other."""

    # What comes of it.
    fails: str = ""
    """The stage. If there are two, the node shows both, and `check` may name either."""
    registers: bool = False
    """Whether it registers although it fails."""
    says: list = field(default_factory=list)
    """Patterns for the node's evidence: kubectl's output, events, statuses and logs."""
    logs: list = field(default_factory=list)
    """Patterns for what the containers print, on the node and under `check` alike."""
    then: str = ""
    """What is done to the working plugin, as the id of a check: sigkill, sigterm or upgrade."""
    is_lost: bool = False
    """Whether that leaves one pod, which is ready but not registered."""

    # What is asked of `check` besides.
    rule: str = ""
    not_judged: str = ""
    """A stage whose result depends on what only the node or the cluster knows."""
    cannot_serve: bool = False
    """Whether the manifest alone fails the stage `serve`, which this table does not try."""
    stand_ins: bool = False
    """Whether it also runs with no images for the sidecars."""
    one_id: str = ""
    """Whether it also runs with one id. It `fails` there too, or at least `agrees`."""
    covers: str = ""
    """The names of the fields whose effect the row shows."""

    @property
    def printed(self):
        return [*self.logs, *(["all is as expected"] if self.shows else [])]

    @cached_property
    def container_images(self):
        return {
            name: Image(name if name in PYTHON_PROGRAMS else "shell", **self.images.get(name, {}))
            for name in (each["name"] for each in _containers(self._changed_workload()))
        }

    @cached_property
    def documents(self):
        """The workload comes last."""
        workload = self._changed_workload()
        for container in _containers(workload):
            container.setdefault("image", self.container_images[container["name"]].reference)
        metadata = {"name": "<row>", "labels": self.namespace_labels}
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
        text = json.dumps([namespace, *self.objects, workload]).replace("<row>", self.name)
        for offset, word in enumerate(("<port>", "<port2>")):
            port = str(_FIRST_PORT + 2 * self.number + offset)
            text = text.replace(f'"{word}"', port).replace(word, port)
        return json.loads(text)

    @property
    def manifest(self):
        return yaml.safe_dump_all(self.documents)

    def _changed_workload(self):
        pod = merged(self.pod, {"initContainers": [self._witness()]} if self.shows else {})
        workload = merged(_BASES[self.base], {"spec": {"template": {"spec": pod}}})
        workload = json.loads(json.dumps(merged(workload, self.workload)))
        by_name = {each["name"]: each for each in _containers(workload)}
        for name, patch in self.containers.items():
            changed = merged(by_name[name], patch)
            by_name[name].clear()
            by_name[name].update(changed)
        return workload

    def _witness(self):
        # A kubelet turns $$ into $, and then expands nothing.
        words = [str(word).replace("$", "$$") for pair in self.shows.items() for word in pair]
        return {"name": "witness", "command": ["expect"], "args": words}


def merged(old, patch):
    """Null deletes a field. An item changes the old one of its name or flag, or else is added.

    An item that has `drop` deletes the old one.
    """
    if isinstance(old, dict) and isinstance(patch, dict):
        changed = old | {key: merged(old.get(key), value) for key, value in patch.items()}
        return {key: value for key, value in changed.items() if value is not None}
    if isinstance(old, list) and isinstance(patch, list):
        patches, known = {_key(each): each for each in patch}, set(map(_key, old))
        items = [
            merged(each, patches[_key(each)]) if _key(each) in patches else each for each in old
        ]
        items += [each for each in patch if _key(each) not in known]
        return [each for each in items if not (isinstance(each, dict) and each.get("drop"))]
    return patch


def _key(item):
    return item.get("name") if isinstance(item, dict) else str(item).partition("=")[0]


def _containers(workload):
    pod = workload["spec"]["template"]["spec"]
    return [*pod.get("initContainers", ()), *pod["containers"]]


def _read_rows():
    files = sorted((_HERE / "rows").glob("*.yaml"))
    entries = [entry for file in files for entry in yaml.safe_load(file.read_text())]
    rows = {entry["name"]: Row(number=n, **entry) for n, entry in enumerate(entries)}
    assert len(rows) == len(entries), "two rows share a name"
    return rows


ROWS = _read_rows()
