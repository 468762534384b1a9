"""The script that starts a stand-in: start.py SEARCH_PATH PROGRAM VERSION [FLAG]...

It runs before anything of ours can be imported, and imports gRPC only once it is needed.
"""

import os
import signal
import sys


def main(program: str, version: str, *arguments: str) -> None:
    # PID 1 never gets a signal that it has no handler for. Go always has one, and exits 2.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: os._exit(2))

    from pluginwatcher.model.sidecar_flags import REGISTRAR
    from pluginwatcher.model.sidecars import Sidecar
    from pluginwatcher.sandbox.stock import startup

    numbers = None if version == "unknown" else tuple(map(int, version.split(".")))
    sidecar = Sidecar(program, numbers, arguments)
    flags = startup.read_flags(sidecar)

    import asyncio

    from pluginwatcher.host.clock import PausingLoop
    from pluginwatcher.sandbox.stock import livenessprobe, registrar

    with asyncio.Runner(loop_factory=PausingLoop) as runner:
        runner.run((registrar.run if program == REGISTRAR else livenessprobe.run)(sidecar, flags))


if __name__ == "__main__":
    sys.path += sys.argv[1].split(os.pathsep)
    main(*sys.argv[2:])
