"""Dates as seconds, and the cycles of the calendar."""

from __future__ import annotations

import numpy as np

from reverie.engine.arrays import Array

DAY = 86_400.0
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


def seconds(dates: Array) -> Array:
    """Since 1970, with NaN for a missing date."""
    elapsed: Array = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return elapsed


def spell_date(elapsed: float) -> str:
    """Seconds since 1970 as a day."""
    return str(np.datetime64(int(elapsed // DAY), "D"))
