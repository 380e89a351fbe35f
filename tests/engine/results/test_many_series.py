"""A long table of many series gives a forecast for each."""

import numpy as np
import pandas as pd
import pytest

from reverie.engine import InputError, load, train
from reverie.engine.caveats import ReverieWarning
from reverie.engine.data import prepare
from reverie.engine.settings import Needs
from reverie.engine.settings.data import DataSettings
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.caveats.ReverieWarning")

LEVELS = {"a": 10, "b": 2000, "c": -30}
LENGTHS = {"a": 72, "b": 60, "c": 66}
QUICK = {"train.epochs": 3}


def truth(shop, dates):
    return LEVELS[shop] * (1 + 0.2 * np.sin(2 * np.pi * np.asarray(dates.month) / 12))


def shops():
    """Each starts in 2015, and so ends at another date. The rows are shuffled."""
    rng = np.random.default_rng(0)
    frames = []
    for shop, length in LENGTHS.items():
        dates = pd.date_range("2015-01-01", periods=length, freq="MS")
        sales = truth(shop, dates) * rng.normal(1, 0.005, length)
        frames.append(pd.DataFrame({"shop": shop, "date": dates, "sales": sales}))
    return pd.concat(frames).sample(frac=1, random_state=0)


def prepared(frame, **settings):
    return prepare(DataSettings(**settings), Needs(target="optional", layout="series"), source=frame)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("autoregressive", shops(), out=tmp_path_factory.mktemp("shops") / "run")


@pytest.mark.parametrize(
    ("preset", "settings"),
    [
        ("auto-forecast", {}),
        ("linear-dynamical-system", {}),
        ("autoregressive", {}),
        ("esn", {"model.units": 30}),
        ("delay-net", QUICK),
        ("lstm", QUICK),
    ],
)
def test_each_series_goes_on_from_its_own_end(preset, settings):
    found = pd.DataFrame(train(preset, shops(), settings=settings).forecast_columns(6))
    assert list(found) == ["shop", "date", "prediction", "lower", "upper"]
    assert found["shop"].tolist() == [*"aaaaaabbbbbbcccccc"]
    for shop, own in found.groupby("shop"):
        dates = pd.date_range("2015-01-01", periods=LENGTHS[shop] + 6, freq="MS")[-6:]
        assert own["date"].tolist() == dates.tolist()
        np.testing.assert_allclose(own["prediction"], truth(shop, dates), rtol=0.03)
        assert (own["upper"] - own["lower"]).between(1e-3 * abs(LEVELS[shop]), 0.15 * abs(LEVELS[shop])).all()


def test_a_forecast_does_not_depend_on_the_other_series_given(run):
    frame = shops()
    alone = run.forecast_columns(4, frame[frame["shop"] == "b"])
    assert set(alone["shop"]) == {"b"}
    np.testing.assert_allclose(alone["prediction"], run.forecast(4)[4:8])


def test_predict_answers_each_row_in_its_place(run):
    frame = shops()
    found = run.predict(frame)
    is_first = (frame["date"] == "2015-01-01").to_numpy()
    assert np.isnan(found[is_first]).all()
    np.testing.assert_allclose(found[~is_first], frame["sales"][~is_first], rtol=0.05)


def test_an_unknown_series_is_named(run):
    frame = shops().replace({"shop": {"c": "new"}})
    with pytest.warns(ReverieWarning, match="not trained on: new"):
        assert set(run.forecast_columns(2, frame)["shop"]) == {"a", "b"}
    with pytest.raises(InputError, match="holds only series"):
        run.forecast(2, frame[frame["shop"] == "new"])


def test_a_plan_with_no_past_is_refused(run):
    with pytest.raises(InputError, match="no value for 'sales'"):
        run.forecast(2, shops().assign(sales=np.nan))


def test_rows_that_were_trained_on_are_not_test_rows(run):
    found = run.backtest.evaluate(shops())
    assert found.metrics["test"]["rmse"] == pytest.approx(run.metrics["test"]["rmse"])
    assert found.trained_rows == len(prepared(shops()).train)


def test_the_latest_steps_of_each_series_are_held_out():
    data = prepared(shops())
    assert np.diff(data.train.bounds).tolist() == [58, 48, 52]
    assert [int(part.weight.sum()) for part in data.test.parts] == [7, 6, 7]


def test_test_data_carries_each_series_on():
    frame = shops()
    is_late = frame["date"] >= "2019-07-01"
    run = train("autoregressive", frame[~is_late], test_data=frame[is_late])
    assert run.evaluate().report["rows"] == is_late.sum()
    assert str(run.forecast_columns(1)["date"][0])[:7] == "2021-01"


def test_a_series_too_short_to_split_is_forecast_too():
    new = pd.DataFrame({"shop": "d", "date": pd.to_datetime(["2020-11-01", "2020-12-01"]), "sales": [500.0, 502.0]})
    frame = pd.concat([shops(), new])
    run = train("autoregressive", frame)
    found = run.forecast_columns(3)
    np.testing.assert_allclose(found["prediction"][found["shop"] == "d"], 501, atol=10)
    assert list(run.evaluate(frame).metrics) == ["train"]
    assert run.backtest.evaluate(frame).metrics["test"]["rmse"] == pytest.approx(run.metrics["test"]["rmse"])


def test_a_new_series_is_as_uncertain_for_its_size_as_the_others():
    rng = np.random.default_rng(0)
    noisy = shops().query("shop != 'c'").assign(sales=lambda rows: rows["sales"] * rng.normal(1, 0.1, len(rows)))
    new = pd.DataFrame({"shop": ["d"], "date": pd.to_datetime(["2020-12-01"]), "sales": [500.0]})
    found = train("auto-forecast", pd.concat([noisy, new])).forecast_columns(1)
    assert found["shop"][-1] == "d" and 575 < found["upper"][-1] < 750


def test_a_falling_series_stops_at_zero_and_one_just_launched_is_uncertain():
    rng = np.random.default_rng(0)
    falling = np.linspace(300, 12, 36) + rng.normal(0, 3, 36)
    launched = np.r_[np.zeros(30), rng.poisson(50, 6)]
    dates = pd.date_range("2021-01-01", periods=36, freq="MS")
    frame = pd.DataFrame({"item": np.repeat(["a", "b"], 36), "date": [*dates] * 2, "sales": [*falling, *launched]})
    found = train("auto-forecast", frame).forecast_columns(12)
    assert found["lower"].min() == 0 and found["prediction"].min() == 0
    assert found["upper"][12] - found["lower"][12] > 20


def test_a_plan_for_a_few_series_counts_and_what_never_changes_is_no_input():
    days = pd.date_range("2024-01-01", periods=44)
    promo = np.arange(44) % 5 // 4
    frames = [
        pd.DataFrame({"item": item, "date": days, "kind": kind, "promo": promo, "sold": 20.5 + 9 * promo})
        for item, kind in zip("pqrst", "xxyyy", strict=True)
    ]
    planned = frames[0].assign(sold=frames[0]["sold"][:40])
    data = prepared(pd.concat([planned.drop(7), *(frame[:40] for frame in frames[1:])]), target="sold")
    assert data.encoding.table.known_ahead == ["promo"]
    assert "Missing values, filled forward and never scored: 1." in data.notes
    stopped_early = pd.concat([planned, *frames[1:]])
    assert not prepared(stopped_early, target="sold").encoding.table.known_ahead


def test_the_columns_that_tell_series_apart_are_found():
    frame = shops()
    numbered = frame.assign(shop=frame["shop"].map({"a": 7, "b": 8, "c": 9}))
    assert prepared(numbered).encoding.series_labels == [["7"], ["8"], ["9"]]
    assert prepared(numbered).encoding.target_names == ("sales",)
    items = pd.concat([frame.assign(item="tea"), frame.assign(item="jam")])
    assert prepared(items).encoding.table.series == ["shop", "item"]
    assert prepared(items, series="item,shop").encoding.series_labels[:2] == [["jam", "a"], ["jam", "b"]]
    counted = frame.sort_values(["shop", "date"]).drop(columns="date")
    assert len(prepared(counted, series="shop").encoding.members) == 3
    counted["t"] = counted.groupby("shop").cumcount()
    assert prepared(counted).encoding.table.time == {"whole": "t"}


def test_a_label_that_changes_along_one_series_is_no_key():
    one = shops().query("shop == 'a'").sort_values("date")
    assert prepared(one.assign(shop=["old"] * 36 + ["new"] * 36)).encoding.layout == "series"


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"series": "shoop"}, "shop"), ({"series": "sales", "target": "sales"}, "both"), ({"series": "half"}, "several")],
)
def test_a_wrong_key_is_refused(settings, message):
    frame = shops()
    with pytest.raises(InputError, match=message):
        prepared(frame.assign(half=np.where(frame["shop"] == "a", "x", "y")), **settings)


def test_days_with_no_sales_are_asked_about():
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=120)
    frame = pd.concat(pd.DataFrame({"item": name, "date": days, "sold": rng.poisson(1.2, 120)}) for name in "pqrstu")
    with pytest.raises(InputError, match=r"data\.absent=zero"):
        prepared(frame[frame["sold"] > 0])
    for part, (_, own) in zip(
        prepared(frame[frame["sold"] > 0], absent="zero").test.parts, frame.groupby("item"), strict=True
    ):
        assert part.series.values[:, 0].tolist() == np.trim_zeros(own["sold"].tolist(), "f")


@pytest.mark.parametrize("preset", ["auto-forecast", "linear-dynamical-system", "autoregressive"])
def test_each_series_has_its_own_plan(preset):
    rng = np.random.default_rng(0)
    frames = []
    for shop, lift in (("a", 80), ("b", 30)):
        promo = rng.random(157) < 0.2
        sales = 100 + lift * promo + rng.normal(0, 2, 157)
        days = pd.date_range("2024-01-01", periods=157)
        frames.append(pd.DataFrame({"shop": shop, "date": days, "promo": promo.astype(int), "sales": sales}))
    expected = np.concatenate([frame["sales"][150:] for frame in frames])
    planned = pd.concat(frame.assign(sales=frame["sales"][:150]) for frame in frames)
    np.testing.assert_allclose(train(preset, planned, target="sales").forecast(7), expected, atol=8)


@pytest.mark.parametrize(("preset", "settings"), [("auto-forecast", {}), ("delay-net", {"train.epochs": 1})])
def test_a_gpu_forecasts_as_the_cpu_does(preset, settings):
    expected = train(preset, shops(), settings=settings, device="cpu").forecast_columns(3)
    with pretend_gpu():
        run = train(preset, shops(), settings=settings, device="cuda")
        found = load(run.path, device="cuda").forecast_columns(3)
    np.testing.assert_allclose(found["upper"], expected["upper"], rtol=1e-3)
