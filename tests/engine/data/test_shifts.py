import numpy as np
import pytest

from reverie.engine.data.series.seasons import Adjustment, grows_in_proportion
from reverie.engine.data.series.shifts import jumps, recent_shift
from reverie.engine.data.series.timeline import Timeline

T = np.arange(400.0)
NOISE = np.random.default_rng(0).normal(size=len(T))


@pytest.mark.parametrize("length", [3, 10, 30])
def test_a_shift_near_the_end_is_found(length):
    values = NOISE + 30 * (400 - length <= T)
    assert length / 2 <= recent_shift(values) <= 2 * length
    assert jumps(values) == {400 - length: pytest.approx(30, abs=4)}


@pytest.mark.parametrize(
    "values",
    [NOISE, np.sin(T / 9) + NOISE / 9, NOISE + 30 * (T >= 398), NOISE + 30 * (T == 390), T % 50, np.full(400, 0.1)],
    ids=["noise", "cycle", "last outliers", "outlier", "sawtooth", "constant"],
)
def test_what_does_not_last_or_keeps_recurring_is_no_shift(values):
    assert not recent_shift(values)
    assert not jumps(values)


def test_a_shift_is_left_out_of_the_changes_of_its_own_series_alone():
    values, timeline = NOISE + 100 * (T >= 390), Timeline()
    fitted = Adjustment.fit(values, T, timeline, "auto", True)
    coded, filled = fitted.apply(values, T, timeline)
    assert abs(fitted.offset) < 0.02 and np.abs(coded).max() < 4
    np.testing.assert_allclose(filled, values)
    assert np.abs(fitted.apply(NOISE, T, timeline)[0]).max() < 4


def test_movement_that_falls_with_the_level_calls_for_the_logarithm():
    level = np.where(T < 385, 3000, 300)
    assert grows_in_proportion(level * (1 + NOISE / 20))
    assert not grows_in_proportion(level + 20 * NOISE)
