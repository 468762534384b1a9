"""What the node has shown of a row's plugin, and whether that is what the row expects."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Evidence:
    pods: int
    have_all_started: bool
    is_ready: bool
    restarts: int
    is_registered: bool
    text: str
    """kubectl's output, events, statuses, and log lines as CONTAINER/RESTARTS: LINE."""


def works(seen):
    return seen.is_ready and seen.is_registered and not seen.restarts


def unmet(row, seen):
    """What the row expects and the node has not shown, at the row's end."""
    conditions = {pattern: re.search(pattern, seen.text) for pattern in (*row.says, *row.printed)}
    failures = {
        "apply": not seen.pods,
        "start": seen.pods and (seen.restarts or not seen.is_ready),
        "register": seen.have_all_started and not seen.is_registered,
    }
    conditions |= {f"a failure at {stage}": failures[stage] for stage in row.fails.split()}
    if row.is_lost:
        conditions["a loss"] = seen.pods == 1 and seen.is_ready and not seen.is_registered
    elif row.registers or row.then:
        conditions["a registration"] = seen.is_registered
    elif not row.fails:
        conditions["a working plugin"] = works(seen)
    return [name for name, holds in conditions.items() if not holds]
