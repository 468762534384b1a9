"""The two layers that images share: busybox, and this machine's Python with our programs."""

import json
import marshal
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path, PurePosixPath

from pluginwatcher.rpc import messages
from tests.images import directory, file, libraries_of, symlink, tar

PROGRAMS = Path(__file__).with_name("programs")
PYTHON_PROGRAMS = ("driver", "registrar", "liveness", "device", "fake", "cloud", "devices", "dra")
_MODULES = "usr/lib/python"
_LIST_MODULES = f"""
import json, sys, {", ".join(PYTHON_PROGRAMS)}
import encodings.idna, grpc._channel, grpc._server, grpc._utilities  # these load on first use
specs = [getattr(each, "__spec__", None) for each in sys.modules.values()]
print(json.dumps({{each.name: each.origin for each in specs if each and each.has_location}}))
"""


def layer(*entries):
    """With each directory on the way, so that no runtime has to choose its owner or mode."""
    names = {member.name for member, _ in entries}
    parents = {str(each) for name in names for each in PurePosixPath(name).parents[:-1]}
    everything = [*map(directory, parents - names), *entries]
    return tar(*sorted(everything, key=lambda each: each[0].name))


def launcher(program):
    return f"#!/usr/bin/python\nimport {program}\n{program}.main()\n"


@cache
def shell_layer():
    """It has this machine's `id` too, since busybox gives up a set-user-ID bit."""
    busybox = shutil.which("busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    return layer(
        file("bin/busybox", Path(busybox).read_bytes(), 0o755),
        *(symlink(f"bin/{name}", "busybox") for name in applets if name != "busybox"),
        file("bin/expect", (PROGRAMS / "expect.sh").read_bytes(), 0o755),
        file("bin/setuid-id", Path(shutil.which("id")).read_bytes(), 0o4755),
        *_libraries(shutil.which("id")),
        directory("tmp", 0o1777),
    )


@cache
def python_layer():
    """Only the modules that the programs load, compiled, so that it unpacks and starts quickly."""
    listing = subprocess.check_output([sys.executable, "-B", "-c", _LIST_MODULES], cwd=PROGRAMS)
    modules = {name: Path(origin) for name, origin in json.loads(listing).items()}
    python = Path(sys.executable).resolve()
    descriptors = Path(messages.__file__).with_name("descriptors.pb").read_bytes()
    return layer(
        file("usr/bin/python", python.read_bytes(), 0o755),
        file("usr/bin/python._pth", f"/{_MODULES}\n"),
        *(_module(name, source) for name, source in modules.items()),
        file(f"{_MODULES}/pluginwatcher/rpc/messages/descriptors.pb", descriptors),
        *_libraries(python, *(each for each in modules.values() if each.suffix == ".so")),
        *(file(f"bin/{name}", launcher(name), 0o755) for name in PYTHON_PROGRAMS),
    )


def _module(name, source):
    place = f"{_MODULES}/{name.replace('.', '/')}"
    if source.suffix == ".so":
        return file(f"{place}.so", source.read_bytes())
    place += "/__init__" if source.stem == "__init__" else ""
    code = compile(source.read_bytes(), f"/{place}.py", "exec")
    return file(f"{place}.pyc", MAGIC_NUMBER + bytes(12) + marshal.dumps(code))


def _libraries(*programs):
    """The loader keeps its path. The others go where it looks by default."""
    sources = {
        path[1:] if "/ld-" in path else f"usr/lib/{Path(path).name}": Path(path)
        for path in sorted(libraries_of(*programs))
    }
    return [file(place, source.read_bytes(), 0o755) for place, source in sources.items()]
