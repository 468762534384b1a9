"""Random abuse of a real registry, and a real shortage of descriptors."""

import asyncio
import os
import random
import shutil
import socket
from collections import Counter
from dataclasses import dataclass

import pytest

from fakeplugin import FakePlugin
from pluginwatcher import Deadlines, Kubelet
from pluginwatcher.model import timings
from tests.aio import OneMethodHandler, registered_names, state_of
from tests.support import SOAK, Service, cli_json, http_get, until

DEADLINES = Deadlines(first_retry=0.01, longest_retry=0.05, dial=0.5)


class Auditor(OneMethodHandler):
    """A handler that notes each broken promise."""

    def __init__(self, rng):
        self.faults, self.open, self._busy, self._rng = [], Counter(), set(), rng

    async def on_call(self, verb, plugin):
        if plugin.name in self._busy:
            self.faults.append(f"{verb} overlaps another call for {plugin.name}")
        self._busy.add(plugin.name)
        self.open[plugin] += {"validate": 0, "register": 1, "deregister": -1}[verb]
        if self.open[plugin] not in (0, 1):
            self.faults.append(f"{verb} leaves {self.open[plugin]} registrations of {plugin}")
        try:
            await asyncio.sleep(self._rng.random() * 0.003)
        finally:
            self._busy.discard(plugin.name)


@dataclass
class Entry:
    fake: FakePlugin
    type: str
    is_serving: bool


class Storm:
    """`model` maps each path below the registry to what is there."""

    def __init__(self, root, stack, seed):
        self.rng = random.Random(seed)
        self.auditor = Auditor(random.Random(seed))
        self.kubelet = Kubelet(root, {"Audited": self.auditor}, deadlines=DEADLINES)
        self.registry, self.stack, self.model = self.kubelet.registry_dir, stack, {}

    def any_path(self):
        return self.rng.choice(["", "", "a/", "b/", "a/deep/"]) + f"{self.rng.randrange(4)}.sock"

    def create(self, *faults):
        """Replace whatever is at the path. There are few names, so many plugins share one."""
        path, kind = (
            self.any_path(),
            self.rng.choice(["csi", "device", "dra", "audited", "audited"]),
        )
        name = f"n{self.rng.randrange(3)}.io" + ("/x" if kind == "device" else "")
        type_ = {
            "csi": "CSIPlugin",
            "device": "DevicePlugin",
            "dra": "DRAPlugin",
            "audited": "Audited",
        }[kind]
        fake = FakePlugin(
            kind.replace("audited", "dra"),
            self.kubelet.root_dir,
            type=type_,
            name=name,
            file=path,
            shared=True,
            faults=[*faults, "no-recreate"],
        )
        self.stack.callback(fake.start().kill)
        self.model[path] = Entry(fake, type_, not faults)

    def hang(self):
        self.create(self.rng.choice(["GetInfo=hang", "never-listens"]))

    def remove(self, path):
        (self.registry / path).unlink()
        self.model.pop(path).fake.kill()

    def kill(self, path):
        self.model[path].fake.kill()
        self.model[path].is_serving = False

    def rename(self, path):
        target = self.any_path()
        (self.registry / target).parent.mkdir(parents=True, exist_ok=True)
        (self.registry / path).rename(self.registry / target)
        self.model[target] = self.model.pop(path)

    def move_directory(self):
        source, target = self.rng.sample(["a", "b"], 2)
        if (self.registry / source).exists():
            shutil.rmtree(self.registry / target, ignore_errors=True)
            (self.registry / source).rename(self.registry / target)
            kept = {p: entry for p, entry in self.model.items() if not p.startswith(f"{target}/")}
            self.model = {
                p.replace(f"{source}/", f"{target}/", 1): entry for p, entry in kept.items()
            }

    def replace_registry(self):
        self.registry.rename(self.registry.with_name(f"old-{self.rng.random()}"))
        self.registry.mkdir()
        self.model = {}

    async def step(self):
        rng, roll = self.rng, self.rng.random()
        if roll < 0.03:
            await self.kubelet.__aexit__()
            assert not +self.auditor.open
            await self.kubelet.__aenter__()
        elif roll < 0.55 or not self.model:
            rng.choices(
                [self.create, self.hang, self.move_directory, self.replace_registry], [35, 5, 10, 2]
            )[0]()
        else:
            rng.choice([self.remove, self.kill, self.rename, self.rename])(
                rng.choice(sorted(self.model))
            )
        if rng.random() < 0.6:
            await asyncio.sleep(rng.random() * 0.008)

    def disagreements(self, kubelet):
        statuses = {
            os.path.relpath(status.socket, self.registry): status for status in kubelet.plugins()
        }
        if set(statuses) != set(self.model):
            return [f"sockets {sorted(statuses)} are not {sorted(self.model)}"]
        found = []
        registered = {path for path, status in statuses.items() if status.state == "registered"}
        drivers = [
            statuses[p].plugin.name for p in registered if statuses[p].plugin.type == "CSIPlugin"
        ]
        for path, entry in self.model.items():
            status = statuses[path]
            if path in registered:
                # One that was killed may have registered first, and then it stays.
                is_right = (status.plugin.name, status.plugin.type, status.reachable) == (
                    entry.fake.name,
                    entry.type,
                    entry.is_serving,
                )
            else:
                is_right = not entry.is_serving or (
                    entry.type == "CSIPlugin" and entry.fake.name in drivers
                )
            if not is_right:
                found.append(f"{path}: {status} is not {entry}")
        if sorted(drivers) != sorted(d["name"] for d in kubelet.csinode()["spec"]["drivers"] or []):
            found.append(f"the CSINode does not hold {drivers}")
        serving = {
            e.fake.name for e in self.model.values() if e.type == "DevicePlugin" and e.is_serving
        }
        if serving != {name for name, r in kubelet.state.resources.items() if r.allocatable}:
            found.append(f"the allocatable resources are not {serving}")
        return found


@pytest.mark.parametrize("seed", range(200 if SOAK else 6))
async def test_the_registered_set_settles_to_the_model(root, stack, seed):
    storm = Storm(root, stack, seed)
    async with storm.kubelet:
        for _ in range(8):
            for _ in range(25):
                await storm.step()
            await state_of(storm.kubelet, storm.disagreements, [])
    assert storm.auditor.faults == []
    assert storm.auditor.open
    assert not +storm.auditor.open


def test_running_out_of_descriptors_is_ours_and_passes(root, fake):
    with Service("run", "--root-dir", root) as daemon:
        settled = fake("csi", name="settled")
        daemon.wait_log("registered")
        daemon.limit_descriptors(len(os.listdir(f"/proc/{daemon.process.pid}/fd")) + 12)
        plugins = [
            fake(kind, name=f"n{n}.io" + "/x" * (kind == "device"), file=f"d{n}/{kind}")
            for n in range(8)
            for kind in ("csi", "device", "dra")
        ]
        daemon.wait_log("failed", rule="descriptors-exhausted")
        daemon.limit_descriptors(1024)
        assert [plugin.wait_verdict(timeout=60) for plugin in plugins] == [(True, "")] * 24
        daemon.wait_log("registered", 25)
        status = cli_json("status", "--root-dir", root)[1]
    assert [(p["state"], p["reachable"]) for p in status["plugins"]] == [("registered", True)] * 25
    assert {
        r.get("rule")
        for e in ("failed", "rejected", "unreachable", "problem")
        for r in daemon.logged(e)
    } == {"descriptors-exhausted"}
    assert settled.verdicts == [(True, "")]


async def test_nothing_in_the_registry_is_ever_deleted(root, fake):
    fake("csi", faults="bad-name")
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(root / "plugins_registry/dead.sock"))
    before = sorted((root / "plugins_registry").iterdir())
    async with Kubelet(root, deadlines=DEADLINES) as kubelet:
        await state_of(kubelet, lambda k: [s.state for s in k.plugins()], ["rejected", "failed"])
    assert sorted((root / "plugins_registry").iterdir()) == before


@pytest.mark.slow
def test_no_driver_is_told_no_while_descriptors_come_and_go(root, fake):
    with Service("run", "--root-dir", root, prefix=["prlimit", "--nofile=128"]) as daemon:
        daemon.wait_log("watching")
        drivers = [fake("csi", name=f"d{n}") for n in range(60)]
        daemon.wait_log("failed", rule="descriptors-exhausted")
        for driver in drivers[:45]:
            driver.stop()
        assert [driver.wait_verdict(timeout=90) for driver in drivers[45:]] == [(True, "")] * 15
    assert {verdict for driver in drivers for verdict in driver.verdicts} == {(True, "")}
    assert {each["rule"] for each in daemon.logged("failed")} <= {
        "descriptors-exhausted",
        "stale-socket",
    }


async def test_dead_sockets_hold_no_place_ahead_of_a_newcomer(root, fake, monkeypatch):
    monkeypatch.setattr(timings, "HANDSHAKE_SLOT", 3600)
    async with Kubelet(root) as kubelet:
        for number in range(300):
            with socket.socket(socket.AF_UNIX) as dead:
                dead.bind(str(kubelet.registry_dir / f"{number}.sock"))
        await state_of(kubelet, lambda k: len(k.plugins()), 300)
        fake("dra", name="healthy")
        await state_of(kubelet, registered_names, ["healthy"])
        await state_of(kubelet, lambda k: sum(s.state == "failed" for s in k.plugins()), 300)


@pytest.mark.parametrize(
    "path", ["device-plugins/kubelet.sock", "device-plugins", "pluginwatcher.sock"]
)
def test_a_deleted_socket_of_ours_is_served_again(root, daemon, fake, path):
    service = daemon("--http-endpoint=127.0.0.1:0")
    port = service.port
    with socket.socket(socket.AF_UNIX) as other:
        if path == "device-plugins":
            # Do this atomically, or the socket might be recreated meanwhile.
            (root / path).rename(root / "away")
        else:  # while somebody else listens there, health must say so
            other.bind(str(root / "other"))
            other.listen()
            (root / "other").rename(root / path)
            assert [http_get(port, route)[0] for route in ("/healthz", "/readyz")] == [503, 503]
        service.wait_log("problem", rule="own-socket-lost")
    until(lambda: http_get(port, "/healthz")[0], expected=200)
    name = fake("device", route="kubelet.sock").name
    assert cli_json("status", "--root-dir", root, "--wait", name)[0] == 0


def test_as_a_release_kubelet_sock_stays_gone_and_is_reported(root, daemon):
    service = daemon("--kubelet-version=1.36")
    (root / "device-plugins/kubelet.sock").unlink()
    service.wait_log("problem", rule="own-socket-lost")
    status = cli_json("status", "--root-dir", root)[1]
    assert [each["rule"] for each in status["problems"]] == ["own-socket-lost"]


@pytest.mark.parametrize(
    ("fault", "rule"), [("flooding-stream", "plugin-floods"), ("silent-stream", "device-list-late")]
)
async def test_floods_and_silence_get_a_rule(root, fake, monkeypatch, fault, rule):
    monkeypatch.setattr(timings, "FIRST_DEVICE_LIST", 0.01 if fault == "silent-stream" else 600)
    async with Kubelet(root) as kubelet:
        fake("device", faults=fault)
        await state_of(
            kubelet, lambda k: [s.finding and s.finding.rule for s in k.plugins()], [rule]
        )
