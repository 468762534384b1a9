"""One socket of a fake plugin, and the ways in which a socket itself can be faulty."""

import os
import re
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc

SOCKET_FAULTS = frozenset(
    ("bind-before-listen", "never-listens", "never-answers", "not-grpc", "strict-authority")
)
# An encoded slash, or the start of "%2Fvar" in the Huffman code of HTTP/2, which Go clients use.
_ENCODED_PATH = re.compile(rb"%2F|\x54\x58\x7b")
_O_PATH = 0o10000000  # Some builds of Python lack os.O_PATH.


def is_abstract(path: Path) -> bool:
    return str(path).startswith("@")


def require_socket_or_nothing(path: Path) -> None:
    """Refuse to replace anything but a socket, in case a mistyped path leads to a user's file."""
    if path.exists() and not path.is_socket():
        raise FileExistsError(f"{path} exists, and is not a socket")


class Listener:
    """Serves gRPC at a path. Closing it leaves the file, as a killed process would."""

    def __init__(
        self, path: Path, services: list[grpc.GenericRpcHandler], faults: frozenset[str]
    ) -> None:
        self.path = path
        self._faults = faults
        self._closing = threading.Event()
        self._inode: int | None = None
        with ExitStack() as stack:
            self._pool = stack.enter_context(ThreadPoolExecutor(32, "fakeplugin"))
            server = grpc.server(self._pool, services)
            if is_abstract(path):
                server.add_insecure_port(f"unix-abstract:{str(path)[1:]}")
                server.start()
                stack.callback(lambda: server.stop(0).wait())
                self.close = stack.pop_all().close
                return
            require_socket_or_nothing(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            # When gRPC stops, it deletes the path that it bound, even if a newer socket is there.
            # So it binds a hidden name, which is then renamed.
            hidden = self._hidden_name(stack)
            has_socket_fault = bool(faults & SOCKET_FAULTS)
            grpc_name = f"fakeplugin-{os.urandom(8).hex()}"
            server.add_insecure_port(
                f"unix-abstract:{grpc_name}" if has_socket_fault else f"unix:{hidden}"
            )
            server.start()
            stack.callback(lambda: server.stop(0).wait())
            if has_socket_fault:
                front = stack.enter_context(socket.socket(socket.AF_UNIX))
                front.bind(hidden)
                stack.callback(
                    self._pool.submit(self._serve_faulty_socket, front, f"\0{grpc_name}").result
                )
                stack.callback(self._closing.set)
            stack.callback(Path(hidden).unlink, missing_ok=True)
            self._inode = os.stat(hidden).st_ino
            if "no-unlink" in faults:
                os.link(hidden, path)
                os.unlink(hidden)
            else:
                os.rename(hidden, path)
            self.close = stack.pop_all().close

    @property
    def is_in_place(self) -> bool:
        """Whether the file at its path is still its own."""
        with suppress(FileNotFoundError):
            return self.path.stat().st_ino == self._inode
        return False

    def unlink(self) -> None:
        with suppress(FileNotFoundError):
            if "unlink-successor" in self._faults or self.is_in_place:
                self.path.unlink()

    def _hidden_name(self, stack: ExitStack) -> str:
        token = os.urandom(2).hex()
        plain = str(self.path.with_name(f".{token}.{self.path.name}"))
        if len(plain) <= 107 and plain.isascii() and not set(plain) & set(",?#%"):
            return plain
        directory = os.open(self.path.parent, _O_PATH)
        stack.callback(os.close, directory)
        return f"/proc/self/fd/{directory}/.{token}{os.urandom(4).hex()}"

    def _serve_faulty_socket(self, front: socket.socket, grpc_name: str) -> None:
        """Relay clients to the gRPC server, adding the faults that gRPC cannot be made to have."""
        if "never-listens" in self._faults:
            return
        if "bind-before-listen" in self._faults:
            self._closing.wait(0.5)
        front.listen()
        while "never-answers" not in self._faults and not self._closing.is_set():
            if select.select([front], [], [], 0.05)[0]:
                self._pool.submit(self._relay, front.accept()[0], grpc_name)

    def _relay(self, client: socket.socket, grpc_name: str) -> None:
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            if "not-grpc" in self._faults:
                client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                return
            server.connect(grpc_name)
            while True:
                for source in select.select([client, server], [], [])[0]:
                    data = source.recv(65536)
                    is_refused = "strict-authority" in self._faults and _ENCODED_PATH.search(data)
                    if not data or (is_refused and source is client):
                        return
                    (server if source is client else client).sendall(data)
