"""Forecasts, backtests and one-step predictions, in the user's own units."""

import numpy as np
import pandas as pd
import pytest

from reverie.engine import train
from reverie.engine.errors import InputError

T = np.arange(168)
MONTHS = np.datetime64("2000-01") + T
NOISE = np.random.default_rng(0).normal(size=len(T))
SEASON = np.array([-3, -4, 0, 1, 2, 5, 7, 6, 1, -2, -5, -8.0])[T % 12]
SMALL = {
    "autoregressive": {},
    "esn": {"model.units": 40},
    **{name: {"train.epochs": 15} for name in ("delay-net", "rnn", "lstm")},
}


@pytest.mark.parametrize("preset", SMALL)
def test_every_model_carries_a_trend_and_a_season_beyond_what_it_has_seen(preset):
    truth = 1e9 + 2 * T + 5 * SEASON
    run = train(preset, {"month": MONTHS[:144], "sales": (truth + NOISE)[:144]}, settings=SMALL[preset])
    assert np.abs(run.forecast(24) - truth[144:]).max() < 6


def test_a_season_that_grows_with_the_level_keeps_growing():
    truth = 100 * np.exp(T / 80 + SEASON / 30)
    run = train("autoregressive", {"month": MONTHS[:144], "sales": (truth * np.exp(NOISE / 100))[:144]})
    np.testing.assert_allclose(run.forecast(24), truth[144:], rtol=0.05)


@pytest.mark.parametrize("values", [np.full(60, 7.5), 3 + 0.1 * np.arange(60), 100.0 - 2 * np.arange(60)])
def test_a_straight_line_goes_straight_on(values):
    np.testing.assert_allclose(train("autoregressive", values[:48]).forecast(12), values[48:], atol=1e-6)


def test_every_column_is_fed_back():
    angle = np.arange(330) * 0.37
    columns = {"a": np.sin(angle[:300]), "b": np.cos(angle[:300])}
    run = train("autoregressive", columns, target="b", settings={"model.taps": 1})
    np.testing.assert_allclose(run.forecast(30), np.cos(angle[300:]), atol=1e-5)


def test_future_inputs_drive_a_forecast():
    x = np.random.default_rng(0).normal(size=205)
    y = 3 * x + np.roll(x, 1)
    run = train("autoregressive", (x, np.where(np.arange(205) < 200, y, np.nan)))
    np.testing.assert_allclose(run.forecast(5), y[200:], atol=1e-3)


@pytest.mark.parametrize("memory", [0.7, 1.0])
def test_the_interval_covers_about_95_percent(memory):
    shocks, values = np.random.default_rng(1).normal(size=(6000)), [0.0]
    for shock in shocks:
        values.append(memory * values[-1] + shock)
    values = np.array(values)
    run, inside = train("autoregressive", values[:1000]), []
    for end in range(1000, 6000, 50):
        found, truth = run.forecast_columns(10, values[end - 1000 : end]), values[end : end + 10]
        inside.append((found["lower"] < truth) & (truth < found["upper"]))
    assert 0.92 < np.mean(inside) < 0.99


def test_backtests_match_forecasts_made_from_each_origin():
    values = T / 2 + SEASON + NOISE
    run = train("autoregressive", {"month": MONTHS, "v": values})
    horizon, errors = run.settings.model.horizon, {"backtest": [], "persistence": [], "seasonal_naive": []}
    for origin in range(168 - 17, 168 - horizon + 1):
        truth = values[origin : origin + horizon]
        past = {"month": MONTHS[:origin], "v": values[:origin]}
        errors["backtest"].append(run.backtest.forecast(horizon, past) - truth)
        errors["persistence"].append(values[origin - 1] - truth)
        errors["seasonal_naive"].append(values[origin - 12 :][:horizon] - truth)
    found = run.evaluate()
    for name, each in errors.items():
        assert found.metrics["test"][f"{name}_rmse"] == pytest.approx(np.sqrt(np.mean(np.square(each))))
    assert "persistence" in found.remarks[-1] and "seasonal naive" in found.remarks[-1]


def test_test_data_that_carries_on_is_the_same_as_holding_out_the_end():
    columns = {"month": MONTHS, "v": T / 2 + SEASON + NOISE}
    early, late = ({name: each[rows] for name, each in columns.items()} for rows in (slice(156), slice(156, None)))
    whole = train("autoregressive", columns, settings={"data.validation": 24 / 168, "data.test": 12 / 168})
    apart = train("autoregressive", early, test_data=late, settings={"data.validation": 24 / 156})
    assert apart.metrics["test"] == pytest.approx(whole.metrics["test"])
    np.testing.assert_allclose(apart.forecast(3), whole.forecast(3))


def test_each_row_is_predicted_from_those_before_it_in_time():
    values = T + SEASON + NOISE
    run = train("autoregressive", {"month": MONTHS, "v": values})
    found = run.predict({"month": MONTHS[::-1], "v": values[::-1]})[::-1]
    assert np.isnan(found[0])
    assert found[100] == pytest.approx(run.forecast(1, {"month": MONTHS[:100], "v": values[:100]})[0])


def test_runs_on_one_series_can_be_compared_and_averaged(reverie):
    for name, taps in (("short", 1), ("long", 9)):
        reverie("run", "autoregressive", "--set", f"model.taps={taps}", "--out", name)
    assert reverie("compare", "short", "long", "--json").json["p_value"] < 0.05
    assert reverie("ensemble", "short", "long", "--out", "both").status == 0
    short, long, both = (
        reverie("eval", name, "--json").json["metrics"]["test"]["rmse"] for name in ("short", "long", "both")
    )
    assert both < (short + long) / 2


def test_the_command_writes_future_dates_and_an_interval(reverie, tmp_path):
    assert reverie("run", "autoregressive", "--out", "run").status == 0
    assert reverie("forecast", "run", "--steps", 150, "--out", "next.csv").status == 0
    found = pd.read_csv(tmp_path / "next.csv")
    assert list(found) == ["year", "prediction", "lower", "upper"]
    assert found.year.tolist() == list(range(2009, 2159))
    assert ((found.lower >= 0) & (found.lower <= found.prediction) & (found.prediction < found.upper)).all()
    assert "persistence" in reverie("eval", "run").out
    assert reverie("forecast", "run", "--steps", 10**7).status == 2


def test_a_missing_column_is_named():
    run = train("autoregressive", {"month": MONTHS, "v": NOISE, "w": SEASON + NOISE[::-1]})
    with pytest.raises(InputError, match="'w'"):
        run.forecast(3, {"month": MONTHS, "v": NOISE})
