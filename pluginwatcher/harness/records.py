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


class Records:
    """Answers questions about a Kubelet's plugins. Use it only on the Kubelet's event loop."""

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._registrations: dict[Plugin, Registration] = {}
        self._refused: dict[str, Registration] = {}
        self._gone: dict[str, Registration] = {}
        self._predecessors: set[Plugin] = set()
        kubelet.subscribe(self._on_event)

    def restart(self) -> None:
        self._registrations.clear()
        self._refused.clear()

    def expect_newcomer(self) -> None:
        """A plugin is being started: from now, a killed predecessor does not answer for it."""
        self._predecessors = set(self._registrations)

    def registered(self, name: str) -> Registration | None:
        statuses = self._kubelet.roster.values()
        live = {s.plugin for s in statuses if s.state == "registered" and self._is_current(s)}
        live -= {
            plugin for plugin in self._predecessors if knock(plugin.socket).reach != "listening"
        }
        found = [
            r for plugin, r in self._registrations.items() if plugin in live and r.name == name
        ]
        return found[-1] if found else None

    def rejected(self, name: str) -> Registration | None:
        # A socket that awaits its verdict may be the one that the caller means.
        statuses = self._kubelet.roster.values()
        undecided = (s for s in statuses if s.state == "pending" or not self._is_current(s))
        if any(s.plugin is None or s.plugin.name == name for s in undecided):
            return None
        return self._refused.get(name)

    def deregistered(self, name: str) -> Registration | None:
        return self._gone.get(name)

    def devices(self, name: str) -> Devices | None:
        """None while a registration under way has yet to bring its first list."""
        resource = self._kubelet.state.resources.get(name)
        statuses = [s for s in self._kubelet.roster.values() if s.plugin and s.plugin.name == name]
        is_listed = (
            self._kubelet.devices.active(name)
            or name in self._gone
            or any(s.lost for s in statuses)
        )
        if resource is None or not is_listed:
            return None
        ids = tuple(sorted(resource.healthy)), tuple(sorted(resource.unhealthy))
        return Devices(name, resource.capacity, resource.allocatable, *ids)

    def _is_current(self, status: PluginStatus) -> bool:
        """False if the socket has changed, and the engine has not caught up yet."""
        connection = self._kubelet.runtime.connections.get(status.socket)
        return connection is None or connection.pin.identity == identify(status.socket)

    def _on_event(self, event: Event) -> None:
        if not (plugin := event.plugin):
            return
        if event.kind == "registered":
            self._registrations[plugin] = self._describe(plugin)
            self._predecessors.discard(plugin)
            self._gone.pop(plugin.name, None)
        elif event.kind == "rejected" and event.finding:
            refusal = replace(_bare(plugin), rule=event.finding.rule, error=str(event.finding))
            self._refused[plugin.name] = refusal
        elif event.kind == "deregistered":
            registration = self._registrations.pop(plugin)
            if all(other.name != plugin.name for other in self._registrations):
                self._gone[plugin.name] = registration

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
