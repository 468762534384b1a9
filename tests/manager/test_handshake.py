"""The handshake, retries and the promises made to a handler."""

import asyncio
import socket

import pytest

from pluginwatcher import Deadlines, Kubelet, Refusal, SetupError
from tests.aio import OneMethodHandler, next_event, registered_names, state_of, states

QUICK = Deadlines(
    first_retry=0.01, longest_retry=0.08, dial=0.3, get_info=0.3, notify=0.3, device_call=0.3
)
PATIENT = Deadlines(get_info=30)
"""Long deadlines for tests that count calls, so that a slow machine causes no extra retry."""


class Recorder(OneMethodHandler):
    def __init__(self, **hooks):
        self.calls, self._hooks = [], hooks

    async def on_call(self, verb, plugin):
        self.calls.append((verb, plugin.socket.rpartition("/")[2]))
        if verb in self._hooks:
            await self._hooks[verb](plugin)

    @property
    def verbs(self):
        return [verb for verb, _ in self.calls]


def foo(fake, *faults, file="a", **settings):
    return fake(
        "dra", type="Foo", file=file, shared=True, faults=[*faults, "no-recreate"], **settings
    )


async def test_the_order_of_a_whole_life(root, fake):
    seen = []

    async def note(plugin):
        seen.append((plugin, list(instance.calls)))

    handler = Recorder(validate=note, register=note, deregister=note)
    async with Kubelet(root, {"Foo": handler}, deadlines=PATIENT) as kubelet:
        instance = foo(fake, versions=["x"])
        await next_event(kubelet, "registered")
        instance.stop()
        await next_event(kubelet, "removed")
    assert handler.verbs == ["validate", "register", "deregister"]
    assert [calls for _, calls in seen] == [
        ["GetInfo"],
        ["GetInfo"],
        ["GetInfo", "NotifyRegistrationStatus"],
    ]
    [plugin] = {plugin for plugin, _ in seen}
    assert (plugin.type, plugin.versions, plugin.endpoint) == ("Foo", ("x",), str(instance.socket))


@pytest.mark.parametrize(
    ("error", "rule", "text"),
    [
        (Refusal("too blue"), "handler-refused", "too blue"),
        (KeyError("k"), "handler-failed", "KeyError"),
        (TimeoutError(), "handler-failed", "Timeout"),
    ],
)
@pytest.mark.parametrize("verb", ["validate", "register"])
async def test_a_handler_that_raises_refuses_and_is_not_deregistered(
    root, fake, verb, error, rule, text
):
    async def fail(_):
        raise error

    handler = Recorder(**{verb: fail})
    async with Kubelet(root, {"Foo": handler}, deadlines=Deadlines(first_retry=0.01)) as kubelet:
        plugin = foo(fake)
        event = await next_event(kubelet, "rejected", 2)
    assert (event.step, event.finding.rule) == (verb, rule)
    assert text in plugin.verdicts[0][1]
    assert "deregister" not in handler.verbs


async def test_a_failed_notification_rolls_back_and_retries(root, fake):
    handler = Recorder()
    async with Kubelet(root, {"Foo": handler}, deadlines=Deadlines(first_retry=0.01)) as kubelet:
        foo(fake, "NotifyRegistrationStatus=fail-once")
        await next_event(kubelet, "registered")
        assert handler.verbs == ["validate", "register", "deregister", "validate", "register"]
    assert handler.verbs[5:] == ["deregister"]


async def test_the_backoff_doubles_to_its_cap_and_a_new_socket_resets_it(root, fake):
    async with Kubelet(root, deadlines=Deadlines(first_retry=0.01, longest_retry=0.08)) as kubelet:
        pauses = []
        kubelet.subscribe(lambda event: pauses.append(event.retry_in or event.kind))
        old = fake("csi", faults=["bad-version"])
        await next_event(kubelet, "rejected", 5)
        assert [p for p in pauses if isinstance(p, float)][:5] == [0.01, 0.02, 0.04, 0.08, 0.08]
        old.kill()
        fake("csi", faults=["bad-version"])
        await next_event(kubelet, "discovered", 2)
        del pauses[: len(pauses) - pauses[::-1].index("discovered")]
        await state_of(kubelet, lambda _: [p for p in pauses if isinstance(p, float)][:1], [0.01])


def test_the_default_deadlines_are_the_kubelets():
    d = Deadlines()
    assert (d.dial, d.get_info, d.notify, d.node_get_info) == (10, 1, 5, 120)
    assert (d.first_retry, d.longest_retry, d.device_grace, d.slice_wipe) == (0.5, 122, 300, 30)


async def test_a_replaced_socket_interrupts_a_stuck_register_which_is_then_undone(root, fake):
    entered = asyncio.Event()

    async def stick_once(_):
        if not entered.is_set():
            entered.set()
            await asyncio.Future()

    handler = Recorder(register=stick_once)
    async with Kubelet(root, {"Foo": handler}) as kubelet:
        old = foo(fake)
        await entered.wait()
        foo(fake)
        await next_event(kubelet, "registered")
        assert handler.verbs == ["validate", "register", "deregister", "validate", "register"]
    assert old.verdicts == []


async def test_a_slow_deregister_finishes_before_the_name_registers_again(root, fake):
    entered, release = asyncio.Event(), asyncio.Event()

    async def hold(_):
        entered.set()
        await release.wait()

    handler = Recorder(deregister=hold)
    async with Kubelet(root, {"Foo": handler}) as kubelet:
        old = foo(fake)
        await next_event(kubelet, "registered")
        old.stop()
        await entered.wait()
        foo(fake, file="b")
        await next_event(kubelet, "identified", 2)
        foo(fake, file="c", name="other")
        await next_event(kubelet, "registered", 2)
        assert ("validate", "b") not in handler.calls
        release.set()
        assert (await next_event(kubelet, "registered", 3)).socket.endswith("/b")


@pytest.mark.parametrize(
    ("kind", "fault", "rule"),
    [
        ("csi", "never-listens", "stale-socket"),
        ("csi", "never-answers", "socket-unresponsive"),
        ("csi", "not-grpc", "not-grpc"),
        ("csi", "GetInfo=hang", "getinfo-timeout"),
        ("csi", "NotifyRegistrationStatus=hang", "notify-failed"),
        ("device", "GetDevicePluginOptions=hang", "device-options-failed"),
        ("device", "GetDevicePluginOptions=oversized", "reply-too-large"),
        ("device", "ListAndWatch=garbage", "reply-garbled"),
        ("device", "ListAndWatch=oversized", "reply-too-large"),
    ],
)
async def test_a_bad_plugin_gets_a_named_rule_and_harms_nobody(root, fake, kind, fault, rule):
    async with Kubelet(root, deadlines=QUICK) as kubelet:
        seen = set()
        kubelet.subscribe(lambda event: seen.add(event.finding and event.finding.rule))
        fake(kind, faults=[fault])
        await state_of(kubelet, lambda _: rule in seen, True)
        fake("dra", name="healthy")
        await state_of(kubelet, lambda _: "healthy" in registered_names(kubelet), True)


async def test_hung_plugins_do_not_hold_up_a_newcomer(root, fake, stack):
    async with Kubelet(root, deadlines=Deadlines(dial=3600)) as kubelet:
        for number in range(200):
            hung = stack.enter_context(socket.socket(socket.AF_UNIX))
            hung.bind(str(kubelet.registry_dir / f"{number}.sock"))
            hung.listen()
        fake("dra", name="healthy")
        await state_of(kubelet, registered_names, ["healthy"])


@pytest.mark.parametrize("kind", ["csi", "device", "dra"])
async def test_a_killed_plugin_stays_registered_but_unreachable(root, fake, kind):
    async with Kubelet(root) as kubelet:
        plugin = fake(kind)
        await state_of(kubelet, states, [("registered", True)])
        plugin.kill()
        await state_of(kubelet, states, [("registered", False)])


@pytest.mark.parametrize("kind", ["csi", "dra"])
async def test_an_endpoint_that_dies_and_returns(root, fake, kind):
    endpoint = str(root / "service.sock")
    async with Kubelet(root) as kubelet:
        service = fake(kind, route="none", endpoint=endpoint)
        fake(kind, shared=True, advertise=endpoint)
        await state_of(kubelet, states, [("registered", True)])
        service.kill()
        await state_of(kubelet, states, [("registered", False)])
        assert kubelet.plugins()[0].finding.rule == "endpoint-dead"
        fake(kind, route="none", endpoint=endpoint)
        await state_of(kubelet, states, [("registered", True)])
        assert kubelet.plugins()[0].finding is None


async def test_a_registrar_that_exits_when_refused_keeps_its_reason(root, fake):
    async with Kubelet(root, deadlines=Deadlines(dial=0.3)) as kubelet:
        fake("csi", faults=["long-node-id", "exit-when-refused"])
        await next_event(kubelet, "failed", rule="stale-socket")
        [status] = kubelet.plugins()
    assert (status.state, status.reachable, status.finding.rule) == (
        "rejected",
        False,
        "node-id-too-long",
    )


@pytest.mark.parametrize(
    "settings", [{"name": "x" * 3_000_000}, {"versions": ["1"] * 800_000}], ids=["name", "versions"]
)
async def test_a_huge_description_is_refused_and_not_kept(root, fake, settings):
    async with Kubelet(root, deadlines=PATIENT) as kubelet:
        plugin = fake("csi", shared=True, file="a", **settings)
        event = await next_event(kubelet, "rejected")
    assert plugin.verdicts[0][1].startswith("limit-exceeded: ")
    assert len(repr(event)) < 10_000


async def test_a_hung_instance_does_not_hold_another_instances_path(root, fake):
    async with Kubelet(root) as kubelet:
        fake("csi", name="a.io", file="a", shared=True)
        await next_event(kubelet, "registered")
        hung = fake("csi", name="a.io", file="b", versions=["1.1"], faults="NodeGetInfo=hang")
        await next_event(kubelet, "identified", 2)
        fake("csi", name="other.io", file="a", shared=True)
        await state_of(kubelet, registered_names, ["other.io"])
        hung.stop()
        await state_of(kubelet, lambda k: list(k.state.drivers), ["other.io"])


async def test_a_socket_that_returns_as_its_worker_ends_is_announced(root, fake):
    async with Kubelet(root) as kubelet:
        plugin, path = fake("dra", file="../a.sock"), kubelet.registry_dir / "a"
        kinds = []
        kubelet.subscribe(lambda event: kinds.append(event.kind))
        for turns in range(30):
            path.hardlink_to(plugin.socket)
            await state_of(kubelet, lambda _: kinds.count("registered"), turns + 1)
            path.unlink()
            await state_of(kubelet, lambda _: kinds.count("deregistered"), turns + 1)
            for _ in range(turns % 10):
                await asyncio.sleep(0)
    assert kinds.count("discovered") == 30


async def test_a_built_in_type_can_be_removed(root, fake):
    async with Kubelet(root, {"DRAPlugin": None}) as kubelet:
        fake("dra")
        message = (await next_event(kubelet, "rejected")).finding.message
    assert message == 'the type "DRAPlugin" is not one of ["CSIPlugin", "DevicePlugin"]'


async def test_the_callers_exception_is_its_own(root):
    with pytest.raises(KeyError):
        async with Kubelet(root):
            raise KeyError


async def test_events_end_when_the_kubelet_does(root, fake):
    async def kinds():
        return [event.kind async for event in kubelet.events() if event.kind != "called"]

    fake("dra")
    async with Kubelet(root, deadlines=PATIENT) as kubelet:
        reader = asyncio.create_task(kinds())
        await next_event(kubelet, "registered")
    assert await reader == ["discovered", "identified", "registered"]


async def test_a_root_has_one_owner(root):
    async with Kubelet(root):
        for other in (
            Kubelet(root),
            Kubelet(root / "plugins_registry/inner"),
            Kubelet(root / "b", device_plugin_dir=root / "device-plugins"),
        ):
            with pytest.raises(SetupError, match="in use"):
                await other.__aenter__()
        (root / "device-plugins/kubelet.sock").unlink()
        (root / "pod-resources/kubelet.sock").unlink()
        with pytest.raises(SetupError, match="in use by another pluginwatcher"):
            await Kubelet(root).__aenter__()
    assert not (root / "b").exists()
