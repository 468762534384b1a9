"""The status socket: the daemon writes one JSON object to whoever connects, and reads nothing."""

import asyncio
import json
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pluginwatcher.errors import SetupError
from pluginwatcher.sockets import short_address

Status = dict[str, Any]


@asynccontextmanager
async def serve_status(path: Path, status: Callable[[], Status]) -> AsyncIterator[None]:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(json.dumps(status()).encode())
        writer.close()

    with socket.socket(socket.AF_UNIX) as listener:
        try:
            if path.is_socket():  # left by a killed daemon; a live one would still hold the root
                path.unlink()
            os.fchmod(listener.fileno(), 0o600)  # before bind, so that the file is never open
            with short_address(path) as address:
                listener.bind(address)
        except OSError as error:
            raise SetupError(f"cannot listen on {path}: {error.strerror}") from None
        server = await asyncio.start_unix_server(answer, sock=listener)
        try:
            yield
        finally:
            server.close()
            if path.is_socket():
                path.unlink()


def ask_status(path: Path, timeout: float = 5) -> Status:
    try:
        with socket.socket(socket.AF_UNIX) as client, short_address(path) as address:
            client.settimeout(timeout)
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
