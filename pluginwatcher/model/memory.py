"""The memory limits with which nothing can run, whatever the program is."""

_KIB, _MIB = 2**10, 2**20
_FOR_A_RUNTIME = _MIB
"""runc sets a container up from inside its cgroup, and needs more than this to do so."""
_FOR_A_STOCK_SIDECAR = 3_000_000
"""node-driver-registrar and livenessprobe hold a little more than this once they have started."""


def why_too_low(limit: int | None, *, is_stock_sidecar: bool = False) -> str | None:
    """The end of a sentence about a limit that is too low to start with."""
    if limit is None:
        return None
    if limit < _FOR_A_RUNTIME:
        return f"is {amount(limit)}, and a runtime cannot start a container in so little"
    if is_stock_sidecar and limit < _FOR_A_STOCK_SIDECAR:
        return f"is {amount(limit)}, and this sidecar holds over 3 MB as soon as it starts"
    return None


def amount(size: int) -> str:
    for unit, name in ((_MIB, "MiB"), (_KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.1f}".removesuffix(".0") + f" {name}"
    return "1 byte" if size == 1 else f"{size} bytes"
