"""How far to go along a downhill direction: a search for a step that meets the strong Wolfe conditions."""

import math
from collections.abc import Generator
from typing import NamedTuple

_TRIALS = 20
_SUFFICIENT = 1e-4
"""A step must gain this share of what the first slope promises."""


class Point(NamedTuple):
    length: float
    loss: float
    slope: float
    """Of the loss, along the line."""


Search = Generator[float, Point, None]


def search(origin: Point, length: float, *, exact: bool = False) -> Search:
    """Yields lengths to try, and is sent what was found at each. The last one yielded is the answer; 0 for none.

    An `exact` search ends only on the minimum of a curve fitted to two points, so on a parabola it makes no error.
    """
    if not origin.slope < 0:
        yield 0.0
        return
    low, high = origin, None  # The best point so far, and one on the other side of the minimum.
    fitted = not exact
    flat = -origin.slope * (0.1 if exact else 0.9)
    for trial in range(_TRIALS):
        before = low
        point = yield length
        enough = origin.loss + _SUFFICIENT * length * origin.slope
        if not (point.loss <= enough and point.loss < low.loss and math.isfinite(point.slope)):
            high = point
        elif abs(point.slope) <= flat and fitted:
            return
        else:
            if point.slope * (1 if high is None else high.length - low.length) >= 0:
                high = low
            low = point
        if high is None:
            least, most = low.length, 20 * low.length
            otherwise = 4 * low.length
        else:
            margin = (high.length - low.length) * (0.1 if trial else 0.001)
            least, most = sorted((low.length + margin, high.length - margin))
            otherwise = 0.75 * low.length + 0.25 * high.length
        best = _cubic_minimum(low, high or before)
        length = min(max(best, least), most) if best > min(low.length, least) else otherwise
        fitted = not exact or length == best or trial > 2
        if abs((length - low.length) * low.slope) <= 1e-16 * abs(origin.loss) or length == low.length:
            break  # Any further gain would be lost in rounding.
    yield low.length


def _cubic_minimum(a: Point, b: Point) -> float:
    """Of the cubic that has both points' losses and slopes. NaN if it has none."""
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), b.length - a.length)
        return b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        return math.nan
