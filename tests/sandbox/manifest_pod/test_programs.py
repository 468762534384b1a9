import json
import os
import sys

import pytest

from pluginwatcher import SetupError
from pluginwatcher.sandbox.manifest_pod.programs import assign_programs
from tests.images import file, oci, tar
from tests.sandbox.csi_pods import LIVENESS, REGISTRAR, container, csi_pod, mounts

DRIVER = container("driver", args=["--endpoint=unix:///csi/csi.sock"])
HTTP_PROBE = {"httpGet": {"path": "/healthz", "port": 9808}}


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """A program of the user's, in their working directory."""
    monkeypatch.chdir(tmp_path)
    program = tmp_path / "mine"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    return str(program)


def driver_of(fields, program="./mine", **options):
    pod = csi_pod(container("driver", **fields), REGISTRAR)
    programs = assign_programs(pod, exec={"driver": program} if program else {}, **options)
    return programs.pod.containers[0], programs.notes


def line(container_):
    return [*container_.command, *container_.args]


def run(*command):
    return {"exec": {"command": list(command)}}


@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({}, []),
        ({"command": ["/driver", "-a"], "args": ["-b"]}, ["-a", "-b"]),
        ({"args": ["node", "-b"]}, ["node", "-b"]),
        ({"args": ["driver"]}, ["driver"]),
        ({"args": ["/etc/driver/config"]}, ["/etc/driver/config"]),
        ({"args": ["/config.yaml"]}, ["/config.yaml"]),
        ({"args": ["/csi"]}, ["/csi"]),
        ({"args": ["--log=/var/mine"]}, ["--log=/var/mine"]),
        ({"args": ["/driver", "-b"]}, ["-b"]),
        ({"args": ["/usr/local/bin/driver", "-b"]}, ["-b"]),
        ({"args": ["mine", "-b"]}, ["-b"]),
    ],
    ids=json.dumps,
)
def test_exec_replaces_the_program_and_keeps_its_arguments(mine, fields, kept):
    driver, notes = driver_of(fields)
    assert line(driver) == [mine, *kept]
    is_guess = "command" not in fields and kept != fields.get("args", [])
    assert any("taken for its program" in note for note in notes) == is_guess


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({}, "its image's CMD"),
        ({"args": ["--config=conf/a.yaml"]}, "names conf/a.yaml, which on a node is under"),
        ({"args": ["--dir", "./data"]}, "names ./data"),
        ({"command": ["bin/driver"]}, "names bin/driver"),
        ({"args": ["--config=a.yaml"], "workingDir": "/csi"}, None),
        ({"command": ["driver"], "args": ["--config=/a.yaml", "--resource=a.io/b"]}, None),
    ],
)
def test_a_note_says_what_exec_loses_with_the_image(mine, fields, hint):
    _, notes = driver_of(fields)
    assert [hint in note and "--image driver=" in note for note in notes] == [True] * bool(hint)


@pytest.mark.parametrize(
    "script",
    [
        "@ --v=2",
        "rm -f /csi/csi.sock && exec @ --endpoint=$E",
        "set -e\n# it's /elsewhere\nif [ -e /a ]; then rm /a; fi\nA='x; y' @ \\\n  --v=2 2>&1",
        'echo "a; /driver" > /dev/null; @ & wait',
        "/prepare; exec @",
    ],
)
@pytest.mark.parametrize("shell", [["/bin/sh", "-c"], ["bash", "-eo", "pipefail", "-c", "--"]])
def test_in_a_shell_wrapper_exec_replaces_the_program_that_it_starts(mine, shell, script):
    driver, notes = driver_of({"command": shell, "args": [script.replace("@", "/driver"), "$0"]})
    assert line(driver) == [*shell, script.replace("@", mine), "$0"]
    assert notes == ("In the script of driver, --exec replaces driver.",)


def test_a_script_with_no_plain_main_program_is_not_guessed_at(mine):
    fields = {"command": ["sh", "-c", "/prepare && /driver"]}
    with pytest.raises(SetupError, match=r'starts \["/prepare", "/driver"\]'):
        driver_of(fields)
    os.rename(mine, "driver")
    assert line(driver_of(fields, "./driver")[0])[2] == f"/prepare && {os.path.abspath('driver')}"
    assert line(driver_of(fields, "/bin/sh")[0]) == ["/bin/sh", "-c", "/prepare && /driver"]


def test_the_program_is_found_as_the_users_shell_would_find_it(mine, tmp_path, monkeypatch):
    for name in ("node", "a b.py", "conf"):
        (tmp_path / name).touch()
    with pytest.raises(SetupError, match=r"not on PATH; write \./mine"):
        driver_of({}, "mine")
    monkeypatch.setenv("PATH", str(tmp_path))
    found = line(driver_of({}, "mine 'a b.py' node --config=./conf")[0])
    assert found == [mine, f"{tmp_path}/a b.py", "node", f"--config={tmp_path}/conf"]
    script = tmp_path / "a b.py"
    script.write_text("#!/usr/bin/env mine\n")
    script.chmod(0o755)
    assert line(driver_of({}, script)[0]) == [mine, str(script)]
    assert line(driver_of({}, [tmp_path / "mine", "a b"])[0]) == [mine, "a b"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("./none", "no such file"),
        ("/etc/passwd", "not an executable"),
        ("'", "quotation"),
        (" ", "no program"),
    ],
)
def test_a_program_that_cannot_run_is_refused(program, message):
    with pytest.raises(SetupError, match=message):
        driver_of({}, program)


@pytest.mark.parametrize(
    ("fields", "hook", "expected"),
    [
        ({"command": ["driver"]}, ["/bin/driver", "stop"], ["@", "stop"]),
        ({"image": "example.com/ebs:v1"}, ["/bin/ebs", "stop"], ["@", "stop"]),
        ({}, ["/app/mine"], ["@"]),
        ({}, ["sh", "-c", "rm /a; /driver stop"], ["sh", "-c", "rm /a; @ stop"]),
        ({}, ["rm", "/driver"], ["rm", "/driver"]),
        ({}, ["/csi/script"], ["/csi/script"]),
        ({}, ["bin/another"], None),
        ({}, ["sh", "-c", "true && another"], None),
    ],
)
def test_hooks_and_probes_follow_the_program_or_are_left_out(mine, fields, hook, expected):
    actions = {"lifecycle": {"preStop": run(*hook)}, "livenessProbe": run(*hook)}
    driver, notes = driver_of(fields | actions)
    if expected is None:
        assert (driver.pre_stop, driver.liveness_probe) == (None, None)
        assert [note.split(":")[0] for note in notes[-2:]] == [
            "The preStop hook of driver is left out",
            "The liveness probe of driver is left out",
        ]
    else:
        assert driver.pre_stop == driver.liveness_probe.action
        assert list(driver.pre_stop.command) == [word.replace("@", mine) for word in expected]


@pytest.mark.parametrize(
    ("entrypoint", "fields", "expected", "with_exec"),
    [
        (["/init", "/e"], {}, ["/init", "/e", "cmd", "-c"], ["cmd", "-c"]),
        (["/init", "/e"], {"args": ["/a"]}, ["/init", "/e", "/a"], ["/a"]),
        (["/init", "/e"], {"command": ["c", "-d"]}, ["c", "-d"], ["-d"]),
        (None, {}, ["cmd", "-c"], ["-c"]),
        (None, {"args": ["a", "-b"]}, ["a", "-b"], ["-b"]),
    ],
)
def test_an_image_fills_in_what_the_container_leaves_out(
    saved, mine, entrypoint, fields, expected, with_exec
):
    config = {"Entrypoint": entrypoint, "Cmd": ["cmd", "-c"], "WorkingDir": "/w"}
    images = {"driver": saved(oci(tar(file("bin/its")), Env=["A=image", "B=$(A)"], **config))}
    fields = fields | {"env": [{"name": "A", "value": "pod"}]}
    driver, _ = driver_of(fields, None, images=images)
    assert (line(driver), driver.working_dir) == (expected, "/w")
    assert driver.env == {"A": "pod", "B": "$(A)"}
    for program, word, brought in [("its", "its", ()), ("./mine", mine, (mine,))]:
        replaced, _ = driver_of(fields, program, images=images)
        assert (line(replaced), replaced.host_files) == ([word, *with_exec], brought)
        assert os.listdir(replaced.image_root) == ["bin"]


def test_this_machines_files_do_not_cover_the_images_own(saved, mine):
    images = {"driver": saved(oci(tar(file("etc/passwd"))))}
    driver, _ = driver_of({}, "./mine /etc/passwd /etc/group", images=images)
    assert driver.host_files == (mine, "/etc/group")


def test_an_image_with_no_command_is_refused(saved):
    driver, _ = driver_of({}, None, images={"driver": saved(oci())})
    assert driver.refusal == "it has no command, and neither has its image"


def test_stock_sidecars_are_played_and_others_left_out(mine):
    provisioner = container("other", args=["--csi-address=/csi/csi.sock"])
    client = container("liveness-metrics", args=DRIVER["args"])
    pod = csi_pod(provisioner, client, DRIVER, REGISTRAR, LIVENESS)
    programs = assign_programs(pod, exec={"driver": mine})
    assert programs.left_out == ("other", "liveness-metrics")
    assert {name: each.sidecar.version for name, each in programs.stand_ins.items()} == {
        "registrar": (2, 17, 0),
        "liveness": (2, 19, 0),
    }
    assert [each.is_stand_in for each in programs.pod.containers] == [False, True, True]
    assert not assign_programs(
        pod, exec=dict.fromkeys(["driver", "registrar", "liveness"], mine)
    ).stand_ins


@pytest.mark.parametrize(
    ("image", "has_shell"),
    [(REGISTRAR["image"], False), ("quay.io/openshift/origin-csi-node-driver-registrar:4.9", True)],
)
def test_a_stand_ins_hook_gets_a_shell_only_if_its_image_has_one(mine, image, has_shell):
    hooks = {"lifecycle": {"preStop": run("/bin/sh", "-c", "true")}}
    probe = {"livenessProbe": run("/csi-node-driver-registrar", "--mode=x")}
    pod = csi_pod(DRIVER, REGISTRAR | hooks | probe | {"image": image})
    registrar = assign_programs(pod, exec={"driver": mine}).pod.containers[1]
    assert registrar.liveness_probe.action.command == (*registrar.command, "--mode=x")
    assert registrar.pre_stop.command[0] == (sys.executable if has_shell else "/bin/sh")


PROXY = container(
    "proxy",
    env=[
        {"name": "LISTEN", "value": "unix:///data/csi.sock"},
        {"name": "DIAL", "value": "/data/inner.sock"},
    ],
    volumeMounts=mounts(socket="/data/"),
)
INNER = container("driver", args=["--socket", "/csi/inner.sock"])
READER = container("driver", args=["--config=/c/file"], volumeMounts=mounts(scratch="/c"))
WRITER = container("setup", volumeMounts=mounts(scratch="/out"))
BARE = container("bare", volumeMounts=[])
DEVICES = container("plugin", volumeMounts=mounts(devices="/var/lib/kubelet/device-plugins"))
OWN_REGISTRAR = container("own", command=["sh", "-c", "/r --x=1 " + " ".join(REGISTRAR["args"])])


@pytest.mark.parametrize(
    ("containers", "init", "needed"),
    [
        ([container("sleeper"), DRIVER, REGISTRAR], [], ["driver"]),
        ([BARE, container("driver"), REGISTRAR], [], ["driver"]),
        ([container("csi-provisioner"), BARE, REGISTRAR], [], ["bare"]),
        ([INNER, PROXY, container("sleeper"), REGISTRAR], [], ["proxy", "driver"]),
        ([DRIVER, OWN_REGISTRAR], [], ["own", "driver"]),
        ([REGISTRAR, LIVENESS], [DRIVER | {"restartPolicy": "Always"}], ["driver"]),
        ([container("sleeper"), DEVICES], [], ["plugin"]),
        ([READER, REGISTRAR], [WRITER], ["driver", "setup"]),
        ([READER | {"args": []}, REGISTRAR], [WRITER], ["driver"]),
        ([READER, WRITER | {"name": "reloader"}, REGISTRAR], [WRITER], ["driver"]),
    ],
)
def test_a_needed_container_with_no_program_gives_the_line_to_add(mine, containers, init, needed):
    pod = csi_pod(*containers, initContainers=init)
    everything = dict.fromkeys(needed, "/bin/sh")
    assign_programs(pod, exec=everything)
    for name in needed:
        others = {other: "/bin/sh" for other in needed if other != name}
        if name == "driver" and "setup" in needed:
            others = {}
        with pytest.raises(SetupError, match=f"Add --exec {name}=PROGRAM or --image {name}=ARCH"):
            assign_programs(pod, exec=others)


def test_without_has_the_last_word_but_must_leave_a_program(mine):
    pod = csi_pod(INNER, PROXY, REGISTRAR)
    assert assign_programs(pod, exec={"driver": mine}, without=["proxy"]).left_out == ("proxy",)
    with pytest.raises(SetupError, match="no container that could be the plugin has a program"):
        assign_programs(pod, without=["proxy", "driver"])
    with pytest.raises(SetupError, match="has a program, and is in --without"):
        assign_programs(pod, exec={"driver": mine}, without="driver")


@pytest.mark.parametrize("option", ["exec", "images", "without"])
def test_an_unknown_container_lists_the_names(option):
    with pytest.raises(SetupError, match='"drive", but the pod has only driver, registrar'):
        assign_programs(csi_pod(DRIVER, REGISTRAR), **{option: {"drive": "x"}})


@pytest.mark.parametrize(
    ("sidecar", "without", "is_kept"),
    [
        (LIVENESS, [], True),
        (LIVENESS, ["liveness"], False),
        (LIVENESS | {"args": ["--health-port=9000"]}, ["liveness"], True),
        (container("health", args=["--listen=:9808"]), [], False),
        (container("health", ports=[{"containerPort": 9808}]), [], False),
        (container("health"), [], True),
    ],
)
def test_a_probe_goes_with_the_container_that_would_answer_it(mine, sidecar, without, is_kept):
    pod = csi_pod(DRIVER | {"livenessProbe": HTTP_PROBE}, REGISTRAR, sidecar)
    programs = assign_programs(pod, exec={"driver": mine}, without=without)
    assert bool(programs.pod.containers[0].liveness_probe) == is_kept
    assert bool(programs.notes) != is_kept
