"""Serves /healthz, and logs each request with its header X-Note."""

import socket

from common import fail, say


def serve_health(address, is_healthy):
    try:
        server = socket.create_server(("", int(address.rpartition(":")[2])))
    except OSError as error:
        fail(f"listen: {error.strerror}")
    while True:
        try:
            with server.accept()[0] as client:
                if request := client.recv(65536):
                    status = _status(request, is_healthy)
                    client.sendall(f"HTTP/1.0 {status} -\r\nContent-Length: 0\r\n\r\n".encode())
        except OSError as error:
            say(f"a client has gone: {error.strerror}")


def _status(request, is_healthy):
    if not request.startswith(b"GET "):
        return 400
    path = request.split()[1].decode()
    notes = [line for line in request.decode().splitlines() if line.startswith("X-Note")]
    status = 404 if not path.startswith("/healthz") else 200 if is_healthy() else 500
    say(" ".join([f"answered {path} with {status}", *notes]))
    return status
