"""Takes a volume to its first pod. A failure there is not judged, unless its cause is proved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pluginwatcher.check import denials
from pluginwatcher.check.observation import Observation
from pluginwatcher.check.outcome import DenialFinding
from pluginwatcher.check.scenario import Skipped
from pluginwatcher.check.suite.volumes.proofs import DriverFacts, proof
from pluginwatcher.check.suite.volumes.trial import RETRIED, Fault, VolumeTrial
from pluginwatcher.host.mount_table import place_of
from pluginwatcher.manager.volumes import CAPABILITIES, PUBLISH, STAGE, VolumeFailure
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model import timings
from pluginwatcher.model.volumes import STAGING, CsiVolume, PodVolume

DENIED = "volume-call-denied"
_POD_INFO, _TARGET = "pod-info-missing", "target-not-made"
_CHANGES = {
    _POD_INFO: "with the pod's information, which podInfoOnMount would add",
    _TARGET: "if the target is made first, which a kubelet leaves to the driver",
}


async def start_first_pod(trial: VolumeTrial) -> None:
    storage, before = trial.storage, trial.session.observe()
    uses: list[PodVolume] = []

    async def mount() -> None:
        await storage.manager.capabilities(trial.driver)
        trial.volume = await storage.provision(trial.volume)
        if not uses:
            uses.append(await trial.new_use())
        await storage.mount(uses[0])

    if failure := await trial.attempt(mount, is_first=True):
        await _raise_proved_fault(trial, failure, before, uses)
        if not (failure.method == PUBLISH.name and (use := await _vary(trial, failure))):
            quoted = f"{trial.title} may need a backend, or other attributes: {failure}"
            raise Skipped(quoted if failure.code else f"{trial.title}: {failure}")
        uses[0] = use
    await trial.run_pod(uses[0], "for the first pod")


async def _raise_proved_fault(
    trial: VolumeTrial, failure: VolumeFailure, before: Observation, uses: list[PodVolume]
) -> None:
    session = trial.session

    def has_ended() -> bool:
        seen = session.observe()
        new = (each for each in seen.exits if each not in before.exits)
        return any(seen.pod and each.container == seen.pod.driver for each in new)

    # A call fails sooner than the process that died in it is reaped.
    if await session.until(has_ended, timings.EXIT_NOTICE if failure.is_uncertain else 0):
        raise trial.fault("volume-call-crashed", str(failure))
    if failure.method == CAPABILITIES.name:
        raise trial.fault("node-capabilities-failed", str(failure))
    denied = trial.fault(DENIED, str(failure))
    fresh = [each for each in session.observe().denials if each not in before.denials]
    causes = denials.with_causes([denied.found], fresh, (), may_guess=False)
    if any(isinstance(each, DenialFinding) for each in causes):
        raise denied
    if failure.method not in (STAGE.name, PUBLISH.name):
        return
    if failure.code == "UNIMPLEMENTED":
        raise trial.fault("volume-call-unimplemented", str(failure))
    seen = await _driver_facts(trial, uses[0], is_stage=failure.method == STAGE.name)
    if seen and (cause := proof(failure.details, seen)):
        raise Fault(replace(trial.fault(DENIED, f"{cause[0]}: {failure}").found, fix=cause[1]))


async def _driver_facts(
    trial: VolumeTrial, use: PodVolume, *, is_stage: bool
) -> DriverFacts | None:
    pod, seen = trial.session.pod, trial.session.observe().pod
    if not (seen and seen.driver and (pid := pod.pid_of(seen.driver))):
        return None
    roles, node = PluginPod(pod.spec), await trial.storage.files.pid()
    own = [c for c in pod.spec.containers if not (c.is_stand_in or roles.sidecar_of(c))]
    path = use.staging_path if is_stage else use.target_path
    pids = filter(None, (pod.pid_of(each.name) for each in own))
    return DriverFacts(
        container=seen.container(seen.driver),
        path=path,
        directory=f"{use.root}/{STAGING if is_stage else 'pods'}",
        has_path=place_of(node, path) in (place_of(each, path) for each in pids),
        can_mount=any("SYS_ADMIN" in each.security.capabilities for each in own),
        has_file=lambda file: os.path.lexists(f"/proc/{pid}/root{file}"),
    )


async def _vary(trial: VolumeTrial, failure: VolumeFailure) -> PodVolume | None:
    """Change one thing at a time. It is no fault if a volume of ours only had to be read-only."""
    for volume, rule in _variations(trial):
        changed = volume
        if rule == _POD_INFO:
            changed = replace(volume, settings=replace(volume.settings, pod_info_on_mount=True))
        use = await trial.new_use(changed)
        with suppress(OSError):
            if rule == _TARGET:
                await trial.storage.files.do("make_directory", use.target_path)
        if await _failure_of(trial, use):
            continue
        sight = await trial.look(use)
        if rule == _TARGET and sight.is_nodes_disk and not sight.mounted_in:
            continue  # the driver has only taken our directory for its own work
        trial.volume = volume
        if not rule:
            trial.session.recorder.forget_calls(PUBLISH.name)
            return use
        # The driver may only have needed more time, so the call is made once more as it was.
        await trial.attempt(partial(trial.storage.unmount, use))
        if again := await _failure_of(trial, use := await trial.new_use()):
            raise trial.fault(rule, f"{again}; but it succeeds {_CHANGES[rule]}")
        trial.note(RETRIED, f"it succeeded only when it was retried: {failure}")
        return use
    return None


def _variations(trial: VolumeTrial) -> Iterator[tuple[CsiVolume, str]]:
    """Each volume to try, and the rule that is broken if the change of that name helps."""
    plain = trial.volume
    may_be_read_only = trial.source.is_made_up and plain.is_inline
    for volume in [plain, replace(plain, read_only=True)] if may_be_read_only else [plain]:
        if volume is not plain:
            yield volume, ""
        if not volume.settings.pod_info_on_mount:
            yield volume, _POD_INFO
        yield volume, _TARGET


async def _failure_of(trial: VolumeTrial, use: PodVolume) -> VolumeFailure | None:
    try:
        await trial.storage.mount(use)
    except VolumeFailure as failure:
        return failure
    return None
