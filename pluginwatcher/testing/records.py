"""The values that a wait returns, and the choice among several instances of one plugin name."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from pluginwatcher.host.clock import now
from pluginwatcher.host.sockets import identify, knock
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.instance import Instance


@dataclass(frozen=True)
class Registration:
    """A plugin and what it reported. Fields of other types of plugin keep their defaults."""

    name: str
    type: str
    endpoint: str
    versions: tuple[str, ...]
    socket: str
    node_id: str | None = None
    max_volumes: int = 0
    topology: Mapping[str, str] = field(default_factory=dict)
    pre_start_required: bool = False
    get_preferred_allocation_available: bool = False
    rule: str | None = None
    error: str | None = None
    """What it was told, if it was refused."""


@dataclass(frozen=True)
class Devices:
    name: str
    capacity: int
    allocatable: int
    healthy: tuple[str, ...]
    unhealthy: tuple[str, ...]


@dataclass(frozen=True)
class _StartedPlugin:
    """A plugin that the test has started."""

    name: str | None
    """None for a process, whose name is not known beforehand."""
    time: float
    resources_without_plugin: set[str] = field(default_factory=set)
    """The device resources that had no running plugin when this one was started."""


class Records:
    """Answers questions about a Kubelet's plugins. Use it only on the Kubelet's event loop.

    None means "not yet". That is the answer during a handshake, and also when all that we know is
    about an older instance which the test has since replaced.
    """

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._started: list[_StartedPlugin] = []
        self._returned_at: list[tuple[Registration, float]] = []
        """Each refusal or deregistration that a wait has returned, and when it first did."""
        self._restarted_at = 0.0

    def restart(self) -> None:
        self._restarted_at = now()

    def note_start(self, name: str | None) -> None:
        """Note that the test starts a plugin. Pass None if its name is not known."""
        self._started.append(started := _StartedPlugin(name, now()))
        resources = self._kubelet.state.resources
        started.resources_without_plugin.update(
            each for each in resources if self._newest(each) is None
        )

    def has_identified_newest_fake(self, name: str) -> bool:
        """Whether the kubelet has learnt the name of the last fake that was started with it."""
        heard = max((each.found_at for each in self._history(name)), default=0)
        return all(each.name is None for each in self._started_since(name, heard))

    def is_fake_expected(self, name: str) -> bool:
        """Whether a fake of this name was started after the last process or pod."""
        names = [each.name for each in self._started if each.name in (None, name)]
        return names[-1:] == [name]

    def has_ever_registered(self, name: str) -> bool:
        return bool(self._last_registration(name))

    def registered(self, name: str) -> Registration | None:
        instance = None if self._is_in_handshake(name) else self._newest(name)
        return _describe(instance) if instance else None

    def rejected(self, name: str) -> Registration | None:
        refusals = [(i.refusal, i) for i in self._history(name) if i.refusal]
        # A socket that is still in its handshake may be the one that the caller means.
        if self._may_be_undecided(name) or not refusals:
            return None
        refusal, instance = max(refusals, key=lambda pair: pair[0].time)
        if refusal.time < self._restarted_at:
            return None
        told = replace(
            _identity_of(instance), rule=refusal.finding.rule, error=str(refusal.finding)
        )
        return self._unless_superseded(told, refusal.time)

    def deregistered(self, name: str) -> Registration | None:
        instances = self._history(name)
        last = max(instances, key=lambda each: each.deregistered_at or 0, default=None)
        if self._is_in_handshake(name) or not (last and last.deregistered_at):
            return None
        has_stayed = any(each.state == "registered" and not each.is_gone for each in instances)
        if has_stayed or self._last_registration(name) > last.deregistered_at:
            return None
        return self._unless_superseded(_describe(last), last.deregistered_at)

    def devices(self, name: str, allocatable: int | None, capacity: int | None) -> Devices | None:
        """The resource's devices if the counts match, also after its plugin has been lost."""
        resource = self._kubelet.state.resources.get(name)
        if resource is None or self._is_in_handshake(name):
            return None
        if allocatable not in (None, resource.allocatable):
            return None
        if capacity not in (None, resource.capacity):
            return None
        if instance := self._newest(name):
            is_known = instance.has_answered
        else:
            is_loss_expected = 0 in (allocatable, capacity)
            is_known = self._has_served(name) and (
                is_loss_expected or not self._has_successor_starting(name)
            )
        if not is_known:
            return None
        ids = tuple(sorted(resource.healthy)), tuple(sorted(resource.unhealthy))
        return Devices(name, resource.capacity, resource.allocatable, *ids)

    def _history(self, name: str) -> list[Instance]:
        return [each for each in self._kubelet.history if each.name == name]

    def _last_registration(self, name: str) -> float:
        return max((each.registered_at or 0 for each in self._history(name)), default=0)

    def _started_since(self, name: str, time: float) -> Iterable[_StartedPlugin]:
        return [each for each in self._started if each.name in (None, name) and each.time > time]

    def _unless_superseded(self, ending: Registration, ended_at: float) -> Registration | None:
        """A refusal or deregistration, unless a wait has returned it and a new plugin followed."""
        returned_at = next((at for each, at in self._returned_at if each == ending), None)
        if returned_at is None:
            self._returned_at.append((ending, now()))
            return ending
        since = max(returned_at, ended_at)
        is_superseded = (
            self._started_since(ending.name, since) or self._last_registration(ending.name) > since
        )
        return None if is_superseded else ending

    def _has_served(self, name: str) -> bool:
        """Whether the name has registered, and is not still missing after a kubelet restart."""
        instances = [each for each in self._history(name) if each.registered_at]
        is_cut_short = any(
            each.is_gone and each.state == "registered" and each.found_at < self._restarted_at
            for each in instances
            if each.registered_at == self._last_registration(name)
        )
        return bool(instances) and not is_cut_short

    def _has_successor_starting(self, name: str) -> bool:
        started = self._started_since(name, self._last_registration(name))
        return any(
            name in each.resources_without_plugin for each in started
        ) or self._may_be_undecided(name)

    def _newest(self, name: str) -> Instance | None:
        held = (
            each
            for each in self._kubelet.instances
            if each.name == name and each.state == "registered"
        )
        newest_first = sorted(
            filter(self._is_current, held), key=lambda each: -(each.registered_at or 0)
        )
        return next(filter(self._is_not_superseded, newest_first), None)

    def _is_not_superseded(self, instance: Instance) -> bool:
        """False for a killed instance, once the test has started a plugin that may replace it."""
        has_successor = self._started_since(instance.info.name, instance.registered_at or 0)
        return not has_successor or knock(self._path(instance)).reach == "listening"

    def _is_in_handshake(self, name: str) -> bool:
        return any(each.name == name and each.awaits_verdict for each in self._kubelet.instances)

    def _may_be_undecided(self, name: str) -> bool:
        instances = (each for each in self._kubelet.instances if each.name in (None, name))
        return any(each.state == "pending" or not self._is_current(each) for each in instances)

    def _is_current(self, instance: Instance) -> bool:
        """False if the instance is leaving, or a new socket has taken its path."""
        found = identify(self._path(instance))
        if instance.is_leaving or instance.identity in (None, found):
            return not instance.is_leaving
        # A missing file is no sign that the plugin has gone: a device plugin's stream outlives its
        # socket file, and a kubelet does not notice a socket that is renamed.
        return found is None

    def _path(self, instance: Instance) -> str:
        return self._kubelet.layout.locate(instance.socket)


def _identity_of(instance: Instance) -> Registration:
    plugin = instance.info
    return Registration(plugin.name, plugin.type, plugin.endpoint, plugin.versions, plugin.socket)


def _describe(instance: Instance) -> Registration:
    described = replace(
        _identity_of(instance),
        pre_start_required=instance.pre_start_required,
        get_preferred_allocation_available=instance.get_preferred_allocation_available,
    )
    if driver := instance.driver:
        topology = dict(driver.topology)
        return replace(
            described, node_id=driver.node_id, max_volumes=driver.max_volumes, topology=topology
        )
    return described
