"""The signal with which a container runtime stops a container."""

import signal
from dataclasses import dataclass

_RTMIN, _RTMAX = 34, 64
_NUMBERS = {
    **{each.name[3:]: each.value for each in signal.Signals if each.value < _RTMIN},
    **{f"RTMIN+{n}": _RTMIN + n for n in range(1, 16)},
    **{f"RTMAX-{n}": _RTMAX - n for n in range(1, 15)},
    "RTMIN": _RTMIN,
    "RTMAX": _RTMAX,
}
_NAMES = {number: name for name, number in _NUMBERS.items()}
_ALIASES = {"IOT": "ABRT", "CLD": "CHLD", "POLL": "IO"}


@dataclass(frozen=True)
class Signal:
    number: int

    def __str__(self) -> str:
        return f"SIG{_NAMES[self.number]}" if self.number in _NAMES else f"signal {self.number}"


SIGTERM = Signal(signal.SIGTERM.value)


def parse_stop_signal(text: str) -> Signal | None:
    """An image's STOPSIGNAL, as containerd reads it. None if it is no signal."""
    if not text:
        return SIGTERM
    if text.isascii() and text.isdecimal():
        return Signal(int(text)) if len(text) < 10 and 0 < int(text) <= _RTMAX else None
    name = text.upper().removeprefix("SIG")
    number = _NUMBERS.get(_ALIASES.get(name, name))
    return Signal(number) if number else None
