"""The table of kinds and fields says what the real server's discovery and OpenAPI data say."""

import pytest

from pluginwatcher.lint import lint
from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.schema import built_in_kinds, is_structure, properties
from tests.e2e.dry_run import release_of
from tests.e2e.mutants.openapi import OpenAPI
from tests.support import CHECKOUT

SCALARS = {"byte": "bytes", "date-time": "time", "double": "number"}


@pytest.fixture(scope="module")
def resources(cluster):
    """Discovery's entries, without subresources, by apiVersion and kind."""
    groups = cluster.http.get("/apis").json()["groups"]
    paths = ["/api/v1", *(f"/apis/{v['groupVersion']}" for g in groups for v in g["versions"])]
    return {
        (listed["groupVersion"], each["kind"]): each
        for path in paths
        for listed in [cluster.http.get(path).json()]
        for each in listed["resources"]
        if "/" not in each["name"]
    }


def test_the_kinds_that_are_on_by_default_and_their_scopes(cluster, resources):
    release = release_of(cluster)
    ours = {key: k.is_namespaced for key, k in built_in_kinds().items() if k.is_served_by(release)}
    assert ours == {key: each["namespaced"] for key, each in resources.items()}


def test_the_fields_and_their_types(cluster, resources):
    version, api = release_of(cluster).version, OpenAPI(cluster.http)
    ahead = [(key[1], built_in_kinds()[key].type, api.of_kind(*key)) for key in resources]
    seen, differences = set(), []
    while ahead:
        path, ours, theirs = ahead.pop()
        if ours[:2] == {"array": "[]", "map": "{}"}.get(theirs.type):
            ahead.append((path, ours[2:], theirs.element))
        elif not (is_structure(ours) and theirs.type == "structure"):
            ours = "any" if is_structure(ours) and not properties(ours) else ours
            if ours != SCALARS.get(theirs.type, theirs.type):
                differences.append(f"{path} is {theirs.type}, not {ours}")
        elif ours not in seen:
            seen.add(ours)
            known = {
                k: each.type for k, each in properties(ours).items() if version in each.releases
            }
            differences += [f"{path}.{key}" for key in known.keys() ^ theirs.fields.keys()]
            both = known.keys() & theirs.fields.keys()
            ahead += [(f"{path}.{key}", known[key], theirs.fields[key]) for key in both]
    assert differences == []
    assert len(seen) > 400


def test_lint_takes_all_that_the_server_holds(cluster, resources, tmp_path):
    names = [
        f"{each['name']}.{api_version.rpartition('/')[0]}"
        for (api_version, _), each in resources.items()
        if "list" in each["verbs"]
    ]
    dump = tmp_path / "dump.yaml"
    words = ("get", ",".join(names), "--all-namespaces", "--show-managed-fields", "--output=yaml")
    dump.write_text(cluster.kubectl(*words).stdout)
    manifests = Manifests.read([str(dump), str(CHECKOUT / "examples/walkthrough/node.yaml")])
    assert manifests.of_kind("PriorityClass") and manifests.of_kind("ClusterRoleBinding")
    findings = lint(manifests, None, [release_of(cluster)])
    assert [str(each) for each in findings if each.rule.endswith("-invalid")] == []
