"""What a failed plugin has said decides between its fault, a restriction and a lack of ours."""

from dataclasses import replace

import pytest

from pluginwatcher.check.complaints import Complaint
from pluginwatcher.check.lacks import NodeFacts, lack
from pluginwatcher.check.restrictions import with_restriction
from pluginwatcher.model.podspec import Container
from pluginwatcher.model.rules import finding
from pluginwatcher.model.security import SecurityContext, User
from tests.sandbox.pods import empty, host

PLAIN = Container(
    name="driver",
    mounts=(
        host("/dev", "/host/dev"),
        host("/var/run/nri", "/nri", "DirectoryOrCreate"),
        host("/etc/iscsi", "/iscsi"),
        host("/srv/pool", "/pool", "Directory"),
        host("/srv/state", "/state", "DirectoryOrCreate"),
        host("/run/csi", "/csi"),
        host("/var/lib/kubelet/plugins", "/plugins", read_only=True),
        empty("/scratch"),
    ),
)
PRIVILEGED = replace(PLAIN, security=SecurityContext(privileged=True))
NON_ROOT = replace(PRIVILEGED, user=User(1000))
NODE = NodeFacts(
    has=lambda path: path in ("/dev/null", "/sys/kernel"),
    assumed=["/srv/pool"],
    own_sockets=["/run/csi/csi.sock"],
    has_one_id=True,
)


@pytest.mark.parametrize(
    ("container", "words", "named"),
    [
        (PLAIN, "open /host/dev/kfd: no such file or directory", "the node's /dev/kfd"),
        (
            PLAIN,
            "FileNotFoundError: [Errno 2] No such file or directory: '/sys/class/fpga'",
            "/sys/class/fpga",
        ),
        (
            PLAIN,
            "failed to connect to NRI service: dial unix /nri/nri.sock: connect: no such file",
            "/run/nri/nri.sock",
        ),
        (PLAIN, "cannot reach unix:///nri/nri.sock", "/run/nri/nri.sock"),
        (
            PLAIN,
            "cat: can't open '/iscsi/initiatorname.iscsi' | giving up",
            "/etc/iscsi/initiatorname.iscsi",
        ),
        (PLAIN, "error: no volume group in /pool.", "/srv/pool:"),
        (PLAIN, "No NVIDIA devices found. Waiting indefinitely.", "hardware in /dev"),
        (PRIVILEGED, "open /dev/fuse: no such file or directory", "--node-files"),
        (PRIVILEGED, "mount: /x: unknown filesystem type 'xfs'", "Only a real node"),
        (PRIVILEGED, "open /proc/sys/vm/max_map_count: read-only file system", "Only a real node"),
        (PLAIN, "chown: /state: Invalid argument", "a second user"),
        (PLAIN, "flag provided but not defined: -device=/host/dev/kfd", None),
        (PLAIN, "error: unrecognized arguments: --device /host/dev/kfd", None),
        (PLAIN, "open /host/dev/kfd: no such file; going on | --nodeid is required", None),
        (PLAIN, "open /host/dev/kfd: no such file; going on | cannot read /etc/driver.yaml", None),
        (PLAIN, "open /dev/fuse: no such file or directory", None),
        (PLAIN, "open /state/volumes/db: no such file or directory", None),
        (PLAIN, "open /nri/state.json: no such file or directory", None),
        (PLAIN, "open /plugins/mine/state: no such file or directory", None),
        (PLAIN, "open /scratch/config: no such file or directory", None),
        (PLAIN, "listen unix /csi/sub/a.sock: bind: no such file or directory", None),
        (PLAIN, "dial unix /csi/csi.sock: connect: no such file or directory", None),
        (PLAIN, "cannot parse /sys/kernel", None),
        (PLAIN, "watching /host/dev/kfd", None),
        (PLAIN, "mount: operation not permitted", None),
        (NON_ROOT, "mount: operation not permitted", None),
        (NON_ROOT, "chown /state: operation not permitted", None),
    ],
)
def test_last_words(container, words, named):
    reason = lack([Complaint(container, tuple(words.split(" | ")))], NODE, made_nothing=False)
    assert named in f"{reason.what}: {reason.way_out}" if named else reason is None


@pytest.mark.parametrize(
    ("words", "is_final", "made_nothing", "listed", "is_lack"),
    [
        ("scanning", False, True, ["/dev/dri"], True),
        ("scanning", False, True, [], False),
        ("scanning", False, True, ["/sys/kernel"], False),
        ("no widgets", True, False, ["/dev/dri"], True),
        ("bad config", True, False, ["/dev/dri"], False),
        ("no such flag: -x", True, False, ["/dev/dri"], False),
        ("open /host/dev/kfd: no such file", False, True, [], True),
        ("open /host/dev/kfd: no such file", False, False, ["/dev/dri"], False),
    ],
)
def test_a_look_counts_only_if_it_has_left_the_plugin_with_nothing(
    words, is_final, made_nothing, listed, is_lack
):
    said = [Complaint(PLAIN, (words,), is_final)]
    assert bool(lack(said, replace(NODE, listed=listed), made_nothing=made_nothing)) == is_lack


def test_hardware_that_was_supplied_is_no_lack():
    said = [Complaint(PLAIN, ("no devices found",))]
    assert lack(said, replace(NODE, supplied=["/dev/widget0"]), made_nothing=False) is None


@pytest.mark.parametrize(
    ("container", "line", "imitated", "cause"),
    [
        (
            NON_ROOT,
            "listen unix /csi/csi.sock: bind: permission denied",
            [],
            "runs as user 1000, by its image's USER",
        ),
        (
            NON_ROOT,
            "bind /csi/csi.sock: read-only file system",
            ["driver"],
            "a node would say permission denied",
        ),
        (NON_ROOT, "mkdir /plugins/a: read-only file system", ["driver"], None),
        (
            replace(PLAIN, security=SecurityContext(read_only_root=True)),
            "mkdir /var/state: read-only file system",
            [],
            "has readOnlyRootFilesystem",
        ),
        (
            replace(PLAIN, security=SecurityContext(dropped=frozenset({"ALL"}))),
            "EACCES: /data",
            [],
            "drops every capability",
        ),
        (PLAIN, "mount: /mnt: permission denied.", [], "is not privileged"),
        (PLAIN, "login: permission denied", [], None),
        (NON_ROOT, "unknown flag", [], None),
    ],
)
def test_a_restriction_is_named(container, line, imitated, cause):
    error = finding("command-exited", "driver", "it exited")
    told = with_restriction(error, [Complaint(container, (line,))], imitated)
    assert (cause in told.message and told.fix != error.fix) if cause else told == error
