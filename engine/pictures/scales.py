"""Short numbers, shared by pictures and the terminal. Nothing here loads NumPy."""

import math


def number(value: float, digits: int = 3) -> str:
    """`value` in few characters: 0.0123, 45.6, 7890, 1.2M, 3e-5."""
    size = abs(value)
    if not math.isfinite(value):
        return str(value)
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(unit, 1e4) <= size < unit * 1e3:
            return f"{_plain(value / unit, digits)}{suffix}"
    if size == 0 or 1e-3 <= size < 1e4:
        return _plain(value, digits)
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    return f"{float(mantissa):.{digits}g}e{int(exponent)}"


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    return f"{minutes}:{second:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def _plain(value: float, digits: int) -> str:
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value + 0.0:.{digits}g}"
