"""The values that a wait returns, and the memory of events that it needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pluginwatcher.contract import CSI, DEVICE, Plugin
from pluginwatcher.events import Event, PluginStatus
from pluginwatcher.kubelet import Kubelet
from pluginwatcher.sockets import identify, knock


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


class _Endings:
    """Each name's latest refusal, or departure, and whether a wait has returned it."""

    def __init__(self) -> None:
        self.latest: dict[str, Registration] = {}
        self._seen: set[str] = set()

    def put(self, ending: Registration) -> None:
        if self.latest.get(ending.name) != ending:
            self._seen.discard(ending.name)
        self.latest[ending.name] = ending

    def see(self, name: str) -> Registration | None:
        if name in self.latest:
            self._seen.add(name)
        return self.latest.get(name)

    def forget_seen(self, name: str | None) -> None:
        for each in self._seen:
            if name in (None, each):
                self.latest.pop(each, None)


class Records:
    """Answers questions about a Kubelet's plugins. Use it only on the Kubelet's event loop.

    None means "not yet": no answer is about a predecessor, or comes in mid-handshake.
    """

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._registrations: dict[Plugin, Registration] = {}
        self._handshakes: dict[str, str] = {}
        """The name of each instance that has said what it is, and awaits its verdict."""
        self._refusals, self._departures = _Endings(), _Endings()
        self._served: set[str] = set()
        """The names that have registered, less those that have yet to return from a restart."""
        self._predecessors: set[Plugin] = set()
        self._vacancies: set[str] = set()
        """The resources that had no live plugin when a newcomer was started."""
        kubelet.subscribe(self._on_event)

    def restart(self) -> None:
        self._served -= {plugin.name for plugin in self._registrations}
        self._registrations.clear()
        self._handshakes.clear()
        self._refusals = _Endings()

    def expect_newcomer(self, name: str | None) -> None:
        """A plugin is being started, whose predecessor must not answer for it. None: any name."""
        self._predecessors |= {each for each in self._registrations if name in (None, each.name)}
        self._refusals.forget_seen(name)
        self._departures.forget_seen(name)
        resources = (each for each in self._kubelet.state.resources if name in (None, each))
        self._vacancies |= {each for each in resources if self._newest(each) is None}

    def registered(self, name: str) -> Registration | None:
        plugin = None if name in self._handshakes.values() else self._newest(name)
        return self._registrations[plugin] if plugin else None

    def rejected(self, name: str) -> Registration | None:
        # A socket that awaits its verdict may be the one that the caller means.
        return None if self._may_be_undecided(name) else self._refusals.see(name)

    def deregistered(self, name: str) -> Registration | None:
        return None if name in self._handshakes.values() else self._departures.see(name)

    def devices(self, name: str, *, is_loss_expected: bool) -> Devices | None:
        """The newest instance's list, or what the Node keeps of the devices of a lost one."""
        resource = self._kubelet.state.resources.get(name)
        if resource is None or name in self._handshakes.values():
            return None
        if plugin := self._newest(name):
            instance = self._kubelet.devices.instance(plugin)
            is_known = instance is not None and instance.has_answered
        else:
            is_awaited = name in self._vacancies or self._may_be_undecided(name)
            is_known = name in self._served and (is_loss_expected or not is_awaited)
        if not is_known:
            return None
        ids = tuple(sorted(resource.healthy)), tuple(sorted(resource.unhealthy))
        return Devices(name, resource.capacity, resource.allocatable, *ids)

    def _newest(self, name: str) -> Plugin | None:
        statuses = (s for s in self._kubelet.roster.values() if s.plugin and s.plugin.name == name)
        current = {s.plugin for s in statuses if s.state == "registered" and self._is_current(s)}
        newest_first = (each for each in reversed(self._registrations) if each in current)
        return next(filter(self._may_answer, newest_first), None)

    def _may_answer(self, plugin: Plugin) -> bool:
        return plugin not in self._predecessors or knock(plugin.socket).reach == "listening"

    def _may_be_undecided(self, name: str) -> bool:
        statuses = self._kubelet.roster.values()
        undecided = (s for s in statuses if s.state == "pending" or not self._is_current(s))
        return any(s.plugin is None or s.plugin.name == name for s in undecided)

    def _is_current(self, status: PluginStatus) -> bool:
        """False if the socket has changed, and its plugin has yet to be heard."""
        if status.plugin and status.plugin.route == "kubelet.sock":
            instance = self._kubelet.devices.instance(status.plugin)
            if instance is None:
                return status.state != "registered"  # or else it is being deregistered
            # There, a stream outlives its socket's file; only a new file means a successor.
            return identify(status.socket) in (None, instance.connection.pin.identity)
        connection = self._kubelet.runtime.connections.get(status.socket)
        return connection is None or connection.pin.identity == identify(status.socket)

    def _on_event(self, event: Event) -> None:
        if event.kind in ("discovered", "registered", "rejected", "failed", "removed"):
            self._handshakes.pop(event.key, None)
        if not (plugin := event.plugin):
            return
        if event.kind in ("discovered", "identified"):
            self._handshakes[event.key] = plugin.name
        elif event.kind == "registered":
            self._registrations[plugin] = self._describe(plugin)
            self._predecessors.discard(plugin)
            self._vacancies.discard(plugin.name)
            self._served.add(plugin.name)
            self._departures.latest.pop(plugin.name, None)
            self._refusals.forget_seen(plugin.name)
        elif event.kind == "rejected" and event.finding:
            cause = event.finding
            self._refusals.put(replace(_bare(plugin), rule=cause.rule, error=str(cause)))
        elif event.kind == "deregistered":
            registration = self._registrations.pop(plugin)
            if all(other.name != plugin.name for other in self._registrations):
                self._departures.put(registration)

    def _describe(self, plugin: Plugin) -> Registration:
        if plugin.type == CSI and (driver := self._kubelet.state.drivers.get(plugin.name)):
            return replace(
                _bare(plugin),
                node_id=driver.node_id,
                max_volumes=driver.max_volumes,
                topology=dict(driver.topology),
            )
        if plugin.type == DEVICE and (instance := self._kubelet.devices.instance(plugin)):
            return replace(
                _bare(plugin),
                pre_start_required=instance.options.pre_start_required,
                get_preferred_allocation_available=instance.options.get_preferred_allocation_available,
            )
        return _bare(plugin)


def _bare(plugin: Plugin) -> Registration:
    return Registration(plugin.name, plugin.type, plugin.endpoint, plugin.versions, plugin.socket)
