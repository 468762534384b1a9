"""A node's files as its kubelet sees them, with what drivers have mounted on them.

A process inside the node does the work (see shim/files.py), so a file system that hangs cannot
stop our event loop.
"""

import asyncio
import errno
import json
import os
import socket
from typing import Any

from pluginwatcher.model import timings
from pluginwatcher.model.errors import SetupError
from pluginwatcher.runtime.node import PURPOSE, Node
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shim.launch import Launch


class Files:
    def __init__(self, node: Node | None) -> None:
        """Without a node, the paths are this machine's."""
        self._node = node
        self._process: Process | None = None
        self._one_at_a_time = asyncio.Lock()

    async def do(self, operation: str, path: str, *arguments: str) -> Any:
        """Call a function of shim/files.py. It raises OSError as the function would."""
        async with self._one_at_a_time:
            await self._start()
            self._writer.write(json.dumps([operation, path, *arguments]).encode() + b"\n")
            try:
                async with asyncio.timeout(timings.FILE_OPERATION):
                    number, result = json.loads(await self._reader.readline())
            except BaseException as error:  # the reply may yet come, so the process is of no use
                self._abandon()
                if not isinstance(error, Exception):
                    raise
                if not isinstance(error, TimeoutError):  # that is no fault of the volume
                    raise SetupError("the process that reads the node's files has died") from None
                number = errno.ETIMEDOUT
        if number:
            raise OSError(number, os.strerror(number), path)
        return result

    async def pid(self) -> int:
        """A process whose table of mounts is the node's."""
        async with self._one_at_a_time:
            return await self._start()

    async def close(self) -> None:
        """It starts again when it is next needed, as after a reboot of the node."""
        if process := self._process:
            self._abandon()
            await process.exited()

    def _abandon(self) -> None:
        assert self._process
        self._writer.close()
        self._process.kill()
        self._process = None

    async def _start(self) -> int:
        if not self._process:
            launch = Launch((), {}, purpose=PURPOSE, files_root="/")
            if node := self._node:
                await node.start()
                join = [("user", node.pid), ("mnt", node.pid)]
                launch = launch._replace(join=join, files_root=node.directory)
            ours, theirs = socket.socketpair()
            with theirs:
                process = Process(launch, pause_socket=theirs.fileno())
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            self._process = process
        return await self._process.started()
