"""When each release wipes a DRA driver's slices, and what it makes of a flood of health."""

import asyncio
from dataclasses import dataclass, field

import grpc
import pytest

from pluginwatcher import Deadlines, Kubelet
from pluginwatcher.model.node import Offline
from pluginwatcher.model.release import RELEASES
from tests.aio import next_event
from tests.traits import EVERY_DRA


@dataclass
class Wipes(Offline):
    names: asyncio.Queue = field(default_factory=asyncio.Queue)

    def wipe_slices(self, driver, *, wanted):
        if wanted:
            self.names.put_nowait(driver)


def kubelet_of(root, version, delay):
    gates, deadlines = {"DynamicResourceAllocation": True}, Deadlines(slice_wipe=delay)
    kubelet = Kubelet(root, kubelet_version=version, feature_gates=gates, deadlines=deadlines)
    kubelet.state.store = Wipes(kubelet.state)
    return kubelet, kubelet.state.store.names


@pytest.mark.parametrize("version", RELEASES)
async def test_a_departure_wipes_at_once_up_to_1_32(root, fake, version):
    kubelet, wiped = kubelet_of(root, version, delay=3600)
    async with kubelet:
        driver = fake("dra", versions=EVERY_DRA)
        await next_event(kubelet, "registered")
        driver.stop()
        await next_event(kubelet, "removed")
        assert wiped.qsize() == (version <= "1.32")


@pytest.mark.parametrize("version", RELEASES)
async def test_a_dead_endpoint_wipes_from_1_34(root, fake, version):
    kubelet, wiped = kubelet_of(root, version, delay=0)
    async with kubelet:
        dead = fake("dra", name="dead", versions=EVERY_DRA, faults="dead-endpoint")
        await next_event(kubelet, "registered")
        leaver = fake("dra", name="leaver", versions=EVERY_DRA)
        await next_event(kubelet, "registered", 2)
        leaver.stop()
        first = await asyncio.wait_for(wiped.get(), 30)
    assert first == (dead.name if version >= "1.34" else leaver.name)


async def test_a_flood_of_health_gets_a_rule(root, fake):
    async def flood(*_):
        while True:
            yield b""

    methods = {"NodeWatchResources": grpc.unary_stream_rpc_method_handler(flood)}
    service = grpc.method_handlers_generic_handler("v1alpha1.DRAResourceHealth", methods)
    server = grpc.aio.server(handlers=[service])
    server.add_insecure_port(f"unix:{root}/health.sock")
    await server.start()
    try:
        async with Kubelet(root, kubelet_version="1.36") as kubelet:
            fake("dra", advertise=f"{root}/health.sock")
            await next_event(kubelet, "problem", rule="plugin-floods")
            assert [each.state for each in kubelet.plugins()] == ["registered"]
    finally:
        await server.stop(None)
