"""Admits a few pods that ask for a device plugin's devices, and notes what goes wrong."""

from dataclasses import replace
from pathlib import Path

from pluginwatcher.check.blame import at_our_limit
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.hardware import (
    Unanswered,
    Unproved,
    brief_call,
    marked,
    missing_path,
)
from pluginwatcher.host.layout import CDI_DIRECTORIES
from pluginwatcher.manager.admission import REUSE_FAILED, UNAVAILABLE, AdmittedPod
from pluginwatcher.model import timings
from pluginwatcher.model.allocation import Allocation, ContainerRequest, PodRequest, merged
from pluginwatcher.model.cdi import is_id
from pluginwatcher.model.errors import Refusal, SetupError, Shortage
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.plugin import DEVICE
from pluginwatcher.model.rules import Finding, finding, finding_for
from pluginwatcher.model.text import printable, quote
from pluginwatcher.sandbox.hostpaths import as_created, host_path, in_containers


async def try_pods(session: Session) -> "DeviceTrial":
    await (trial := DeviceTrial(session)).perform()
    return trial


class DeviceTrial:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.findings: list[Finding] = []
        self.has_allocated = False
        self.has_reused = False
        """Whether a container has been given the device of its pod's init container."""
        self.unanswered: Unanswered | None = None

    async def perform(self) -> None:
        session, admission = self.session, self.session.sandbox.kubelet.admission
        admission.patience = session.plan.timeout or timings.ALLOCATE_WAIT
        admission.on_remark = self.findings.append
        names = sorted({each.info.name for each in session.working if each.info.type == DEVICE})
        # A plugin for several kinds of hardware may well have none of some.
        tried = [name for name in names if admission.free(name)] or names
        for name in (each for each in names if each not in tried):
            reason = printable(f"{name} has no healthy device here")
            session.notebook.gaps.append(NotJudged(printable(name), "allocate", reason))
        for resource in tried:
            try:
                await self._try_resource(resource)
            except Unanswered as unanswered:
                self.unanswered = unanswered
                return
            finally:
                self._evict_all()

    async def _try_resource(self, resource: str) -> None:
        healthy = len(self.session.sandbox.kubelet.admission.free(resource))
        init = ContainerRequest("init", {resource: 1}, "init")
        one, two = (ContainerRequest("main", {resource: count}) for count in (1, 2))
        if failure := await self._run_pod(resource, "one-device", one):
            self.findings.append(failure)
        elif failure := await self._run_pod(resource, "init-container", init, one):
            # If there is only one device, the init container gets the one that the last pod had.
            if failure.rule == "allocate-failed" and healthy == 1:
                message = f"{failure.message}; an earlier pod, which has ended, had that device"
                failure = finding(REUSE_FAILED, resource, message)
            self.findings.append(failure)
        else:
            self.has_reused = True
            if healthy > 1 and (failure := await self._run_pod(resource, "two-devices", init, two)):
                self.findings.append(_of_two_devices(failure))

    async def _run_pod(
        self, resource: str, name: str, *containers: ContainerRequest
    ) -> Finding | None:
        """Earlier pods stay while there is room, so that more devices are tried."""
        admission = self.session.sandbox.kubelet.admission
        if len(admission.free(resource)) < containers[-1].limits[resource]:
            self._evict_all()
        try:
            async with brief_call(self.session, "GetPreferredAllocation or Allocate"):
                pod = await admission.admit(PodRequest("default", name, containers))
            self.has_allocated = True
            try:
                async with brief_call(self.session, "PreStartContainer"):
                    await admission.start(pod)
            finally:  # a plugin may make its files only in PreStartContainer
                self._create_containers(pod)
        except Shortage as shortage:
            raise SetupError(at_our_limit(resource, shortage)) from None
        except Refusal as refusal:
            return finding_for(refusal, resource)
        return None

    def _create_containers(self, pod: AdmittedPod) -> None:
        for replies in pod.allocations.values():
            reply = merged(replies)
            granted, problems = as_created(self.session.sandbox, reply)
            self.session.notebook.allocations.append(granted)
            for each in problems:
                found = missing_path(
                    self.session, each.rule, reply.resource, each.message, each.path
                )
                is_lack = each.rule == "cdi-unresolved" and self._may_lack_specs(reply)
                self.findings.append(marked(Unproved, found) if is_lack else found)
            self._look_for_paths(reply)

    def _may_lack_specs(self, reply: Allocation) -> bool:
        """A plugin that writes no spec may count on those that are installed with its hardware."""
        sandbox = self.session.sandbox
        own = (Path(place) for path in CDI_DIRECTORIES for place in in_containers(sandbox, path))
        has_specs = any(any(each.glob("*")) for each in (*sandbox.cdi_dirs, *own))
        return not has_specs and all(map(is_id, reply.cdi_devices))

    def _look_for_paths(self, reply: Allocation) -> None:
        for rule, noun, paths in (
            ("device-path-missing", "device", [each.host_path for each in reply.devices]),
            ("mount-source-missing", "mount source", [each.host_path for each in reply.mounts]),
        ):
            for path in (each for each in paths if not host_path(self.session.sandbox, each)):
                message = f"Allocate names the {noun} {quote(path)}, which is not on the host"
                self.findings.append(
                    missing_path(self.session, rule, reply.resource, message, path)
                )

    def _evict_all(self) -> None:
        self.session.sandbox.kubelet.admission.pods.clear()


def _of_two_devices(failure: Finding) -> Finding:
    """A plugin that shares one device among containers may allow each only one on purpose."""
    if failure.rule in (UNAVAILABLE, "preference-failed", "pre-start-failed"):
        return failure
    message = f"it serves a container with 1 device, but not one with 2: {failure.message}"
    return replace(finding("allocate-failed", failure.subject, message), severity="warning")
