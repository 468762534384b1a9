"""Matches each registration socket to its plugin's name, type and service socket, with no RPC."""

import math
import os
from dataclasses import replace

from pluginwatcher.doctor.evidence.machine import SeenSocket
from pluginwatcher.doctor.rules.node import names
from pluginwatcher.doctor.rules.node.chain import PluginChain
from pluginwatcher.doctor.rules.node.view import NodeView
from pluginwatcher.doctor.rules.plugins import is_called_csi
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI, DEVICE, DRA


class DriverMatcher:
    def __init__(self, node: NodeView) -> None:
        self._node, self._scan, self._objects = node, node.sockets, node.objects
        self._known = [*node.objects.published, *sorted(node.objects.dra_drivers)]
        self._deleted = [
            SeenSocket(each.path, "missing", each.pid)
            for each in node.sockets.lost
            if each.role == "service" and not each.is_replaced
        ]

    def chains(self) -> list[PluginChain]:
        node = self._node
        chains = [self._chain(each, node.name_of(each), each.pid) for each in self._scan.registry]
        paths = [each.path for each in self._scan.services]
        for each in self._scan.lost:
            if each.role == "registration" and each.pid and not node.is_superseded(each):
                name = names.name_in(each.path, paths)
                chains.append(self._chain(SeenSocket(each.path, "missing"), name, each.pid))
        for types in ((DRA,), (CSI, None)):
            chains = self._with_remaining_name(chains, types)
        chains = self._with_remaining_endpoint(chains)
        return chains + self._without_socket(chains)

    def _chain(self, socket: SeenSocket, name: str | None, pid: int) -> PluginChain:
        if socket.is_other_service:
            return PluginChain(name, None, socket, pid=pid)
        advertised = self._advertised(socket, pid)
        name = name or self._name(socket, advertised)
        type_ = self._type(socket, name, advertised)
        if type_ is None and (resource := names.resource_of(socket.path, self._objects.resources)):
            name, type_ = resource, DEVICE
        if type_ is None and (service := self._connected_service(socket, pid)):
            return PluginChain(service.folder, DRA, socket, service, pid=pid)
        if type_ == DEVICE:
            return PluginChain(name, type_, socket, advertised or socket, pid=pid)
        return PluginChain(
            name, type_, socket, advertised or self._endpoint(socket, name, pid), pid=pid
        )

    def _connected_service(self, socket: SeenSocket, pid: int) -> SeenSocket | None:
        """The service socket of a DRA driver whose file has an unusual name.

        We know it because the kubelet stays connected to it, and the CSINode does not list it.
        """
        if not (self._objects.has_read("CSINodes") and pid):
            return None
        stem = os.path.basename(socket.path).removesuffix(".sock").removesuffix("-reg")
        own = (each for each in self._node.in_folder(stem) if each.pid == pid and each.connections)
        return next(own, None) if "." in stem else None

    def _advertised(self, socket: SeenSocket, pid: int) -> SeenSocket | None:
        """The endpoint that it gave to GetInfo, or that node-driver-registrar was told to give."""
        if socket.plugin and not socket.plugin.endpoint:
            return socket
        path = socket.plugin.endpoint if socket.plugin else self._node.process(pid).advertises
        return self._scan.advertised.get(path)

    def _name(self, socket: SeenSocket, advertised: SeenSocket | None) -> str | None:
        uids = [pod.seen.uid for pod in self._objects.pods]
        for name in self._known:
            if (
                name in self._node.words_of(socket)
                or (advertised and advertised.folder == name)
                or any(names.is_made_from(socket.path, name, uid) for uid in uids)
            ):
                return name
        return None

    def _type(
        self, socket: SeenSocket, name: str | None, advertised: SeenSocket | None
    ) -> str | None:
        """The plugin's type, from the most reliable evidence that we have."""
        objects = self._objects
        if socket.plugin:
            return socket.plugin.type
        if name in objects.published or advertised:
            return CSI
        if names.has_per_pod_name(socket.path, name):
            return DRA
        on_disk = {names.service_type(each.path) for each in self._node.services_of(name)}
        if on_disk or name in objects.dra_drivers:
            return CSI if CSI in on_disk else DRA
        is_by_name = objects.has_read("ResourceSlices") and is_called_csi((name or "").lower())
        return CSI if objects.has_csidriver(name or "") or is_by_name else None

    def _endpoint(self, socket: SeenSocket, name: str | None, pid: int) -> SeenSocket | None:
        if not name:
            return None
        folder = self._node.in_folder(name)
        own = self._node.services_of(name) + [each for each in self._deleted if each.folder == name]
        for candidates in (
            [each for each in own if names.is_same_pod(socket.path, each.path)],
            [each for each in own if pid and each.pid == pid],
            [each for each in own if each.may_be_live],
            [each for each in folder if each.is_live and each.pid == pid],
            # A kubelet stays connected only to an endpoint, so this one serves both.
            [socket] if socket.connections and not own else [],
            own,
            [each for each in folder if each.may_be_live],
            folder,
        ):
            if candidates:
                return max(candidates, key=lambda each: each.is_live)
        return None

    def _with_remaining_name(
        self, chains: list[PluginChain], types: tuple[str | None, ...]
    ) -> list[PluginChain]:
        """Pair the one socket that has no name with the one driver that has no socket."""
        named = {each.name for each in chains if each.may_be_live}
        nameless = [
            e for e in chains if e.is_live and e.may_be_unnamed_registrar and e.type in types
        ]
        if len(nameless) != 1 or not (socket := nameless[0].socket):
            return chains
        chain = nameless[0]
        if chain.type == DRA:
            live = (each for each in self._scan.services if each.is_live)
            known = {each.folder for each in live if names.service_type(each.path) == DRA}
        else:
            known = {
                name
                for name in self._known
                if (chain.type == CSI or self._node.services_of(name))
                and all(each.name != name for each in chains)
            }
        remaining = [name for name in known - named if not self._is_other_driver(chain, name)]
        if len(remaining) != 1:
            return chains
        found = self._chain(socket, remaining[0], chain.pid)
        return [found if each is chain else each for each in chains]

    def _is_other_driver(self, chain: PluginChain, name: str) -> bool:
        """Whether the nameless registrar evidently serves some driver other than this one."""
        services = self._node.services_of(name)
        if chain.endpoint:
            given = self._node.process(chain.endpoint.pid).driver_name
            is_named_otherwise = "." in given and given not in name
            return is_named_otherwise or (bool(services) and chain.endpoint not in services)
        own = self._node.process(chain.pid).pod
        theirs = [self._node.process(each.pid).pod for each in services]
        return bool(own and theirs) and all(own and each and each.uid != own.uid for each in theirs)

    def _with_remaining_endpoint(self, chains: list[PluginChain]) -> list[PluginChain]:
        """Find an endpoint for each driver that has no socket in its own folder of plugins/."""
        spare = self._unmatched_services(chains)
        strays = [each for each in self._scan.registry if each.is_other_service]
        is_partial = len(self._scan.unlisted) > len(self._node.unlisted_registry)

        def completed(chain: PluginChain) -> PluginChain:
            if chain.endpoint or not (chain.is_live and chain.type in (CSI, DRA)):
                return chain
            same = [each for each in spare if chain.pid and each.pid == chain.pid]
            if len(same) == 1 and sum(each.pid == chain.pid for each in chains) == 1:
                return replace(chain, endpoint=same[0])
            if own := [e for e in strays if chain.name in (e.folder, self._node.name_of(e))]:
                return replace(chain, endpoint=own[0])
            if spare or strays or is_partial:
                return chain
            removed = self._removed_endpoint(chain, chain.name or "")
            return replace(chain, endpoint=removed or self._dead_endpoint_elsewhere(chain, chains))

        return [completed(each) for each in chains]

    def _removed_endpoint(self, chain: PluginChain, folder: str) -> SeenSocket | None:
        """The missing service socket, if its folder changed after the registration socket was made.

        A driver that stops cleanly deletes its socket, which changes the folder's time.
        """
        if _seconds_after(self._scan.folders.get(folder), chain.socket) <= 0:
            return None
        file = "csi.sock" if chain.type == CSI else "dra.sock"
        return SeenSocket(f"{self._node.plugins_path}/{folder}/{file}", "missing")

    def _dead_endpoint_elsewhere(
        self, chain: PluginChain, chains: list[PluginChain]
    ) -> SeenSocket | None:
        """A dead service socket in a folder of another name, if it can only be this driver's.

        The driver must be the only one without an endpoint, and no live socket may be unaccounted
        for.
        """
        lacking = [e for e in chains if e.is_live and e.type == chain.type and not e.endpoint]
        if not (chain.socket and chain.pid and lacking == [chain]):
            return None
        taken = {each.endpoint.folder for each in chains if each.endpoint}
        taken |= {*self._objects.published, *(each.name or "" for each in chains), "kubernetes.io"}
        live = [each for each in self._scan.services if each.may_be_live]
        everywhere = self._scan.service_listeners.get(chain.type or "", 0)
        known = sum(names.service_type(e.path) == chain.type for e in [*live, *self._deleted])
        own = self._node.process(chain.pid).listeners
        own -= sum(each.pid == chain.pid for each in self._deleted)
        if everywhere > known or own > 1 or any(each.folder not in taken for each in live):
            return None
        # An older socket is what a driver that was removed has left behind.
        dead = [
            each
            for each in self._scan.services
            if _seconds_after(each.modified, chain.socket) > -timings.PLUGIN_START
        ]
        emptied = [
            self._removed_endpoint(chain, folder)
            for folder in self._scan.folders
            if not self._node.in_folder(folder)
        ]
        for candidates in (self._deleted, dead, list(filter(None, emptied))):
            if found := [
                each
                for each in candidates
                if each.folder not in taken and names.service_type(each.path) == chain.type
            ]:
                return found[0] if len(found) == 1 else None
        return None

    def _unmatched_services(self, chains: list[PluginChain]) -> list[SeenSocket]:
        """The live service sockets that have not been matched to a plugin yet."""
        paths = {each.endpoint.path for each in chains if each.endpoint}
        taken = {each.name for each in chains if each.endpoint}
        return [
            each
            for each in self._scan.services
            if each.is_live
            and each.path not in paths
            and each.folder not in taken
            and names.service_type(each.path)
        ]

    def _without_socket(self, chains: list[PluginChain]) -> list[PluginChain]:
        """The drivers with no registration socket that are in the CSINode or have a service."""
        if self._node.unlisted_registry or self._scan.registry_error:
            return []
        found = {
            name: PluginChain(name, CSI, None, max(services, key=lambda e: e.is_live, default=None))
            for name in self._objects.published
            for services in [self._node.services_of(name)]
        }
        is_all_paired = all(each.endpoint for each in chains if each.may_be_live)
        for each in self._unmatched_services(chains) if is_all_paired else ():
            file = os.path.basename(each.path)
            if each.folder != "plugins" and (file == "csi.sock" or file.startswith("dra")):
                found[each.folder] = PluginChain(each.folder, names.service_type(file), None, each)
        named = {each.name for each in chains}
        return [chain for name, chain in found.items() if name not in named]


def _seconds_after(moment: float | None, socket: SeenSocket | None) -> float:
    """How long after the socket was made. Minus infinity if either time is unknown."""
    if moment is None or socket is None or socket.modified is None:
        return -math.inf
    return moment - socket.modified
