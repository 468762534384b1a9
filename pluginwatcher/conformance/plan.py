"""What to check: the subject, the list of checks, and the user's selection among them."""

from dataclasses import dataclass, field

from pluginwatcher.contract import CSI, DEVICE, DRA, Plugin
from pluginwatcher.errors import SetupError
from pluginwatcher.kube.objects import Object
from pluginwatcher.rules import RULES, unknown_id


@dataclass(frozen=True)
class Check:
    id: str
    title: str
    rules: tuple[str, ...]
    type: str | None = None
    """The only plugin type that it applies to."""

    def applies_to(self, plugins: list[Plugin]) -> bool:
        if self is GET_INFO and plugins:
            return any(plugin.route == "registry" for plugin in plugins)
        return self.type is None or any(plugin.type == self.type for plugin in plugins)


def _check(id_: str, title: str, rules: str, type_: str | None = None) -> Check:
    return Check(id_, title, tuple(rules.split()), type_)


SOCKET = _check(
    "socket",
    "A kubelet finds the socket and can dial it",
    "nothing-appeared command-exited socket-ignored socket-path-too-long path-too-long-elsewhere "
    "socket-path-misread stale-socket socket-denied socket-unresponsive not-grpc "
    "getplugininfo-failed",
)
GET_INFO = _check(
    "get-info",
    "The plugin says what it is",
    "getinfo-timeout getinfo-failed not-a-registration-socket authority-rejected "
    "reply-garbled reply-too-large",
)
REGISTRATION = _check(
    "registration",
    "It is accepted, with the kubelet started first",
    "unknown-plugin-type endpoint-missing endpoint-not-a-path endpoint-dead "
    "csi-version-unsupported csi-name-taken csi-name-invalid nodegetinfo-failed node-id-empty "
    "node-id-too-long topology-key-invalid topology-value-invalid topology-collision "
    "node-annotation-invalid device-version-unsupported resource-name-invalid "
    "endpoint-outside-directory device-options-failed dra-service-unsupported dra-endpoint-taken "
    "notify-failed never-retried registered-late",
)
DEVICES = _check(
    "devices",
    "It streams usable devices",
    "device-stream-failed device-id-duplicate device-health-unknown no-healthy-device",
    DEVICE,
)
CSI_SPEC = _check(
    "csi-spec",
    "It follows the CSI specification",
    "getplugininfo-failed csi-name-mismatch csi-identity-incomplete csi-field-too-long "
    "volume-limit-invalid topology-nonconforming topology-capability-missing label-restricted",
    CSI,
)
DRA_SERVICE = _check("dra-service", "It serves what it advertises", "dra-service-missing", DRA)
DEADLINES = _check("deadlines", "Calls are well within their deadlines", "slow-call")
LIFECYCLES = (
    _check("kubelet-restart", "It returns after a kubelet restart", "lost-after-kubelet-restart"),
    _check(
        "sigterm", "SIGTERM ends it and removes its socket", "sigterm-ignored socket-left-behind"
    ),
    _check(
        "restart", "It returns unchanged after a restart", "lost-after-restart node-info-unstable"
    ),
    _check("sigkill", "It starts over the dead socket that SIGKILL leaves", "lost-after-restart"),
    _check("plugin-first", "It registers if it starts before the kubelet", "needs-kubelet-first"),
    _check("socket-deleted", "It recovers from a deleted socket", "socket-not-recreated"),
    _check("refusal", "It recovers from one refusal", "lost-after-refusal"),
    _check("upgrade", "An overlapping upgrade leaves the new instance", "upgrade-loses-socket"),
)
CHECKS = (SOCKET, GET_INFO, REGISTRATION, DEVICES, CSI_SPEC, DRA_SERVICE, DEADLINES, *LIFECYCLES)


@dataclass(frozen=True)
class Selection:
    """--only and --skip. Each takes the ids of checks and of rules."""

    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        known = [*(check.id for check in CHECKS), *RULES]
        for id_ in (*self.only, *self.skip):
            if id_ not in known:
                raise unknown_id(id_, known)
        if not any(map(self.wants, CHECKS)):
            raise SetupError("--only and --skip leave no check to run")

    def wants(self, check: Check) -> bool:
        return any(self.keeps(check, rule) for rule in check.rules)

    def keeps(self, check: Check, rule: str) -> bool:
        ids = {check.id, rule}
        return not self.waives(check, rule) and not (self.only and ids.isdisjoint(self.only))

    def waives(self, check: Check, rule: str) -> bool:
        return check.id in self.skip or rule in self.skip


@dataclass(frozen=True, kw_only=True)
class Plan:
    node: Object
    command: tuple[str, ...] = ()
    sidecars: tuple[tuple[str, ...], ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    socket: str | None = None
    csi_endpoint: str | None = None
    host_paths: bool = False
    selection: Selection = field(default_factory=Selection)
    strict: bool = False
    timeout: float | None = None
    settle: float = 0.4
    """How long the first registration must last, with nothing new, to count."""
    registrar: bool = True

    @property
    def patience(self) -> float:
        """How long the plugin has for each thing that it must do by itself."""
        return 15 if self.timeout is None else self.timeout
