"""Whole runs of a pod that has its account's rights, on a server with its release's versions."""

import shlex
import sys

import pytest

from pluginwatcher.testing import SyncKubelet, WaitTimeout
from tests.checking import NOT_FOR_SPEED, raises
from tests.manifests import DRA, edited
from tests.rbac import account, binding, documents, named, role, rule, subject
from tests.support import FAKEPLUGIN, cli_json, until

pytestmark = pytest.mark.slow

GROUP = "resource.k8s.io"
SLICES, CLAIMS = (
    rule("get create update", "resourceslices", GROUP),
    rule("get", "resourceclaims", GROUP),
)
CDI = ["volumeMounts:", "volumeMounts:\n            - {name: cdi, mountPath: /run/cdi}"]
CDI += ["      volumes:", "      volumes:\n        - {name: cdi, hostPath: {path: /run/cdi}}"]
POD = edited(DRA, "tolerations:", "serviceAccountName: node\n      tolerations:", *CDI)
FAKE = [*FAKEPLUGIN, "dra", "--root-dir={root}"]
PUBLISHING = [*FAKE, "--kubeconfig=in-cluster", "--cdi-root={cdi}", "--node-name={node_name}"]
ASK = """
import os, signal, subprocess, sys
from fakeplugin.kubeapi import Client
how, paths, *plugin = sys.argv[1:]
def ask(*_):
    for path in paths.split():
        try:
            Client("in-cluster").send("GET", path)
        except OSError as error:
            if how == "needs":
                sys.exit(str(error))
if how == "at the end":
    child = subprocess.Popen(plugin)
    signal.signal(signal.SIGTERM, lambda *_: (ask(), child.terminate()))
    sys.exit(child.wait())
ask()
os.execvp(plugin[0], plugin)
"""
NODE = "/api/v1/nodes/node-1"
BETA_SLICES = f"/apis/{GROUP}/v1beta1/resourceslices"
FIRST = "--only=registration,api-requests"


def with_rules(*rules):
    return POD + documents(account(), role(*rules), binding())


def asking(how, paths, plugin=FAKE):
    return [sys.executable, "-c", ASK, how, paths, *plugin]


def checked(manifest, program, *options):
    words = [
        "-f",
        "-",
        f"--exec=main={shlex.join(program)}",
        "--settle=0.3",
        "--kubelet-version=1.34",
    ]
    code, report = cli_json("check", *words, NOT_FOR_SPEED, *options, input=manifest)
    found = [each for each in report["findings"] if each["severity"] != "info"]
    return code, found, report


def failed_stages(report):
    return [each["id"] for each in report["stages"] if each["status"] == "failed"]


def rights_in(report):
    return [each["reason"] for each in report["not_judged"] if each["field"] == "rights"]


def test_enough_rights():
    only = "--only=dra-prepare,api-requests"
    code, found, report = checked(with_rules(SLICES, CLAIMS), PUBLISHING, "--allocate", only)
    assert (code, found, rights_in(report)) == (0, [], [])


@raises("api-request-denied")
@pytest.mark.parametrize(
    ("rules", "program", "options", "words", "stage"),
    [
        ([], asking("needs", NODE), [FIRST], "get nodes. That caused command-exited", "start"),
        (
            [SLICES],
            PUBLISHING,
            ["--allocate", "--only=dra-prepare,api-requests"],
            f"get resourceclaims of {GROUP} in the namespace default. That caused dra-prepare",
            "serve",
        ),
        (
            [rule("get", "resourceslices", GROUP)],
            PUBLISHING,
            ["--allocate", "--only=dra-slices,api-requests"],
            f"create resourceslices of {GROUP}. That caused dra-slices-missing",
            "serve",
        ),
        (
            [],
            asking("tries", "/api/v1/pods?limit=500&resourceVersion=0"),
            [FIRST],
            "list pods. So its informer never syncs",
            "serve",
        ),
    ],
    ids=["exit", "claim", "slices", "informer"],
)
def test_a_denial_that_stops_it_is_the_one_finding(rules, program, options, words, stage):
    code, [found], report = checked(with_rules(*rules), program, *options)
    assert (code, found["rule"], found["severity"]) == (1, "api-request-denied", "error")
    assert found["message"].startswith(f"the account ns/node may not {words}")
    assert "to the ClusterRole r (" in found["fix"] and failed_stages(report) == [stage]


def test_one_mistake_behind_several_denials_is_one_finding():
    granted = role(rule("get list", "nodes pods"))
    manifest = POD + documents(account(), granted, binding(subject(namespace="other")))
    program = asking("tries", f"{NODE} /api/v1/pods?limit=500&resourceVersion=0")
    code, [found], _ = checked(manifest, program, FIRST)
    assert (code, "write namespace: ns there" in found["fix"]) == (1, True)


@pytest.mark.parametrize("how", ["tries", "at the end"])
def test_a_denial_that_it_survives_is_one_warning(how):
    code, [found], _ = checked(with_rules(), asking(how, NODE), "--only=api-requests,sigterm")
    assert (code, found["rule"], found["severity"]) == (0, "api-request-denied", "warning")


def test_an_informer_that_it_serves_a_pod_without_is_a_warning():
    program = asking("tries", "/api/v1/pods?limit=500&resourceVersion=0", PUBLISHING)
    only = "--only=dra-prepare,dra-cdi,api-requests"
    code, [found], _ = checked(with_rules(SLICES, CLAIMS), program, "--allocate", only)
    assert (code, found["rule"], found["severity"]) == (0, "api-request-denied", "warning")


def test_an_unknown_role_of_one_namespace_leaves_the_other_rights_judged():
    manifest = with_rules() + documents(binding(to="Role/theirs", namespace="other", name="c"))
    program = asking("needs", f"/api/v1/namespaces/other/configmaps {NODE}")
    code, [found], report = checked(manifest, program, FIRST)
    assert (code, "may not get nodes" in found["message"], len(rights_in(report))) == (1, True, 1)


def test_a_guessed_namespace_is_noted():
    _, _, report = checked(with_rules(), FAKE, FIRST)
    assert any(note.startswith("The pod is in ns, ") for note in report["notes"])


def test_the_scope_of_a_custom_resource_without_its_definition_is_our_lack():
    manifest = POD + documents(named("Board", "b", api_version="example.com/v1"))
    program = asking("tries", "/apis/example.com/v1/namespaces/default/boards/b", ["false"])
    code, _, report = checked(manifest, program, FIRST)
    assert (code, "if boards.example.com have a namespace" in report["error"]) == (2, True)


@pytest.mark.parametrize(("path", "count"), [(NODE, 1), ("/version", 0)])
def test_unjudged_rights_are_named_only_if_one_was_needed(path, count):
    code, found, report = checked(POD, asking("needs", path), FIRST)
    assert (code, found, len(rights_in(report))) == (0, [], count)


@raises("api-version-off")
def test_a_driver_that_speaks_only_a_beta():
    code, [found], _ = checked(POD, asking("tries", BETA_SLICES), FIRST)
    assert (code, found["rule"]) == (1, "api-version-off")
    assert (
        f"{GROUP}/v1," in found["fix"] and f"--runtime-config={GROUP}/v1beta1=true" in found["fix"]
    )


@pytest.mark.parametrize(
    ("paths", "options"),
    [
        (f"{BETA_SLICES} /apis/{GROUP}/v1/resourceslices", []),
        (BETA_SLICES, [f"--runtime-config={GROUP}/v1beta1=true"]),
    ],
    ids=["falls back", "turned on"],
)
def test_a_beta_that_is_no_fault(paths, options):
    assert checked(POD, asking("tries", paths), FIRST, *options)[:2] == (0, [])


def test_a_failed_wait_of_the_fixtures_names_the_denial():
    with SyncKubelet() as kubelet:
        pod = kubelet.apply(with_rules(), exec={"main": asking("needs", NODE)})
        until(lambda: "403" in pod.output)
        with pytest.raises(WaitTimeout, match=r"ns/node may not get nodes\. Add the rule"):
            kubelet.wait_registered("nobody", timeout=0)
