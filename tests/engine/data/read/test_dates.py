import numpy as np
import polars as pl

from reverie.engine.data.read.dates import parse_clock


def test_twelve_on_the_clock_is_midnight_or_noon():
    times = parse_clock(pl.Series(["12:00 AM", "12:00 PM", "1:00 pm", "12:00"]))
    assert ((times - np.datetime64(0, "h")) / np.timedelta64(1, "h")).tolist() == [0, 12, 13, 12]
