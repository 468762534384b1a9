"""Notes where a plugin was served only by a recovery of ours, which kubelet 1.34 lacks.

Each is named by its id in docs/differences.md.
"""

from contextlib import ExitStack, suppress

from pluginwatcher.host.kubelet_watcher import KubeletWatcher
from pluginwatcher.host.layout import DEFAULT_ROOT
from pluginwatcher.manager.kubelet import Kubelet
from pluginwatcher.model.errors import Refusal, SetupError
from pluginwatcher.model.events import Event
from pluginwatcher.model.instance import STREAM, Instance
from pluginwatcher.model.plugin import CSI, DEVICE
from pluginwatcher.model.validation import check_dialable
from pluginwatcher.rpc.dialing import encoded_authority, refuses_authority


class Recoveries:
    """Use it only on the Kubelet's event loop."""

    def __init__(self, kubelet: Kubelet) -> None:
        self._kubelet = kubelet
        self._used: dict[str, None] = {}
        self._watch = ExitStack()
        self._watcher: KubeletWatcher | None = None
        self._incarnations: dict[str, object] = {}
        self._has_lost_socket = False
        kubelet.subscribe(self._on_event)

    def start(self) -> None:
        """Watch the registry as a kubelet would, to know which sockets that would miss."""
        self.stop()
        kubelet, self._has_lost_socket = self._kubelet, False
        with suppress(SetupError):  # a test must not fail for want of a second inotify instance
            watcher = KubeletWatcher(kubelet.registry_dir, _ignore, _ignore, kubelet.layout.locate)
            self._watcher = self._watch.enter_context(watcher)

    def stop(self) -> None:
        self._watcher = None
        self._watch.close()

    async def used(self) -> list[str]:
        for instance in [each for each in self._kubelet.history if each.registered_at]:
            if instance.info.route == "registry":
                await self._look_back(instance)
        return list(self._used)

    async def _look_back(self, instance: Instance) -> None:
        setbacks = instance.setbacks.values()
        if any(
            f.step == "register" and f.finding.rule != "descriptors-exhausted" for f in setbacks
        ):
            self._used["retry-register"] = None
        layout = self._kubelet.layout
        try:
            check_dialable(layout.on_node(instance.socket))
        except Refusal:
            self._used["undialable-path"] = None
        authority = encoded_authority(instance.socket.replace(str(layout.root), DEFAULT_ROOT))
        if not instance.is_gone and await refuses_authority(
            layout.locate(instance.socket), authority
        ):
            self._used["authority"] = None

    def _on_event(self, event: Event) -> None:
        plugin = event.plugin
        if event.finding and event.finding.rule == "own-socket-lost":
            self._has_lost_socket = True
        is_by_kubelet_socket = plugin and plugin.route == "kubelet.sock"
        if self._has_lost_socket and is_by_kubelet_socket and event.kind == "registered":
            self._used["kubelet-sock"] = None
        if plugin and plugin.route == "registry" and self._watcher:
            self._compare_discovery(event, self._watcher)
        if plugin and plugin.type in (CSI, DEVICE):
            self._note_survivors(event)

    def _compare_discovery(self, event: Event, watcher: KubeletWatcher) -> None:
        known = watcher.incarnation(event.socket)
        is_unchanged = known == self._incarnations.get(event.socket)
        if event.kind == "identified":
            self._incarnations[event.socket] = known
        elif event.kind == "registered" and known is None and is_unchanged:
            self._used["registry-replaced" if watcher.problem else "link-target"] = None
        elif event.kind == "deregistered" and known is not None and is_unchanged:
            self._used["renamed-out"] = None

    def _note_survivors(self, event: Event) -> None:
        """A kubelet goes by names, so one instance's end or failure is that of the others too."""
        assert event.plugin
        plugin, instances = event.plugin, self._kubelet.instances
        own = next((each for each in instances if each.plugin is plugin), None)
        others = [
            each
            for each in instances
            if each is not own and each.name == plugin.name and each.is_working
        ]
        if not (own and others):
            return
        is_older = (own.registered_at or 0) < (others[-1].registered_at or 0)
        has_ended = event.kind == "deregistered" or event.peer == STREAM
        if plugin.type == DEVICE and has_ended:
            self._used["device-successor"] = None
        elif plugin.type == CSI and (has_ended or event.step == "register"):
            self._used["csi-successor" if is_older and has_ended else "csi-predecessor"] = None
        elif plugin.type == CSI and event.kind == "registered" and own.driver != others[-1].driver:
            self._used["changed-entry"] = None


def _ignore(_: object) -> None:
    pass
