"""What the first sandbox has shown of a plugin that works. Each later scenario starts from this."""

from dataclasses import dataclass, field

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.model.plugin import Plugin


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """Two releases share a later scenario only if their baselines are equal."""

    names: tuple[str, ...]
    """The names that must be registered for the plugin to work as it did then."""
    types: tuple[str, ...]
    plugins: tuple[Plugin, ...] = field(compare=False)
    """Every plugin that has said what it is."""
    csi_drivers: tuple[str, ...]
    dra_drivers: tuple[str, ...]
    needs_stand_in: bool
    """It does not register by itself, so we play node-driver-registrar for it."""
    uses_kubelet_socket: bool
    tcp_ports: frozenset[int]
    """The ports of this machine on which it listens."""
    startup: float = field(compare=False)
    """How long it took to show itself to the kubelet."""
    obstacles: tuple[tuple[str, str], ...]
    """Each DRA driver that no pod can use, with the reason."""
    unserved: tuple[Refused, ...]
    """The requests that we could not serve, and that it worked without."""
    denied: frozenset[str] = frozenset()
    """The keys of the denials that it worked in spite of."""
