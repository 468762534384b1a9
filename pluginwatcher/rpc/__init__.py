"""gRPC on Unix sockets: channels, servers and messages. Importing this folder loads no gRPC."""
