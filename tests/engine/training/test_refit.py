"""A run that was tested on its latest rows learns from them before it answers."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from reverie.engine import compare, ensemble, load, resume, sweep, train
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder, summaries
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training import trainer as loop
from reverie.engine.training.request import RunRequest

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.caveats.ReverieWarning")

T = np.arange(134)
NOISE = np.random.default_rng(0).normal(size=len(T))
SHIFTED = (100 + 100 * (T >= 100) + 2 * NOISE)[:120]
NET = {"train.epochs": 12, "train.patience": 0, "model.hidden": [8], "run.threads": 1}
SMALL = {
    "autoregressive": {},
    "esn": {"model.units": 40},
    **{name: {"train.epochs": 15} for name in ("delay-net", "rnn", "lstm")},
}


def daily(values):
    return {"date": np.datetime64("2024-01-01") + T[: len(values)], "sales": values}


@pytest.fixture
def sales():
    pd.DataFrame(daily(SHIFTED)).to_csv("sales.csv", index=False)
    return "sales.csv"


def assert_same_weights(first, second):
    for name, weights in first.export().items():
        np.testing.assert_array_equal(second.export()[name], weights, err_msg=name)


@pytest.mark.parametrize("preset", SMALL)
@pytest.mark.parametrize("since", [4, 20])
def test_a_forecast_stays_at_the_new_level(preset, since):
    values = (100 + 100 * (120 - since <= T) + 2 * NOISE)[:120]
    assert train(preset, daily(values), settings=SMALL[preset]).forecast(5) == pytest.approx(200, abs=6)


def test_a_weekly_pattern_shrinks_with_the_level():
    truth = np.where(T < 108, 30_000, 3500) * np.array([1, 1, 1, 1.1, 1.3, 1.2, 0.7])[T % 7]
    run = train("autoregressive", daily((truth * np.exp(NOISE / 50))[:120]))
    np.testing.assert_allclose(run.forecast(14), truth[120:], rtol=0.08)


def test_a_trend_that_began_in_the_held_out_rows_is_followed():
    truth = 300 + 4 * np.maximum(T - 98, 0)
    run = train("autoregressive", daily((truth + NOISE / 2)[:120]))
    np.testing.assert_allclose(run.forecast(5), truth[120:125], atol=8)


def test_a_jump_that_an_input_explains_is_learned():
    on = ((T >= 40) & (T < 70)) | (T >= 120)
    truth = 3 * T + 100 * on
    run = train("autoregressive", (on * 1.0, np.where(T < 120, truth + NOISE / 2, np.nan)))
    np.testing.assert_allclose(run.forecast(3), truth[120:123], atol=15)


def test_a_table_in_date_order_learns_from_its_latest_rows():
    shop = np.where(T < 110, "old", "new")
    table = pd.DataFrame(daily(10 * NOISE + 100 * (shop == "new")) | {"shop": shop, "price": NOISE})
    run = train("linear", table[:130], target="sales")
    np.testing.assert_allclose(run.predict(table[130:]), table.sales[130:], atol=1)
    assert run.metrics["test"]["rmse"] > 50


def test_errors_and_intervals_are_those_of_the_backtest(sales):
    run, plain = (train("autoregressive", sales, settings={"data.refit": refit}) for refit in (True, False))
    assert run.refitted and not plain.refitted
    assert run.metrics == plain.metrics
    assert run.evaluate().metrics == plain.evaluate().metrics
    assert compare(run, plain)["difference"] == 0
    assert "Refitted on all 120 rows" in " ".join(run.summary.remarks)
    assert "Refitted" not in " ".join(plain.summary.remarks)
    one, other = run.forecast_columns(5), plain.forecast_columns(5)
    np.testing.assert_allclose(one["upper"] - one["prediction"], other["upper"] - other["prediction"])
    assert run.evaluate(sales).metrics != plain.evaluate(sales).metrics
    assert_same_weights(load(run.path, at=run.step), plain)
    assert len(summaries()) == 2


def test_the_refit_is_as_long_as_the_best_of_the_backtest():
    run = train("delay-net", NOISE, settings=NET | {"train.epochs": 200, "train.patience": 3})
    best_epoch = run.summary.result_step * run.summary.epochs / run.summary.steps
    assert best_epoch < run.summary.epochs
    assert run.folder.refit.summary().epochs == best_epoch


def test_the_backtest_stops_at_half_of_the_budget(sales):
    settings = resolve("delay-net", NET | {"data.source": sales, "train.epochs": 0, "train.max_seconds": 1000})
    trainer = setup.new_run(RunRequest(settings))
    trainer.position.count(steps=100, seconds=100)
    assert trainer.plan.budgeted_last_step() is None  # The first look only starts to measure the speed.
    trainer.position.count(steps=100, seconds=100)
    assert trainer.plan.budgeted_last_step() == 500
    trainer.unlock()


def test_a_time_budget_is_shared(sales):
    run = train("delay-net", sales, max_seconds=0.4)
    assert run.folder.refit.settings().train.max_seconds == 0.2
    assert run.summary.train_seconds > run.folder.refit.summary().train_seconds > 0


@pytest.mark.parametrize("killed", [False, True])
def test_a_run_that_ends_in_mid_refit_says_so_and_resumes(sales, killed, monkeypatch):
    whole = train("delay-net", sales, settings=NET)
    trainer = setup.new_run(RunRequest(resolve("delay-net", NET | {"data.source": sales}), Path("cut")))
    with monkeypatch.context() as patch:
        advance = loop.Trainer.advance
        patch.setattr(loop.Trainer, "advance", lambda self: advance(self, steps=1))
        while len(checkpoints.steps(RunFolder("cut").refit)) < 1:
            trainer.advance()
        for _ in range(5):
            trainer.advance()
    if killed:  # All that a kill leaves is what is on the disk.
        shutil.copytree("cut", "killed")
    trainer.stop()
    trainer.recorders[0].folder.unlock()
    path = "killed" if killed else "cut"
    with pytest.warns(UserWarning, match="no finished refit"):
        cut = load(path)
    assert (cut.summary.status, cut.summary.epochs) == ("stopped", 12)
    assert_same_weights(cut, whole.backtest)
    assert_same_weights(resume(path), whole)


def test_training_on_replaces_the_refit(sales, reverie):
    first = train("delay-net", sales, settings=NET, out="run")
    trainer = setup.continued_run(RunRequest(run=Path("run"), epochs=20))
    trainer.take_step()
    trainer.stop()
    trainer.recorders[0].folder.unlock()
    assert "no finished refit" in reverie("forecast", "run", "--steps", 1).err
    assert resume("run").folder.refit.summary().epochs == 20
    assert reverie("resume", "run", "--at", first.step, "--epochs", 15, "--out", "branch").status == 0
    assert RunFolder("branch").refit.summary().epochs == 15


@pytest.mark.parametrize("damaged", [slice(-1, None), slice(None)])
def test_a_damaged_refit_is_not_used_and_is_done_again(sales, damaged):
    run = train("delay-net", sales, settings=NET, out="run")
    forecast = run.forecast(3)
    for path in sorted(run.folder.refit.checkpoints.iterdir())[damaged]:
        path.write_bytes(b"spoilt")
    with pytest.warns(UserWarning, match="no finished refit"):
        assert not load("run").refitted
    np.testing.assert_array_equal(resume("run").forecast(3), forecast)


def test_data_that_changed_before_the_refit_is_not_learned(sales):
    trainer = setup.new_run(RunRequest(resolve("autoregressive", {"data.source": sales}), Path("run")))
    pd.DataFrame(daily(SHIFTED + 1)).to_csv(sales, index=False)
    while not trainer.ended:
        trainer.advance()
    trainer.recorders[0].folder.unlock()
    assert "could not be refitted" in " ".join(RunFolder("run").summary().caveats)


def test_a_moved_run_keeps_its_refit():
    forecast = train("autoregressive", daily(SHIFTED), out="here").forecast(3)
    shutil.move("here", "there")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*refit")
        np.testing.assert_array_equal(load("there").forecast(3), forecast)
    np.testing.assert_array_equal(resume("there").forecast(3), forecast)


def test_trials_and_ensembles_answer_from_their_refits(sales):
    board = sweep("autoregressive", {"model.taps": [2, 4]}, sales)
    runs = [load(trial.path) for trial in board.trials]
    assert all(run.forecast(5) == pytest.approx(200, abs=6) for run in runs)
    both = ensemble(runs)
    np.testing.assert_allclose(both.predict(sales), np.mean([run.predict(sales) for run in runs], 0))
    held_out = np.mean([run.backtest.predict(sales)[108:] for run in runs], 0)
    assert both.metrics["test"]["rmse"] == pytest.approx(np.sqrt(np.mean((held_out - SHIFTED[108:]) ** 2)))
