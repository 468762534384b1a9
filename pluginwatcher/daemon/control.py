"""The status socket: the daemon writes one JSON object to whoever connects, and reads nothing."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pluginwatcher.daemon.clients import accepting
from pluginwatcher.host.sockets import identify, short_address
from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError

Status = dict[str, Any]


@asynccontextmanager
async def serve_status(path: Path, status: Callable[[], Status]) -> AsyncIterator[None]:
    class Answer(asyncio.Protocol):
        def connection_made(self, transport: Any) -> None:
            transport.write(json.dumps(status()).encode())
            transport.close()

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if path.is_socket():  # a killed daemon left it, since we hold the lock on the root
                path.unlink()
            # Set the mode before bind, so that other users can never connect.
            os.fchmod(listener.fileno(), 0o600)
            with short_address(path) as address:
                listener.bind(address)
        except OSError as error:
            raise SetupError(f"cannot listen on {path}: {error.strerror}") from None
        ours = identify(str(path))
        try:
            async with accepting(listener, Answer):
                yield
        finally:
            if identify(str(path)) == ours:
                path.unlink(missing_ok=True)


def ask_status(path: Path) -> Status:
    try:
        with socket.socket(socket.AF_UNIX) as client, short_address(path) as address:
            client.settimeout(timings.STATUS_ANSWER)
            client.connect(address)
            with client.makefile("rb") as reply:
                status: Status = json.load(reply)
                return status
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        reason = f"start one with: pluginwatcher run --root-dir {path.parent}"
        raise SetupError(f"no pluginwatcher is running in {path.parent}; {reason}") from None
    except PermissionError:
        raise SetupError(f"only the user who runs the daemon may read {path}") from None
    except (OSError, ValueError) as error:
        raise SetupError(f"the daemon on {path} gave no status: {error}") from None
