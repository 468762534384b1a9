"""What `doctor` makes of real mounts. Processes in mount namespaces play a kubelet and a pod."""

import json
import subprocess

import pytest

from pluginwatcher.doctor.collect.node.volumes import read_volumes
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.doctor.evidence.cluster import ClusterObjects
from pluginwatcher.doctor.evidence.machine import Machine
from pluginwatcher.doctor.rules.node.volumes import volume_findings
from pluginwatcher.model.volumes import Consumer, CsiVolume, PodVolume
from tests.consumers import DISK
from tests.e2e.rig import require_jail

TMPFS, BIND = "mount -t tmpfs none", "mount --bind"
IN_DRIVER = (
    f"mkfifo up; unshare --mount sh -c '{TMPFS} \"$T\"; echo >up; exec cat' <&3 & read _ <up"
)
CASES = {
    # What is done before the container starts, and after; and what is then said.
    "mounted": (f'{TMPFS} "$T"', "", None),
    "staged": (f'{TMPFS} "$S"; {BIND} "$S" "$T"', "", None),
    "local-directory": (f'mkdir local; {BIND} local "$T"', "", None),
    "link": ('mkdir local; rmdir "$T"; ln -s "$PWD/local" "$T"', "", None),
    "inline-files": ('touch "$T/token"', "", None),
    "read-only-files": (f'touch "$S/image"; {BIND} -o ro "$S" "$T"', "", None),
    "unmounted": ("", "", "nothing is mounted"),
    "bare-staging": (f'{BIND} "$S" "$T"', "", "staging directory"),
    "staged-late": (f'{BIND} "$S" "$T"', f'{TMPFS} "$S"', "staging directory"),
    "mounted-late": ("", f'{TMPFS} "$T"', "only after the container had started"),
    "unmounted-since": (f'{TMPFS} "$T"', 'umount "$T"', "a container that restarts"),
    "covered-since": (f'{TMPFS} "$T"', f'{BIND} "$P" "$P"', "hidden by a later one at"),
    "inline-covered": (f'{TMPFS} "$T"', f"{BIND} root root", "a node/root, so a container that"),
    "covered-with-rbind": (f'{TMPFS} "$T"', "mount --rbind root root", None),
    "inline-not-propagated": (IN_DRIVER, "", "has not reached"),
    "mounted-behind-a-link": (f'mv root/pods .; ln -s "$PWD/pods" root; {TMPFS} "$T"', "", None),
    "pods-is-a-link": ('mv root/pods .; ln -s "$PWD/pods" root', "", "root/pods is a link"),
}
CONTAINER = (
    f'mkfifo started; unshare --mount sh -c \'{BIND} "$T" data; {BIND} "$P/etc-hosts" hosts; '
    'umount "$T" 2>/dev/null; echo >started; exec cat\' <&3 & read _ <started'
)


@pytest.mark.parametrize("name", CASES)
def test_mount_tables_tell_what_a_pod_was_given(tmp_path, name):
    require_jail()
    before, after, words = CASES[name]
    base, root = tmp_path / "a node", tmp_path / "a node/root"
    volume = CsiVolume(driver=DISK, name="pv-1", handle="" if "inline" in name else "1")
    use = PodVolume(volume, Consumer(name="app"), str(root))
    target = base / use.target_path
    for each in (target, base / use.staging_path, base / "data"):
        each.mkdir(parents=True)
    for each in (base / "hosts", base / use.pod_directory / "etc-hosts"):
        each.touch()
    target.with_name("vol_data.json").write_text(json.dumps(use.volume_data("a")))
    script = "\n".join(["exec 3<&0", before, CONTAINER, after, "echo ready; cat; wait"])
    paths = [f"T={target}", f"S={use.staging_path}", f"P={use.pod_directory}"]
    command = ["env", *paths, "unshare", "--mount", "sh", "-ec", script]
    # Every process ends when its input is closed.
    with subprocess.Popen(command, cwd=base, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        assert node.stdout.readline() == b"ready\n"
        seen = read_volumes(str(root), node.pid, str(root))
    assert [each.has_container for each in seen.targets] == [True]
    evidence = Evidence(ClusterObjects(), Machine(node_name="a", volumes=seen))
    messages = [each.message for each in volume_findings(evidence)]
    assert len(messages) == bool(words), seen
    assert all(words in each for each in messages)


def test_targets_with_no_kubelet_in_sight_are_unknown(tmp_path):
    (tmp_path / "pods/1/volumes/kubernetes.io~csi/pv-1").mkdir(parents=True)
    seen = read_volumes(str(tmp_path), None, str(tmp_path))
    evidence = Evidence(ClusterObjects(), Machine(node_name="a", volumes=seen))
    assert [each.rule for each in volume_findings(evidence)] == ["unknown"]
