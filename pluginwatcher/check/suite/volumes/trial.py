"""One volume on its way through the scenario: the pods that have it, and what they have written."""

import errno
import itertools
from dataclasses import dataclass, replace
from functools import partial

from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.volumes.retries import Step, retried
from pluginwatcher.manager.volumes import MULTI_WRITER, PUBLISH, UNPUBLISH, VolumeFailure
from pluginwatcher.manifest.csi_volumes import VolumeSource
from pluginwatcher.model import volume_sights as sights
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.volume_sights import Sight
from pluginwatcher.model.volumes import CsiVolume, PodVolume
from pluginwatcher.sandbox.storage import Storage
from pluginwatcher.sandbox.volume_looker import FILE, Looker

CLEANUP_FAILED, NOT_REPEATABLE = "volume-cleanup-failed", "volume-not-repeatable"
RETRIED = "volume-call-retried"
_SECOND_POD_REFUSED = PUBLISH.name, "FAILED_PRECONDITION"


class Fault(Exception):
    """An error after which the volume goes no further."""

    def __init__(self, found: Finding) -> None:
        self.found = found


@dataclass
class _Contents:
    """What the pods of one volume must find in it."""

    first: Sight
    text: str | None = None


class VolumeTrial:
    def __init__(
        self, session: Session, storage: Storage, looker: Looker, source: VolumeSource
    ) -> None:
        self.session, self.storage, self.source = session, storage, source
        self.volume, self.driver, self.title = source.volume, source.volume.driver, source.title
        self.pods: list[PodVolume] = []
        self.findings: list[Finding] = []
        self.is_shared = True
        """Whether two pods can have it at once."""
        self.is_stuck = False
        """Whether a pod of it has stayed Terminating."""
        self._has_failed_cleanup = False
        self._needs_mount = not source.volume.is_inline
        """Whether an empty target is a fault. For an inline volume, only once one has had more."""
        self._looker, self._numbers = looker, itertools.count(1)
        self._contents: dict[str, _Contents] = {}
        """By volume ID. Each pod has an inline volume of its own."""

    def note(self, rule: str, message: str) -> None:
        self.findings.append(finding(rule, self.driver, f"{self.title}: {message}"))

    def note_failed_cleanup(self, failure: VolumeFailure, message: str) -> None:
        """The kubelet's error that the rule quotes applies only to a failed NodeUnpublishVolume."""
        found = finding(CLEANUP_FAILED, self.driver, f"{self.title}: {message}")
        is_quoted = failure.method == UNPUBLISH.name and failure.code
        self.findings.append(found if is_quoted else replace(found, kubelet_error=""))

    def fault(self, rule: str, message: str) -> Fault:
        return Fault(finding(rule, self.driver, f"{self.title}: {message}"))

    def leave_unjudged(self, reason: str) -> None:
        self.session.notebook.gaps.append(NotJudged(self.title, "", printable(reason)))

    # Calls.

    async def new_use(self, volume: CsiVolume | None = None) -> PodVolume:
        pod = self.source.pod
        name = f"pluginwatcher-{'inline' if self.volume.is_inline else 'pv'}-{next(self._numbers)}"
        use = self.storage.use(volume or self.volume, pod.another(name))
        await self.storage.announce(use)
        return use

    async def attempt(self, step: Step, *, is_first: bool = False) -> VolumeFailure | None:
        """Retry a step, and return its failure if it never succeeds."""
        try:
            result = await retried(self.session, step, self.storage.manager.deadline, is_first)
        except Skipped as skipped:
            raise Skipped(f"{self.title}: {skipped}") from None
        if result.has_succeeded and result.failure:
            self.note(RETRIED, f"it succeeded only when it was retried: {result.failure}")
        return None if result.has_succeeded else result.failure

    async def look(self, use: PodVolume) -> Sight:
        return await self._looker.look(use)

    # A pod's life.

    async def start_pod(self, when: str) -> None:
        """Give the volume to a further pod. If the driver may refuse that, the first pod ends."""
        use = await self.new_use()
        mount = partial(self.storage.mount, use)
        failure = await self.attempt(mount)
        if failure and self.pods and await self._may_refuse_second_pod(failure):
            # The same code may mean that the volume is not staged. Then this does not help.
            await self.end_pod(self.pods[0], "when a pod ended", keeps_staged=True)
            refusal, failure, self.is_shared = failure, await self.attempt(mount), False
            if not failure:
                self.note(
                    "volume-not-shared", f"a second pod waits for the first to end: {refusal}"
                )
        if failure and self.is_stuck:
            reason = f"{self.title}: an earlier pod has stayed Terminating, and then {failure}"
            raise Skipped(reason, "not reached")
        if failure:
            raise self.fault(NOT_REPEATABLE, f"{when}, {failure}")
        await self.run_pod(use, when)

    async def run_pod(self, use: PodVolume, when: str) -> None:
        """The pod starts, looks for what earlier pods have written, and writes if it is first."""
        sight, known = await self._looker.look(use), self._contents.get(use.volume_id)
        if use not in self.pods:
            self.pods.append(use)
        lead = f"{self.title}: {when}, {PUBLISH.name} succeeded"
        found = sights.not_mounted(sight, self.driver, lead, needs_more=self._needs_mount)
        self._needs_mount |= not sight.is_nodes_disk
        if known and not (sight.mounted_in and not sight.mounts):
            self._require_contents(use, sight, when)
        if found and found.severity == "error":
            raise Fault(found)
        if found and not self._contents:
            self.findings.append(found)
        if not known:
            self._contents[use.volume_id] = _Contents(sight, await self._write(use))

    async def repeat(self, use: PodVolume, when: str) -> None:
        """Stage and publish again, as a kubelet does after its start."""
        before = await self._looker.count_mounts(use)
        self.storage.manager.forget_staging()
        if failure := await self.attempt(partial(self.storage.mount, use)):
            raise self.fault(NOT_REPEATABLE, f"{when}, {failure}")
        if 0 < before < (after := await self._looker.count_mounts(use)):
            self.note(sights.PILE_UP, f"{when}, its {before} mounts on the node became {after}")
            if self.volume.is_inline:  # the running pod still has the one below
                del self._contents[use.volume_id]
        await self.run_pod(use, when)

    async def end_pod(self, use: PodVolume, when: str, *, keeps_staged: bool = False) -> None:
        manager = self.storage.manager
        release = manager.unpublish if keeps_staged else self.storage.unmount
        self.pods.remove(use)
        if failure := await self.attempt(partial(release, use)):
            is_held = use in manager.published
            effect = "the pod would stay Terminating" if is_held else "it could not be detached"
            if not self._has_failed_cleanup:
                self.note_failed_cleanup(failure, f"{when}, {failure}; so {effect}")
            self._has_failed_cleanup, self.is_stuck = True, self.is_stuck or is_held
        if not (self.pods or keeps_staged):
            self.forget_memory()

    async def inspect(self, when: str) -> None:
        """Each running pod must still have its data."""
        for use in self.pods:
            self._require_contents(use, await self._looker.look(use), when)

    async def inspect_without_driver(self) -> None:
        """A running pod has a mount of its own, so only what lies beneath that can fail it now."""
        for use in self.pods:
            sight, known = await self._looker.look(use), self._contents[use.volume_id]
            if sight.error:
                self._require_contents(use, sight, "once the driver's pod had ended")
            if not (known.first.kept_in and (known.text or known.first.has_new_files)):
                continue
            if not self.session.subject.manifest:
                raise Skipped("its data is in the container's own files: keep it under {root}")
            lead = f"{self.title}: a running pod's data"
            raise Fault(sights.dies_with_driver(known.first, self.driver, lead))

    def forget_memory(self) -> None:
        """A file system in memory ends with its last mount, which is no fault of the driver's."""
        for id_ in [id_ for id_, each in self._contents.items() if each.first.is_in_memory]:
            del self._contents[id_]
            if not self.volume.is_inline:
                self.leave_unjudged("it is a file system in memory, so its data cannot last")

    def forget_inline_data(self) -> None:
        """An inline volume may start anew after a reboot, but it must be there."""
        for contents in self._contents.values() if self.volume.is_inline else ():
            contents.text, contents.first = None, replace(contents.first, has_files=False)

    def _require_contents(self, use: PodVolume, sight: Sight, when: str) -> None:
        known, when = self._contents[use.volume_id], f"{self.title}: {when}"
        if found := sights.lost(sight, self.driver, when, known.text, known.first.has_files):
            raise Fault(found)

    async def _write(self, use: PodVolume) -> str | None:
        if not self.volume.is_writable:
            return None
        try:
            await self.storage.files.do("write", f"{use.target_path}/{FILE}", use.pod.uid)
        except OSError as error:
            # Only a volume that the input asks to be writable has to be.
            is_by_design = error.errno == errno.EROFS and self.source.is_made_up
            if not (is_by_design or error.errno == errno.ENOTDIR):
                raise Skipped(f"{self.title} takes no file: {error.strerror}") from None
            self.leave_unjudged(f"whether it keeps data, as it takes no file: {error.strerror}")
            return None
        return use.pod.uid

    async def _may_refuse_second_pod(self, failure: VolumeFailure) -> bool:
        """CSI allows that for the access modes that have a single writer."""
        mode = self.volume.access_mode
        if self.volume.is_inline or (failure.method, failure.code) != _SECOND_POD_REFUSED:
            return False
        try:
            is_multi_writer = MULTI_WRITER in await self.storage.manager.capabilities(self.driver)
        except VolumeFailure:
            return False
        return mode == "ReadWriteOncePod" or (mode == "ReadWriteOnce" and not is_multi_writer)
