"""The version of resource.k8s.io at which each release wipes slices, where it has the choice."""

import asyncio

import pytest

from pluginwatcher.host.tasks import cancel
from pluginwatcher.kube.settings import NodeSettings
from pluginwatcher.kube.slices import SliceWiper
from pluginwatcher.model.release import RELEASES
from tests.kube.servers import Reply
from tests.support import until

OFFERED = {
    "versions": [{"version": each} for each in ("v1beta2", "v1", "v1beta1", "v1alpha3")],
    "resources": [{"name": "resourceslices"}],
}


class OurNode:
    async def confirm(self):
        pass


@pytest.mark.parametrize("version", RELEASES)
async def test_the_version_of_a_wipe(server, client, version):
    server.answer = lambda _: Reply(body=OFFERED)
    settings = NodeSettings("n", release=RELEASES[version])
    wiping = asyncio.create_task(SliceWiper(await client(), settings, OurNode(), print).run())
    paths = await asyncio.to_thread(
        until, lambda: [each.path for each in server.seen if each.method == "DELETE"]
    )
    await cancel(wiping)
    expected = {"1.31": "v1alpha3", "1.32": "v1beta1", "1.33": "v1beta1"}.get(version, "v1")
    assert paths == [f"/apis/resource.k8s.io/{expected}/resourceslices"]
