"""SIGKILL at random points while publishing: the objects converge, with no ghost and no loss.

Plugins that live throughout never show the crashes in the Node or the CSINode.
"""

import json
import random
import signal

import pytest

from tests.e2e.rig import CSINODES, NODES
from tests.scenarios import counts
from tests.subjects import NODE_ID
from tests.support import SOAK, until


@pytest.mark.parametrize("seed", range(20 if SOAK else 2))
def test_the_objects_converge(ours, cluster, fake, seed):
    rng, live = random.Random(seed), {}

    def churn():
        for _ in range(8):
            kind = rng.choice(["csi", "csi", "device"])
            name = f"n{rng.randrange(8)}.io" + "/x" * (kind == "device")
            if name in live:
                plugin, _ = live.pop(name)
                rng.choice([plugin.stop, plugin.kill])()
            if rng.random() < 0.7:
                node_id = f"id{rng.randrange(100)}"
                live[name] = fake(kind, name=name, node_id=node_id, shared=True), node_id

    first = ours.start("--register-node")
    steady = fake("csi", name="steady", node_id="s", faults="NodeGetInfo=0.3")
    resources = {
        fake("device", name=f"steady.io/{route}", route=route, faults="ListAndWatch=0.4").name
        for route in ("registry", "kubelet.sock")
    }
    steady.wait_verdict()
    for name in resources:
        ours.holds(name, counts(2, 2))
    before = ours.node(), ours.csinode()
    first.stop(signal.SIGKILL)
    for _ in range(6):
        churn()
        service = ours.spawn()
        service.wait_log("watching")
        churn()
        service.wait_log("registered", rng.randint(1, max(len(live) // 2, 1)))
        service.stop(signal.SIGKILL)
    churn()
    ours.start()

    def stored():
        node = ours.node()
        entries = {each["name"]: each["nodeID"] for each in ours.csinode()["spec"]["drivers"] or []}
        annotation = json.loads(node["metadata"]["annotations"].get(NODE_ID, "{}"))
        devices = [
            {n for n, count in node["status"].get(key, {}).items() if count != "0"}
            for key in ("capacity", "allocatable")
        ]
        return entries, annotation, devices

    drivers = {name: node_id for name, (_, node_id) in live.items() if "/" not in name}
    devices = live.keys() - drivers.keys() | resources
    drivers["steady"] = "s"
    until(stored, expected=(drivers, drivers, [devices] * 2), timeout=90)

    for node in cluster.history(NODES, before[0]):
        assert "steady" in json.loads(node["metadata"]["annotations"][NODE_ID])
        assert [node["status"]["allocatable"][name] for name in resources] == ["2", "2"]
    for csinode in cluster.history(CSINODES, before[1]):
        assert "steady" in [each["name"] for each in csinode["spec"]["drivers"]]
