"""Encodes small Kubernetes objects in protobuf, without the server's table of fields."""


def wire(*fields):
    """Protobuf from pairs of a small number and short bytes."""
    return b"".join(bytes([number << 3 | 2, len(value)]) + value for number, value in fields)


def protobuf(api_version, kind, *fields):
    return b"k8s\0" + wire((1, wire((1, api_version), (2, kind))), (2, wire(*fields)))
