"""A tool for --then that uses its folders as csi-sanity does. It prints who and where it is."""

import os
import subprocess
import sys
from pathlib import Path

import grpc

from pluginwatcher.rpc.messages import csi


def call(method, **fields):
    request = getattr(csi, f"{method}Request")(volume_id="tested", **fields)
    with grpc.insecure_channel(f"unix://{sys.argv[1]}") as channel:
        channel.unary_unary(f"/csi.v1.Node/{method}")(request.SerializeToString(), timeout=60)


def is_mounted(path):
    return f" {path} " in Path("/proc/self/mountinfo").read_text()


def main():
    staging, parent = (Path(os.environ["TMPDIR"], name) for name in ("staging", "mount"))
    target = parent / "target"
    staging.mkdir()
    parent.mkdir()
    volume = {"staging_target_path": str(staging), "volume_capability": {"mount": {}}}
    call("NodeStageVolume", **volume)
    call("NodePublishVolume", target_path=str(target), **volume)
    assert is_mounted(target)
    (target / "file").write_text("kept")
    assert (staging / "file").read_text() == "kept"
    call("NodeUnpublishVolume", target_path=str(target))
    call("NodeUnstageVolume", staging_target_path=str(staging))
    if os.getuid() == 0:  # then the driver must not find our mount in its way
        subprocess.run(["mount", "-t", "tmpfs", "-o", "ro", "none", parent], check=True)
        call("NodeStageVolume", **volume)
        call("NodePublishVolume", target_path=str(target), **volume)
        assert not target.exists()
    else:
        staging.rmdir()
        parent.rmdir()
    print(os.getuid(), os.getcwd(), os.environ["TMPDIR"])


if __name__ == "__main__":
    main()
