"""What the errors of a kubelet and of the attach/detach controller say about a plugin."""

import re
from dataclasses import dataclass

from pluginwatcher.model.rules import Severity

MOUNT_REASONS = ("FailedMount", "FailedMapVolume")
ATTACH_FAILED, ATTACHED = "FailedAttachVolume", "SuccessfulAttachVolume"
PREPARE_FAILED, REJECTED = "FailedPrepareDynamicResources", "UnexpectedAdmissionError"
_CHANGING_OWNER = "VolumePermissionChangeInProgress"
REASONS_READ = (*MOUNT_REASONS, ATTACH_FAILED, ATTACHED, PREPARE_FAILED, REJECTED, _CHANGING_OWNER)
"""The reasons of the events whose messages we read."""
PROGRESS = ("Pulling", "FailedCreatePodSandBox")
"""These come only after a pod has its volumes and claims. Its status may say so much later."""

_VOLUME = re.compile(r'for volume "([^"]+)"')
_TIMEOUT = re.compile(
    r"unmounted volumes=\[([^]]*)\].*: "
    r"(?:timed out waiting for the condition|context deadline exceeded)"
)
_OF_CSI = re.compile(r"kubernetes\.io[/~]csi|rpc error|CSI|^AttachVolume|^Multi-Attach")
_ANSWER = re.compile(r"rpc error: code = (?!Unavailable|DeadlineExceeded|Canceled)")
_UNREGISTERED = (
    r"not found in the list of registered|DRA driver \S+ is not registered|does not contain driver"
)
_DRIVER = re.compile(
    r"(?:driver name|plugin name|DRA driver|external-attacher of|not supported by driver"
    r"|does not contain driver) ([\w.-]*\w)|/kubernetes\.io/csi/([\w-]+\.[\w.-]+)/"
)
HOOK_FAILED = r"error (?:running|executing) (?:\w+ )?hook(?![\s\S]*requirement error)"
"""A runtime's hook puts some devices into a container. An unmet requirement is the image's own."""
_PARTICULAR = re.compile(r"""\S*[\d/]\S*|"[^"]*"|'[^']*'|ResourceClaim \S+""")


@dataclass(frozen=True)
class KnownError:
    """An error that has a fix of its own."""

    pattern: str
    says: str
    fix: str
    severity: Severity = "error"
    """Anything less than an error is not the plugin's fault."""


_KNOWN_ERRORS = (
    KnownError(
        r"Multi-Attach error",
        "another node still has the volume",
        "Wait for the volume's other pod to end. If its node is gone, the volume is detached after "
        "6 minutes. Pods on several nodes need a ReadWriteMany volume.",
        "info",
    ),
    KnownError(
        r"failed to find the secret \S+ in the namespace",
        "the kubelet cannot get a Secret that the volume names",
        "Create the Secret, or mend its name in the volume. The driver has not been called.",
        "warning",
    ),
    KnownError(
        r"NodeAffinity check failed",
        "the volume's node affinity excludes the node",
        "Let the scheduler place the pod, or mend the node's labels.",
        "warning",
    ),
    KnownError(
        r"^(?!.*(NodePrepareResources|rpc error))"
        r".*(fetch ResourceClaim|is not allowed to use|not created for pod|not allocated)",
        "the kubelet cannot use the claim",
        "See that the claim exists, is allocated, and is reserved for the pod. The driver has not "
        "been called.",
        "warning",
    ),
    KnownError(
        rf"{_UNREGISTERED}|cannot allocate unregistered device|unknown Device Plugin"
        r"|endpoint not found in cache",
        "the plugin is not registered with the kubelet",
        "Install the plugin if it is not installed, and get its pod running and registered on that "
        "node. `pluginwatcher doctor` there says which link is broken.",
    ),
    KnownError(
        r"cannot allocate unhealthy devices",
        "the kubelet had no healthy device",
        "See that the plugin runs and reports healthy devices, and then replace the pod. After a "
        "reboot, a kubelet rejects the pods that it admits before the plugin has registered.",
    ),
    KnownError(
        r"external-attacher of|attachment timeout for volume|Attach timeout for volume",
        "no attacher has answered",
        "Run the driver's controller with csi-attacher, and read its log. If the driver attaches "
        "nothing, give it a CSIDriver object with attachRequired: false.",
    ),
    KnownError(
        r'User \\*"system:serviceaccount:\S+ cannot \w+ resource',
        "the API server denies the plugin a right",
        "Bind the account that the error names to a role with that verb and resource.",
    ),
    KnownError(
        r"not supported by driver .*no CSIDriver object",
        "the driver has no CSIDriver object, as if it were not installed",
        "Install the driver, with a CSIDriver object that has this mode in volumeLifecycleModes. "
        "If it is installed, correct its name in the volume.",
    ),
    KnownError(
        r"volume mode \S+ not supported by driver",
        "the driver's CSIDriver object does not allow this kind of volume",
        "Add the mode to volumeLifecycleModes in the CSIDriver object, if the driver supports it.",
    ),
    KnownError(
        r"code = Unavailable desc = (?!.*rpc error).*"
        r"dial unix \S*(plugins/\S+|(csi|dra)\S*\.sock): connect: ",
        "nothing listens on the plugin's socket",
        "See why the plugin's container on that node has stopped, and restart its pod.",
    ),
    KnownError(
        r"code = DeadlineExceeded desc = (context deadline|Deadline Exceeded|stream terminated)",
        "the plugin does not answer in time",
        "See in the plugin's log where the call hangs, which is often on its backend.",
    ),
    KnownError(
        _TIMEOUT.pattern,
        "the kubelet has waited for it in vain",
        "See whether the volume's VolumeAttachment says that it is attached. If so, read the "
        "driver's log on that node, and otherwise that of its controller.",
    ),
    KnownError(
        r"unresolvable CDI devices",
        "the container runtime has no CDI spec for the devices",
        "Have the plugin write a valid spec to /var/run/cdi or /etc/cdi on the node, also after a "
        "reboot, and see that CDI is enabled in the runtime.",
    ),
    KnownError(
        HOOK_FAILED,
        "a hook of the container runtime has failed",
        "Mend what the hook names on that node. If it does not know the device, restart the "
        "plugin's pod so that it lists the devices again, and replace this pod.",
    ),
)


def known_error(error: str) -> KnownError | None:
    return next((each for each in _KNOWN_ERRORS if re.search(each.pattern, error)), None)


def kind_of(error: str) -> str:
    """What the errors with one cause share: their first words, without names, paths and numbers."""
    if known := known_error(error):
        return known.says
    return " ".join(_PARTICULAR.sub("", error).split()[:24])


def volume_in(error: str) -> str:
    return match[1] if (match := _VOLUME.search(error)) else ""


def dead_volume_in(error: str) -> str:
    """The CSI volume whose mount has died, as one of FUSE does with its daemon."""
    is_dead = re.search(
        r"(?i)endpoint is not connected|stale (nfs )?file|input/output|host is down", error
    )
    return (
        match[1] if is_dead and (match := re.search(r"kubernetes\.io~csi/([^/]+)/", error)) else ""
    )


def timed_out(error: str) -> list[str] | None:
    """If a kubelet says only that it has waited, the pod's volumes that it was waiting for."""
    return match[1].split() if (match := _TIMEOUT.search(error)) else None


def driver_in(error: str) -> str:
    return match[1] or match[2] if (match := _DRIVER.search(error)) else ""


def is_of_csi(error: str) -> bool:
    return bool(_OF_CSI.search(error))


def is_unregistered(error: str) -> bool:
    """Whether a CSI or DRA driver was not registered at the time."""
    return bool(re.search(_UNREGISTERED, error))


def is_answer(error: str) -> bool:
    """Whether the plugin has itself given the error, and so was running and reachable."""
    return bool(_ANSWER.search(error))


def is_of_device_plugin(rejection: str) -> bool:
    """The CPU and memory managers reject pods in the same words, as does a node that is full."""
    is_full = "requested number of devices unavailable" in rejection
    return not is_full and bool(re.search(r"(?i)rpc error|device|allocation response", rejection))


def names_plugin(error: str, plugin: str) -> bool:
    """Whether the error has this whole name. That of a CDI device may have a prefix."""
    return bool(re.search(rf"(?<![\w-]){re.escape(plugin)}(?![\w-]|\.\w)", error))
