"""The releases of the kubelet and of its sidecars that have a known fault.

`lint` and the stand-ins look here for what a manifest will meet, and `doctor` for what it has seen.
"""

import re
from dataclasses import dataclass
from typing import Literal

from pluginwatcher.model.sidecar_flags import REGISTRAR, SidecarVersion
from pluginwatcher.model.sidecars import Sidecar


@dataclass(frozen=True)
class BrokenRelease:
    """Releases of the registrar in which one kind of probe fails although all is well."""

    versions: tuple[SidecarVersion, ...]
    probe: Literal["httpGet", "exec"]
    fault: str
    mended_in: str


HEALTHZ_MISSING = BrokenRelease(
    ((2, 4, 0), (2, 5, 0)), "httpGet", "its /healthz always answers 404", "v2.5.1"
)
PROBE_FILE_MISSING = BrokenRelease(
    ((2, 6, 0), (2, 6, 1)),
    "exec",
    "it does not make the directory of the file that its exec probe looks for",
    "v2.6.2",
)
HEALTHZ_EXPIRES = BrokenRelease(
    ((2, 11, 0),), "httpGet", "its /healthz answers 500 once --timeout has passed", "v2.11.1"
)


def broken_release(sidecar: Sidecar) -> BrokenRelease | None:
    known = (HEALTHZ_MISSING, PROBE_FILE_MISSING, HEALTHZ_EXPIRES)
    found = (each for each in known if sidecar.version in each.versions)
    return next(found, None) if sidecar.program == REGISTRAR else None


@dataclass(frozen=True)
class KubeletFault:
    since: tuple[int, int, int]
    mended_in: tuple[int, int, int]
    fault: str
    pull_request: int
    """The number of the one that mended it, in kubernetes/kubernetes."""

    def of_kubelet(self, kubelet_version: str) -> str:
        """A sentence that names the fault and the release to use. Empty if this one is sound."""
        numbers = re.match(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", kubelet_version)
        if not (numbers and self.since <= tuple(map(int, numbers.groups())) < self.mended_in):
            return ""
        mended = ".".join(map(str, self.mended_in))
        return (
            f"Kubelet {numbers[0]} is known to {self.fault}; "
            f"v{mended} mends that (kubernetes#{self.pull_request})"
        )


REFUSAL_NOT_RETRIED = KubeletFault(
    (0, 0, 0), (1, 36, 0), "leave a socket alone for good once its register step has failed", 133335
)
FOREIGN_CSINODE_KEPT = KubeletFault(
    (0, 0, 0), (1, 35, 0), "keep the CSINode of an earlier Node", 131098
)
SUCCESSOR_DEVICES_LOST = KubeletFault(
    (0, 0, 0), (1, 37, 0), "drop a new pod's devices when the old pod ends after it began", 135437
)
DRA_IDLE_DEADLOCK = KubeletFault(
    (1, 34, 0),
    (1, 34, 2),
    "hang in each prepare once its connection to a DRA driver has been idle for 30 minutes",
    133926,
)
