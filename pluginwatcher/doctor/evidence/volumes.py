"""What was seen at the targets of the CSI volumes of a node's pods."""

from dataclasses import dataclass
from typing import Literal

Content = Literal["volume", "link", "directory", "staging"]
"""What a target shows. The last two are on the node's disk: the target's own directory, and a
staging directory on which nothing was mounted.
"""


@dataclass(frozen=True, slots=True)
class SeenTarget:
    pod_uid: str
    volume: str
    driver: str
    """Empty if the kubelet's record of the volume is gone."""
    is_inline: bool = False
    content: Content = "volume"
    """What the kubelet has there now."""
    has_container: bool = False
    """Whether a process of the pod was seen."""
    given: Content | None = None
    """The directory on the node's disk that a container has in the volume's place, if any."""
    is_read_only: bool = False
    has_files: bool = False
    """Whether that directory, or the one that the target shows, holds anything."""
    is_mounted_elsewhere: bool = False
    """Whether the target has a mount that the kubelet does not see there."""
    covered_by: str = ""
    """The directory above the target whose later mount hides the volume's."""
    pod: str = ""
    """NAMESPACE/NAME, if the pod's log directory tells."""


@dataclass(frozen=True)
class SeenVolumes:
    targets: tuple[SeenTarget, ...] = ()
    unread: str = ""
    """Why the kubelet's mounts or its pods' directories could not be read."""
    may_have_targets: bool = False
    """With `unread`, whether there are targets, or a directory that may hold some."""
    sees_containers: bool = False
    """Whether a process of any pod was seen."""
    pods_directory: str = ""
    pods_link: str = ""
    """Where that directory really is, if it is a link."""
