"""Chooses the volumes to try: one inline volume and one that persists, if the input has them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import groupby

from pluginwatcher.check.plan import Plan
from pluginwatcher.manager.volumes import STAGES
from pluginwatcher.manifest.csi_volumes import VolumeReader, VolumeSource
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.model.not_judged import NotJudged
from pluginwatcher.model.text import quote
from pluginwatcher.model.volumes import Consumer, CsiVolume, DriverSettings, Provisioning
from pluginwatcher.sandbox.storage import Storage

NO_VOLUME = (
    "the input has no volume of {}: add a PersistentVolume, a StorageClass or a pod with an "
    "inline volume"
)
_LIKENESS = 0.8


def reader_of(plan: Plan) -> VolumeReader | None:
    if not (template := plan.subject.template):
        return None
    return VolumeReader(template.manifests, namespace_of(template.workload, template.manifests))


def sources_of(plan: Plan, driver: str) -> list[VolumeSource]:
    """Inline volumes come first, then PersistentVolumes, and then StorageClasses."""
    found = reader.sources_of(driver) if (reader := reader_of(plan)) else []
    return sorted(map(_with_mode_checked, found), key=_rank)


def of_other_drivers(plan: Plan, drivers: Sequence[str]) -> Iterator[tuple[NotJudged, bool]]:
    """Each volume that names none of these, and whether it may be meant for one of them."""
    for each in reader.sources() if (reader := reader_of(plan)) else ():
        if (name := each.volume.driver) not in drivers:
            reason = f"it names the driver {quote(name)}, and not {quote(drivers[0])}"
            is_like = get_close_matches(name[:100], drivers, 1, _LIKENESS)
            yield (
                NotJudged(each.title, "", reason),
                bool(is_like) and not each.volume.settings.is_given,
            )


def candidates(sources: list[VolumeSource]) -> Iterator[VolumeSource]:
    """Of each sort, the first that can be mounted here. They come in the order of `sources_of`."""
    usable = (each for each in sources if not each.obstacle)
    return (next(of_one_sort) for _, of_one_sort in groupby(usable, _rank))


async def made_up_source(storage: Storage, driver: str) -> VolumeSource:
    """For a command, which comes with no objects. It goes by what the driver offers."""
    settings = DriverSettings(pod_info_on_mount=True)
    volume, title = CsiVolume(driver=driver, name="volume", settings=settings), "an inline volume"
    if await storage.can_provision(driver):
        volume, title = replace(volume, provisioning=Provisioning()), "a new volume"
    elif STAGES in await storage.manager.capabilities(driver):
        volume, title = replace(volume, handle="pluginwatcher"), "a PersistentVolume"
    return VolumeSource(title, volume, Consumer(name=""), is_made_up=True)


def _rank(source: VolumeSource) -> int:
    return 0 if source.volume.is_inline else 1 if source.volume.handle else 2


def _with_mode_checked(source: VolumeSource) -> VolumeSource:
    if source.volume.has_supported_mode:
        return source
    mode = source.volume.lifecycle_mode
    return replace(source, obstacle=f"no CSIDriver of the input lists the mode {mode}")
