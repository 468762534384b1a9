"""Images, programs of this machine and stand-ins, each in a real container."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from pluginwatcher.host.sockets import knock
from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime import forks
from pluginwatcher.sandbox.manifest_pod.programs import assign_programs
from tests import images
from tests.images import file, symlink, tar
from tests.sandbox.csi_pods import ADVERTISED, LIVENESS, REGISTRAR, container, csi_pod, mounts
from tests.sandbox.pods import eventually, printed
from tests.support import FAKEPLUGIN

pytestmark = pytest.mark.slow

FAKE = shlex.join([*FAKEPLUGIN, "csi", "--root-dir=/", "--route=none"])
DRIVER = container("driver", args=["--endpoint=/csi/csi.sock"])
SOCKET = "/var/lib/kubelet/plugins_registry/fake.csi.example.com-reg.sock"
ENTRYPOINT = """#!/bin/sh
echo "$0 $* in $PWD as $$ with $A $B"
echo /etc/*
read text < /etc/greeting; echo "$text"
echo changed > /etc/greeting
echo from the image > /csi/proof
"""


@pytest.fixture
def shell_image(saved):
    base = tar(
        *images.program(shutil.which("sh"), "usr/bin/shell"),
        symlink("bin", "/usr/bin"),
        symlink("usr/bin/sh", "shell"),
        file("etc/removed"),
    )
    top = tar(
        file("bin/start", ENTRYPOINT, 0o755), file("etc/.wh.removed"), file("etc/greeting", "hi")
    )
    config = {"Entrypoint": ["start"], "Cmd": ["cmd"], "Env": ["A=image", "B=image"]}
    return saved(images.oci(base, top, WorkingDir="/work", **config))


async def first_exit(node, pod, **options):
    running = await node.start(assign_programs(pod, **options).pod)
    await eventually(running, lambda: running.exits)
    await running.kill()
    return running.exits[0]


async def test_an_image_runs_and_its_cache_stays_as_it_was(node, shell_image):
    pod = csi_pod(container("driver", env=[{"name": "B", "value": "pod"}]), REGISTRAR)
    for _ in range(2):
        ended = await first_exit(node, pod, images={"driver": shell_image}, without=["registrar"])
        started, listing, greeting = ended.output
        assert started.endswith("/bin/start cmd in /work as 1 with image pod")
        assert {"/etc/removed", "/etc/passwd"}.isdisjoint(listing.split())
        assert (ended.code, greeting) == (0, "hi")
    assert node.path(ADVERTISED).with_name("proof").read_text() == "from the image\n"


BROKEN_PROGRAMS = {
    "mode 644": ([file("driver", "#!/bin/sh", 0o644)], "is not executable, as its mode is 644"),
    "no interpreter": ([file("driver", "#!/bin/bash -e\n", 0o755)], "('/bin/bash') is not"),
    "interpreter of mode 644": (
        [file("driver", "#!/sh\n", 0o755), file("sh")],
        "its interpreter /sh is not executable",
    ),
    "no loader": (images.program(shutil.which("sh"), "driver")[:1], "/ld-"),
    "missing": ([file("other")], "No such file or directory"),
    "directory": ([images.directory("driver")], "it is a directory"),
    "wrong format": ([file("driver", "MZ", 0o755)], "Exec format error"),
}


@pytest.mark.parametrize("fault", BROKEN_PROGRAMS)
async def test_a_fault_of_the_image_is_an_event_of_the_pod(node, saved, fault):
    entries, cause = BROKEN_PROGRAMS[fault]
    image = saved(images.oci(tar(*entries), Entrypoint=["/driver"]))
    pod = assign_programs(csi_pod(container("driver"), REGISTRAR), images={"driver": image}).pod
    running = await node.start(pod)
    [event] = running.events
    assert (event.reason, event.container, running.is_ready) == ("Failed", "driver", False)
    assert cause in event.message


@pytest.mark.parametrize(
    ("command", "exec_"), [("/other", {"driver": "/driver"}), ("/csi/copied-here", {})]
)
async def test_a_program_that_the_user_or_a_volume_gives_is_no_fault_of_the_image(
    node, saved, command, exec_
):
    image = {"driver": saved(images.oci(tar(images.directory("driver"))))}
    pod = csi_pod(container("driver", command=[command]), REGISTRAR)
    with pytest.raises(SetupError, match="cannot run"):
        await node.start(assign_programs(pod, images=image, exec=exec_).pod)


async def test_a_program_of_this_machine_runs_in_an_image(node, shell_image, tmp_path):
    mine = tmp_path / "mine"
    mine.write_text('#!/bin/sh\nread text < /etc/greeting; echo "$text $A $*"\n')
    mine.chmod(0o755)
    options = {
        "images": {"driver": shell_image},
        "exec": {"driver": mine},
        "without": ["registrar"],
    }
    ended = await first_exit(node, csi_pod(container("driver"), REGISTRAR), **options)
    assert list(ended.output) == ["hi image cmd"]


async def test_an_empty_dir_does_not_hide_the_program_of_a_shell_wrapper(node, tmp_path):
    script = tmp_path / "mine.sh"
    script.write_text('echo "$1 as $$"')
    driver = container(
        "driver",
        command=["sh", "-c", "exec /driver $WORD"],
        env=[{"name": "WORD", "value": "runs"}],
        volumeMounts=mounts(scratch=str(tmp_path)),
    )
    options = {"exec": {"driver": ["sh", script]}, "without": ["registrar"]}
    ended = await first_exit(node, csi_pod(driver, REGISTRAR), **options)
    assert list(ended.output) == ["runs as 1"]


async def test_the_stand_ins_serve_a_pod_and_stop_as_pid_1(node):
    def probe(**action):
        return {"livenessProbe": action | {"timeoutSeconds": 20}}

    mode = ["/csi-node-driver-registrar", *REGISTRAR["args"], "--mode=kubelet-registration-probe"]
    hook = {"lifecycle": {"preStop": {"exec": {"command": ["/bin/sh", "-c", ": > /csi/ran"]}}}}
    # A pod's volumes and variables must not reach the Python that a stand-in runs on.
    apart = {
        "env": [{"name": "PYTHONHOME", "value": "/nowhere"}],
        "volumeMounts": REGISTRAR["volumeMounts"] + mounts(scratch="/tmp"),
    }
    pod = csi_pod(
        DRIVER | probe(httpGet={"path": "/healthz", "port": 9808}),
        REGISTRAR
        | probe(exec={"command": mode})
        | hook
        | apart
        | {"args": [*mode[1:3], "-timeout=20s"]},
        LIVENESS,
    )
    running = await node.start(assign_programs(pod, exec={"driver": FAKE}).pod)
    socket = node.path(SOCKET)
    await eventually(running, lambda: running.is_ready and knock(str(socket)).reach == "listening")
    assert running.exits == []
    assert await running.terminate(20) == {}
    assert not socket.exists()
    assert [event.reason for event in running.events if event.container == "registrar"] == [
        "FailedPreStopHook"
    ]
    assert not node.path(ADVERTISED).with_name("ran").exists()


async def test_the_registrar_says_that_its_mount_is_read_only(node):
    csi, registry = REGISTRAR["volumeMounts"]
    registrar = REGISTRAR | {
        "args": [*REGISTRAR["args"], "--timeout=20s"],
        "volumeMounts": [csi | {"readOnly": True}, registry | {"readOnly": True}],
    }
    ended = await first_exit(node, csi_pod(DRIVER, registrar), exec={"driver": FAKE})
    assert (ended.container, ended.code) == ("registrar", 1)
    assert "Read-only file system" in ended.output[-1]


async def test_a_stand_in_has_no_more_than_any_container(node, monkeypatch):
    monkeypatch.setenv("OF_THE_USER", "secret")
    pod = csi_pod(DRIVER, REGISTRAR, LIVENESS, shareProcessNamespace=True)
    with forks.sharing():
        running = await node.start(assign_programs(pod, exec={"driver": FAKE}).pod)
        try:
            await printed(running, "[liveness] CSI driver name: fake.csi.example.com")
            await eventually(running, node.path(SOCKET).exists)
            driver, *stand_ins = (Path(f"/proc/{pid}") for pid in running.process_ids())
            for process in stand_ins:
                assert privileges(process) == privileges(driver)
                assert b"secret" not in (process / "environ").read_bytes()
                # The reaper has this machine's /proc open.
                assert not any(os.path.exists(fd / "self") for fd in (process / "fd").iterdir())
            assert len(stand_ins) == 2
        finally:
            await running.kill()


def privileges(process):
    lines = (process / "status").read_text().splitlines()
    return [line for line in lines if line.startswith(("Cap", "NoNewPrivs", "Uid"))]
