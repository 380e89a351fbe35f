import numpy as np
import pytest

from reverie.engine.data.series.frequency import Frequency
from reverie.engine.data.series.level_shifts import find_level_shifts, recent_level_shift
from reverie.engine.data.series.stationarity import StationaryTransform, is_multiplicative

T = np.arange(400.0)
NOISE = np.random.default_rng(0).normal(size=len(T))


@pytest.mark.parametrize("length", [3, 10, 30])
def test_a_shift_near_the_end_is_found(length):
    values = NOISE + 30 * (400 - length <= T)
    assert length / 2 <= recent_level_shift(values) <= 2 * length
    assert find_level_shifts(values) == {400 - length: pytest.approx(30, abs=4)}


@pytest.mark.parametrize(
    "values",
    [NOISE, np.sin(T / 9) + NOISE / 9, NOISE + 30 * (T >= 398), NOISE + 30 * (T == 390), T % 50, np.full(400, 0.1)],
    ids=["noise", "cycle", "last outliers", "outlier", "sawtooth", "constant"],
)
def test_what_does_not_last_or_keeps_recurring_is_no_shift(values):
    assert not recent_level_shift(values)
    assert not find_level_shifts(values)


def test_a_shift_is_left_out_of_the_changes_of_its_own_series_alone():
    values, frequency = NOISE + 100 * (T >= 390), Frequency()
    fitted = StationaryTransform.fit(values, T, frequency, "auto", True)
    coded, filled = fitted.apply(values, T, frequency)
    assert abs(fitted.offset) < 0.02 and np.abs(coded).max() < 4
    np.testing.assert_allclose(filled, values)
    assert np.abs(fitted.apply(NOISE, T, frequency)[0]).max() < 4


def test_movement_that_falls_with_the_level_calls_for_the_logarithm():
    level = np.where(T < 385, 3000, 300)
    assert is_multiplicative(level * (1 + NOISE / 20))
    assert not is_multiplicative(level + 20 * NOISE)
