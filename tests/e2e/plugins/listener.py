"""Holds a listening socket at the given path, as an idle registrar does."""

import socket
import sys

listener = socket.socket(socket.AF_UNIX)
listener.bind(sys.argv[1])
listener.listen()
print("listening")
while True:
    listener.accept()[0].close()
