"""Gives each plugin one name and type for its metric, through its crashes and restarts.

What one look shows of a plugin changes: a dead one may have no name or type, and a restart may
bring a new pod and a new socket. So each plugin is remembered by all that was ever known of it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pluginwatcher.doctor.rules.node.names import UID
from pluginwatcher.model import timings

MAX_REMEMBERED = 256
"""Of the plugins that are gone."""

_UID = UID.pattern
_TIME_OR_HASH = re.compile(rf"{_UID}|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{{8,}}(?![a-z])|\d{{5,}}")
_WORD_WITH_DIGIT = re.compile(rf"{_UID}|(?<![^\W_])[^\W\d_]*\d[^\W_]*")
_GENERATED_END = re.compile(r"(-[b-df-hj-np-tv-xz24-9]{6,10})?(-[b-df-hj-np-tv-xz24-9]{5})?$")


@dataclass(frozen=True)
class Sighting:
    """What one look shows of a plugin. An empty field is not known."""

    name: str = ""
    type: str = ""
    workload: str = ""
    socket: str = ""
    is_serving: bool = False
    has_error: bool = False


@dataclass(eq=False)
class _Plugin:
    labels: tuple[str, str] = ("", "")
    name: str = ""
    type: str = ""
    workload: str = ""
    socket: str = ""
    is_healthy: bool = True
    last_seen: float = 0


def workload_name(workload: str) -> str:
    """NAMESPACE/NAME for KIND/NAMESPACE/NAME, without the end that was generated for it."""
    kind, _, name = workload.partition("/")
    return _GENERATED_END.sub("", name, count=1) if kind in ("Pod", "ReplicaSet") else name


def rough_shape(path: str) -> str:
    """What is left of a path without the words that may change with each start."""
    return _WORD_WITH_DIGIT.sub("*", path)


def _file_name(socket: str) -> str:
    return _TIME_OR_HASH.sub("*", os.path.basename(socket))


class PluginSeries:
    def __init__(self, *, grace: float, linger: float) -> None:
        """A plugin that has gone is unhealthy after `grace`, and dropped after `linger` more."""
        self._grace, self._linger = grace, linger
        self._plugins: list[_Plugin] = []
        self._now = 0.0

    def health(self) -> dict[tuple[str, str], bool]:
        """Whether each plugin is healthy, by its name and its type, which may be empty."""
        health: dict[tuple[str, str], bool] = {}
        # A plugin that is here decides for one that has gone and had the same labels.
        here = {each.labels for each in self._plugins if each.last_seen == self._now}
        for each in self._plugins:
            gone_for = self._now - each.last_seen
            if not gone_for or (gone_for <= self._grace + self._linger and each.labels not in here):
                is_healthy = each.is_healthy and gone_for <= self._grace
                health[each.labels] = health.get(each.labels, True) and is_healthy
        return health

    def update(self, sightings: Sequence[Sighting], now: float) -> None:
        index: dict[tuple[str, str], list[_Plugin]] = defaultdict(list)
        for each in self._plugins:
            _add_to(index, each)
        serving: set[_Plugin] = set()
        health: dict[_Plugin, bool] = {}
        # The better known a sighting is, the earlier it takes its plugin.
        for seen in sorted(sightings, key=lambda e: (not e.name, not e.is_serving, not e.socket)):
            # What is neither serving nor at fault was left behind, or is about to be reported.
            if not (seen.is_serving or seen.has_error):
                continue
            if not (plugins := _matches(seen, index, serving)):
                self._plugins += (plugins := [_Plugin()])
            for plugin in plugins:
                if len(plugins) == 1 and plugin not in serving:
                    _learn(plugin, seen)
                    _add_to(index, plugin)
                health[plugin] = health.get(plugin, True) and not seen.has_error
            serving.update(plugins if seen.is_serving else ())
        for plugin, is_healthy in health.items():
            # New labels would restart an alert, so better ones wait until the plugin is healthy.
            if is_healthy or not plugin.labels[0]:
                name = plugin.name or plugin.labels[0] or plugin.workload
                plugin.labels = name or _file_name(plugin.socket) or "unknown", plugin.type
            plugin.is_healthy, plugin.last_seen = is_healthy, now
        self._forget(now, len(health))

    def _forget(self, now: float, present: int) -> None:
        self._now = now
        recent = (e for e in self._plugins if now - e.last_seen <= timings.MONITOR_MEMORY)
        self._plugins = sorted(recent, key=lambda each: -each.last_seen)[: present + MAX_REMEMBERED]


def _add_to(index: dict[tuple[str, str], list[_Plugin]], plugin: _Plugin) -> None:
    for key in _keys(plugin):
        if key[1] and plugin not in index[key][-1:]:
            index[key].append(plugin)


def _keys(known: _Plugin | Sighting) -> list[tuple[str, str]]:
    """The marks by which a plugin is recognised, the surest first."""
    return [
        ("name", known.name),
        ("file", _file_name(known.socket)),
        ("workload", known.workload),
        ("shape", rough_shape(known.socket)),
    ]


def _matches(
    seen: Sighting, index: dict[tuple[str, str], list[_Plugin]], serving: set[_Plugin]
) -> list[_Plugin]:
    """The known plugins that a sighting is of. A pod alone may stand for several."""

    def agree(one: str, other: str) -> bool:
        return not (one and other) or one == other

    for mark, value in _keys(seen):
        plugins = [each for each in index.get((mark, value), ()) if agree(each.name, seen.name)]
        if mark != "name":
            plugins = [each for each in plugins if agree(each.workload, seen.workload)]
        # Another socket of the same pod, or with a like name, is another plugin's while both serve.
        if mark in ("workload", "shape") and seen.socket:
            plugins = [each for each in plugins if each not in serving]
        # A CSI driver and a DRA driver may have the same name.
        plugins = [each for each in plugins if agree(each.type, seen.type)] or (
            plugins if mark == "name" and not serving.intersection(plugins) else []
        )
        if plugins:
            return plugins[:1] if seen.name or seen.socket else plugins
    return []


def _learn(plugin: _Plugin, seen: Sighting) -> None:
    plugin.name = plugin.name or seen.name
    plugin.type = (seen.is_serving and seen.type) or plugin.type or seen.type
    plugin.workload = seen.workload or plugin.workload
    plugin.socket = seen.socket or plugin.socket
