"""`lint`, `check` and both doctors give the containers of one pod the same roles."""

import json
import sys
import time
from dataclasses import replace

import pytest
import yaml

from pluginwatcher import SetupError
from pluginwatcher.check import subjects
from pluginwatcher.doctor.rules.node.plugin_pods import unfollowed_pods
from pluginwatcher.doctor.rules.pods import summarise_pods
from pluginwatcher.lint import lint
from pluginwatcher.manifest.command_lines import advertised_by
from pluginwatcher.model.podspec import Placement
from pluginwatcher.model.release import DEFAULT
from pluginwatcher.sandbox.manifest_pod.template import PodTemplate
from tests.doctor.planted import Planted
from tests.manifests import parsed
from tests.support import CHECKOUT, cli_json, rules_in

WALKTHROUGH = CHECKOUT / "examples/walkthrough"
RIGHT_PATH = "/var/lib/kubelet/plugins/disk/csi.sock"
ADDRESS, PATH = "--csi-address=/csi/csi.sock", "--kubelet-registration-path=@"
FLAGS = f"{ADDRESS} {PATH}"
VARIABLES = [{"name": "A", "value": "/csi/csi.sock"}, {"name": "P", "value": "@"}]


def shell(script, *parameters, **fields):
    return {"command": ["/bin/sh", "-c"], "args": [script, *parameters], **fields}


def daemonset(fields, advertised="/csi/csi.sock"):
    """The walk-through's, with these fields in its second container. @ is the advertised path."""
    source = next(yaml.safe_load_all((WALKTHROUGH / "node.yaml").read_text()))
    source["metadata"]["namespace"] = "default"
    spec = source["spec"]["template"]["spec"]
    driver, registrar = spec["containers"]
    driver["env"][0]["name"] = "NODE_NAME"
    reg = {"name": "reg", "image": "mirror.example/a:9", "volumeMounts": registrar["volumeMounts"]}
    reg |= fields
    if "restartPolicy" in reg:
        spec |= {"containers": [driver], "initContainers": [reg]}
    else:
        spec["containers"] = [driver, reg]
    return json.loads(
        json.dumps(source).replace("=@", f"={advertised}").replace('"@"', f'"{advertised}"')
    )


REGISTRARS = {
    "the upstream image": {"image": "a/csi-node-driver-registrar:v2.17.0", "args": [ADDRESS, PATH]},
    "a mirror": {"args": [ADDRESS, PATH]},
    "a digest": {"image": f"mirror.example/a@sha256:{'0' * 64}", "args": [ADDRESS, PATH]},
    "a tag of its own": {
        "image": "mirror.example/a:v1.0.0",
        "args": [ADDRESS, PATH, "--timeout=5s"],
    },
    "one dash": {"args": [ADDRESS[1:], PATH[1:]]},
    "separate values": {"args": FLAGS.replace("=", " ").split()},
    "variables": {"args": ["--csi-address=$(A)", PATH.replace("@", "$(P)")], "env": VARIABLES},
    "in command": {"command": ["/reg", ADDRESS, PATH]},
    "the program in args": {"args": ["/bin/reg", ADDRESS, PATH]},
    "behind env": {"command": ["/usr/bin/env", "X=1", "/reg"], "args": [ADDRESS, PATH]},
    "behind tini": {"command": ["/tini", "--", "/csi-node-driver-registrar", ADDRESS, PATH]},
    "a script": shell(f"/reg {FLAGS}"),
    "a longer script": shell(f"set -e; rm -f /tmp/a\nexec /reg {ADDRESS} \\\n {PATH} 2>&1"),
    "a script's variables": shell(
        'exec /reg --csi-address "$A" --kubelet-registration-path=${P}', env=VARIABLES
    ),
    "a script's parameters": shell('exec "$0" "$@"', "/reg", ADDRESS, PATH),
    "a script with another program": shell(f"/prepare && exec /reg {FLAGS}"),
    "a native sidecar": {"restartPolicy": "Always", "args": [ADDRESS, PATH]},
}
NOT_REGISTRARS = {
    "a driver with that flag": {"args": ["--endpoint=unix:///csi/b.sock", PATH]},
    "a driver with both flags": {"args": [ADDRESS, PATH, "--nodeid=a"]},
    "livenessprobe": {"image": "a/livenessprobe:v2.19.0", "args": [ADDRESS]},
    "a mirror of livenessprobe": {"args": [ADDRESS, "--health-port=9808"]},
    "a mirror of the provisioner": {"args": [ADDRESS, "--node-deployment"]},
    "a longer flag": {"args": [ADDRESS, "--kubelet-registration-path-prefix=@"]},
    "another root": {"command": ["chroot", "/host", "/reg", ADDRESS, PATH]},
    "a script that chooses": shell(f"if a; then /reg {FLAGS}; else /reg {PATH}; fi"),
    "no flags at all": {},
}


def cited(findings):
    """The rules that turn on who the registrar is."""
    return {each.rule for each in findings} - {"socket-not-recreated", "pods-mount"}


def views(source):
    """The rules that each command cites, and the containers that it takes for registrars."""
    manifests = parsed(json.dumps(source))
    pods = PodTemplate(
        manifests=manifests,
        workload=manifests.choose(),
        placement=Placement(),
        exec={"driver": "true"},
    )
    planted = Planted()
    planted.daemonset(json.dumps(source))
    planted.pod(json.dumps(source), "node-1")
    [pod] = summarise_pods(planted.evidence().cluster)
    assert pod.plugin.type == "CSI"
    return (
        pods,
        cited(lint(manifests)),
        cited(planted.lint_findings()),
        cited(unfollowed_pods([pod], [])),
        [each.container.name for each in pod.roles.registrars],
        pod.plugin,
    )


@pytest.mark.parametrize("name", REGISTRARS)
@pytest.mark.parametrize(
    ("advertised", "rules"), [("/csi/csi.sock", {"endpoint-missing"}), (RIGHT_PATH, set())]
)
def test_every_command_knows_the_registrar(name, advertised, rules):
    source = daemonset(REGISTRARS[name], advertised)
    pods, of_lint, of_cluster, of_node, registrars, plugin = views(source)
    assert (of_lint, of_cluster, of_node) == (rules, rules, set())
    assert (registrars, plugin.container, plugin.is_type_sure) == (["reg"], "reg", True)
    assert plugin.names == ((() if rules else ("disk",)),)
    subject = subjects.manifest(pods, None, [DEFAULT], runs=True)
    assert subject.plays_stock_registrar
    assert subject.manifest.dialled_sockets == (RIGHT_PATH,)
    assert pods.programs().stand_ins["reg"].flags.text("kubelet-registration-path") == advertised


@pytest.mark.parametrize("name", NOT_REGISTRARS)
def test_every_command_names_a_pod_whose_registrar_is_unknown(name):
    pods, of_lint, of_cluster, of_node, registrars, _ = views(daemonset(NOT_REGISTRARS[name]))
    assert of_lint == of_cluster == of_node == {"pod-not-followed"}
    assert registrars == []
    subject = subjects.manifest(replace(pods, without=["reg"]), None, [DEFAULT], runs=True)
    assert not subject.has_stock_registrar
    assert cited(subject.manifest.findings) == {"pod-not-followed"}


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"args": [ADDRESS, PATH, "--vendor=x"]}, "endpoint-missing"),
        ({"command": ["/bundle", "register", ADDRESS, PATH]}, "endpoint-missing"),
        (shell(f"/reg {FLAGS} --v=$LEVEL"), "endpoint-missing"),
        (shell(f"/other --nodeid=a & /reg {FLAGS}"), "endpoint-missing"),
        ({"args": [ADDRESS, PATH, "--http-endpont=:1"]}, "pod-not-followed"),
        (shell(f"/reg {ADDRESS} --kubelet-registration-path=`cat /a`"), "pod-not-followed"),
        (
            shell(f"P=/a; /reg {ADDRESS} -kubelet-registration-path $P", env=VARIABLES),
            "pod-not-followed",
        ),
    ],
)
def test_a_registrar_that_no_stand_in_can_play_needs_its_own_program(fields, rule):
    pods, of_lint, of_cluster, _, registrars, _ = views(daemonset(fields))
    assert (of_lint, of_cluster, registrars) == ({rule}, {rule}, ["reg"])
    with pytest.raises(SetupError, match='"reg" registers the driver'):
        pods.programs()


@pytest.mark.parametrize("script", ["a;" * 4900, "$(" * 4900, '"' * 9000], ids=lambda s: s[:2])
def test_a_script_of_many_commands_is_read_in_good_time(script):
    started = time.process_time()
    [found] = lint(parsed(json.dumps(daemonset(shell(script)))))
    assert found.rule == "pod-not-followed" and time.process_time() - started < 5


def test_a_driver_that_is_alone_with_the_registrars_flags_is_no_registrar():
    source = daemonset({"name": "driver", "args": [ADDRESS, PATH]})
    del source["spec"]["template"]["spec"]["containers"][0]
    pods, of_lint, _, _, registrars, _ = views(source)
    assert (of_lint, registrars, pods.programs().stand_ins) == ({"pod-not-followed"}, [], {})


@pytest.mark.parametrize(
    ("sidecar", "is_registrar", "is_stock"),
    [
        ("./csi-node-driver-registrar", True, True),
        (f"./reg {FLAGS}", True, True),
        (f"env A=b ./reg {FLAGS.replace('=', ' ')}", True, True),
        (f"sh -c 'sleep 1; exec ./reg {FLAGS}'", True, True),
        (f"./reg {FLAGS} --vendor", True, False),
        ("./mine --dir={registry}", True, False),
        (f"./livenessprobe {ADDRESS}", False, False),
        (f"./provisioner {ADDRESS}", False, False),
    ],
)
def test_a_bare_commands_sidecar(sidecar, is_registrar, is_stock):
    options = {"kubelet_root": None, "node_name": "a", "may_stand_in": True, "gives_api": False}
    subject = subjects.bare_command("./driver", [sidecar], {}, isolation="none", **options)
    assert (bool(subject.why_no_stand_in), subject.has_stock_registrar) == (is_registrar, is_stock)


@pytest.mark.parametrize(
    ("line", "endpoint"),
    [
        (f"/reg {FLAGS}", "@"),
        ("/reg -kubelet-registration-path /a --v=2", "/a"),
        (f"/driver --endpoint=unix:///a {PATH}", None),
        (f"/livenessprobe {ADDRESS}", None),
    ],
)
def test_what_a_process_in_the_registry_advertises(line, endpoint):
    assert advertised_by(line.split()) == endpoint


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a digest", "a longer script", "a native sidecar"])
@pytest.mark.parametrize(("advertised", "code"), [("/csi/csi.sock", 1), (RIGHT_PATH, 0)])
def test_check_plays_a_registrar_that_it_knows_by_its_flags(name, advertised, code):
    text = json.dumps(daemonset(REGISTRARS[name], advertised))
    driver = f"--exec=driver={sys.executable} {WALKTHROUGH / 'driver.py'}"
    status, report = cli_json("check", "-f-", driver, "--only=registration", input=text)
    assert (status, "endpoint-missing" in rules_in(report)) == (code, bool(code))
