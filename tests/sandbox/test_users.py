"""A container's user and capabilities. Each test holds with real ids, and with only one."""

import os
import socket

import pytest

from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.model.podspec import Placement
from pluginwatcher.sandbox.manifest_pod.programs import assign_programs
from tests.images import directory, file, oci, program, tar
from tests.manifests import DEVICE, edited, parsed
from tests.sandbox.pods import eventually

PASSWD = "root:x:0:0::/root:/bin/sh\napp:x:1000:2000::/home/app:/bin/sh\n"
TRY_TO_WRITE = 'for d in {}; do (: > $d/new) 2>&- && echo "$d"; done; echo end'
VOLUMES = """\
        - {name: scratch, emptyDir: {}}
        - {name: data, hostPath: {path: /data, type: DirectoryOrCreate}}
        - {name: secret, secret: {secretName: s, defaultMode: 0400}}
---
{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {key: "value\\n"}}
"""
MOUNTS = "".join(
    f"\n            - {{name: {n}, mountPath: /{n}}}" for n in ("scratch", "data", "secret")
)


def owned(entry, uid, gid=0):
    entry[0].uid, entry[0].gid = uid, gid
    return entry


@pytest.fixture
def run(node, saved):
    """Runs a script in an image with a shell, and returns its output or why it did not start."""

    async def run(script, *entries, pod="{}", own="{}", user=""):
        layer = tar(*program("/bin/sh", "bin/sh"), *program("/usr/bin/id", "bin/id"), *entries)
        text = edited(
            DEVICE + VOLUMES,
            "      containers:",
            f"      securityContext: {pod}\n      containers:",
            "          volumeMounts:",
            f"          securityContext: {own}\n          volumeMounts:{MOUNTS}",
        )
        manifests = parsed(text)
        spec = pod_spec(manifests.choose(), manifests, Placement())
        image = saved(
            oci(
                layer,
                User=user,
                Entrypoint=script if isinstance(script, list) else ["sh", "-c", script],
            )
        )
        running = await node.start(assign_programs(spec, images={"main": image}).pod)
        await eventually(running, lambda: running.exits or running.events)
        await running.close()
        return list(running.exits[0].output) if running.exits else running.events[0].message

    return run


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "0 0 /root"),
        ({"user": "app"}, "1000 2000 /home/app"),
        ({"user": "app", "pod": "{runAsUser: 7}"}, "7 0 /"),
        ({"pod": "{runAsUser: 7, runAsGroup: 8}", "own": "{runAsUser: 1000}"}, "1000 8 /home/app"),
        ({"pod": "{runAsUser: 2000000000}"}, "2000000000 0 /"),
    ],
)
async def test_its_user_comes_from_the_container_the_pod_and_the_image(run, settings, said):
    script = "echo $(id -u) $(id -g) $HOME"
    assert await run(script, file("etc/passwd", PASSWD), **settings) == [said]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"pod": "{runAsNonRoot: true}"}, "its image will run as root"),
        ({"user": "nobody"}, 'USER "nobody", but no such user in /etc/passwd'),
    ],
)
async def test_a_container_with_no_allowed_user_is_not_created(run, settings, said):
    assert said in await run("true", **settings)


async def test_another_user_writes_only_where_a_node_would_let_it(run):
    entries = owned(directory("mine"), 1000), directory("tmp", 0o1777), directory("group", 0o775)
    script = TRY_TO_WRITE.format(
        "/ /bin /mine /tmp /group /scratch /data /var/lib/kubelet/device-plugins"
    )
    lines = await run(
        script, *entries, pod="{runAsUser: 1000, fsGroup: 9}", own="{privileged: true}"
    )
    assert lines == ["/mine", "/tmp", "/group", "/scratch", "end"]


async def test_a_directory_that_root_has_opened_can_be_written_in(run, node):
    node.path("/data/open").mkdir(parents=True)
    node.path("/data/open").chmod(0o777)
    script = TRY_TO_WRITE.format("/data /data/open")
    assert await run(script, pod="{runAsUser: 1000}") == ["/data/open", "end"]


@pytest.mark.parametrize(
    ("pod", "said"),
    [
        ("{}", ["value", "private"]),
        ("{runAsUser: 1000}", []),
        ("{runAsUser: 1000, fsGroup: 9}", ["value"]),
    ],
)
async def test_a_private_file_is_read_only_by_its_owner_or_group(run, pod, said):
    script = "for f in /secret/key /private; do (read x < $f && echo $x) 2>&-; done"
    assert await run(script, file("private", "private\n", 0o600), pod=pod) == said


@pytest.mark.parametrize(
    ("own", "starts"), [("{}", True), ("{capabilities: {drop: [ALL]}}", False)]
)
async def test_root_needs_a_capability_to_run_another_users_program(run, own, starts):
    theirs = owned(file("theirs", "#!/bin/sh\necho started", 0o700), 1000)
    result = await run(["/theirs"], theirs, own=own)
    assert result == ["started"] if starts else "Permission denied" in result


@pytest.mark.parametrize(
    ("own", "effective", "bounding", "no_new_privileges"),
    [
        ("{}", 0xA80425FB, 0xA80425FB, 0),
        ("{capabilities: {drop: [all], add: [net_admin, CAP_CHOWN]}}", 0x1000, 0x1000, 0),
        ("{runAsUser: 1000, allowPrivilegeEscalation: false}", 0, 0xA80425FB, 1),
    ],
)
async def test_its_capabilities_are_the_manifests(run, own, effective, bounding, no_new_privileges):
    script = "while read k v; do case $k in CapEff:|CapBnd:|NoNewPrivs:) echo $v; esac; done"
    lines = await run(f"{script} < /proc/self/status", own=own)
    assert [int(each, 16) for each in lines] == [effective, bounding, no_new_privileges]


async def test_any_user_can_leave_a_termination_message(run):
    assert await run("echo bye > /dev/termination-log && echo left", user="1000") == ["left"]


async def test_only_root_can_dial_the_kubelet(run, node, stack):
    stack.enter_context(
        socket.create_server(str(node.layout.kubelet_socket), family=socket.AF_UNIX)
    )
    node.layout.kubelet_socket.chmod(0o755)
    script = "test -S $K -a -w $K && echo open || echo closed"
    script = f"K=/var/lib/kubelet/device-plugins/kubelet.sock; {script}"
    assert await run(script) == ["open"]
    assert await run(script, pod="{runAsUser: 1000}") == ["closed"]


async def test_owners_never_reach_the_cache(run, cache):
    await run("true", owned(file("setuid", "", 0o4755), 1000, 1000))
    [unpacked] = cache.glob("*/root/setuid")
    assert (unpacked.stat().st_uid, unpacked.stat().st_mode & 0o7777) == (os.geteuid(), 0o755)


async def test_a_write_reaches_no_image_that_shares_the_layer(run):
    script, data = "read -r old < /note; echo $old; echo changed > /note", file("note", "first\n")
    assert await run(script, data) == ["first"]
    assert await run(script, data, user="0") == ["first"]
