"""What the first sandbox has shown of the plugin, besides its findings."""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from pluginwatcher.check.baseline import Baseline
from pluginwatcher.check.observation import ObservedInstance
from pluginwatcher.check.session import Session
from pluginwatcher.model.events import Call
from pluginwatcher.model.node import Snapshot
from pluginwatcher.model.plugin import CSI, DRA, Plugin
from pluginwatcher.model.text import printable


@dataclass(frozen=True, kw_only=True)
class FirstRun:
    """With its defaults, it describes a plugin that was never started."""

    works: bool = False
    plugins: tuple[Plugin, ...] = ()
    """Every plugin that has said what it is."""
    registered: tuple[Plugin, ...] = ()
    """Those that worked, with their paths as the user knows them."""
    snapshot: Snapshot = field(default_factory=lambda: Snapshot({}, {}, None))
    labels: dict[str, str] = field(default_factory=dict)
    played_registrar: bool = False
    calls: tuple[Call, ...] = ()
    """The slowest call of each method."""
    baseline: Baseline | None = None
    """None unless the plugin has registered, and works."""

    @classmethod
    def at_registration(cls, session: Session, *, works: bool) -> "FirstRun":
        """The node's state, taken before any check has changed it."""
        state = session.sandbox.kubelet.state
        return cls(
            works=works,
            plugins=tuple(session.observe().plugins),
            registered=tuple(_shown(session, each.info) for each in session.working if works),
            # The other drivers of a Node that the user gave are left as they are.
            snapshot=replace(state.snapshot(), awaited=None),
            labels=dict(state.labels),
            played_registrar=session.stand_in.is_playing,
        )


async def first_run_of(session: Session, first: FirstRun) -> FirstRun:
    """Add what is known only at the end of the session."""
    first = replace(first, calls=session.timed_calls())
    if not first.registered:
        return first
    ports = set[int]()
    if session.subject.make_pod and session.subject.isolation != "containers":
        # The kernel is slow to list its TCP sockets, and we must go on listening to the plugin.
        ports = await asyncio.to_thread(session.pod.tcp_ports)
    return replace(first, baseline=baseline_of(session, session.working, ports))


def baseline_of(
    session: Session, working: Sequence[ObservedInstance], ports: Iterable[int] = ()
) -> Baseline:
    seen, plugins = session.observe(), [each.info for each in working]

    def names(type_: str | None = None) -> tuple[str, ...]:
        return tuple(sorted({each.name for each in plugins if type_ in (None, each.type)}))

    return Baseline(
        names=names(),
        types=tuple(sorted({each.type for each in plugins})),
        plugins=tuple(seen.plugins),
        csi_drivers=names(CSI),
        dra_drivers=names(DRA),
        needs_stand_in=session.stand_in.is_playing,
        uses_kubelet_socket=any(each.route == "kubelet.sock" for each in plugins),
        tcp_ports=frozenset(ports),
        startup=seen.startup,
        obstacles=tuple(session.notebook.obstacles.items()),
        unserved=seen.unserved,
        denied=frozenset(each.key for each in seen.denials),
    )


def _shown(session: Session, plugin: Plugin) -> Plugin:
    socket, endpoint = (printable(session.as_given(p)) for p in (plugin.socket, plugin.endpoint))
    return replace(plugin, name=printable(plugin.name), socket=socket, endpoint=endpoint)
