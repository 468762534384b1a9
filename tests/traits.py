"""Where releases differ. Each function runs against every release: ours, and the real ones.

The outcomes are written by version, and never read from a Release's traits, which they test.
"""

import grpc

from pluginwatcher.rpc.messages.deviceplugin import RegisterRequest
from tests.scenarios import counts, entry
from tests.subjects import YES
from tests.support import until

TRAITS = []
EVERY_DRA = ["1.0.0", "v1beta1.DRAPlugin"]


def trait(scenario):
    TRAITS.append(scenario)
    scenario.slug, scenario.needs_dra = f"t{len(TRAITS)}", False
    return scenario


def dra_trait(scenario):
    """Its subject has the gate DynamicResourceAllocation on."""
    trait(scenario).needs_dra = True
    return scenario


def assert_retried(play, plugin, expected):
    """It hears a second verdict, or has none by the time that a refused bystander hears a third."""
    if expected:
        plugin.wait_verdict(2, 30)
    else:
        bystander = play.start("csi", "bad-version", file="z", name=f"z.{play.name}")
        bystander.wait_verdict(3, 30)
        bystander.stop()
        assert len(plugin.verdicts) == 1


@trait
def nodegetinfo_fails_at_first(play):
    plugin = play.start("csi", "flaky-nodegetinfo")
    assert plugin.wait_verdict()[0] is False
    assert_retried(play, plugin, play.since("1.36"))
    play.holds(entry() if play.since("1.36") else {})


@trait
def device_options_fail_at_first(play):
    plugin = play.start("device", "GetDevicePluginOptions=fail-once")
    assert plugin.wait_verdict()[0] is False
    assert_retried(play, plugin, play.since("1.36"))
    play.holds(counts(2, 2) if play.since("1.36") else {}, play.resource)


@trait
def a_higher_version_has_another_node_id(play):
    play.registered("csi")
    new = play.start("csi", file="b", versions=["1.1.0"], node_id="n2")
    is_registered, error = new.wait_verdict()
    assert (is_registered, "field is immutable" in error) == (False, True)
    assert_retried(play, new, play.since("1.36"))
    play.holds(entry("n2") if play.since("1.36") else {})


@trait
def the_socket_of_a_failed_register_goes(play):
    failed = play.start("csi", "failing-nodegetinfo")
    assert failed.wait_verdict()[0] is False
    play.registered("csi", file="b")
    play.holds(entry())
    failed.stop()
    play.stays(entry() if play.since("1.36") else {})


@trait
def the_notification_fails(play):
    plugin = play.start("csi", "failing-notify")
    assert plugin.wait_verdict() == YES
    assert_retried(play, plugin, play.since("1.36"))
    play.holds({} if play.since("1.36") else entry())


@trait
def a_file_is_in_device_plugins_at_a_start(play):
    directory = play.subject.root / "device-plugins"
    note, kept = play.leaves(directory / "notes.txt"), directory / "sub"
    note.touch()
    kept.mkdir(exist_ok=True)
    play.subject.restart()
    assert (note.exists(), kept.exists()) == (play.since("1.33"), True)


def two_device_endpoints(play, route):
    old = play.registered("device", route=route)
    play.holds(counts(2, 2), play.resource)
    play.registered("device", file="b", route=route, devices=[("x", "Healthy")])
    play.holds(counts(1, 1), play.resource)
    old.stop()
    play.stays(counts(1, 1 if play.since("1.37") else 0), play.resource)


@trait
def the_older_of_two_device_sockets_ends(play):
    two_device_endpoints(play, "registry")


@trait
def the_older_of_two_endpoints_on_kubelet_sock_ends(play):
    two_device_endpoints(play, "kubelet.sock")


@trait
def one_device_endpoint_registers_twice(play):
    plugin = play.registered("device", route="kubelet.sock")
    play.holds(counts(2, 2), play.resource)
    request = RegisterRequest(
        version="v1beta1", endpoint=plugin.socket.name, resource_name=play.resource
    )
    with grpc.insecure_channel(f"unix:{plugin.socket.parent}/kubelet.sock") as channel:
        call = channel.unary_unary("/v1beta1.Registration/Register").future(
            request.SerializeToString(), timeout=30
        )
        assert call.code().name == ("UNKNOWN" if play.since("1.37") else "OK")
    play.stays(counts(2, 2), play.resource)
    streams = 1 if play.since("1.37") else 2
    assert (plugin.calls.count("GetDevicePluginOptions"), plugin.calls.count("ListAndWatch")) == (
        2,
        streams,
    )
    plugin.stop()
    play.stays(counts(2, 2 if play.since("1.37") else 0), play.resource)


@trait
def a_dra_driver_meets_the_default_gates(play):
    is_registered, error = play.start("dra", versions=EVERY_DRA).wait_verdict()
    assert is_registered is play.since("1.34")
    assert is_registered or "no handler registered for plugin type" in error


@dra_trait
def what_a_dra_driver_lists(play):
    accepted = {
        ("1.0.0",): not play.since("1.34"),
        ("v1beta1.DRAPlugin",): play.since("1.32"),
        ("v1.DRAPlugin",): play.since("1.32"),
        ("junk",): play.since("1.32") and not play.since("1.34"),
        (): False,
    }
    plugins = {
        versions: play.start("dra", file=f"v{n}", name=f"v{n}.{play.name}", versions=versions)
        for n, versions in enumerate(accepted)
    }
    assert {key: plugin.wait_verdict()[0] for key, plugin in plugins.items()} == accepted


@dra_trait
def a_second_dra_socket(play):
    old = play.registered("dra", versions=EVERY_DRA)
    new = play.start("dra", file="b", versions=EVERY_DRA)
    assert new.wait_verdict()[0] is play.since("1.32")
    old.stop()
    until(lambda: new.verdicts[-1], expected=YES)


@dra_trait
def a_second_dra_socket_names_the_same_endpoint(play):
    first = play.registered("dra", versions=EVERY_DRA)
    second = play.start("dra", file="b", versions=EVERY_DRA, advertise=str(first.socket))
    is_1_32 = play.since("1.32") and not play.since("1.33")
    assert second.wait_verdict()[0] is is_1_32
    assert_retried(play, second, play.since("1.36") or not play.since("1.32"))


@dra_trait
def the_health_stream(play):
    def services(plugin):
        return [call.request["service"] for call in plugin.calls if call == "NodeWatchResources"]

    alpha, stable = "v1alpha1.DRAResourceHealth", "v1.DRAResourceHealth"
    silent = play.registered("dra", versions=EVERY_DRA)
    both = play.registered(
        "dra", file="b", name=f"b.{play.name}", versions=[*EVERY_DRA, alpha, stable]
    )
    if play.since("1.36") and not play.since("1.37"):
        until(lambda: services(silent)[:2], expected=[alpha, alpha])
        until(lambda: services(both), expected=[alpha])
    else:
        play.subject.settle()
        until(lambda: services(both), expected=[stable] if play.since("1.37") else [])
        assert services(silent) == []
