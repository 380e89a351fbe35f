import io
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch

from reverie.engine import train
from reverie.engine.backend.regression import unpack_moments
from reverie.engine.data.generators.films import made_up_ratings
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.factorization import Factorization
from reverie.engine.models.ratings.rbm import RatingRBM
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
def test_tastes_are_learned_and_metrics_are_in_the_users_units(runs, kind):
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


def test_with_no_choice_factors_lists_follow_the_predicted_rating(reverie):
    run = train("matrix-factorization", KNOWN, settings={"model.choice_factors": 0}, epochs=4)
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


@pytest.fixture(params=["float32", "float64"], ids=["kernels", "torch"])
def tiny_rbm(request):
    """Three hidden units with large random parameters, and the machines of some cases that share a unit."""
    model = train(
        "rbm-ratings", KNOWN[:300], settings={"model.hidden": 3, "train.dtype": request.param}, epochs=1
    ).model
    model.learned.flat.normal_(0, 0.5, generator=torch.Generator().manual_seed(0))
    model.learned.flat_grad.zero_()
    machines = torch.tensor([7, 2]), torch.tensor([0, 0, 1, 1, 1]), torch.tensor([1, 4, 0, 4, 2])
    return model, machines


HIDDEN = torch.tensor(list(product((0.0, 1.0), repeat=3)))


def goodness(model, p, case, units, levels):
    """−E of one case's machine for each hidden state, written out from the documented energy."""
    hidden = HIDDEN.to(model.dtype)
    total = hidden @ p["hidden_bias"]
    for i, k in zip(units, levels, strict=True):
        popularity = torch.stack([model.cases.popularity[case], model.units.popularity[i]])
        lean = p["unit_lean_bias"][i] + p["case_lean_bias"][case]
        bias = p["visible_bias"][i, k] + p["shared_bias"][k] + model.levels[k] * lean
        total = (
            total
            + bias
            + popularity @ p["popularity_bias"][:, k]
            + (hidden - 0.5) @ (model.shapes[k] @ p["weights"][i])
        )
    return total


def test_the_rbms_conditionals_come_from_its_energy(tiny_rbm):
    model, machines = tiny_rbm
    v, hidden = torch.tensor([0, 3, 4, 1, 2]), HIDDEN.to(model.dtype)
    expected = goodness(model, model.values, 2, [0, 4, 2], v[2:]).softmax(0) @ hidden
    torch.testing.assert_close(model.up(machines, v)[1], expected)
    by_level = torch.stack([goodness(model, model.values, 2, [0, 4, 2], [4, k, 2])[5] for k in range(5)])
    torch.testing.assert_close(model.down(machines, hidden[[0, 5]])[3], by_level.softmax(0))


def test_the_rbms_gradient_is_that_of_its_free_energy(tiny_rbm):
    model, machines = tiny_rbm
    v, v_model = torch.tensor([0, 3, 4, 1, 2]), torch.tensor([2, 3, 0, 4, 1])
    leaves = {name: value.clone().requires_grad_() for name, value in model.values.items()}

    def free_energy(levels):
        first = goodness(model, leaves, 7, [1, 4], levels[:2])
        return -first.logsumexp(0) - goodness(model, leaves, 2, [0, 4, 2], levels[2:]).logsumexp(0)

    (free_energy(v) - free_energy(v_model)).backward()
    certain = torch.eye(5, dtype=model.dtype)[v_model]
    model.add_grad(machines, v, model.up(machines, v), v_model, model.up(machines, v_model), certain)
    torch.testing.assert_close(model.grad, {name: leaf.grad for name, leaf in leaves.items()})


def test_a_step_of_the_rbm_is_a_mean_over_the_evidence_and_the_prior(monkeypatch):
    settings = {"model.hidden": 3, "model.prior": 7.0, "train.optimizer": "sgd"}
    model = train("rbm-ratings", KNOWN[:300], settings=settings, epochs=1).model
    weights = model.values["weights"].clone()
    monkeypatch.setattr(model, "add_grad", lambda *_: model.learned.flat_grad.add_(1))
    cases = model.cases.counts.nonzero()
    list(model.learn(Batch(cases[None])))
    torch.testing.assert_close(model.grad["weights"], (1 + 7 * weights) / (model.units.counts[:, None, None] + 7))
    torch.testing.assert_close(model.grad["hidden_bias"], torch.full((3,), 1 / len(cases)))


def test_the_factorizations_prior_is_fitted_to_its_posteriors(runs):
    model = runs["factors"].model
    rated = model.sides[1].counts > 0
    mean, second = unpack_moments(model.posteriors[1][rated].double(), model.width)
    design = np.column_stack([np.ones(len(mean)), model.sides[1].popularity[rated]])
    line = design @ np.linalg.solve(design.T @ design + np.eye(2), design.T @ mean.numpy())
    variance = (second.diagonal(dim1=1, dim2=2) - mean**2).numpy() + (mean.numpy() - line) ** 2
    np.testing.assert_allclose(model.prior_mean(1, model.sides[1].popularity[rated]), line, atol=1e-4)
    np.testing.assert_allclose(model.variances[1], variance.mean(0), rtol=1e-3)


def halved(method):
    return lambda *given: method(*given) / 2


def skipped(method):
    return lambda *given: torch.zeros(())


@pytest.mark.parametrize(
    ("model", "equation", "change"),
    [
        *((RatingRBM, name, halved) for name in ("up", "visible_bias", "visible_input", "down")),
        (RatingRBM, "add_grad", skipped),
        (Factorization, "prior_mean", halved),
        *((Factorization, name, skipped) for name in ("fit_posteriors", "fit_prior", "fit_noise")),
    ],
)
def test_overriding_an_equation_changes_training(model, equation, change, monkeypatch):
    def learned():
        run = train(
            model.schema.kind, KNOWN[:300], settings={"data.validation": 0}, epochs=1 if model is RatingRBM else 10
        )
        return np.concatenate([value.ravel() for value in run.export().values()])

    stock = learned()
    monkeypatch.setattr(model, equation, change(getattr(model, equation)))
    assert np.abs(learned() - stock).max() > 1e-4


@pytest.mark.parametrize(
    ("preset", "settings", "epochs"),
    [
        ("matrix-factorization", {"model.factors": 0}, 2),
        ("matrix-factorization", {"model.factors": 17}, 10),
        ("rbm-ratings", {"model.hidden": 21, "model.cd_steps": 3, "train.optimizer": "sgd", "train.batch_size": 99}, 1),
    ],
)
def test_the_kernels_match_torch(preset, settings, epochs):
    settings = settings | {"model.choice_factors": 2}  # The directions that noise sets are not stable.
    fast = train(preset, KNOWN[:3000], settings=settings, epochs=epochs).model.state
    slow = train(preset, KNOWN[:3000], settings=settings | {"run.kernels": False}, epochs=epochs).model.state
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
