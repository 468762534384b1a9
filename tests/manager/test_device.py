"""What the device and DRA handlers do beyond the shared tables."""

import asyncio

import grpc
import pytest

from pluginwatcher import Deadlines, Kubelet
from pluginwatcher.manager import device_stream as device
from pluginwatcher.model import flood, node
from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
from tests.aio import OneMethodHandler, next_event, registered_names, state_of, states

RESOURCE = "example.com/fake"


def counts(kubelet):
    status = kubelet.node()["status"]
    return tuple(status.get(key, {}).get(RESOURCE) for key in ("capacity", "allocatable"))


async def register(kubelet, data):
    async with grpc.aio.insecure_channel(
        f"unix:{kubelet.device_plugin_dir}/kubelet.sock"
    ) as channel:
        call = channel.unary_unary("/v1beta1.Registration/Register")(data, timeout=30)
        return (await call.code()).name, await call.details()


def request(endpoint, name=RESOURCE):
    return RegisterRequest(
        version="v1beta1", endpoint=endpoint, resource_name=name
    ).SerializeToString()


async def test_the_grace_period_ends_with_zero_and_the_key_kept(root, fake):
    async with Kubelet(root, deadlines=Deadlines(device_grace=0.1)) as kubelet:
        plugin = fake("device")
        await state_of(kubelet, counts, ("2", "2"))
        plugin.stop()
        lost, expired = [await next_event(kubelet, "devices", count) for count in (2, 3)]
        assert [(e.capacity, e.allocatable) for e in (lost, expired)] == [(2, 0), (0, 0)]
        assert counts(kubelet) == ("0", "0")


async def test_the_older_instance_takes_over_when_the_newer_stops(root, fake):
    async with Kubelet(root) as kubelet:
        fake("device")
        await state_of(kubelet, counts, ("2", "2"))
        newer = fake("device", route="kubelet.sock", devices=[("a", "Healthy")])
        await state_of(kubelet, counts, ("1", "1"))
        newer.stop()
        await state_of(kubelet, counts, ("2", "2"))
        await state_of(kubelet, states, [("registered", True)])


async def test_register_waits_for_a_late_endpoint_and_may_be_repeated(root, fake):
    async with Kubelet(root) as kubelet:
        pending = asyncio.create_task(register(kubelet, request("late.sock")))
        await next_event(kubelet, "discovered")
        plugin = fake("device", route="none", endpoint="device-plugins/late.sock")
        assert (await pending)[0] == "OK"
        again = await asyncio.gather(*(register(kubelet, request("late.sock")) for _ in range(5)))
        assert "OK" in [code for code, _ in again]
        assert (await register(kubelet, request("late.sock", "example.com/second")))[0] == "OK"
        await state_of(kubelet, registered_names, [RESOURCE, "example.com/second"])
        await state_of(kubelet, counts, ("2", "2"))
        plugin.stop()
        await state_of(kubelet, states, [])


@pytest.mark.parametrize(
    "endpoint", ["../out.sock", "a/../../out.sock", "link.sock", "up/out.sock", "", "a\0b"]
)
async def test_register_cannot_lead_outside_its_directory(root, fake, endpoint):
    outside = fake("device", route="none", endpoint="out.sock")
    async with Kubelet(root) as kubelet:
        (kubelet.device_plugin_dir / "link.sock").symlink_to(outside.endpoint)
        (kubelet.device_plugin_dir / "up").symlink_to(root)
        code, details = await register(kubelet, request(endpoint))
    assert (code, details.partition(":")[0]) == ("UNKNOWN", "endpoint-outside-directory")
    assert outside.calls == []


@pytest.mark.parametrize(
    "data",
    [b"\xff\xff", b"\x0a\x01\xff", request("a.sock", "x" * 10**6), request("e" * 10**6)],
    ids=range(4),
)
async def test_a_bad_register_request_is_answered(root, data):
    async with Kubelet(root) as kubelet:
        code, details = await register(kubelet, data)
    assert code == "UNKNOWN"
    assert "Fix: " in details


async def test_a_refused_register_leaves_the_working_plugin(root, fake):
    async with Kubelet(root) as kubelet:
        plugin = fake("device", route="kubelet.sock")
        await state_of(kubelet, counts, ("2", "2"))
        wrong = request(plugin.socket.name).replace(b"v1beta1", b"v1alpha")
        assert "v1alpha" in (await register(kubelet, wrong))[1]
        assert (counts(kubelet), states(kubelet)) == (("2", "2"), [("registered", True)])


async def test_a_start_removes_only_the_sockets_directly_in_device_plugins(root, fake):
    old, nested = (
        fake("device", route="none", endpoint=f"device-plugins/{p}", faults="no-recreate")
        for p in ("a.sock", "sub/b.sock")
    )
    (root / "device-plugins/link").symlink_to(nested.endpoint)
    (root / "device-plugins/checkpoint").touch()
    async with Kubelet(root) as kubelet:
        assert sorted(p.name for p in kubelet.device_plugin_dir.iterdir()) == [
            "checkpoint",
            "kubelet.sock",
            "sub",
        ]
    assert (old.endpoint.exists(), nested.endpoint.exists()) == (False, True)


async def test_a_flood_of_lists_is_coalesced_and_starves_nobody(root, fake):
    async with Kubelet(root) as kubelet:
        fake("device", faults="flooding-stream")
        first, eleventh = [await next_event(kubelet, "devices", count) for count in (1, 11)]
        fake("csi")
        await state_of(kubelet, registered_names, [RESOURCE, "fake.csi.example.com"])
    assert eleventh.time - first.time >= 9 / device.LISTS_PER_SECOND


async def test_only_the_latest_list_is_judged_for_its_health(root, fake):
    async with Kubelet(root) as kubelet:
        plugin = fake("device", devices=[])
        await next_event(kubelet, "problem", rule="no-healthy-device")
        [instance] = kubelet.instances
        plugin.set_devices([("a", "Healthy")])
        await state_of(kubelet, counts, ("1", "1"))
        assert not instance.remarks
        plugin.set_devices([("a", "Unhealthy"), ("b", "Unhealthy")])
        await state_of(kubelet, counts, ("2", "0"))
        assert "has 2 devices" in instance.remarks["no-healthy-device"].message


@pytest.mark.slow
async def test_a_long_list_is_taken_and_a_longer_one_refused(root, fake):
    async with Kubelet(root) as kubelet:
        plugin = fake("device", devices=[(str(number), "Healthy") for number in range(100_000)])
        await state_of(kubelet, counts, ("100k", "100k"))
        plugin.set_devices([("", "")] * (device.MAX_DEVICES + 1))
        await next_event(kubelet, "unreachable", rule="limit-exceeded")
        assert counts(kubelet) == ("100k", "0")


async def test_the_limit_on_resource_names(root, fake, monkeypatch):
    monkeypatch.setattr(node, "MAX_RESOURCES", 1)
    async with Kubelet(root) as kubelet:
        fake("device")
        await next_event(kubelet, "devices")
        fake("device", name="example.com/more")
        assert (await next_event(kubelet, "rejected")).finding.rule == "limit-exceeded"


async def test_one_plugins_names_leave_room_and_make_room(root, fake, monkeypatch):
    monkeypatch.setattr(node, "MAX_RESOURCES", 10)
    async with Kubelet(root) as kubelet:
        greedy = fake("device", route="none", endpoint="device-plugins/greedy.sock")
        codes = [
            (await register(kubelet, request("greedy.sock", f"a.io/r{n}")))[0] for n in range(10)
        ]
        assert codes == ["OK"] * 9 + ["UNKNOWN"]
        fake("device")
        await state_of(kubelet, counts, ("2", "2"))
        greedy.kill()
        await state_of(kubelet, lambda k: sum(r.allocatable for r in k.state.resources.values()), 2)
        fake("device", name="example.com/more")
        await state_of(kubelet, lambda k: "example.com/more" in k.state.resources, True)
        assert len(kubelet.node()["status"]["capacity"]) == 10


async def test_a_register_flood_gets_a_rule(root, fake, monkeypatch):
    monkeypatch.setattr(flood, "FLOOD_LIMIT", 3)
    async with Kubelet(root) as kubelet:
        fake("device", route="none", endpoint="device-plugins/a.sock")
        for _ in range(8):  # enough for either side of a window's end
            await register(kubelet, request("a.sock"))
        await next_event(kubelet, "problem", rule="plugin-floods")


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_users_handler_hears_that_a_plugin_on_kubelet_sock_has_left(root, fake, end):
    class Notes(OneMethodHandler):
        async def on_call(self, verb, plugin):
            verbs.append(verb)

    verbs = []
    async with Kubelet(root, {"DevicePlugin": Notes()}) as kubelet:
        plugin = fake("device", route="kubelet.sock")
        await next_event(kubelet, "registered")
        getattr(plugin, end)()
        await next_event(kubelet, "removed")
        assert verbs == ["validate", "register", "deregister"]


@pytest.mark.parametrize("route", ["registry", "kubelet.sock"])
async def test_a_clean_stop_is_no_error(root, fake, route):
    async with Kubelet(root, deadlines=Deadlines(get_info=30)) as kubelet:
        findings = []
        kubelet.subscribe(lambda event: findings.append(event.finding))
        plugin = fake("device", route=route)
        await state_of(kubelet, counts, ("2", "2"))
        plugin.stop()
        await next_event(kubelet, "removed")
    assert not any(findings)
