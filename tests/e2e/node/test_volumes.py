"""A volume fares under `check --mount` as it does on the real node, and gets the same calls."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.node.checking import run_check
from tests.e2e.node.images import archive
from tests.e2e.node.real_node import require_means
from tests.e2e.node.volume_calls import calls_by_volume
from tests.e2e.node.volume_table import VOLUME_ROWS
from tests.e2e.rig import require_jail
from tests.support import CHECKOUT, rules_in

pytestmark = pytest.mark.timeout(1200)

AT_ONCE = 2
OURS = {
    "start": ("volume-publish", "failed"),
    "write": ("volume-publish", "failed"),
    "kubelet-restart": ("volume-repeat", "failed"),
    "one-mount": ("volume-repeat", "passed"),
    "second-pod": ("volume-restart", "failed"),
    "end": ("volume-unpublish", "passed"),
    "unstage": ("volume-unpublish", "passed"),
    "later-pod": ("volume-unpublish", "failed"),
    "reboot": ("volume-reboot", "failed"),
    "end-in-reboot": ("volume-reboot", "passed"),
}
"""For a step that fails on the node: the check that must find it, and the status of `serve`."""
CHECKS = ",".join(dict.fromkeys(["lint", "csi-node", *(check for check, _ in OURS.values())]))
COMPARED = [name for name, row in VOLUME_ROWS.items() if row.compares_calls]


@pytest.fixture(scope="module")
def rows(chosen):
    require_jail()
    return [VOLUME_ROWS[name] for name in dict.fromkeys(each["name"] for each in chosen)]


@pytest.fixture(scope="module")
def runs(rows, tmp_path_factory):
    """They go on while the node runs."""
    directory = tmp_path_factory.mktemp("volumes")
    (directory / "images.tar").write_bytes(archive(row.image for row in rows))

    def run(row):
        flags = "--mount", f"--only={CHECKS}", f"--image=fake={directory}/images.tar"
        return run_check(row, directory / row.name, *flags, cache=directory / "cache")

    with ThreadPoolExecutor(AT_ONCE) as pool:
        yield {row.name: pool.submit(run, row) for row in rows}
        pool.shutdown(cancel_futures=True)


@pytest.fixture(scope="module")
def on_node(rows, runs):
    """The node has a jail of its own, since other tests use this one's ports and directories."""
    require_means()
    story = sys.executable, "-m", "tests.e2e.node.volume_story", *(row.name for row in rows)
    jail = CHECKOUT / "scripts/jail.sh", "--node"
    return json.loads(subprocess.check_output([*jail, *story], cwd=CHECKOUT))


@pytest.mark.parametrize("name", VOLUME_ROWS)
def test_the_node_does_what_the_row_says(on_node, name):
    result = on_node[name]
    assert "error" not in result, result["error"]
    assert result["fails"] in (VOLUME_ROWS[name].fails.split() or [""]), result["evidence"]


@pytest.mark.parametrize("name", VOLUME_ROWS)
def test_check_finds_what_the_node_shows(runs, name):
    row, run = VOLUME_ROWS[name], runs[name].result()
    steps = [OURS[step] for step in row.fails.split()]
    assert run.stages["serve"] == (row.serve or (steps[0][1] if steps else "passed")), str(run)
    rules, also = set(row.rule.split()), set(row.also.split())
    assert rules_in(run.report, "error", "warning") - rules == also, str(run)
    finders = {each["id"] for each in run.report["checks"] if rules & set(each["findings"])}
    expected = {row.check} if row.check else {check for check, _ in steps}
    assert finders & expected or not rules, str(run)


@pytest.mark.parametrize("volume", ["inline", "pv"])
@pytest.mark.parametrize("name", COMPARED)
def test_check_makes_the_calls_and_files_of_the_kubelet(on_node, runs, name, volume):
    assert "output" in on_node[name], on_node[name]
    real = calls_by_volume(on_node[name]["output"])[volume]
    assert {"NodePublishVolume", "mount.fake", "NodeUnpublishVolume"} <= {c["call"] for c in real}
    assert calls_by_volume(runs[name].result().logs)[volume] == real
