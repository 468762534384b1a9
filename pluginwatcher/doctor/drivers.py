"""Matches each registration socket to its plugin's name, type and service socket, with no RPC."""

import math
import os
import re
from dataclasses import replace

from pluginwatcher.doctor import names
from pluginwatcher.doctor.chain import PluginChain
from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.doctor.kubelet import KubeletStatus
from pluginwatcher.doctor.listeners import LostListener, is_superseded
from pluginwatcher.doctor.node_objects import resources
from pluginwatcher.doctor.registry import SeenSocket, SocketScan, look_at
from pluginwatcher.host import proc
from pluginwatcher.host.sockets import Knock
from pluginwatcher.manifest.command_lines import advertised_by
from pluginwatcher.model import timings
from pluginwatcher.model.plugin import CSI, DEVICE, DRA


class DriverMatcher:
    def __init__(
        self,
        registry: SocketScan,
        lost: list[LostListener],
        kubelet: KubeletStatus,
        cluster: NodeObjects,
        table: proc.UnixSockets,
    ) -> None:
        self._registry, self._lost, self._kubelet = registry, lost, kubelet
        self._cluster, self._table = cluster, table

    def chains(self) -> list[PluginChain]:
        chains = [self._chain(socket, socket.knock.pid) for socket in self._registry.sockets]
        paths = [each.path for each in self._registry.services]
        for each in self._lost:
            if each.role == "registration" and each.pid and not is_superseded(each, self._registry):
                name = names.name_in(each.path, paths)
                chains.append(
                    self._chain(SeenSocket(each.path, Knock("missing"), file_name=name), each.pid)
                )
        for types in ((DRA,), (CSI, None)):
            chains = self._with_remaining_name(chains, types)
        chains = self._with_remaining_endpoint(chains)
        return chains + self._without_socket(chains)

    def _chain(self, socket: SeenSocket, pid: int) -> PluginChain:
        if socket.is_other_service:
            return PluginChain(socket.name, None, socket, pid=pid)
        advertised = self._advertised(socket, pid)
        name = socket.name or self._name(socket, advertised)
        type_ = self._type(replace(socket, file_name=name), advertised)
        if type_ is None and (resource := names.resource_of(socket.path, resources(self._cluster))):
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
        if self._cluster.csinode is None or not pid:
            return None
        stem = os.path.basename(socket.path).removesuffix(".sock").removesuffix("-reg")
        own = (
            each
            for each in self._registry.services
            if each.folder == stem and each.knock.pid == pid and each.connections
        )
        return next(own, None) if "." in stem else None

    def _advertised(self, socket: SeenSocket, pid: int) -> SeenSocket | None:
        """The endpoint that it gave to GetInfo, or that node-driver-registrar was told to give."""
        if socket.plugin and not socket.plugin.endpoint:
            return socket
        told = advertised_by(proc.command_line(pid))
        if not (path := socket.plugin.endpoint if socket.plugin else told):
            return None
        path = self._kubelet.locate(path)
        known = (each for each in self._registry.services if proc.is_same(each.path, path))
        if found := next(known, None):
            return found
        # If we run in a container, a path outside plugins/ may exist and just not be mounted.
        is_visible = self._kubelet.process or path.startswith(f"{self._registry.layout.plugins}/")
        found = replace(look_at(path, self._table), path=re.sub(r"^/proc/\d+/root", "", path))
        return found if is_visible or found.knock.reach != "missing" else None

    def _name(self, socket: SeenSocket, advertised: SeenSocket | None) -> str | None:
        known = [*self._cluster.published, *(self._cluster.dra_drivers or ())]
        uids = [pod["metadata"]["uid"] for pod in self._cluster.pods or ()]
        parts = os.path.relpath(socket.path, self._registry.layout.registry).split("/")
        for name in known:
            if (
                name in (part.removesuffix(".sock") for part in parts)
                or (advertised and advertised.folder == name)
                or any(names.is_made_from(socket.path, name, uid) for uid in uids)
            ):
                return name
        return None

    def _type(self, socket: SeenSocket, advertised: SeenSocket | None) -> str | None:
        """The plugin's type, from the most reliable evidence that we have."""
        name, cluster = socket.name or "", self._cluster
        if socket.plugin:
            return socket.plugin.type
        if name in cluster.published or advertised:
            return CSI
        if on_disk := self._registry.type_on_disk(socket):
            return on_disk
        if name in (cluster.dra_drivers or ()):
            return DRA
        is_called_csi = cluster.dra_drivers is not None and "csi" in re.split(r"[-.]", name.lower())
        return CSI if cluster.csidrivers.get(name) or is_called_csi else None

    def _endpoint(self, socket: SeenSocket, name: str | None, pid: int) -> SeenSocket | None:
        if not name:
            return None
        deleted = self._deleted_services()
        own = self._registry.services_of(name) + [each for each in deleted if each.folder == name]
        for candidates in (
            [each for each in own if names.is_same_pod(socket.path, each.path)],
            [each for each in own if pid and each.knock.pid == pid],
            [each for each in own if each.may_be_live],
            [
                each
                for each in self._registry.services
                if each.folder == name and each.is_live and each.knock.pid == pid
            ],
            # A kubelet stays connected only to an endpoint, so this one serves both.
            [socket] if socket.connections and not own else [],
            own,
            [each for each in self._registry.services if each.folder == name and each.may_be_live],
            [each for each in self._registry.services if each.folder == name],
        ):
            if candidates:
                return max(candidates, key=lambda each: each.is_live)
        return None

    def _deleted_services(self) -> list[SeenSocket]:
        return [
            SeenSocket(each.path, Knock("missing", pid=each.pid))
            for each in self._lost
            if each.role == "service" and not os.path.exists(each.path)
        ]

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
            live = (each for each in self._registry.services if each.is_live)
            known = {each.folder for each in live if names.service_type(each.path) == DRA}
        else:
            known = {
                name
                for name in [*self._cluster.published, *(self._cluster.dra_drivers or ())]
                if (chain.type == CSI or self._registry.services_of(name))
                and all(each.name != name for each in chains)
            }
        if len(remaining := known - named) != 1:
            return chains
        found = self._chain(replace(socket, file_name=remaining.pop()), chain.pid)
        return [found if each is chain else each for each in chains]

    def _with_remaining_endpoint(self, chains: list[PluginChain]) -> list[PluginChain]:
        """Find an endpoint for each driver that has no socket in its own folder of plugins/."""
        spare = self._unmatched_services(chains)

        def completed(chain: PluginChain) -> PluginChain:
            if chain.endpoint or not (chain.is_live and chain.type in (CSI, DRA)):
                return chain
            same = [each for each in spare if chain.pid and each.knock.pid == chain.pid]
            if len(same) == 1 and sum(each.pid == chain.pid for each in chains) == 1:
                return replace(chain, endpoint=same[0])
            strays = [each for each in self._registry.sockets if each.is_other_service]
            if own := [each for each in strays if chain.name in (each.folder, each.name)]:
                return replace(chain, endpoint=own[0])
            if spare or strays or self._registry.unlisted:
                return chain
            return replace(
                chain,
                endpoint=self._removed_endpoint(chain)
                or self._dead_endpoint_elsewhere(chain, chains),
            )

        return [completed(each) for each in chains]

    def _removed_endpoint(self, chain: PluginChain, folder: str | None = None) -> SeenSocket | None:
        """The missing service socket, if its folder changed after the registration socket was made.

        A driver that stops cleanly deletes its socket, which changes the folder's time.
        """
        path = self._registry.layout.plugins / (folder or chain.name or "\0")
        if not (chain.socket and _seconds_newer(str(path), chain.socket.path) > 0):
            return None
        file = "csi.sock" if chain.type == CSI else "dra.sock"
        return SeenSocket(str(path / file), Knock("missing"))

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
        taken |= {*self._cluster.published, *(each.name or "" for each in chains), "kubernetes.io"}
        deleted = self._deleted_services()
        live = [each for each in self._registry.services if each.may_be_live]
        listening = self._table.listening
        everywhere = sum(names.service_type(each) == chain.type for each in listening.values())
        known = sum(names.service_type(each.path) == chain.type for each in [*live, *deleted])
        own = len(proc.sockets_of(chain.pid) & listening.keys())
        own -= sum(each.knock.pid == chain.pid for each in deleted)
        if everywhere > known or own > 1 or any(each.folder not in taken for each in live):
            return None
        # An older socket is what a driver that was removed has left behind.
        dead = [
            each
            for each in self._registry.services
            if _seconds_newer(each.path, chain.socket.path) > -timings.PLUGIN_START
        ]
        emptied = [
            self._removed_endpoint(chain, each.name)
            for each in self._registry.layout.plugins.glob("*/")
            if all(service.folder != each.name for service in self._registry.services)
        ]
        for candidates in (deleted, dead, list(filter(None, emptied))):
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
            for each in self._registry.services
            if each.is_live
            and each.path not in paths
            and each.folder not in taken
            and names.service_type(each.path)
        ]

    def _without_socket(self, chains: list[PluginChain]) -> list[PluginChain]:
        """The drivers that have no registration socket, but are in the CSINode or have a
        service.
        """
        if self._registry.gaps:
            return []
        found = {
            name: PluginChain(name, CSI, None, max(services, key=lambda e: e.is_live, default=None))
            for name in self._cluster.published
            for services in [self._registry.services_of(name)]
        }
        is_all_paired = all(each.endpoint for each in chains if each.may_be_live)
        for each in self._unmatched_services(chains) if is_all_paired else ():
            file = os.path.basename(each.path)
            if each.folder != "plugins" and (file == "csi.sock" or file.startswith("dra")):
                found[each.folder] = PluginChain(each.folder, names.service_type(file), None, each)
        named = {each.name for each in chains}
        return [
            replace(chain, pid=chain.endpoint.knock.pid if chain.endpoint else 0)
            for name, chain in found.items()
            if name not in named
        ]


def _seconds_newer(path: str, other: str) -> float:
    """By how many seconds a file was changed after another. Minus infinity if one is missing."""
    try:
        return (os.stat(path).st_mtime_ns - os.stat(other).st_mtime_ns) / 1e9
    except (OSError, ValueError):
        return -math.inf
