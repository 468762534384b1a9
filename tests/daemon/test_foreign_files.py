"""A start keeps the files that are not ours, also where a socket of ours belongs."""

import pytest

from pluginwatcher import Kubelet
from tests.support import cli


@pytest.mark.parametrize(
    "name", ["pluginwatcher.sock", "device-plugins/kubelet.sock", "pod-resources/kubelet.sock"]
)
def test_a_file_in_the_place_of_our_socket_stops_the_daemon(root, name):
    (root / name).parent.mkdir(exist_ok=True)
    (root / name).write_text("data")
    done = cli("run", "--root-dir", root, timeout=30)
    assert (done.returncode, (root / name).read_text()) == (2, "data")
    assert f"cannot listen on {root / name}" in done.stderr


@pytest.mark.parametrize("make", ["mkdir", "touch"])
async def test_what_a_host_path_volume_made_gives_way_to_our_socket(root, make):
    path = root / "pod-resources/kubelet.sock"
    path.parent.mkdir()
    getattr(path, make)()
    async with Kubelet(root):
        assert path.is_socket()


@pytest.mark.parametrize(("directory", "is_kept"), [("work", True), ("device-plugins", False)])
async def test_an_old_release_deletes_files_only_from_device_plugins(root, directory, is_kept):
    (root / directory).mkdir()
    (root / directory / "notes").write_text("data")
    async with Kubelet(root, device_plugin_dir=root / directory, kubelet_version="1.32"):
        assert (root / directory / "notes").exists() == is_kept
