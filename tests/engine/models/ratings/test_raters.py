import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from reverie.engine import train
from reverie.engine.backend.cpu import rating_rbm
from reverie.engine.data.generators.films import made_up_ratings
from reverie.engine.errors import InputError
from reverie.engine.models.ratings import factorization
from reverie.engine.models.ratings.rater import Given
from reverie.engine.results.recommend import recommend

TABLE = pd.DataFrame(made_up_ratings(np.random.default_rng(0)))
KNOWN, NEW = TABLE[TABLE.user <= 400], TABLE[TABLE.user > 560]
KINDS = {
    "items": ("rbm-ratings", {"model.hidden": 24, "train.epochs": 12}),
    "users": ("rbm-ratings", {"model.hidden": 24, "train.epochs": 12, "model.cases": "users"}),
    "factors": ("matrix-factorization", {"model.factors": 8, "train.epochs": 14}),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {
        name: train(preset, KNOWN, settings=settings, out=tmp_path_factory.mktemp(name))
        for name, (preset, settings) in KINDS.items()
    }


def rmse(found, given):
    return np.sqrt(np.mean((np.asarray(found) - np.asarray(given)) ** 2))


@pytest.mark.parametrize("kind", KINDS)
def test_tastes_are_learned_and_figures_are_in_the_users_units(runs, kind):
    run = runs[kind]
    held = KNOWN.iloc[run.attach_data().test.index]
    error = rmse(run.predict(held[["user", "item"]]), held.rating)
    assert error < 0.8  # Biases alone reach 0.9, and the noise is 0.57.
    assert run.metrics["test"]["rmse"] == pytest.approx(error, abs=1e-4)
    assert run.evaluate(held).metrics["test"]["rmse"] == pytest.approx(error, abs=1e-4)
    assert run.predict({"user": ["nobody"], "item": ["nothing"]})[0] == pytest.approx(KNOWN.rating.mean(), abs=0.3)


@pytest.mark.parametrize("kind", KINDS)
def test_new_users_are_predicted_without_retraining(runs, kind):
    model, held = runs[kind].model, NEW[::5]
    before = {name: tensor.clone() for name, tensor in model.state.items()}
    answer = recommend(model, data=NEW.drop(held.index), count=300)
    offered = pd.DataFrame({"user": answer.keys["user"].astype(int), **answer.columns})
    both = held.merge(offered)
    assert len(both) == len(held) and len(offered.merge(NEW)) == len(held)
    assert rmse(both.prediction, both.rating) < min(0.82, rmse(runs[kind].predict(held), held.rating) - 0.15)
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state.items())


def test_recommend_lists_the_best_unseen_items(runs, reverie):
    run = runs["factors"]
    listed = pd.read_csv(io.StringIO(reverie("recommend", run.path, "--user", 7, "-n", 5).out))
    unseen = sorted(set(KNOWN.item) - set(KNOWN.item[KNOWN.user == 7]))
    predicted = pd.Series(run.predict({"user": [7] * len(unseen), "item": unseen}), unseen)
    assert list(listed) == ["item", "prediction"]
    np.testing.assert_allclose(listed.prediction, predicted.nlargest(5), atol=1e-4)
    np.testing.assert_allclose(listed.prediction, predicted[listed.item], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_lover_of_ghost_stories_is_offered_more(runs, kind):
    items = [f"{genre} {number}" for genre in ("Ghost", "Love", "Space", "Farce") for number in range(1, 6)]
    offered = recommend(runs[kind].model, data={"item": items, "rating": [5] * 5 + [2] * 15}, count=5).values
    assert sum(name.startswith("Ghost") for name in offered) >= 3 and not set(offered) & set(items)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"user": "nobody"}, "For a new user, give --data"),
        ({}, "either --user"),
        ({"data": {"item": ["Nothing 1"], "rating": [3]}}, "No row rates an item"),
        ({"data": {"item": ["Love 1"], "rating": [80]}}, "off the scale"),
        ({"data": {"item": ["Love 1"]}}, "no rating column"),
    ],
)
def test_recommend_says_what_is_wrong(runs, options, message):
    with pytest.raises(InputError, match=message):
        recommend(runs["factors"].model, **options)


def test_the_rbms_two_conditionals_come_from_one_energy():
    model = train("rbm-ratings", KNOWN[:300], settings={"model.hidden": 3}, epochs=1).model
    model.p["weights"].normal_(generator=torch.Generator().manual_seed(0))
    units, owners = torch.tensor([1, 4]), torch.zeros(2, dtype=torch.int64)
    hidden = torch.tensor(list(product((0.0, 1.0), repeat=3)))
    support = torch.stack([model.support(h[None], owners, units) for h in hidden])  # [h, unit, level]
    for levels in product(range(5), repeat=2):
        goodness = support[:, 0, levels[0]] + support[:, 1, levels[1]] + hidden @ model.p["hidden_bias"]
        found = model.up(Given(owners, units, torch.zeros(2)), torch.tensor(levels), 1)
        torch.testing.assert_close(found[0], goodness.softmax(0) @ hidden)


@pytest.mark.parametrize(
    ("preset", "settings", "epochs"),
    [
        ("matrix-factorization", {"model.factors": 0}, 2),
        ("matrix-factorization", {"model.factors": 17}, 10),
        ("rbm-ratings", {"model.hidden": 21, "model.cd_steps": 3, "train.optimizer": "sgd", "train.batch_size": 99}, 1),
    ],
)
def test_the_kernels_match_torch(preset, settings, epochs, monkeypatch):
    fast = train(preset, KNOWN[:3000], settings=settings, epochs=epochs).model.state
    monkeypatch.setattr(factorization, "regress", lambda *_: None)
    monkeypatch.setattr(rating_rbm, "contrast", lambda *_: False)
    slow = train(preset, KNOWN[:3000], settings=settings, epochs=epochs).model.state
    torch.testing.assert_close(fast, slow, rtol=1e-3, atol=2e-6 if preset == "rbm-ratings" else 1e-4)


def test_the_factorization_finds_the_noise_and_its_export_gives_its_predictions(runs):
    run = runs["factors"]
    assert float(run.model.noise.sqrt()) * run.model.ratings.scale == pytest.approx(0.56, abs=0.05)
    w, (users, items) = run.export(), run.model.coding.apply(KNOWN[:50]).x.T
    products = (w["user_factors"][users] * w["item_factors"][items]).sum(1)
    by_hand = (w["mean"] + w["user_bias"][users] + w["item_bias"][items] + products).clip(1, 5)
    np.testing.assert_allclose(run.predict(KNOWN[:50]), by_hand, atol=1e-4)


@pytest.mark.parametrize("preset", ["rbm-ratings", "matrix-factorization"])
def test_ratings_whose_squares_overflow_float32_are_measured(preset):
    small, huge = (train(preset, KNOWN[:300].assign(rating=KNOWN.rating[:300] * s), epochs=2) for s in (1, 1e30))
    assert huge.metrics["test"]["rmse"] == pytest.approx(1e30 * small.metrics["test"]["rmse"], rel=1e-3)


@pytest.mark.parametrize("preset", ["rbm-ratings", "matrix-factorization"])
def test_memory_follows_the_ratings_and_any_scale_will_do(preset):
    """20,000 users by 20,000 items would be 400 million cells."""
    rng = np.random.default_rng(0)
    rows = np.column_stack([np.arange(20_000), rng.permutation(20_000), rng.uniform(-10, 10, 20_000)])
    size = {"model.hidden" if preset == "rbm-ratings" else "model.factors": 2}
    run = train(preset, rows, settings=size, epochs=1)
    assert sum(tensor.numel() for tensor in run.model.state.values()) < 100 * len(rows)
    assert run.metrics["test"]["rmse"] == pytest.approx(rows[:, 2].std(), rel=0.05)
