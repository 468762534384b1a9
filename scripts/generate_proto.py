"""Turn proto/ into the descriptor set and type stubs in DIRECTORY (the only argument)."""

import subprocess
import sys
from pathlib import Path


def generate(out: Path) -> None:
    sources = sorted(path.name for path in Path("proto").glob("*.proto"))
    plugin = Path(sys.executable).with_name("protoc-gen-mypy")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    outputs = [f"--descriptor_set_out={out}/descriptors.pb", f"--mypy_out=quiet:{out}"]
    subprocess.run([*protoc, f"--plugin={plugin}", *outputs, *sources], check=True)
    for stub in out.glob("*_pb2.pyi"):
        stub.rename(out / stub.name.replace("_pb2", ""))


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
