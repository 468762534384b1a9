"""What was seen of a node's container runtime."""

from dataclasses import dataclass
from typing import Literal

RuntimeState = Literal[
    "listening", "suspended", "frozen", "missing", "refused", "timed out", "unknown"
]


@dataclass(frozen=True)
class SeenRuntime:
    state: RuntimeState = "unknown"
    """It is unknown unless the endpoint is surely the kubelet's, and we could reach its path."""
    endpoint: str = ""
    """The socket's path on the node. Empty if we cannot tell which one the kubelet uses."""
    source: str = ""
    """The flag or the file that names the endpoint."""
    process: str = ""
    """The program that listens, and its PID, if we can see it."""
    obstacle: str = ""
    """Why the state is unknown."""
