"""The flags of each version of node-driver-registrar and livenessprobe, with their defaults."""

from pluginwatcher.model.goflags import Default, Formatted

REGISTRAR = "node-driver-registrar"
LIVENESS_PROBE = "livenessprobe"

SidecarVersion = tuple[int, ...]
"""Such as (2, 11, 0). A tag such as v2.11 gives no third number."""

NEWEST: dict[str, SidecarVersion] = {REGISTRAR: (2, 17), LIVENESS_PROBE: (2, 19)}
"""The last versions whose flags are listed here."""

_Defaults = dict[str, Default | Formatted]
_FIRST, _NEVER = (0, 0), (99, 0)

_SIGNED, _UNSIGNED = r"[-+]?[0-9]{1,9}", r"[0-9]{1,9}"
_QUANTITY = Formatted("0", r"[-+]?[0-9]*+\.?[0-9]*+([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?(?<=.)")

_GLOG: _Defaults = {
    "v": Formatted("0", _SIGNED),
    "vmodule": Formatted("", r"(,|[^,=]++=\+?[0-9]{1,9}(?![^,]))*+"),
    "logtostderr": True,
    "alsologtostderr": False,
    "stderrthreshold": Formatted("2", rf"(?i:info|warning|error|fatal)|{_SIGNED}"),
    "log_backtrace_at": Formatted("", r"((?=[^:]*\.)[^:]*+:\+?0*+[0-9]+)?"),
    "log_dir": "",
}
_KLOG: _Defaults = {"log_file": "", "skip_headers": False}
_KLOG_FILES: _Defaults = {
    "log_file_max_size": Formatted("1800", _UNSIGNED),
    "skip_log_headers": False,
}
_LOGGING: _Defaults = {
    "v": Formatted("0", _UNSIGNED),
    "vmodule": Formatted("", r"(,|[^,=]++=[0-9]{1,9}(?![^,]))*+"),
    "logging-format": "text",
    "log-flush-frequency": 5.0,
    "log-json-split-stream": False,
    "log-json-info-buffer-size": _QUANTITY,
}
_TEXT_LOGGING: _Defaults = {"log-text-split-stream": False, "log-text-info-buffer-size": _QUANTITY}
_ADDRESS: _Defaults = {"csi-address": "/run/csi/socket"}

# Each row has the version that added its flags, and the version that removed them. If the version
# is unknown, a later row overrides an earlier one. So a row that takes more values comes later.
_HISTORY: dict[str, list[tuple[SidecarVersion, SidecarVersion, _Defaults]]] = {
    REGISTRAR: [
        (_FIRST, _NEVER, _ADDRESS | {"kubelet-registration-path": "", "version": False}),
        (_FIRST, _NEVER, {"connection-timeout": 0.0}),
        ((2, 0), _NEVER, {"health-port": 0, "plugin-registration-path": "/registration"}),
        ((2, 1), _NEVER, {"http-endpoint": "", "timeout": 1.0}),
        ((2, 3), _NEVER, {"mode": "registration"}),
        ((2, 4), _NEVER, {"enable-pprof": False}),
        ((2, 11), _NEVER, _LOGGING | _TEXT_LOGGING),
        ((2, 14), _NEVER, {"automaxprocs": False}),
        (_FIRST, (2, 11), _GLOG),
        ((1, 1), (2, 11), _KLOG),
        ((2, 0), (2, 11), _KLOG_FILES | {"add_dir_header": False}),
        ((2, 1), (2, 11), {"one_output": False}),
    ],
    LIVENESS_PROBE: [
        (_FIRST, _NEVER, _ADDRESS | {"health-port": "9808"}),
        (_FIRST, (1, 1), {"connection-timeout": 30.0}),
        ((1, 1), (2, 0), {"connection-timeout": ""}),
        ((1, 1), (2, 17), {"probe-timeout": 1.0}),
        ((2, 17), _NEVER, {"probe-timeout": 3.0}),
        ((2, 1), _NEVER, {"metrics-address": "", "metrics-path": "/metrics"}),
        ((2, 2), _NEVER, {"http-endpoint": ""}),
        ((2, 12), _NEVER, _LOGGING),
        ((2, 13), _NEVER, _TEXT_LOGGING),
        ((2, 16), _NEVER, {"automaxprocs": False}),
        (_FIRST, (2, 12), _GLOG),
        ((1, 1), (2, 12), _KLOG | _KLOG_FILES),
        ((2, 1), (2, 12), {"add_dir_header": False}),
        ((2, 2), (2, 12), {"one_output": False}),
    ],
}


def defaults_of(program: str, version: SidecarVersion | None) -> _Defaults:
    """An unknown version has the flags of every version."""
    defaults: _Defaults = {}
    for since, until, flags in _HISTORY[program]:
        if version is None or since <= version < until:
            defaults |= flags
    return defaults
