"""`lint` and `kubectl apply --dry-run=server` judge the same mutants of sound manifests.

MUTANTS_SEEDS lists seeds, with commas, and MUTANTS_COUNT is the number of mutants for each. Past
about 5,000, some sorts of change run out, so add seeds. KUBE_APISERVER names the server's program.
"""

import os
import traceback
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.files import parse_documents, read_documents
from tests.e2e.dry_run import in_version_of, refusals, written
from tests.e2e.mutants.changes import Mutant, Mutator
from tests.e2e.mutants.openapi import OpenAPI

SEEDS = os.environ.get("MUTANTS_SEEDS", "1").split(",")
COUNT = int(os.environ.get("MUTANTS_COUNT", "2000"))
SOUND = sorted(Path(__file__).with_name("sound").glob("*.yaml"))

# A mutant may be no plugin any more, and an input without one is rightly not judged.
OTHER_PLUGIN = """
apiVersion: v1
kind: Pod
metadata: {name: other}
spec:
  containers: [{name: a, image: a, volumeMounts: [{name: a, mountPath: /a}]}]
  volumes: [{name: a, hostPath: {path: /var/lib/kubelet/device-plugins}}]
"""


@dataclass(frozen=True)
class Trial:
    """Each judge's reason to refuse the mutant, if it has one, and `lint`'s exception."""

    mutant: Mutant
    server: str
    lint: str
    crash: str

    @property
    def agrees(self):
        return not self.crash and bool(self.server) == bool(self.lint)

    def __str__(self):
        verdict = "CRASH" if self.crash else "FALSE ALARM" if self.lint else "MISSED"
        reason = self.crash or self.lint or self.server
        return f"{verdict} {str(self.mutant)[:500]}\n    {' '.join(reason.split())[:600]}"


def pod_of(workload):
    """The pod that its controller would make, or None if the object has no template."""
    spec = workload.get("spec") or {}
    template = (spec["jobTemplate"]["spec"] if "jobTemplate" in spec else spec).get("template")
    if not template:
        return None
    names = [each["metadata"]["name"] for each in spec.get("volumeClaimTemplates") or ()]
    claims = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in names]
    volumes = [each for each in template["spec"].get("volumes") or () if each["name"] not in names]
    given = template.get("metadata") or {}
    metadata = {key: given.get(key) for key in ("labels", "annotations", "finalizers")}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | {"name": "made"},
        "spec": template["spec"] | {"volumes": volumes + claims},
    }


def linted(file, beside, release):
    """Why `lint` refuses the file, and the exception that it raises. Either may be empty."""
    try:
        findings = lint(Manifests.of([*read_documents(str(file)), *beside]), None, [release])
    except Exception as error:
        return "", f"{error!r} {traceback.format_tb(error.__traceback__)[-2:]}"
    refusing = (each for each in findings if each.rule in ("pod-invalid", "object-invalid"))
    return "; ".join(each.message for each in refusing), ""


def table(title, trials, key):
    groups = defaultdict(list)
    for each in trials:
        groups[key(each.mutant)].append(each)
    yield f"{title:32} mutants   taken  missed  alarms crashes    agree"
    for name, group in (*sorted(groups.items()), ("all", trials)):
        taken = sum(not each.server for each in group) / len(group)
        missed = sum(bool(each.server) and not (each.lint or each.crash) for each in group)
        alarms = sum(bool(each.lint) and not each.server for each in group)
        crashes = sum(bool(each.crash) for each in group)
        agreed = sum(each.agrees for each in group) / len(group)
        yield f"{name:32}{len(group):8}{taken:8.0%}{missed:8}{alarms:8}{crashes:8}{agreed:9.2%}"


@pytest.mark.timeout(180 + COUNT // 5)
@pytest.mark.parametrize("seed", SEEDS)
def test_lint_refuses_what_the_server_refuses(cluster, release, seed, tmp_path, capsys):
    installations = [
        [in_version_of(release, each) for each in yaml.safe_load_all(file.read_text())]
        for file in SOUND
    ]
    objects = [each for whole in installations for each in whole]
    sound = written(objects, tmp_path / "sound")
    assert refusals(cluster, sound) == {}

    # A mutant is linted beside its plugin's DaemonSet, so that the rules which read both are run.
    parsed = {
        id(each): read_documents(str(file)) for each, file in zip(objects, sound, strict=True)
    }
    beside = {}
    for whole in installations:
        [plugin] = [each for each in whole if each["kind"] == "DaemonSet"]
        beside |= {id(each): parsed[id(plugin)] for each in whole}
        beside[id(plugin)] = parse_documents(OTHER_PLUGIN, "other.yaml")
    for each, file in zip(objects, sound, strict=True):
        assert linted(file, beside[id(each)], release) == ("", "")

    mutants = Mutator(OpenAPI(cluster.http), objects, seed).mutants(COUNT)
    files = dict(zip(written([m.changed for m in mutants], tmp_path / "all"), mutants, strict=True))
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(refusals, cluster, list(files))
        ours = {file: linted(file, beside[id(m.original)], release) for file, m in files.items()}
    refused = asking.result()

    # The server checks some of a template only in the pods that a controller makes from it.
    doubted = [file for file in files if ours[file][0] and file not in refused]
    pods = {file: pod for file in doubted if (pod := pod_of(files[file].changed))}
    owners = dict(zip(written(list(pods.values()), tmp_path / "pods"), pods, strict=True))
    in_pods = {owners[file]: why for file, why in refusals(cluster, list(owners)).items()}
    refused |= in_pods
    trials = [Trial(m, refused.get(file, ""), *ours[file]) for file, m in files.items()]

    disagreements = sorted(str(each) for each in trials if not each.agrees)
    uncompiled = sum("compilation failed" in each.server and not each.lint for each in trials)
    with capsys.disabled():
        print("", *disagreements, f"\nKubernetes {release.version}, seed {seed}", sep="\n")
        print(f"{len(in_pods)} that lint refuses were taken as workloads, but refused as pods")
        print(f"{uncompiled} were missed because lint compiles no CEL")
        print("", *table("kind", trials, lambda mutant: mutant.original["kind"]), sep="\n")
        print("", *table("change", trials, lambda mutant: mutant.sort), sep="\n")
    assert len(trials) > 0.9 * COUNT
    assert not any(each.crash for each in trials), "lint raised an exception"
    assert not any(each.lint and not each.server for each in trials), "lint raised a false alarm"
    assert len(disagreements) <= len(trials) / 100
