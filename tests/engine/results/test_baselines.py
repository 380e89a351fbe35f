import warnings
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from reverie.engine import ReverieWarning, ensemble, load, sweep, train
from reverie.engine.caveats import Verdict
from reverie.engine.results.baselines import with_verdict

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 3))
NOISE = RNG.normal(size=400)
BITS = (RNG.random((400, 8)) < 0.3).astype(int)
TWINS = np.repeat(BITS[:, :4], 2, axis=1)
STEPS = np.arange(400)
SMALL = {"model.hidden": [4], "train.epochs": 5}


def heard(action):
    """What an action returns, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return result, [warning for warning in caught if warning.category is ReverieWarning]


@pytest.mark.parametrize(
    ("preset", "noise", "signal"),
    [
        ("linear", (X, NOISE), (X, X.sum(1) + NOISE / 2)),
        ("logistic", (X, NOISE > 0), (X, X.sum(1) + NOISE / 2 > 0)),
        ("gmm", X, X + 3 * NOISE[:, None]),
        ("pca", X, X + 3 * NOISE[:, None]),
        ("boltzmann", BITS, TWINS),
        ("autoregressive", NOISE, np.sin(STEPS / 3) + np.sin(STEPS / 1.3) + NOISE / 50),
    ],
)
def test_noise_is_flagged_and_a_good_model_is_not(preset, noise, signal):
    run, caught = heard(lambda: train(preset, noise))
    assert any("better than the baseline" in str(warning.message) for warning in caught)
    assert {str(warning.message) for warning in caught} <= set(run.summary.remarks)
    run, caught = heard(lambda: train(preset, signal))
    assert not caught
    assert run.summary.report["value"] == pytest.approx(run.summary.headline()[2], rel=1e-4)


def held_out(preset, seen, new, **settings):
    settings = {"data.validation": 0, "data.test": 0} | settings
    return train(preset, seen, test_data=new, settings=settings, epochs=1).summary.baseline


def test_the_baseline_of_a_density_is_independent_gaussians_in_the_users_units():
    rows = X * [1, 100, 0.1] + 50
    seen, new = rows[:300], rows[300:].copy()
    new[::5, 1] = np.nan
    expected = np.nansum(stats.norm.logpdf(new, seen.mean(0), seen.std(0)), 1).mean()
    assert held_out("gmm", seen, new) == pytest.approx(expected, rel=1e-4)


def test_the_baseline_of_bits_is_independent_coins():
    expected = stats.bernoulli.logpmf(BITS[300:], BITS[:300].mean(0)).sum(1).mean()
    assert held_out("rbm", BITS[:300], BITS[300:], **{"model.hidden": 4}) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(("preset", "share"), [("kmeans", 1), ("autoencoder", 0.5)])
def test_the_baseline_of_a_reconstruction_is_the_mean_row(preset, share):
    scaled = (X[300:] - X[:300].mean(0)) / X[:300].std(0)
    assert held_out(preset, X[:300], X[300:]) == pytest.approx(share * (scaled**2).sum(1).mean(), rel=1e-3)


def test_the_baseline_of_a_text_is_its_commonest_character():
    Path("seen.txt").write_text("a banana and a bandana. " * 50)
    Path("new.txt").write_text("b" + "abbb" * 25)
    assert held_out("char-lstm", "seen.txt", "new.txt", **{"model.hidden": 4}) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("values", "season", "lag"), [(NOISE.cumsum(), 1, 1), (10 * np.tile(X[:8, 0], 50) + NOISE, 8, 8)]
)
def test_the_baseline_of_a_series_is_the_best_naive_forecast_of_the_same_steps(values, season, lag):
    summary = train("autoregressive", values, settings={"data.season": season}).summary
    errors = (values - np.roll(values, lag))[-summary.report["rows"] :]
    assert summary.baseline == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_a_series_that_loses_one_step_ahead_and_in_the_backtest_gets_one_verdict():
    summary = train("delay-net", NOISE.cumsum(), epochs=1, settings={"data.trend": "none"}).summary
    assert summary.metrics["test"]["backtest_rmse"] > summary.metrics["test"]["persistence_rmse"]
    assert summary.report["value"] > summary.baseline
    assert len(summary.verdicts) == 1


@pytest.mark.parametrize(
    ("value", "own", "expected"),
    [
        (1.1, ["Own."], "does no better"),
        (0.95, ["Own."], "Own."),
        (0.95, [], "may be no better"),
        (0.5, ["Own."], "Own."),
    ],
)
def test_the_strongest_verdict_is_the_one_that_is_kept(value, own, expected):
    report = {"part": "test", "rows": 9, "metric": "rmse", "baseline": 1.0, "baseline_answer": "persistence"}
    report |= {"value": value, "interval": [value - 0.1, value + 0.1]}
    note, verdict = with_verdict(["A note.", *map(Verdict, own)], report)
    assert note == "A note." and expected in verdict


def test_the_rows_of_one_group_count_as_one_case_where_they_go_together():
    def widths(split):
        table = {"patient": np.repeat(np.arange(100), 10), "x": np.repeat(X[:100, 0], 10)}
        table["state"] = np.where(np.repeat(NOISE[:100], 10) > 0, "ill", "well")
        run = train("logistic", table, target="state", settings={"data.test": 0.2} | split, epochs=2)
        assert run.summary.report["rows"] == 200
        return np.diff(run.summary.report["interval"])[0]

    by_patient = widths({"data.group": "patient", "data.roles.patient": "ignored"})
    assert by_patient == pytest.approx(np.diff(stats.binomtest(10, 20).proportion_ci(method="wilson"))[0], abs=0.03)
    assert widths({"data.split": "random", "data.roles.patient": "ignored"}) < by_patient / 2


def test_the_interval_allows_for_large_errors_that_only_the_training_rows_show():
    y = X[:, 0] + NOISE + np.where(STEPS % 100 == 0, 30, 0)
    settings = {"data.validation": 0, "data.outliers": "keep"}
    run = train("linear", (X[:-50], y[:-50]), test_data=(X[-50:], y[-50:]), settings=settings)
    overall = np.sqrt(np.mean((run.predict(X) - y) ** 2))
    assert 2 * run.summary.report["value"] < overall < run.summary.report["interval"][1]
    assert run.evaluate().report["interval"] == pytest.approx(run.summary.report["interval"])


def test_each_trial_of_a_stack_is_judged_on_its_own():
    grid = {"train.learning_rate": [1e-9, 0.05]}
    board = sweep("mlp", grid, (X, X.sum(1) + NOISE / 2), settings=SMALL | {"train.epochs": 30})
    idle, good = (entry.summary for entry in board.trials)
    assert idle.verdicts
    assert not good.verdicts
    assert good.report["value"] == pytest.approx(good.metrics["test"]["rmse"], rel=1e-4)
    assert board.as_dict()["baseline"] == good.baseline == idle.baseline


def test_every_answer_warns_once_at_the_callers_line():
    mixture, series = load(train("gmm", X).path), train("autoregressive", NOISE)
    average = ensemble([train("mlp", (X, NOISE), settings=SMALL, seed=seed) for seed in (0, 1)])
    for answer in (
        lambda: mixture.score(X),
        lambda: mixture.encode(X),
        lambda: mixture.recall(X),
        lambda: mixture.sample(2),
        lambda: mixture.evaluate(),
        lambda: series.forecast(2),
        lambda: average.predict(X),
        lambda: average.evaluate(),
    ):
        (warning,) = (each for each in heard(answer)[1] if "the baseline" in str(each.message))
        assert (warning.filename, warning.lineno) == (__file__, answer.__code__.co_firstlineno)


def test_commands_show_the_baseline_and_say_the_verdict_once(reverie):
    np.savez("noise.npz", x=X, y=NOISE)
    np.savez("new.npz", x=X[:50] + 1, y=NOISE[:50] + 10)
    summary = reverie("run", "linear", "--data", "noise.npz", "--out", "r", "--json").json
    (verdict,) = (remark for remark in summary["remarks"] if "baseline" in remark)
    assert summary["baseline"] == pytest.approx(1, abs=0.3)
    assert "Baseline, always the training mean" in reverie("run", "linear", "--data", "noise.npz").out
    for command in (("predict", "r", "--data", "new.npz"), ("eval", "r")):
        told, caught = heard(lambda command=command: reverie(*command))
        assert (told.err + told.out).count(verdict) == 1
        assert not caught
    assert reverie("eval", "r", "--data", "new.npz", "--json").json["baseline"] == pytest.approx(10, abs=0.5)
