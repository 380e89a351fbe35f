"""The Kalman filter against statsmodels, and what the linear dynamical system and auto-forecast make of a series."""

import numpy as np
import pandas as pd
import pytest
import torch
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter
from statsmodels.tsa.statespace.structural import UnobservedComponents

from reverie.engine import InputError, train
from reverie.engine.backend import dispatch
from reverie.engine.backend.kalman import Systems, kalman_filter

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.caveats.ReverieWarning")

LDS = "linear-dynamical-system"
PRESETS = (LDS, "auto-forecast")
PATTERN = np.array([3, -9, 4, 0, 12, -2, -7, 1, 5, -11, -4, 8.0])


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def dated(values, frequency="MS", **columns):
    return pd.DataFrame(
        {"date": pd.date_range("2000-01-01", periods=len(values), freq=frequency), "y": values, **columns}
    )


@pytest.mark.parametrize("kernels", [True, False])
def test_the_filter_is_that_of_statsmodels(kernels):
    """Two systems with damped trends and drifting regression weights, on spans of unequal length with gaps."""
    rng = np.random.default_rng(0)
    y = rng.normal(size=70).cumsum()
    y[[0, 9, 10, 55]] = np.nan
    c = np.column_stack([np.ones(70), np.zeros(70), rng.normal(size=(70, 3))])
    transitions = np.array([[[1, 1], [0, 0.9]], [[1, 1], [0, 0.5]]])
    first, drift, observation = 10 * rng.random((2, 5)), rng.random((2, 5)), rng.random(2)
    bounds = torch.tensor([0, 40, 70])
    states = torch.empty(70, 5, dtype=torch.float64)
    with dispatch.kernels(kernels):
        systems = Systems(*map(torch.tensor, (transitions, first, drift, observation)))
        found = kalman_filter(systems, torch.tensor(y), torch.tensor(c), bounds[:-1], bounds[1:], states)

    for number, own in enumerate((slice(0, 40), slice(40, 70))):
        oracle = KalmanFilter(1, 5, tolerance=0)
        oracle.bind(y[own].copy())
        oracle["design"] = np.ascontiguousarray(c[own].T[None])
        oracle["transition"] = np.eye(5)
        oracle["transition", :2, :2] = transitions[number]
        oracle["selection"] = np.eye(5)
        oracle["state_cov"] = np.diag(drift[number])
        oracle["obs_cov"] = [[observation[number]]]
        oracle.initialize_known(np.zeros(5), np.diag(first[number]))
        expected = oracle.filter()
        np.testing.assert_allclose(states[own], expected.predicted_state.T[:-1], atol=1e-9)
        log_likelihood = -(found.observations * np.log(2 * np.pi) + found.log_variances + found.squares)[number] / 2
        assert log_likelihood == pytest.approx(expected.llf_obs[~np.isnan(y[own])][1:].sum())


def test_the_fitted_system_forecasts_as_statsmodels_structural_model_does():
    """There a season rotates, and here its waves' amplitudes drift. The two are the same model."""
    y = 50 + 0.3 * np.arange(140) + noise(140).cumsum() + np.resize(PATTERN[:7], 140) + noise(140, 1)
    run = train(LDS, dated(y, "D"), settings={"data.trend": "linear", "data.hold_out": False})
    fitted = {name.removeprefix("variance."): value.item() for name, value in run.export().items()}
    waves = np.repeat(np.arange(1.0, 4), 2) ** -1.5
    oracle = UnobservedComponents(y - y[0], "local linear trend", freq_seasonal=[{"period": 7}]).ssm
    oracle["transition", 1, 1] = fitted["damping"]
    oracle["obs_cov", 0, 0] = fitted["observation"]
    oracle["state_cov"] = np.diag([fitted["level"], fitted["trend"], *fitted["season"] * waves])
    oracle.initialize_known(np.zeros(8), np.diag([1e7, fitted["first_trend"], *fitted["first_season"] * waves]))
    expected = oracle.filter().predict(1, 160).forecasts[0] + y[0]
    np.testing.assert_allclose(run.predict(dated(y, "D"))[1:], expected[:139], atol=1e-5)
    np.testing.assert_allclose(run.forecast(20), expected[139:], atol=1e-5)


def test_the_search_finds_the_variances_that_statsmodels_does():
    y = 0.5 * noise(600).cumsum() + noise(600, 1)
    settings = {"data.trend": "none", "data.season": 1, "data.hold_out": False}
    fitted = train(LDS, y, settings=settings, epochs=15).export()
    observation, level = UnobservedComponents(y, "local level").fit(disp=False).params
    ratio = fitted["variance.level"] / fitted["variance.observation"]
    assert ratio.item() == pytest.approx(level / observation, rel=0.05)


T = np.arange(120)
CLEAN = {
    "negative and falling": -20 - 0.5 * T + np.resize(PATTERN, 120),
    "growing in proportion": 100 * np.exp(0.01 * T + 0.02 * np.resize(PATTERN, 120)),
    "far from zero": 1e9 + np.resize(PATTERN, 120),
    "shifted": np.where(T < 95, 100, 200) + np.resize(PATTERN, 120),
}


@pytest.mark.parametrize("preset", PRESETS)
def test_series_of_all_kinds_are_continued(preset):
    """They have gaps, and share one long table."""
    frames = []
    for name, clean in CLEAN.items():
        y = clean[:108] + noise(108)
        y[[20, 21, 70]] = np.nan
        frames.append(dated(y, kind=name))
    frames.append(dated(np.full(108, 7.0), kind="constant"))
    frames.append(dated(np.zeros(108), kind="zero"))
    found = pd.DataFrame(train(preset, pd.concat(frames), target="y").forecast_columns(12)).set_index("kind")
    for name, clean in CLEAN.items():
        own = found.loc[name]
        assert np.abs(own["prediction"] - clean[108:]).mean() < 3, name
        assert ((own["lower"] < clean[108:]) & (clean[108:] < own["upper"])).all(), name
    np.testing.assert_allclose(found.loc["constant", ["prediction", "lower", "upper"]], 7)
    np.testing.assert_allclose(found.loc["zero", "prediction"], 0, atol=1e-9)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_forecast_sees_nothing_from_its_origin_on(preset):
    y = 100 + np.resize(PATTERN, 120) + noise(120)
    run = train(preset, dated(y))
    changed = np.where(T < 100, y, y + 5)
    np.testing.assert_array_equal(run.predict(dated(changed))[:101], run.predict(dated(y))[:101])
    assert run.forecast(1, dated(y[:100])) == pytest.approx(run.predict(dated(y))[100])


@pytest.mark.parametrize("preset", PRESETS)
def test_several_targets_are_each_forecast(preset):
    frame = dated(T + 0.1 * noise(120), z=np.resize(PATTERN, 120) + 0.1 * noise(120, 1), other=noise(120, 2))
    found = train(preset, frame, settings={"data.roles": {"y": "target", "z": "target"}}).forecast(12)
    np.testing.assert_allclose(found, np.column_stack([np.arange(120, 132), PATTERN]), atol=0.6)


def test_the_backtest_gives_the_weight_to_the_member_that_suits():
    repeating = train("auto-forecast", dated(np.resize(PATTERN, 120))).export()["weights"]
    assert repeating[0, 0, -1] > 0.99  # Seasonal naive.
    cycles = np.sin(np.arange(600) / 2.1) + np.sin(np.arange(600) / 1.3) + 0.02 * noise(600)
    assert train("auto-forecast", cycles, settings={"data.season": 1}).export()["weights"][0, 0, -2] > 0.9


def test_separate_sequences_are_refused():
    with pytest.raises(InputError, match="forecasts series"):
        train(LDS, "adding")


def test_a_net_continues_a_season_as_it_has_lately_been():
    old, new = np.tile(PATTERN, 8), np.tile(PATTERN + 5 * np.cos(np.arange(12) * np.pi / 6), 5)
    y = 100 + np.concatenate([old, new]) + 0.3 * noise(156)
    found = train("autoregressive", dated(y[:144]), settings={"model.ridge": [1000]}).forecast(12)
    assert np.abs(found - y[144:]).mean() < 1


def test_only_steady_growth_is_carried_on_in_full():
    def yearly_growth(rates):
        y = 100 * np.exp(np.repeat(rates, 12).cumsum() / 12 + 0.002 * noise(240))
        found = train("autoregressive", dated(y), settings={"model.ridge": [1000]}).forecast(13)
        return np.log(found[12] / found[0])

    assert yearly_growth(np.full(20, 0.1)) == pytest.approx(0.1, abs=0.003)
    assert 0.04 < yearly_growth(np.resize([0.25, -0.05, -0.05, 0.25], 20)) < 0.08
