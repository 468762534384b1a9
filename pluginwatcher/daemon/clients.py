"""Accepts the clients of the status socket and the HTTP endpoint, but only so many at once.

File descriptors must stay available for plugins. When a socket has its maximum of clients, a new
client displaces the oldest, so idle connections can neither use up the descriptors nor keep out a
health probe.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from pluginwatcher.host.limits import descriptor_limit
from pluginwatcher.host.tasks import cancel
from pluginwatcher.model import timings

MAX_CLIENTS = 128
_SHARE_OF_DESCRIPTORS = 16

Protocols = Callable[[], asyncio.Protocol]


@asynccontextmanager
async def accepting(listener: socket.socket, protocols: Protocols) -> AsyncIterator[None]:
    """Serve a bound socket while inside. The caller closes it afterwards."""
    listener.setblocking(False)
    listener.listen(socket.SOMAXCONN)
    task = asyncio.create_task(_accept(listener, protocols))
    try:
        yield
    finally:
        await cancel(task)


async def _accept(listener: socket.socket, protocols: Protocols) -> None:
    loop = asyncio.get_running_loop()
    clients: dict[socket.socket, asyncio.Transport] = {}
    try:
        while True:
            try:
                client, _ = await loop.sock_accept(listener)
                clients[client], _ = await loop.connect_accepted_socket(protocols, client)
            except OSError:
                logging.getLogger(__name__).warning("cannot accept a client", exc_info=True)
                await asyncio.sleep(timings.ACCEPT_RETRY)
            clients = {each: transport for each, transport in clients.items() if each.fileno() >= 0}
            most = min(MAX_CLIENTS, max(descriptor_limit() // _SHARE_OF_DESCRIPTORS, 2))
            for oldest in list(clients)[:-most]:
                clients.pop(oldest).abort()
    finally:
        for client, transport in clients.items():
            if client.fileno() >= 0:
                transport.abort()
