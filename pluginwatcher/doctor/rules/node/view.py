"""One node's evidence, indexed for the questions that the rules ask of it."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.machine import (
    LostListener,
    Machine,
    SeenProcess,
    SeenSocket,
    SocketScan,
)
from pluginwatcher.doctor.rules.node import names
from pluginwatcher.doctor.rules.node.kubelet import KubeletStatus, kubelet_status
from pluginwatcher.doctor.rules.node.objects import NodeObjects
from pluginwatcher.doctor.rules.pods import PodSummary


def socket_names(scan: SocketScan) -> dict[str, str | None]:
    """For each registration socket, the name that it gave or that the files' names show."""
    services = [each.path for each in scan.services]
    return {
        each.path: each.plugin.name if each.plugin else names.name_in(each.path, services)
        for each in scan.registry
    }


def driver_names(scan: SocketScan) -> set[str]:
    """The names of the drivers that may be running. "" stands for those with no known name."""
    named = socket_names(scan)
    found = {named[each.path] or "" for each in scan.registry if each.may_be_live}
    return found | {each.folder for each in scan.services if each.is_live}


@dataclass(frozen=True)
class NodeView:
    evidence: Evidence

    @property
    def machine(self) -> Machine:
        assert self.evidence.machine
        return self.evidence.machine

    @property
    def sockets(self) -> SocketScan:
        return self.machine.sockets

    @cached_property
    def objects(self) -> NodeObjects:
        return NodeObjects(self.evidence.cluster, self.machine.node_name)

    @cached_property
    def kubelet(self) -> KubeletStatus:
        return kubelet_status(self.machine)

    @property
    def registry_path(self) -> str:
        return os.path.join(self.machine.kubelet.root, "plugins_registry")

    @property
    def plugins_path(self) -> str:
        return os.path.join(self.machine.kubelet.root, "plugins")

    @property
    def devices_path(self) -> str:
        return os.path.dirname(self.machine.kubelet.socket.path)

    @cached_property
    def unlisted_registry(self) -> list[str]:
        """The registry, or the folders in it, that we may not list."""
        inside = f"{self.registry_path}/"
        return [each for each in self.sockets.unlisted if f"{each}/".startswith(inside)]

    @cached_property
    def known_names(self) -> frozenset[str]:
        """Every driver and resource that the sockets, the API objects or --expect name."""
        devices = (names.resource_of(each.path, ()) for each in self.sockets.devices)
        objects = (*self.objects.published, *self.objects.dra_drivers, *self.objects.resources)
        every = (*self._names.values(), *driver_names(self.sockets), *devices, *objects)
        return frozenset(filter(None, (*every, *self.evidence.expect)))

    def process(self, pid: int) -> SeenProcess:
        return self._processes.get(pid) or SeenProcess(pid, "a process")

    def pod(self, name: str | None) -> PodSummary | None:
        return next((each for each in self.objects.pods if str(each) == name), None)

    def name_of(self, socket: SeenSocket) -> str | None:
        return self._names.get(socket.path)

    def has_live(self, name: str | None) -> bool:
        """Whether a registration socket with this name may be live."""
        return bool(name) and name in self._live_names

    def words_of(self, socket: SeenSocket) -> list[str]:
        """The names of a registration socket's file and of the folders that it is in."""
        parts = socket.path.removeprefix(f"{self.registry_path}/").split("/")
        return [part.removesuffix(".sock") for part in parts]

    def in_folder(self, name: str | None) -> list[SeenSocket]:
        """The sockets in plugins/NAME."""
        return self._folders.get(name or "", [])

    def services_of(self, name: str | None) -> list[SeenSocket]:
        """The sockets in the driver's own folder that are named as service sockets are."""
        return [each for each in self.in_folder(name) if names.service_type(each.path)]

    def is_superseded(self, lost: LostListener) -> bool:
        """Whether it is an old instance of a plugin that has a working socket."""
        sockets = (*self.sockets.registry, *self.sockets.devices)
        is_taken_over = any(each.path == lost.path and each.is_live for each in sockets)
        return is_taken_over or self.has_live(names.name_in(lost.path))

    def logs_of(self, pod: str) -> dict[str, str]:
        """The telling lines of each of a pod's containers."""
        logs = ((key.rpartition("/"), text) for key, text in self.evidence.logs.items())
        return {container: text for (owner, _, container), text in logs if owner == pod}

    @cached_property
    def _processes(self) -> dict[int, SeenProcess]:
        return {each.pid: each for each in self.machine.processes}

    @cached_property
    def _names(self) -> dict[str, str | None]:
        return socket_names(self.sockets)

    @cached_property
    def _live_names(self) -> set[str | None]:
        return {self.name_of(each) for each in self.sockets.registry if each.may_be_live}

    @cached_property
    def _folders(self) -> dict[str, list[SeenSocket]]:
        folders = defaultdict(list)
        for each in self.sockets.services:
            folders[each.folder].append(each)
        return dict(folders)
