"""The embedded API server. tests/e2e/test_apiserver.py holds the same table to a real one."""

import json
from dataclasses import replace

import httpx2 as httpx
import pytest

from pluginwatcher.apiserver.embedded import EmbeddedServer
from pluginwatcher.apiserver.store import KEPT_CHANGES, MAX_OBJECTS
from pluginwatcher.kube.client import ApiError
from pluginwatcher.kube.kinds import PODS, RESOURCE_CLAIMS, SLICES, Kind
from pluginwatcher.manifest.schema import built_in_kinds
from pluginwatcher.model.pools import Device
from pluginwatcher.model.release import RELEASES
from pluginwatcher.model.scheduler import allocated_claim
from pluginwatcher.sandbox.sandbox import Sandbox
from tests import api_requests as table
from tests.api_requests import GROUP, STEPS, embedded, slice_
from tests.rbac import named


def test_the_table(http):
    answers = [(step, step.send(http)) for step in STEPS]
    assert [(step, each.text) for step, each in answers if each.status_code != step.code] == []


@pytest.mark.parametrize("streams_list", [False, True])
def test_watches(http, streams_list):
    assert table.watched(http, streams_list=streams_list) == table.WATCHED


async def test_a_watch_from_too_long_ago_is_told_so():
    async with Sandbox() as sandbox, httpx.AsyncClient(trust_env=False) as http:
        config = json.loads((await sandbox.kubeconfig()).read_text())
        for n in range(KEPT_CHANGES):
            await sandbox.api.create(SLICES, slice_(f"s{n}"))
        server = config["clusters"][0]["cluster"]["server"]
        event = (await http.get(f"{server}{table.SLICES}?watch=1&resourceVersion=2")).json()
        assert (event["type"], event["object"]["code"]) == ("ERROR", 410)


@pytest.mark.parametrize(
    ("release", "versions"),
    [("1.31", "v1alpha3"), ("1.32", "v1beta1"), ("1.33", "v1beta2 v1beta1")],
)
def test_the_versions_of_the_release(release, versions):
    with embedded(kubelet_version=release) as (_, http):
        assert [each["version"] for each in http.get(GROUP).json()["versions"]] == versions.split()
        assert http.get(table.SLICES).status_code == 404
        assert http.get("/version").json()["gitVersion"].startswith(f"v{release}.")


async def test_the_sandbox_sees_v1_whatever_the_driver_speaks():
    async with Sandbox(kubelet_version="1.31") as sandbox:
        api, config = sandbox.api, json.loads((await sandbox.kubeconfig()).read_text())
        server = f"{config['clusters'][0]['cluster']['server']}{GROUP}/v1alpha3"
        devices = [{"name": "d", "basic": {"capacity": {"memory": "1Gi"}}}]
        await api.create(replace(RESOURCE_CLAIMS, namespace="a"), table.ALLOCATED)
        async with httpx.AsyncClient(base_url=server, trust_env=False) as http:
            made = await http.post(
                "resourceslices", json=slice_(nodeName="node-1", devices=devices)
            )
            await http.post("resourceslices", json=slice_("bad", driver="a_b"))
            claim = (await http.get("namespaces/a/resourceclaims/c")).json()
        assert made.json()["spec"]["devices"] == devices
        assert claim["spec"]["devices"]["requests"] == [table.REQUEST]
        assert claim["status"] == table.ALLOCATED["status"]
        [held] = api.slices
        assert held["spec"]["devices"] == [{"name": "d", "capacity": {"memory": {"value": "1Gi"}}}]
        [refused] = api.refused
        assert (refused.plural, refused.code) == ("resourceslices", 422)
        assert "spec.driver" in refused.message and not api.unserved
        with pytest.raises(ApiError, match="already exists"):
            await api.create(SLICES, slice_())


async def test_the_pod_that_claims_are_reserved_for_names_them_all():
    async with Sandbox() as sandbox:
        first, second = (allocated_claim(n, "default", [Device("a.io", "p", n)]) for n in "ab")
        second["status"]["reservedFor"] = first["status"]["reservedFor"]
        for claim in (first, second):
            await sandbox.api.create(RESOURCE_CLAIMS, claim)
        [pod] = await sandbox.api.list(PODS)
        assert [each["resourceClaimName"] for each in pod["spec"]["resourceClaims"]] == ["a", "b"]


@pytest.mark.parametrize(("release", "is_kept"), [("1.35", False), ("1.36", True)])
def test_gated_fields(release, is_kept):
    with embedded(kubelet_version=release) as (_, http):
        made = http.post(table.SLICES, json=slice_(devices=[table.NEWER_DEVICE])).json()
        plain = {"name": "d", "capacity": {"memory": {"value": "8"}}}
        assert made["spec"]["devices"] == [table.NEWER_DEVICE if is_kept else plain]


@pytest.mark.parametrize("release", ["1.35", "1.36", "1.37"])
def test_what_only_a_later_release_or_a_gate_allows(release):
    with embedded(kubelet_version=release, runtime_config=()) as (_, http):
        device = {"name": "d", "attributes": {"a": {"ints": [1]}}}
        assert http.post(table.SLICES, json=slice_(devices=[device])).status_code == 422
        by_pool = http.get(table.SLICES, params={"fieldSelector": "spec.pool.name=p"})
        assert by_pool.status_code == (200 if release == "1.37" else 400)
        assert [each["version"] for each in http.get(GROUP).json()["versions"]] == ["v1"]
        assert http.get(f"{GROUP}/v1beta1/resourceslices").status_code == 404


@pytest.mark.parametrize("release", ["1.31", "1.37"])
def test_discovery_has_exactly_the_kinds_of_the_release(release):
    with embedded(kubelet_version=release, runtime_config=()) as (_, http):
        served = [k for k in built_in_kinds().values() if k.is_served_by(RELEASES[release])]
        assert table.discovered(http).keys() == {(k.api_version, k.kind) for k in served}


def test_an_empty_list_is_named_only_if_a_cluster_would_fill_it():
    with embedded() as (kubelet, http):
        for path in (
            "storage.k8s.io/v1/csistoragecapacities",
            "discovery.k8s.io/v1/endpointslices",
        ):
            assert http.get(f"/apis/{path}").json()["items"] == []
        with pytest.raises(
            AssertionError, match=r"could not serve GET \S+endpointslices"
        ) as failed:
            kubelet.wait_registered("nobody", timeout=0)
        assert "csistoragecapacities" not in str(failed.value)


async def test_the_whole_input_is_held_except_what_the_release_does_not_serve():
    server, maps = EmbeddedServer(RELEASES["1.34"], "n", lambda _: None), Kind("", "configmaps")
    server.store_input(
        named("ConfigMap", f"m{n}", api_version="v1") for n in range(MAX_OBJECTS + 91)
    )
    server.store_input(
        named("DeviceClass", v, "", f"resource.k8s.io/{v}") for v in ("v1", "v1beta1")
    )
    assert len(await server.select(maps, "")) == MAX_OBJECTS + 91
    [held] = await server.select(Kind("resource.k8s.io", "deviceclasses"), "")
    assert held["metadata"]["name"] == "v1"
