"""What happens to plugins over time. Each function runs against every Subject."""

import os
import socket

from tests.scenarios import counts, entry
from tests.subjects import YES
from tests.support import until

LIFECYCLES = []


def lifecycle(scenario):
    LIFECYCLES.append(scenario)
    scenario.slug = f"l{len(LIFECYCLES)}"
    return scenario


@lifecycle
def socket_removed(play):
    plugin = play.registered("csi", topology={play.zone: "a"})
    plugin.stop()
    play.holds({"labels": {play.zone: "a"}})


@lifecycle
def socket_replaced(play):
    play.registered("csi", max_volumes=1).kill()
    play.registered("csi", node_id="n2", max_volumes=2)
    play.holds(entry("n2", count=2))


@lifecycle
def socket_renamed_in(play):
    plugin = play.outside()
    plugin.socket.rename(play.leaves(play.registry / play.slug))
    assert plugin.wait_verdict() == YES
    play.holds(entry())


@lifecycle
def link_to_a_socket(play):
    plugin = play.outside()
    play.leaves(play.registry / play.slug).symlink_to(plugin.socket.resolve())
    assert plugin.wait_verdict() == YES
    play.holds(entry())


@lifecycle
def link_before_its_target(play):
    play.leaves(play.registry / play.slug).symlink_to(play.subject.root / f"{play.slug}.sock")
    play.subject.settle()
    plugin = play.outside()
    play.stays(play.differs("link-target", kubelet={}, ours=entry()))
    until(lambda: plugin.verdicts, expected=play.differs("link-target", kubelet=[], ours=[YES]))


@lifecycle
def link_to_a_directory(play):
    directory = play.subject.root / play.slug
    directory.mkdir()
    play.leaves(play.registry / play.slug).symlink_to(directory)
    play.subject.settle()
    play.start("csi", file=f"../{play.slug}/inside.sock")
    play.stays(play.differs("linked-directory", kubelet=entry(), ours={}))


@lifecycle
def socket_renamed_out(play):
    plugin = play.registered("csi")
    plugin.socket.rename(play.leaves(play.subject.root / play.slug))
    play.stays(play.differs("renamed-out", kubelet=entry(), ours={}))


@lifecycle
def dead_socket_then_a_live_one(play):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(play.registry / f"{play.slug}-a.sock"))
    play.subject.settle()
    play.registered("csi")
    play.holds(entry())


@lifecycle
def plugin_killed(play):
    plugin = play.registered("csi")
    plugin.kill()
    play.leaves(plugin.socket)
    play.stays(entry())


@lifecycle
def endpoint_with_another_name(play):
    plugin = play.registered("csi", shared=False, driver_name="other.example.com")
    play.stays(entry())
    assert plugin.calls == ["GetInfo", "NodeGetInfo", "NotifyRegistrationStatus"]


@lifecycle
def endpoint_appears_late(play):
    endpoint = play.subject.root / "plugins" / f"{play.slug}.sock"
    registrar = play.start("csi", advertise=str(endpoint))
    assert registrar.wait_verdict()[0] is False
    play.start("csi", route="none", endpoint=str(endpoint))
    play.stays(play.differs("retry-register", kubelet={}, ours=entry()))


@lifecycle
def nodegetinfo_fails_once(play):
    plugin = play.start("csi", "flaky-nodegetinfo")
    assert plugin.wait_verdict()[0] is False
    play.stays(play.differs("retry-register", kubelet={}, ours=entry()))


@lifecycle
def refused_driver_with_topology(play):
    plugin = play.start("csi", "long-node-id", topology={play.zone: "a"})
    assert plugin.wait_verdict()[0] is False
    play.stays(play.differs("refused-labels", kubelet={"labels": {play.zone: "a"}}, ours={}))


@lifecycle
def second_socket_with_no_higher_version(play):
    first = play.registered("csi", versions=["1.1.0"])
    same = play.start("csi", file="b", node_id="n2", versions=["1.1"])
    lower = play.start("csi", file="c", node_id="n3", versions=["1.0.9"])
    assert [plugin.wait_verdict(2, 30)[0] for plugin in (same, lower)] == [False, False]
    play.stays(entry())
    lower.stop()
    first.stop()
    play.holds(entry("n2"))


@lifecycle
def higher_version_then_the_old_socket_goes(play):
    old = play.registered("csi")
    play.registered("csi", file="b", versions=["1.10.0"])
    play.stays(entry())
    old.stop()
    play.stays(play.differs("csi-successor", kubelet={}, ours=entry()))


@lifecycle
def higher_version_then_it_goes(play):
    play.registered("csi")
    play.registered("csi", file="b", versions=["1.1.0"]).stop()
    play.stays(play.differs("csi-predecessor", kubelet={}, ours=entry()))


@lifecycle
def higher_version_that_fails(play):
    play.registered("csi")
    new = play.start("csi", "failing-nodegetinfo", file="b", versions=["1.1.0"])
    assert new.wait_verdict()[0] is False
    play.stays(play.differs("csi-predecessor", kubelet={}, ours=entry()))


@lifecycle
def higher_version_with_another_node_id(play):
    play.registered("csi")
    new = play.start("csi", file="b", versions=["1.1.0"], node_id="n2")
    assert new.wait_verdict()[0] is play.differs("changed-entry", kubelet=False, ours=True)
    play.stays(play.differs("changed-entry", kubelet={}, ours=entry("n2")))


@lifecycle
def driver_returns_with_another_topology(play):
    play.registered("csi", topology={play.zone: "a"}).stop()
    play.holds({"labels": {play.zone: "a"}})
    is_registered, error = play.start("csi", topology={play.zone: "b"}).wait_verdict()
    assert not is_registered
    assert "topology value collision" in error
    play.stays({"labels": {play.zone: "a"}})


@lifecycle
def service_socket_in_the_registry(play):
    play.registered("csi", endpoint=f"plugins_registry/{play.slug}/csi.sock")
    play.stays(entry())


@lifecycle
def path_of_108_bytes(play):
    plugin = play.start("csi", file="x" * (108 - len(f"{play.registry}/{play.slug}-.sock")))
    assert len(os.fsencode(plugin.socket)) == 108
    play.stays(play.differs("undialable-path", kubelet={}, ours=entry()))


@lifecycle
def path_that_is_no_url(play):
    play.start("csi", file="#")
    play.stays(play.differs("undialable-path", kubelet={}, ours=entry()))


@lifecycle
def server_that_refuses_an_encoded_authority(play):
    play.start("csi", "strict-authority")
    play.stays(play.differs("authority", kubelet={}, ours=entry()))


@lifecycle
def more_versions_than_our_limit(play):
    plugin = play.start("csi", versions=[f"1.{minor}" for minor in range(101)])
    assert plugin.wait_verdict()[0] is play.differs("limits", kubelet=True, ours=False)


@lifecycle
def the_text_of_a_refusal(play):
    _, error = play.start("csi", node_id="").wait_verdict()
    start = play.differs("refusal-text", kubelet="RegisterPlugin error", ours="node-id-empty: ")
    assert error.startswith(start)
    assert "driverNodeID must not be empty" in error


@lifecycle
def device_list_changes(play):
    plugin = play.registered("device")
    play.holds(counts(2, 2), play.resource)
    plugin.set_devices([("a", "Healthy"), ("b", "Healthy"), ("c", "Unhealthy")])
    play.holds(counts(3, 2), play.resource)
    plugin.set_health("a", "Unhealthy")
    play.holds(counts(3, 1), play.resource)


@lifecycle
def device_stream_ends(play):
    plugin = play.registered("device")
    play.holds(counts(2, 2), play.resource)
    plugin.kill()
    play.leaves(plugin.socket)
    play.holds(counts(2, 0), play.resource)


@lifecycle
def device_socket_goes(play):
    plugin = play.registered("device")
    play.holds(counts(2, 2), play.resource)
    plugin.socket.unlink()
    play.holds(counts(2, 0), play.resource)


@lifecycle
def second_device_plugin_then_the_old_one_stops(play):
    old = play.registered("device")
    play.holds(counts(2, 2), play.resource)
    play.registered("device", file="b", devices=[("x", "Healthy")])
    play.holds(counts(1, 1), play.resource)
    old.stop()
    play.stays(
        play.differs("device-successor", kubelet=counts(1, 0), ours=counts(1, 1)), play.resource
    )


@lifecycle
def two_dra_sockets(play):
    plugins = [play.registered("dra"), play.registered("dra", file="b")]
    play.subject.settle()
    assert [plugin.calls for plugin in plugins] == [["GetInfo", "NotifyRegistrationStatus"]] * 2


@lifecycle
def two_dra_sockets_with_one_endpoint(play):
    first = play.registered("dra")
    is_registered, error = play.start("dra", file="b", advertise=str(first.socket)).wait_verdict()
    assert not is_registered
    assert "already registered for DRA driver plugin" in error


@lifecycle
def register_on_kubelet_sock(play):
    plugin = play.registered("device", route="kubelet.sock")
    play.holds(counts(2, 2), play.resource)
    assert plugin.calls == ["GetDevicePluginOptions", "ListAndWatch"]
    plugin.stop()
    play.holds(counts(2, 0), play.resource)


@lifecycle
def register_with_a_wrong_value(play):
    for settings, value in ({"versions": ["v9"]}, '"v9"'), ({"name": "gpu"}, '"gpu"'):
        plugin = play.start("device", route="kubelet.sock", **settings)
        is_registered, error = plugin.wait_verdict()
        assert not is_registered
        assert value in error
        plugin.stop()


@lifecycle
def register_is_refused_for_its_version_then_its_name(play):
    for settings, value in ({"versions": ["v9"]}, '"v9"'), ({}, '"gpu"'):
        plugin = play.start("device", route="kubelet.sock", name="gpu", advertise="", **settings)
        assert value in plugin.wait_verdict()[1]
        plugin.stop()


@lifecycle
def a_driver_is_refused_for_its_labels_before_its_name(play):
    taken = {"kubernetes.io/hostname": "other"}
    plugin = play.start("csi", "long-node-id", name="bad_name", topology=taken)
    assert "topology value collision" in plugin.wait_verdict()[1]


@lifecycle
def endpoints_in_the_abstract_namespace(play):
    def address(kind):
        return f"@{play.slug}-{kind}-{os.urandom(4).hex()}"

    play.registered("csi", endpoint=address("csi"))
    play.registered("device", file="b", endpoint=address("device"))
    play.holds(entry())
    play.holds(counts(2, 2), play.resource)
    unserved = play.start("csi", file="c", name=f"c.{play.name}", advertise=address("nobody"))
    assert "connection refused" in unserved.wait_verdict()[1]


@lifecycle
def a_socket_is_renamed_as_soon_as_it_is_made(play):
    plugin = play.outside()
    passing = play.registry / f"{play.slug}.tmp"
    plugin.socket.rename(passing)
    passing.rename(play.leaves(play.registry / play.slug))
    play.stays(entry())


@lifecycle
def kubelet_sock_is_deleted(play):
    path = play.subject.root / "device-plugins/kubelet.sock"
    path.unlink()
    if play.differs("kubelet-sock", kubelet=False, ours=True):
        play.registered("device", route="kubelet.sock")
    else:
        play.start("csi", "bad-version").wait_verdict(3, 30)  # which takes longer than we would
        assert not path.exists()
        play.subject.restart()


@lifecycle
def register_with_an_endpoint_outside(play):
    plugin = play.start(
        "device",
        route="kubelet.sock",
        file=f"../{play.slug}.sock",
        advertise=f"../{play.slug}.sock",
    )
    assert plugin.wait_verdict()[0] is play.differs("endpoint-outside", kubelet=True, ours=False)


@lifecycle
def restart(play):
    csi, legacy = play.registered("csi"), play.registered("device", route="kubelet.sock", file="b")
    (play.registry / f".{play.slug}").mkdir()
    hidden = play.start("dra", file=f".{play.slug}/a.sock", name=f"hidden.{play.name}")
    note = play.leaves(play.subject.root / "device-plugins" / "note.txt")
    note.write_text("no socket")
    play.subject.restart()
    assert (csi.wait_verdict(2, 30), legacy.wait_verdict(2, 30)) == (YES, YES)
    play.holds(entry())
    play.stays(counts(2, 2), play.resource)
    assert note.exists()
    until(
        lambda: hidden.verdicts, expected=play.differs("hidden-directory", kubelet=[YES], ours=[])
    )


@lifecycle
def registry_replaced(play):
    play.registry.rename(play.registry.with_name("old_registry"))
    play.registry.mkdir()
    plugin = play.start("csi")
    # The usual sentinels are no use with a blind watcher, but kubelet.sock still works.
    for count in (1, 2, 3):
        sentinel = play.registered(
            "device", route="kubelet.sock", file=f"s{count}", name=f"{play.resource}-{count}"
        )
        play.holds(counts(2, 2), sentinel.name)
    until(
        lambda: plugin.verdicts, expected=play.differs("registry-replaced", kubelet=[], ours=[YES])
    )
    play.subject.restart()
    play.holds(entry())
