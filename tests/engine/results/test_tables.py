"""What any model with a target gives on a table: intervals, the columns that matter, and the use of text."""

import numpy as np
import pytest

from reverie.engine import InputError, ensemble, load, train
from reverie.engine.data.outcome import Outcome
from reverie.engine.results.margins import fit_margins, with_intervals

WORDS = ["please", "today", "my", "the", "order", "about", "account", "help", "again", "thanks"]


def prices(rows, seed=0):
    """The noise grows with the price."""
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(20, 200, rows), rng.choice(["Ely", "Rye", "Wem"], rows)
    price = 3 * area + 40 * (town == "Rye") + area * rng.normal(0, 0.2, rows)
    return {"area": area, "town": town, "door": rng.normal(size=rows), "price": price}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("linear", prices(4000), target="price", epochs=5, out=tmp_path_factory.mktemp("prices") / "run")


def is_covered(run, rows):
    found = run.predict_columns(rows)
    return (found["lower"] <= rows["price"]) & (rows["price"] <= found["upper"])


def test_intervals_cover_cheap_and_dear_rows_alike(run):
    new = prices(4000, seed=1)
    covered = is_covered(load(run.path), new)
    assert 0.93 < covered.mean() < 0.97
    assert 0.91 < covered[new["area"] < 80].mean() < 0.985
    assert 0.91 < covered[new["area"] > 140].mean() < 0.985


@pytest.mark.parametrize("rows", [8, 30, 120])
def test_few_errors_still_give_intervals_that_cover(rows):
    rng = np.random.default_rng(0)
    shares = []
    for _ in range(300):
        margins = fit_margins(Outcome(rng.normal(size=(rows, 1)), truth=rng.normal(size=(rows, 1)) * 5))
        new = with_intervals(Outcome(rng.normal(size=(200, 1))), margins)
        truth = rng.normal(size=(200, 1)) * 5
        shares.append(np.mean((new.lower <= truth) & (truth <= new.upper)))
    assert 0.947 < np.mean(shares) < 0.97


def test_an_ensemble_and_a_refit_have_intervals_and_an_earlier_step_has_none(run, tmp_path):
    new = prices(1000, seed=1)
    timed = train("linear", prices(1500), target="price", settings={"data.split": "time"}, epochs=5, out=tmp_path / "a")
    assert timed.refitted
    assert is_covered(timed, new).mean() > 0.9
    assert is_covered(ensemble([run, timed], tmp_path / "both"), new).mean() > 0.9
    assert "lower" not in load(run.path, at=0).predict_columns(new)


def test_columns_are_ranked_by_how_much_they_matter(run):
    rises = run.evaluate().report["importance"]
    assert list(rises) == ["area", "town", "door"]
    assert abs(rises["door"]) < 0.1 * rises["town"]
    assert run.view("importance").labels == tuple(rises)


@pytest.mark.parametrize("helps", [True, False])
def test_text_is_used_only_where_it_helps(helps, tmp_path):
    rng = np.random.default_rng(0)
    team = rng.choice(["billing", "support"], 200)
    clues = np.where((team if helps else rng.permutation(team)) == "billing", "refund", "crash")
    messages = [" ".join([*rng.choice(WORDS, 6), clue]) for clue in clues]
    tickets = {"channel": rng.choice(["web", "mail"], 200), "message": messages, "team": team}
    run = train("softmax", tickets, target="team", out=tmp_path / "run")
    assert run.summary.data["columns"]["message"] == ("text" if helps else "ignored")
    assert (run.evaluate().metrics["test"]["accuracy"] == 1) == helps
    forbidden = train("softmax", tickets, target="team", epochs=1, settings={"data.roles.message": "ignored"})
    assert forbidden.summary.data["columns"]["message"] == "ignored"


@pytest.mark.parametrize("helps", [True, False])
def test_a_refit_uses_the_text_that_was_measured(helps, monkeypatch):
    rng = np.random.default_rng(0)
    verdicts = iter([helps, not helps])

    def fickle_probe(rows, partition):
        return [column.name for column in rows.columns if column.reason == "free text" and next(verdicts)]

    monkeypatch.setattr("reverie.engine.data.layouts.rows._helpful_texts", fickle_probe)
    notes = [" ".join(rng.choice(WORDS, 6)) for _ in range(100)]
    run = train("mlp", prices(100) | {"note": notes}, target="price", epochs=2)
    assert run.refitted
    for each in (run, run.backtest):
        assert each.model.coding.columns["note"] == ("text" if helps else "ignored")


def test_hundreds_of_labels_are_told_apart():
    rng = np.random.default_rng(0)
    place = rng.integers(500, size=4000)
    table = {"place": [f"p{n}" for n in place], "price": rng.normal(size=500)[place] + rng.normal(0, 0.1, 4000)}
    assert train("linear", table, target="price", epochs=30).metrics["test"]["rmse"] < 0.35


def test_a_single_net_cannot_start_from_a_committee(tmp_path):
    earlier = train("mlp", prices(60), target="price", epochs=1, out=tmp_path / "run", settings={"data.refit": False})
    with pytest.raises(InputError, match="cannot start from a committee"):
        train("mlp", prices(60), start_from=earlier.path, settings={"model.members": 1})
