"""Series as people keep them, put on even steps in time order."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.data.generators import sequences
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

MONTHS = np.arange("2000-01", "2010-01", dtype="M8[M]")
VALUES = np.random.default_rng(0).normal(50, 5, len(MONTHS)).round(2)
NAMES = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def series(source, **settings):
    return prepare(DataSettings(**settings), Needs(layout="series"), dtype="float64", source=source)


@pytest.fixture
def csv(tmp_path):
    def write(header, rows):
        path = tmp_path / "series.csv"
        path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        return path

    return write


def resampled(data):
    return data.train.series


def next_times(data, count=2):
    longer = resampled(data).until(len(resampled(data)) + count)
    return longer.frequency.spell(longer.ordinals[-count:])


PAIRS = list(zip(MONTHS, VALUES, strict=True))
FORMS = {
    "plain": ("date,sales", [(f"{month}-01", value) for month, value in PAIRS]),
    "day first": ("date,sales", [(f"01/{n % 12 + 1:02}/{2000 + n // 12}", v) for n, v in enumerate(VALUES)]),
    "month first": ("date,sales", [(f"{n % 12 + 1}/1/{2000 + n // 12}", v) for n, v in enumerate(VALUES)]),
    "spreadsheet days": ("timestamp,sales", [(month.astype("M8[D]").astype(int) + 25_569, v) for month, v in PAIRS]),
    "newest first": ("date,sales", PAIRS[::-1]),
    "shuffled": ("sales,date", [PAIRS[row][::-1] for row in np.random.default_rng(0).permutation(len(PAIRS))]),
    "a row twice": ("date,sales", [*PAIRS, PAIRS[7]]),
    "year and month": ("Year,Month,sales", [(2000 + n // 12, n % 12 + 1, v) for n, v in enumerate(VALUES)]),
    "month names": ("year,month,sales", [(2000 + n // 12, NAMES[n % 12], v) for n, v in enumerate(VALUES)]),
    "year by month": (
        f"Year,{','.join(NAMES)},Annual",
        [(2000 + n, *row, row.sum().round(2)) for n, row in enumerate(VALUES.reshape(-1, 12))],
    ),
    "with a row number and a label": ("n,date,sales,shop", [(n, *pair, "AB"[n % 2]) for n, pair in enumerate(PAIRS)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_monthly_table_is_the_same_series(csv, form):
    data = series(csv(*FORMS[form]))
    np.testing.assert_array_equal(resampled(data).values, VALUES[:, None])
    assert next_times(data) == ["2010-01-01", "2010-02-01"]
    assert (data.rows, data.encoding.season) == (120, 12)
    again = restore_encoding(*dump_encoding(data.encoding)).apply(csv(*FORMS[form]))
    np.testing.assert_array_equal(again.x, data.test.x)


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ((MONTHS + 1).astype("M8[D]") - 1, ["2010-01-31", "2010-02-28"]),
        (MONTHS[::3].astype("M8[D]") + 14, ["2010-01-15", "2010-04-15"]),
        (np.arange("1980", "2020", dtype="M8[Y]").astype("M8[D]"), ["2020-01-01", "2021-01-01"]),
        (np.busday_offset("2024-01-01", np.arange(39)), ["2024-02-23", "2024-02-26"]),
        (np.datetime64("2024-01-01") + 7 * np.arange(30), ["2024-07-29", "2024-08-05"]),
        (np.datetime64("2024-01-01T00:00") + 15 * np.arange(97), ["2024-01-02 00:15", "2024-01-02 00:30"]),
        (np.arange(1900, 2000, 2), ["2000", "2002"]),
        (np.arange(40) / 4, ["10.0", "10.25"]),
    ],
)
def test_future_times_carry_on_as_the_past_ones_went(csv, times, expected):
    assert next_times(series(csv("time,value", zip(times, VALUES, strict=False)))) == expected


def test_absent_rows_and_empty_cells_are_gaps_that_are_never_scored(csv):
    rows = [(month, "" if n == 20 else value) for n, (month, value) in enumerate(PAIRS) if n not in (30, 31)]
    data = series(csv("date,sales", rows))
    assert np.flatnonzero(~data.train.known[:, 0]).tolist() == [20, 30, 31]
    np.testing.assert_allclose(data.encoding.restore_target(data.train.y[[20, 30, 31]]), VALUES[[19, 29, 29]])


@pytest.mark.parametrize("trend", ["none", "linear", "exponential"])
def test_nothing_is_coded_from_later_rows(trend):
    values = np.arange(120) + VALUES + 30 * (np.arange(120) % 12 == 11)
    values[[40, 99, 100]] = np.nan
    changed = np.where(np.arange(120) > 100, 3 * values, values)
    before, after = (series({"date": MONTHS, "v": each}, trend=trend) for each in (values, changed))
    np.testing.assert_array_equal(before.test.x[:101], after.test.x[:101])
    np.testing.assert_array_equal(before.test.y[:101], after.test.y[:101])


def test_parts_follow_each_other_in_time():
    data = series(VALUES)
    own = [np.flatnonzero(part.weight) for part in (data.validation, data.test)]
    assert (len(data.train), own[0].tolist(), own[1].tolist()) == (96, [*range(96, 108)], [*range(108, 120)])


def test_trends_and_seasons_are_found_only_where_they_are():
    def fitted(values):
        found = series({"date": MONTHS, "v": values}).encoding.transforms[0]
        return found.differenced, found.log, list(found.profiles)

    t = np.arange(120)
    wave = np.sin(2 * np.pi * t / 12)
    assert fitted(VALUES) == (False, False, [])
    assert fitted(VALUES + 20 * wave) == (False, False, ["year"])
    assert fitted(VALUES + t) == (True, False, [])
    assert fitted(np.exp(t / 40 + wave / 5) * (200 + VALUES)) == (True, True, ["year"])
    assert series(VALUES + 20 * np.sin(2 * np.pi * t / 7)).encoding.season == 7
    assert series(VALUES).encoding.season == 0


@pytest.mark.parametrize(
    ("header", "rows", "settings", "message"),
    [
        ("date,sales", [(m, v + extra) for m, v in PAIRS for extra in (0, 1)], {}, "times have several rows"),
        ("date,sales", [*PAIRS, ("2110-01", 1)], {"outliers": "keep"}, "2009-12-01 to 2110-01-01"),
        ("date,sales", PAIRS[:6], {}, "needs 8 values"),
        ("date,kind,v", [(m, "ab"[int(v > 50)], v) for m, v in PAIRS], {"target": "kind"}, "Only numbers"),
        ("date,sales", [(m, v - 50) for m, v in PAIRS], {"trend": "exponential"}, "logarithm"),
        ("date,sales", PAIRS, {"weight": "sales"}, "does not apply"),
    ],
)
def test_what_is_not_one_series_is_named(csv, header, rows, settings, message):
    with pytest.raises(InputError, match=message):
        series(csv(header, rows), **settings)


def test_new_data_must_have_the_same_steps():
    encoding = series({"date": np.datetime64("2024-01-01") + np.arange(120), "v": VALUES}).encoding
    with pytest.raises(InputError, match="1 month apart, but the model learned steps of 1 day"):
        encoding.apply({"date": MONTHS, "v": VALUES})


def test_an_arrays_target_is_chosen_by_number():
    data = series(np.column_stack([VALUES, 2 * VALUES, 3 * VALUES]), target="3")
    np.testing.assert_array_equal(resampled(data).values[0], VALUES[0] * np.array([3, 1, 2]))


def test_shorter_sequences_end_with_the_rest():
    x = np.random.default_rng(0).normal(size=(30, 6, 1))
    encoding = series((x, x.sum((1, 2)))).encoding
    padded = np.concatenate([x[:, :4], np.full((30, 2, 1), np.nan)], 1)
    np.testing.assert_array_equal(encoding.apply(padded).x[:, 2:], encoding.apply(x[:, :4]).x)


def test_mackey_glass_obeys_its_equation():
    x = sequences.mackey_glass(np.random.default_rng(0), 80)
    past = np.polynomial.Chebyshev.fit(np.arange(10, 30), x[10:30], 14)
    found = solve_ivp(
        lambda t, y: 0.2 * past(t - 17) / (1 + past(t - 17) ** 10) - 0.1 * y, (33, 40), [x[33]], rtol=1e-9
    )
    assert found.y[0, -1] == pytest.approx(x[40], abs=1e-4)
    assert x.std() > 0.1


def test_the_generated_targets_are_right():
    rng = np.random.default_rng(0)
    x, y = sequences.binary_addition(rng)
    np.testing.assert_array_equal(x.sum(2) @ 2 ** np.arange(16), y @ 2 ** np.arange(16))
    x, y = sequences.adding(rng)
    assert (x[:, :50, 1].sum(1) == 1).all() and (x[:, 50:, 1].sum(1) == 1).all()
    assert y.var() == pytest.approx(1 / 6, rel=0.05)
    u, y = sequences.narma10(rng)
    assert y[50] == pytest.approx(0.3 * y[49] + 0.05 * y[49] * y[40:50].sum() + 1.5 * u[41] * u[50] + 0.1)


def test_a_seasonal_series_modelled_by_its_logarithm_keeps_its_units():
    values = VALUES * np.tile([1, 3, 9], 40)
    data = series({"date": MONTHS, "v": values}, trend="exponential")
    assert data.encoding.transforms[0].profiles
    np.testing.assert_allclose(data.encoding.restore_target(data.train.y), values[: len(data.train)])


def test_a_missing_value_does_not_count_in_the_average_of_a_repeated_time():
    data = series({"date": np.append(MONTHS, MONTHS[[3, 3]]), "v": np.append(VALUES, [np.nan, VALUES[3] + 2])})
    assert resampled(data).values[3, 0] == pytest.approx(VALUES[3] + 1)


def test_uneven_times_are_reported():
    times = np.random.default_rng(0).uniform(1, 3, len(VALUES)).cumsum()
    seconds = np.datetime64("2020-01-01", "s") + (3600 * times).astype(int)
    assert any("uneven" in note for note in series({"date": seconds, "v": VALUES}).notes)
    assert not any("uneven" in note for note in series({"date": MONTHS, "v": VALUES}).notes)


def test_the_season_of_a_series_with_a_yearly_closure_is_removed():
    summers = MONTHS[np.arange(len(MONTHS)) % 12 // 6 == 0]
    data = series({"date": summers, "v": np.tile([10, 50, 20, 90, 30, 60], 10) + VALUES[:60] / 50}, trend="none")
    assert data.encoding.transforms[0].scale < 3  # The season alone has a standard deviation of 27.
