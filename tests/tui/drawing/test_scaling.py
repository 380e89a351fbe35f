import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reverie.engine.pictures.scales import number
from reverie.tui.drawing.scaling import Axis


@pytest.mark.parametrize(
    ("value", "text"),
    [(0.012345, "0.0123"), (-0.0, "0"), (999.7, "1000"), (41_234, "41.2k"), (3e-5, "3e-5"), (math.nan, "nan")],
)
def test_numbers_are_short(value, text):
    assert number(value) == text


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(-300, 300), st.floats(0, 300), st.booleans(), st.integers(0, 12))
def test_each_tick_is_labelled_with_the_value_at_its_place(low, span, log, most):
    axis = Axis.over(low, min(low + span, 300), log=log)
    ticks = axis.ticks(most)
    assert ticks and len({label for _, label in ticks}) == len(ticks)
    for share, label in ticks:
        value = float(label.replace("k", "e3").replace("M", "e6").replace("G", "e9"))
        assert -0.01 <= share <= 1.01
        assert ((math.log10(value) if log else value) - axis.low) / axis.span == pytest.approx(share, abs=0.02)
