"""The few facts that we keep of a warning event."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True, slots=True)
class WarningEvent:
    reason: str
    message: str
    last_seen: datetime | None = None
    count: int = 1
    container: str = ""
    """The container that it is about, if it names one."""
