"""The kubelet's part: the handshake, both registration routes, the handlers and allocation."""
