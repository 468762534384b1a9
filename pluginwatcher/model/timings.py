"""Every duration that decides behaviour, in seconds, with where it comes from."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Deadlines:
    """Seconds. The defaults are the kubelet's, except where it would wait for ever."""

    dial: float = 10
    get_info: float = 1
    notify: float = 5
    node_get_info: float = 120
    device_call: float = 30
    """GetDevicePluginOptions and the allocation calls. The kubelet limits only PreStart."""
    device_grace: float = 300
    """How long the devices of a lost plugin stay in the Node's capacity."""
    slice_wipe: float = 30
    """How long the ResourceSlices of a disconnected DRA driver stay."""
    first_retry: float = 0.5
    longest_retry: float = 122
    dra_call: float = 45
    """NodePrepareResources and NodeUnprepareResources."""


# The plugin manager

SLOW_DIAL = 1
"""A socket that cannot be dialled for this long is reported, although dialling goes on."""
SHORTAGE_RETRY = 1
HANDSHAKE_SLOT = 0.1
"""The longest that a handshake holds a slot of the limiter, while it dials and calls GetInfo."""
AFTER_HANDSHAKES = 2
"""The longest that handshakes hold up a device stream, or the watch for a plugin's death."""
DEREGISTER = 30
QUEUED_DEREGISTER = 1
"""How long a path waits for its deregistration while another instance of the name hangs."""
CLEAN_STOP = 0.3
"""A device plugin whose socket goes this soon after its stream has left, and has not failed."""
FIRST_DEVICE_LIST = 15
FLOOD_WINDOW = 10
DRA_HEALTH_RETRY = 5
"""The kubelet's pause before it opens a DRA driver's health stream again."""
RESTART_GRACE = 10
"""After a start, how long a plugin from before the restart has to register again."""
RESTART_DEVICE_LIST_GRACE = 60
"""After a start, how long a device plugin that has registered again has for its first list."""
RESTART_GRACE_POLL = 0.05
SHORTEST_POLL = 0.001
LONGEST_POLL = 1
OLD_WAIT = 2
POLL_TURN = 0.02
"""The time that each old wait for a socket adds to a round of polls."""
SOCKET_RENAME = 0.01
"""As a release, we wait this long before dialling a new socket, so that it can be renamed."""
RESCAN_RETRY = 1
AUTHORITY_PROBE = 1
STREAM_START = 0.1
"""How long a stream may take to begin before it is cancelled."""
STREAM_PAUSE = 0.02
"""The shortest pause in reading a stream that sends too fast."""
PROCESS_TEARDOWN = 0.01
"""A dying process closes its connections and its listener within this time, in no fixed order."""
RECONNECT = 0.1

# Pods and their processes

RESTART_STEP = 0.2
"""The pause before a failed mount is tried again, and the first before a registrar that we play."""
LONGEST_RESTART_PAUSE = 1
RELIST = 1
"""How often a kubelet looks whether a container has died, and so our pause before each restart."""
PROBE_PERIOD = 0.5
"""The longest time between two probes. A manifest's default is 10 s."""
FIRST_PROBE_PERIOD = 0.1
"""The time before a container's first probe. It doubles until it is the period."""
SHORTEST_GRACE = 2
"""What a kubelet gives a container after its stop signal, however long its preStop hook took."""
LONGEST_GRACE = 60
"""The most of a manifest's grace period that `check` waits out, without --timeout."""
UNHANDLED_GRACE = 5
"""How long we wait for a process that has no handler for its stop signal."""
IGNORED_GRACE = 0.1
"""The same if it ignores the signal, and has no other container whose end it could notice."""
MEMORY_POLL = 0.1
MEMORY_RECHECK = 0.02
STALL_POLL = 0.5
"""The least time between two readings of how long a pod's threads have waited for a CPU."""
LONGEST_CREDIT = 300
"""The most lost time that is added to one wait, so that a starved program cannot hold it open."""
SHORTEST_STALL = 0.01

# The stand-ins for the stock sidecars

REGISTRAR_PATIENCE = 30
"""How long node-driver-registrar waits for a connection, from v2.9.0."""
SIDECAR_STILL_CONNECTING = 10
"""Between a sidecar's complaints that it cannot reach the driver."""
SIDECAR_REDIAL = 0.02
"""Between a stand-in's looks for the driver. The real sidecars take up to a second."""

# The API server

NODE_LEASE = 40
"""How long a kubelet's Lease lasts by default. It is renewed four times in that while."""
CHALLENGE_ANSWER = 5
"""How long a daemon has to answer another's challenge. It may read its Node only every 3 s."""
CONTEST_PAUSE = 10
"""Edits to our fields that are closer together than this count as one competing writer's."""
DEVICE_WRITE_PAUSE = 0.5
"""The least time between writes that no driver is waiting for, such as those of devices."""
NODE_INFO_PAUSES = (0.01, 0.05, 0.25)
"""Between a kubelet's four attempts to write a CSI driver to the Node, or to the CSINode."""
STALE_READ_PAUSE = 0.01
"""The first pause after a conflict. Pauses double, up to one of the next two."""
LONGEST_OUTAGE_PAUSE = 2
LONGEST_REFUSAL_PAUSE = 30
OWNERSHIP_CONFIRMED = 0.05
"""For this long after a write to the Node, the CSINode is written without asking whose it is."""
OWNER_POLL = 0.5
"""Between two looks at a Node that may be somebody else's."""
API_CONNECT = 5
"""To open a connection, and again for its TLS handshake."""
API_SILENCE = 10
"""How long the server may send nothing, while we wait for an answer."""
API_REPLY = 60
"""To receive a whole answer. It is the API server's own limit on a request."""
API_KEEP_ALIVE = 30
"""How long an idle connection is kept for the next request."""
API_FIRST_BACKOFF = 1
API_LONGEST_BACKOFF = 30
"""The pause after a refusal doubles up to this, as in client-go's reflector."""
API_RETRY_AFTER_BUDGET = 10
"""How much Retry-After one request waits out. Past that it fails, and later ones are held back."""
API_LONGEST_RETRY_AFTER = 600
"""A longer Retry-After is cut to this, so that one wrong answer cannot stop a daemon for good."""
CONTROL_PLANE_START = 90
"""For etcd or kube-apiserver to become ready, and again for each object to take effect there."""
CONTROL_PLANE_POLL = 0.05
TOKEN_LIFETIME = 3600
"""Of the token that a pod gets from a real server. A kubelet asks for about as long."""
FORWARDED_WATCH = 3600
"""How long a driver's watch may be silent. A server ends each one within this time."""
WATCH_LENGTH = 300
"""After this the server ends a watch, and we start another. It is client-go's shortest."""
WATCH_LONGEST_RECONNECT = 4
"""The longest pause while the server cannot be reached at all, when a try costs it nothing."""
WATCH_POLL = 3
"""Between reads of an object that we may not watch."""
WATCH_FORBIDDEN_RETRY = 60
"""Between tries of a forbidden watch, each of which is a 403 in the audit log."""
EXEC_PLUGIN = 15
"""For a kubeconfig's exec plugin. kubectl would wait for ever."""
EXEC_PLUGIN_INTERACTIVE = 180
"""The same when it has the terminal, and may be waiting for a person to log in."""

# `check` and the fixtures

GET_PLUGIN_INFO = 1
"""node-driver-registrar's deadline."""
CSI_PROBE = 3
"""livenessprobe's deadline."""
DRA_CALL = Deadlines.dra_call
PREPARE_PAUSES = (0.25, 1)
"""Between our attempts to prepare a claim. A kubelet goes on for ever, about once a minute."""
VOLUME_CALL = 120
"""A kubelet's deadline for each call that takes a volume to a pod, or back."""
VOLUME_PAUSES = (0.25, 0.5, 1)
"""Between our attempts at such a call. A kubelet goes on for ever, at most 122 s apart."""
FILE_OPERATION = 30
"""How long a volume's file system may take to answer."""
CDI_LEEWAY = 2
"""How long a driver that has just replied or registered may take to write a CDI spec."""
HEALTH_TIMEOUT = 30
"""A kubelet takes a DRA device's health for unknown after this long without a report."""
SLICE_REPAIR = 33
"""What a driver has to publish again after a wipe. Kubernetes' Go library waits for 30 s."""
YOUNG_SLICE_REPAIR = 65
"""The same for a driver that watches its slices. That library trusts a new one for 60 s."""
WAIT = 10
"""The default timeout of a fixture's wait."""
PATIENCE = 15
"""How long a plugin has for each thing that it must do by itself, such as making its socket."""
OPTIONS_WAIT = 120
"""How long we wait for GetDevicePluginOptions, for which a kubelet would wait for ever."""
ALLOCATE_WAIT = 60
"""The same for GetPreferredAllocation and Allocate."""
UNASKED_CALL = 10
"""How long a call that gives a pod its volume or devices has, unless `serve` is required."""
UNASKED_SLICES = 5
"""The same for a DRA driver's slices. Kubernetes' Go library publishes 1 s after its start."""
UNASKED_HEALTH = 1
"""The same for its first report of health."""
AFTER_ALLOCATION = 0.5
"""How long the plugin must outlive the last call that gave a pod its devices."""
EXIT_NOTICE = 0.3
"""How long after a failed call we look whether the plugin has exited."""
SHORTEST_DEADLINE = 0.1
SETTLE = 2.5
"""How long the first registration must last, with nothing new, to count."""
SETTLE_OF_RUNNING_PLUGIN = 0.4
HOLD = 0.15
"""How long a registration after the first must last to count."""
LEEWAY = 5
"""Time for a few retries or restarts after a failure that may pass."""
LEEWAY_OF_RUNNING_PLUGIN = 1.7
STAND_IN_GRACE = 1
"""How long a CSI driver has to register by itself before we play its registrar."""
STAND_IN_GRACE_WITH_SIDECARS = 3
STAND_IN_GRACE_IN_FIXTURES = 0.3
MISPLACED_SOCKET = 0.8
"""How long after its first socket a plugin may take to reach the kubelet before we look why not."""
PROBE = 1
"""The deadline of a question that we ask only to find a cause."""
SIGTERM_GRACE = 5
FAREWELL = 1
"""The grace period of a pod that is stopped only because its sandbox ends."""
FIXTURE_FAREWELL = 2
FIXTURE_EXIT_SETTLE = 0.3
"""After a process has exited, how long a fixture's wait lets the manager catch up with that."""
CANCELLED_WORK = 10
"""How long the fixtures' event loop lets cancelled work clean up before it closes."""
DEPARTURE = 1
"""How long the manager may take to notice that a pod has ended."""
NOTICE = 3
"""How long a plugin may take to notice that it has lost its socket or its stream."""
SLOW_NOTICE = 8
"""The same for a plugin on kubelet.sock. Many of those look at their socket only now and then."""
STARTUP_MARGIN, STARTUP_SLACK = 1.5, 1
"""A plugin has surely started after its first start-up time, times the margin, plus the slack."""
FIRST_ATTEMPT = 0.3
"""How long a plugin that has made its socket may take to try to register."""
CLOCK_LAG = 0.02
"""How far the coarse clock, from which a program may read the second, can be behind ours."""
POD_START_PLACE = 0.4
"""The longest that the start of one check's pod holds up that of another."""
SANDBOX_POLL = 0.02
CLOCK_TICK = 0.1
LONGEST_CLOCK_STEP = 0.5
"""If our own process is held up, at most this much of that time counts against the plugin."""

# Logs, and the clients of a daemon

LOG_BATCH = 0.01
"""In a burst, how long lines gather between two writes. A thread would otherwise wake for each."""
LOG_CATCH_UP = 0.25
"""How long a reader that is far behind gets to catch up, before lines are dropped."""
LOG_DRAIN = 1
"""How long a command that is ending waits for the reader of its standard error."""
LOG_RETRY = 1
"""Between attempts to write to a log that fails, as on a full disk."""
LIBRARY_LOG_REPEAT = 60
"""How long the same warning from a library is not logged again."""
HTTP_SHUTDOWN = 0.2
"""How long a daemon that is stopping lets its HTTP requests finish."""
STATUS_ANSWER = 5
"""How long `status` waits for the daemon to answer."""
ACCEPT_RETRY = 0.25
"""Between attempts to accept a client while no descriptor is free."""
STATUS_POLL = 0.05
"""Between the questions of `status --wait`."""

# `doctor --all-nodes`

PLUGIN_START = 30
"""How long a plugin gets to register after its container starts, and a new node to get its pods."""
POD_CHANGE = 180
"""How long a pod gets to pull its images and become ready, or to go after its grace period."""
EVENT_LAG = 360
"""How late the event of a repeated failure may be: a kubelet sends one in 5 minutes for a pod."""
EVIDENCE = 10
"""To read all the logs and events that may explain the findings."""

# Whether pods are being served

FAILING_NOW = 900
"""An error counts for this long. A kubelet's tries are up to 4 minutes apart, and after the first
25 it reports only one in 5 minutes.
"""
LOGGED_FAILING_NOW = 300
"""The same for an error in a kubelet's log, which has every try."""
NEXT_TRY = 10
"""How long after a try was due its failure should be in that log."""
FIRST_TRY = 60
"""For this long after a pod's start, one failed try to mount or attach is no error."""

# `monitor` and `status`

DOCTOR_DIAL = 1
"""For --get-info to connect to a socket that has just accepted a connection."""
MONITOR_QUIET = 0.5
"""The least time between two looks, however many events there are."""
MONITOR_SHORTEST_INTERVAL = 0.1
"""A smaller --interval is raised to this."""
MONITOR_THOROUGH = 300
"""Between the looks that also read claims, volumes and the use of inotify."""
MONITOR_THOROUGH_RETRY = 30
"""The same after such a look could not read everything."""
MONITOR_LINGER = 120
"""The longest that a plugin which has gone keeps its series. The alerts wait for longer."""
MONITOR_MEMORY = 3600
"""If it returns within this time, it gets the same series again."""
MONITOR_STALE = 90
"""A monitor whose next look is this late is stuck, and its findings are not used."""
ASK_MONITOR = 3
"""For one monitor to answer `doctor --all-nodes`, through the API server."""
ASK_MONITORS = 8
"""For all of them, in a small cluster."""
ASK_MONITORS_AT_LEAST = 1.5
"""The same in the largest cluster, whose lists have taken most of the command's time."""
DOCTOR_JOURNAL = 5
"""For journalctl to give the kubelet's log."""
CRASH_LOOP_RUN = 600
"""A kubelet forgets a container's earlier exits once it has run for this long."""
CRASH_LOOP_MARGIN = 10
"""A restarted container counts as recovered once it has outlived its last run by this much."""
