"""Judges what is at a volume's target, which a runtime would mount in a pod. This is pure."""

from dataclasses import dataclass, replace

from pluginwatcher.model.rules import Finding, finding

NOT_MOUNTED, DATA_LOST, PILE_UP = "volume-not-mounted", "volume-data-lost", "mounts-pile-up"
_PROPAGATE = (
    "Mount the kubelet's pods directory in the driver's container at the same path, with "
    "mountPropagation: Bidirectional and privileged: true."
)
_LINK = "Link to the path that the node has, or mount the hostPath at that same path."
_KEEP = "Keep a volume's data on a hostPath, and not in the container or an emptyDir."


@dataclass(frozen=True, kw_only=True)
class Sight:
    """What is at a volume's target at one moment."""

    exists: bool = True
    link: str = ""
    """Where it leads, if it is a link."""
    error: str = ""
    """Why it exists, but cannot be listed."""
    has_files: bool = False
    has_new_files: bool = False
    """They were made in this run, and so are not those of an image."""
    mounts: int = 0
    """How many mounts the node has at the target, one over the other."""
    mounted_in: str = ""
    """A container that has a mount there."""
    text: str | None = None
    """The contents of the file that check writes to the volume, as a pod would."""
    is_bare_staging: bool = False
    """It shows the staging directory, on which nothing is mounted."""
    is_in_memory: bool = False
    """The driver has mounted a file system for it that has no disk."""
    kept_in: str = ""
    """The container whose own files it shows."""

    @property
    def is_nodes_disk(self) -> bool:
        """Whether it is an empty directory of the kubelet's."""
        is_plain = self.is_bare_staging or not (self.mounts or self.link)
        return is_plain and not self.has_files


def not_mounted(sight: Sight, driver: str, lead: str, *, needs_more: bool) -> Finding | None:
    """Without `needs_more`, an empty directory will do, as it does for scratch space."""
    end = "so a pod would write to the node's disk"
    if sight.mounted_in and not sight.mounts:
        what = f"it is mounted only in the container {sight.mounted_in}, and not on the node"
        return replace(finding(NOT_MOUNTED, driver, f"{lead}, but {what}, {end}"), fix=_PROPAGATE)
    if sight.link and not sight.exists:
        message = f"{lead}, but the target is a link to {sight.link}, which the node lacks"
        return replace(finding(NOT_MOUNTED, driver, message), fix=_LINK)
    if not sight.exists:
        return finding(NOT_MOUNTED, driver, f"{lead}, but the node has no target, {end}")
    if sight.error:
        return finding(NOT_MOUNTED, driver, f"{lead}, but the target is unusable: {sight.error}")
    if sight.is_nodes_disk:
        what = "an empty staging directory" if sight.is_bare_staging else "an empty directory"
        message = f"{lead}, but the target is only {what}, {end}"
        return finding(NOT_MOUNTED, driver, message, "error" if needs_more else "info")
    return None


def lost(sight: Sight, driver: str, when: str, text: str | None, had_files: bool) -> Finding | None:
    """`text` is what a pod has written. A volume that took no file must not have become empty."""
    if sight.error or not sight.exists:
        what = f"the volume is unusable: {sight.error or 'its target is gone'}"
    elif text is not None and sight.text != text:
        what = "the file that a pod wrote to the volume is gone"
        if sight.is_bare_staging:
            what += ", and the target shows an empty staging directory"
    elif had_files and not sight.has_files:
        what = "the volume, which had files, is empty"
    else:
        return None
    return finding(DATA_LOST, driver, f"{when}, {what}")


def dies_with_driver(sight: Sight, driver: str, lead: str) -> Finding:
    message = f"{lead} lies in the own files of the container {sight.kept_in}, which go with it"
    return replace(finding(DATA_LOST, driver, message), fix=_KEEP)
