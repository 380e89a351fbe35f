"""A forecast keeps the file's own clock and calendar, and tells a slip or an absent row from what is real."""

import numpy as np
import pandas as pd
import pytest

from reverie.engine import train
from reverie.engine.caveats import ReverieWarning, caveats_in
from reverie.engine.data import dump_encoding, prepare, restore_encoding
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

DAYS = pd.date_range("2024-01-01", periods=210)
HOURS = pd.date_range("2024-01-01", periods=24 * 70, freq="h")
YEARS = pd.date_range("2015-01-01", "2023-12-31")
MONTHS = pd.date_range("2015-01-01", periods=96, freq="MS")
SMALL = {
    "autoregressive": {},
    "esn": {"model.units": 40},
    **{name: {"train.epochs": 2} for name in ("delay-net", "rnn", "lstm")},
}


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def series(source, **settings):
    return prepare(DataSettings(**settings), Needs(layout="series"), dtype="float64", source=source)


def office(times):
    return times[(times.day_of_week < 5) & times.hour.isin([9, 10, 11, 14, 15, 16])]


def short_saturdays(times):
    return times[(times.day_of_week < 6) & (times.hour >= 9) & (times.hour < np.where(times.day_of_week == 5, 13, 18))]


CALENDARS = {
    "closed on Sundays": (DAYS[DAYS.day_of_week < 6], lambda t: t.day_of_week == 5),
    "three days a week": (DAYS[DAYS.day_of_week.isin([0, 2, 4])], lambda t: t.day_of_week == 2),
    "weekdays at four": (DAYS[DAYS.day_of_week < 5] + pd.Timedelta(hours=16), lambda t: t.day_of_week == 0),
    "closed at night": (HOURS[(HOURS.hour >= 8) & (HOURS.hour < 20)], lambda t: t.hour == 12),
    "a lunch break": (office(HOURS), lambda t: t.hour == 14),
    "under three weeks": (office(HOURS)[:90], lambda t: t.hour == 14),
    "short Saturdays": (short_saturdays(HOURS), lambda t: t.day_of_week == 5),
    "summer months": (MONTHS[(MONTHS.month > 4) & (MONTHS.month < 10)], lambda t: t.month == 7),
    "closed in August": (MONTHS[MONTHS.month != 8], lambda t: t.month == 12),
    "winter days": (YEARS[YEARS.month.isin([12, 1, 2])][:-25], lambda t: t.day_of_week == 6),
    "last weekday of the month": (pd.date_range("2015-01", periods=96, freq="BME"), lambda t: t.month == 3),
    "third Fridays": (pd.date_range("2015-01", periods=96, freq="WOM-3FRI"), lambda t: t.month == 3),
    "twice a month": (pd.date_range("2015-01", periods=150, freq="SME"), lambda t: t.month == 3),
    "thrice a month": (YEARS[YEARS.day.isin([1, 11, 21])], lambda t: t.month == 10),
    "quarter ends": (pd.date_range("2005-01", periods=60, freq="QE"), lambda t: t.month == 12),
    "months in Paris": (MONTHS.tz_localize("Europe/Paris"), lambda t: t.month == 12),
    "days in Sydney": (DAYS.tz_localize("Australia/Sydney"), lambda t: t.day_of_week == 0),
    "hours in New York": (pd.date_range("2024-02-20", periods=700, freq="h", tz="US/Eastern"), lambda t: t.hour == 8),
}


@pytest.mark.parametrize("name", CALENDARS)
def test_a_forecast_keeps_the_calendar_and_its_peaks(name, tmp_path):
    times, is_peak = CALENDARS[name]
    truth = 100.0 + 50 * is_peak(times)
    pd.DataFrame({"when": times, "v": truth + noise(len(times))})[:-14].to_csv(tmp_path / "v.csv", index=False)
    found = train("autoregressive", tmp_path / "v.csv").forecast_columns(14)
    np.testing.assert_array_equal(found["when"], times[-14:].tz_localize(None).to_numpy())
    np.testing.assert_allclose(found["prediction"], truth[-14:], atol=5)


def test_a_time_that_wobbles_is_still_one_step():
    rng, fridays = np.random.default_rng(0), pd.date_range("2020-01-03", periods=200, freq="7D")
    closes = (pd.bdate_range("2023-01-02", periods=200, tz="US/Eastern") + pd.Timedelta(hours=16)).tz_convert(None)
    for times, season in (
        (fridays - pd.to_timedelta(np.where(np.arange(200) % 13 == 5, 1, 0), "D"), 52),
        (YEARS[:200].tz_localize("Europe/Paris").tz_convert(None), 7),
        (closes, 5),
        (closes.normalize() + pd.to_timedelta(rng.integers(8 * 60, 24 * 60, 200), "min"), 5),
        (office(HOURS)[:200] + pd.to_timedelta(rng.integers(-9, 9, 200), "s"), 6),
    ):
        data = series({"date": times, "v": noise(200)})
        assert (data.rows, data.encoding.season) == (200, season)


def test_a_frames_time_zone_is_kept():
    frame = pd.DataFrame({"v": noise(96)}, MONTHS.tz_localize("Asia/Tokyo"))
    history = series(frame).train.series
    assert history.frequency.spell(history.ordinals[:1]) == ["2015-01-01"]


def test_a_rare_opening_is_left_out_and_named():
    days = DAYS[(DAYS.day_of_week < 6) | (DAYS == "2024-03-03")]
    data = series({"date": days, "v": noise(len(days))})
    assert (data.rows, data.encoding.season) == (180, 6)
    assert "2024-03-03" in caveats_in(data.notes)[0]
    assert series({"date": days, "v": noise(len(days))}, calendar="plain").rows == 209


@pytest.mark.parametrize("seed", range(8))
def test_rows_absent_at_random_are_no_calendar(seed):
    for times in (DAYS[:40], DAYS, HOURS[:400], MONTHS[:40]):
        kept = times[np.random.default_rng(seed).random(len(times)) < 0.75]
        data = series({"date": kept, "v": noise(len(kept))})
        assert data.rows == times.get_loc(kept[-1]) - times.get_loc(kept[0]) + 1


@pytest.mark.parametrize("rate", [0.15, 0.7, 2.5])
def test_days_with_no_sale_stop_until_a_setting_settles_them(rate):
    sales = np.random.default_rng(0).poisson(rate, 400).astype(float)
    sales[[0, -1]] = 1
    sold = {"date": YEARS[:400][sales > 0], "sales": sales[sales > 0]}
    with pytest.raises(InputError, match=r"steps of 1 day have no row.*data\.absent=zero"):
        series(sold)
    data = series(sold, absent="zero")
    np.testing.assert_array_equal(data.train.series.values[:, 0], sales)
    np.testing.assert_array_equal(
        restore_encoding(*dump_encoding(data.encoding)).apply(sold).series.values[:, 0], sales
    )
    assert np.nanmin(series(sold, absent="missing").train.series.values) == 1


def test_holidays_and_outages_are_not_days_with_no_sale():
    rng, weekdays = np.random.default_rng(0), pd.bdate_range("2022-01-03", periods=500)
    for days in (weekdays.delete(rng.choice(498, 30, replace=False) + 1), weekdays.delete(range(200, 300))):
        assert series({"date": days, "volume": rng.poisson(900, len(days))}).rows == 500


TWO_WEEKS = HOURS[:336]
PARTS = {"year": TWO_WEEKS.year, "month": TWO_WEEKS.month, "day": TWO_WEEKS.day}


@pytest.mark.parametrize(
    ("columns", "following"),
    [
        ({"day": TWO_WEEKS.normalize(), "hr": TWO_WEEKS.hour}, "2024-01-15"),
        ({"Date": TWO_WEEKS.normalize(), "Hour Ending": TWO_WEEKS.hour + 1}, "2024-01-15 01:00"),
        ({"date": TWO_WEEKS.normalize(), "time": TWO_WEEKS.hour * 100 + 30}, "2024-01-15 00:30"),
        ({"date": TWO_WEEKS.normalize(), "time": TWO_WEEKS.strftime("%H:%M")}, "2024-01-15"),
        (PARTS | {"hour": TWO_WEEKS.hour}, "2024-01-15"),
        (PARTS | {"time": TWO_WEEKS.strftime("%H:%M")}, "2024-01-15"),
        (dict(pd.date_range("2015-01-05", periods=336, freq="7D").isocalendar()[["year", "week"]]), "2021-06-14"),
        ({"Year": 1900 + np.arange(336) // 4, "Period": [f"Q0{n % 4 + 1}" for n in range(336)]}, "1984-01-01"),
    ],
)
def test_a_time_may_be_spread_over_columns(columns, following):
    history = series({**columns, "riders": noise(336)}).train.series
    np.testing.assert_allclose(history.values, noise(336)[:, None])
    assert history.frequency.spell(history.until(337).ordinals[-1:]) == [following]


@pytest.mark.parametrize("spelling", [(0, 1), ("no", "yes"), (None, "sale")])
def test_planned_rows_drive_the_forecast(spelling):
    promo = np.random.default_rng(0).random(210) < 0.2
    promo[-1] = True
    truth = 100.0 + 80 * promo
    sales = np.where(np.arange(210) < 200, truth + noise(210), np.nan)
    table = {"date": DAYS, "promo": [spelling[int(each)] for each in promo], "sales": sales}
    found = train("autoregressive", table, target="sales").forecast(13)
    np.testing.assert_allclose(found, [*truth[200:], 100, 100, 100], atol=3)


def test_a_target_that_often_has_gaps_has_no_plan_at_its_end():
    sales = np.where(np.arange(210) % 30 == 29, np.nan, noise(210))
    assert series({"date": DAYS, "sales": sales, "heat": noise(210, 1)}).encoding.exogenous == 0


def test_a_plan_may_come_after_training():
    promo = (np.random.default_rng(0).random(210) < 0.3) * 1.0
    truth = 100 + 80 * promo
    plan = pd.DataFrame({"date": DAYS, "sales": np.where(np.arange(210) < 200, truth + noise(210), np.nan)})
    plan["promo"] = promo
    run = train("autoregressive", plan[:200], settings={"data.known_ahead": "promo"})
    np.testing.assert_allclose(run.forecast(10, plan), truth[200:], atol=3)
    with pytest.warns(ReverieWarning, match="'promo' are not used"):
        train("autoregressive", plan[:200]).forecast(10, plan)


@pytest.mark.parametrize(("column", "row"), [("sales", 0), ("sales", 50), ("sales", 180), ("sales", 199), ("heat", 70)])
def test_one_outlying_value_is_named_and_does_no_harm(column, row):
    truth = 100 + np.arange(210) + 30 * (DAYS.day_of_week == 5)
    table = pd.DataFrame({"date": DAYS, "sales": truth + noise(210), "heat": 20 + noise(210, 1)})[:200]
    table.loc[row, column] *= 10
    with pytest.warns(ReverieWarning, match=f"(row {row + 1}|line {row + 2}), column '{column}'"):
        run = train("autoregressive", table)
    np.testing.assert_allclose(run.forecast(10), truth[200:], atol=5)


@pytest.mark.parametrize("typo", ["2204-03-01", "1900-01-01", "2025-06-01"])
def test_one_outlying_date_is_named_and_left_out(typo):
    data = series({"date": DAYS.where(DAYS != "2024-03-01", typo), "v": noise(210)})
    assert data.rows == 210
    assert typo in caveats_in(data.notes)[0]


STEPS = np.arange(730)
REAL = {
    "a yearly rush": 100 + noise(730) + 900 * (STEPS % 365 == 330),
    "one busy day": 100 + noise(730) + 200 * (STEPS == 330),
    "one day closed": (100 + noise(730)) * (STEPS != 330),
    "a late shift": 100 + noise(730) + 900 * (STEPS > 727),
    "growth": np.exp(STEPS / 40 + noise(730) / 10),
    "rain": np.exp(2 * noise(730)) * (noise(730, 1) > 0.5),
}


@pytest.mark.parametrize("name", REAL)
def test_real_spikes_shifts_and_growth_are_kept(name):
    np.testing.assert_array_equal(series(REAL[name]).train.series.values[:, 0], REAL[name])


@pytest.mark.parametrize("preset", SMALL)
def test_several_targets_give_several_outputs(preset):
    truth = np.column_stack([500 + 2.0 * np.arange(210), 40 * (DAYS.day_of_week == 5) - 20])
    a, b = (truth + noise(420).reshape(-1, 2) / 10)[:200].T
    table = {"date": DAYS[:200], "other": noise(200, 1), "a": a, "b": b}
    run = train(preset, table, settings=SMALL[preset] | {"data.roles.a": "target", "data.roles.b": "target"})
    np.testing.assert_allclose(run.forecast(10), truth[200:], atol=2)
    np.testing.assert_allclose(run.predict(table)[20:], truth[20:200], atol=2)
    found = run.forecast_columns(3)
    assert (found["lower_1"] < found["prediction_1"]).all() and (found["upper_1"] < found["lower_0"]).all()


def test_every_column_of_y_is_a_target():
    x = noise(305)
    y = np.column_stack([3 * x, 10 - np.roll(x, 1)])
    run = train("esn", (x, np.where(np.arange(305)[:, None] < 300, y, np.nan)), settings=SMALL["esn"])
    np.testing.assert_allclose(run.forecast(5), y[300:], atol=0.3)
    assert run.predict((x, y)).shape == (305, 2)


def test_new_data_is_checked_by_column():
    kind = np.random.default_rng(0).choice(["plain", "sale"], 210).astype(object)
    table = pd.DataFrame({"date": DAYS, "sales": 100 + noise(210), "heat": 20 + noise(210, 1), "kind": kind})
    table.loc[200:, ["sales", "heat"]] = np.nan
    encoding = series(table).encoding
    assert not caveats_in(encoding.apply(table).notes)
    table["heat"] = 32 + 1.8 * table["heat"]
    table.loc[[3, 4, 5], "sales"] = np.nan
    table.loc[205, "kind"] = "fair"
    unseen, empty, far = caveats_in(encoding.apply(table).notes)
    assert "unseen in training: 1 of 210 in 'kind' (such as 'fair')" in unseen
    assert "missing: 3 of 210 in 'sales'." in empty
    assert "range: 200 of 210 in 'heat'" in far


def test_a_code_is_missing_in_one_column_of_an_array():
    values = np.column_stack([np.arange(100.0), 50 + noise(100)])
    values[7, 1] = 49
    assert np.argwhere(np.isnan(series(values, missing=("2:49",)).train.series.values)).tolist() == [[7, 1]]


def test_separate_sequences_lose_their_outliers_and_check_new_ones():
    x = noise(2400).reshape(200, 6, 2)
    y = x.sum((1, 2))
    x[5, 2, 1] = y[9] = 999_999
    data = series((x, y))
    assert max(data.encoding.numbers.scale) < 1.1 and data.encoding.target.scale[0] < 4
    assert [note.split(": ")[1].split(".")[0] for note in caveats_in(data.notes)] == [
        "999999 at x[5, 2, 1]",
        "999999 at y[9, 0]",
    ]
    assert "1 of 1,200 in column 2" in data.encoding.apply((x, y)).notes[0]
