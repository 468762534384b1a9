"""Asks the real kubectl and API server which manifests they would take."""

import re
import subprocess
from contextlib import contextmanager
from copy import deepcopy

import yaml

from pluginwatcher.model.release import RELEASES

# These refuse an object for what else the cluster holds, and `lint` cannot know that.
ADMISSION_BY_STATE = "NamespaceLifecycle,ServiceAccount,Priority,RuntimeClass"
BATCH = 200


def release_of(cluster):
    version = cluster.http.get("/version").json()
    return RELEASES[f"{version['major']}.{version['minor']}"]


@contextmanager
def judging_objects_alone(cluster):
    """The server has its default gates, but before 1.34 DRA is on, as `lint` assumes."""
    release = release_of(cluster)
    flags = [f"--disable-admission-plugins={ADMISSION_BY_STATE}"]
    if "v1" not in release.resource_versions:
        versions = ",".join(f"resource.k8s.io/{each}=true" for each in release.resource_versions)
        flags += ["--feature-gates=DynamicResourceAllocation=true", f"--runtime-config={versions}"]
    cluster.restart_api_server(*flags)
    try:
        yield release
    finally:
        cluster.restart_api_server()


def in_version_of(release, source):
    """A copy of the object which, if it is DRA's, is in the version that the release has."""
    copy, version = deepcopy(source), release.resource_versions[0]
    if copy["apiVersion"] == "resource.k8s.io/v1":
        copy["apiVersion"] = f"resource.k8s.io/{version}"
        devices = copy["spec"].get("spec", copy["spec"]).get("devices", {})
        for request in devices.get("requests", ()) if version in ("v1alpha3", "v1beta1") else ():
            request.update(request.pop("exactly", {}))
    return copy


def written(objects, directory):
    directory.mkdir()
    files = [directory / f"{number}.yaml" for number in range(len(objects))]
    for file, each in zip(files, objects, strict=True):
        file.write_text(yaml.dump(each, Dumper=yaml.CSafeDumper, sort_keys=False))
    return files


def refusals(cluster, files):
    """Why `kubectl apply --dry-run=server` refuses each file that it does. Each has one object."""
    command = [
        *(
            "kubectl",
            f"--kubeconfig={cluster.kubeconfig()}",
            f"--cache-dir={cluster.directory}/dry",
        ),
        *("apply", "--dry-run=server", "--output=name"),
    ]
    batches = [files[start : start + BATCH] for start in range(0, len(files), BATCH)]
    refused = {}
    while batches:
        batch = batches.pop()
        words = [*command, *(f"--filename={file}" for file in batch)]
        done = subprocess.run(words, capture_output=True, text=True, errors="replace")
        if len(batch) == 1:
            refused |= {batch[0]: done.stderr} if done.returncode else {}
            continue
        by_name = {str(file): file for file in batch}
        _, *parts = re.split(f"({'|'.join(map(re.escape, by_name))})", done.stderr)
        for name, after in zip(parts[::2], parts[1::2], strict=True):
            refused[by_name[name]] = after.partition("\n")[0].lstrip('": ') or "refused"
        rest = [file for file in batch if file not in refused]
        # Some errors name no file. Halving the batch finds whose they are.
        if len(done.stdout.splitlines()) != len(rest):
            batches += filter(None, (rest[::2], rest[1::2]))
    return refused
