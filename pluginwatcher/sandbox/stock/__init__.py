"""Stand-ins for the stock CSI sidecars, as programs that run in a container like any other.

They are modelled on the sources of node-driver-registrar and livenessprobe.
"""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from pluginwatcher.model.sidecars import Sidecar
from pluginwatcher.runtime.shim.launch import ForkedCall

_PYTHON = (sys.executable, "-I", "-S")
"""With these flags, it reads nothing from the environment, the working directory or $HOME."""
_START = (*_PYTHON, str(Path(__file__).with_name("start.py")))
_PACKAGES = ("grpc", "google.protobuf", "typing_extensions", "h11", "pluginwatcher")


def stand_in_command(sidecar: Sidecar) -> tuple[str, ...]:
    """The command that takes the place of the sidecar's program. Its flags follow."""
    version = ".".join(map(str, sidecar.version)) if sidecar.version else "unknown"
    return *_START, _search_path(), sidecar.program, version


def as_call(command: tuple[str, ...]) -> ForkedCall | None:
    """For a stand-in's command, a way to run it without loading Python and gRPC again."""
    if command[: len(_START)] != _START:
        return None
    search_path, *arguments = command[len(_START) :]
    modules = [f"{__name__}.{name}" for name in ("start", "registrar", "livenessprobe")]
    return ForkedCall(modules, search_path.split(os.pathsep), arguments)


def through_stand_in(command: tuple[str, ...]) -> tuple[str, ...]:
    """Wrap a hook's command, so that it is allowed in a stand-in's container (see actions.py)."""
    return *_PYTHON, "-c", "import os, sys; os.execvp(sys.argv[1], sys.argv[1:])", *command


def _search_path() -> str:
    """The directories in which we found the packages that a stand-in needs."""
    origins = {name: spec.origin for name in _PACKAGES if (spec := find_spec(name)) and spec.origin}
    places = (
        Path(origin.removesuffix("/__init__.py")).absolute().parents[name.count(".")]
        for name, origin in origins.items()
    )
    return os.pathsep.join(dict.fromkeys(map(str, places)))
