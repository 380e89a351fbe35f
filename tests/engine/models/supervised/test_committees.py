"""The perceptron, the experts, boosting and the lessons' races."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Perceptron, SGDClassifier

from reverie.engine import train
from reverie.engine.models.base import finish
from reverie.engine.models.supervised.trace import ThinnedTrace


def test_the_perceptron_and_its_average_match_scikit_learn(build):
    rng = np.random.default_rng(0)
    model = build("perceptron", (rng.normal(size=(50, 4)), np.arange(1, 51) % 2))
    cases = model.data["train"]
    finish(model.learn(cases.map(model.replicate)))
    once = {"shuffle": False, "eta0": 1.0}
    averaged = SGDClassifier("perceptron", penalty=None, learning_rate="constant", average=True, **once)
    for peer, weights in ((Perceptron(**once), model.w), (averaged, model.weights)):
        peer.partial_fit(cases.x.double(), cases.y, classes=[0, 1])
        np.testing.assert_allclose(weights[0], [*peer.coef_[0], *peer.intercept_], atol=1e-4)


@pytest.mark.parametrize("data", ["halves", (np.eye(4).repeat(10, 0), np.arange(4).repeat(10))], ids=["two", "four"])
def test_the_perceptron_stops_once_it_has_separated_the_data(data):
    run = train("perceptron", data, epochs=100)
    assert run.summary.epochs < 100
    assert run.metrics["train"]["accuracy"] == 1
    assert "has separated" in run.summary.remarks[0]


def test_the_perceptron_says_when_it_has_not_and_features_can_save_it():
    assert "has not separated" in train("lesson/wrap-around", epochs=20).summary.remarks[0]
    assert "has separated" in train("lesson/wrap-around", settings={"model.features": "products"}).summary.remarks[0]
    assert (
        train("perceptron", "circles", settings={"model.features": "random"}, epochs=3).metrics["test"]["accuracy"]
        > 0.9
    )


def test_linear_experts_each_take_one_straight_piece():
    run = train("mixture-of-experts", "zigzag", settings={"model.experts": 3})
    x = np.array([[-2.5], [-1.5], [-0.5], [0.5], [1.5], [2.5]])
    owners = run.encode(x).argmax(1).reshape(3, 2)
    assert (owners[:, 0] == owners[:, 1]).all() and len(set(owners[:, 0])) == 3
    np.testing.assert_allclose(run.predict(x), [0.5, 1.5, 1, -1, 0.75, 1.25], atol=0.15)


def test_reweighting_leaves_the_newest_member_at_chance(build):
    model = build("boosting", "blobs", {"model.hidden": [1], "model.steps": 20})
    cases = model.data["train"]
    for _ in range(3):
        finish(model.add_member(cases.map(model.replicate)))
        wrong = model.learner(cases.x[None])[0].argmax(1) != cases.y
        assert float(model.case_weights[wrong].sum()) == pytest.approx(2 / 3)


@pytest.mark.parametrize(("data", "metric", "gain"), [("circles", "accuracy", 0.15), ("wave", "rmse", -0.05)])
def test_a_committee_beats_its_first_member(data, metric, gain):
    settings = {"model.hidden": [1 if metric == "accuracy" else 2], "model.steps": 60}
    one, many = (train("boosting", data, settings=settings, epochs=n).metrics["train"][metric] for n in (1, 20))
    assert (many - one) / gain > 1


@pytest.mark.parametrize(
    ("lesson", "view", "step", "winner", "loser", "factor"),
    [
        ("xor", "held-out", 200, "hidden", "no-hidden", 5),
        ("ravine", "race", 3, "conjugate-gradient", "momentum", 10),
        ("ravine", "race", 30, "momentum", "sgd", 3),
        ("decorrelate", "race", 30, "whitened", "correlated", 10),
        ("overfitting", "held-out", 1200, "decay", "free", 1.3),
    ],
)
def test_a_lesson_shows_what_it_says(lesson, view, step, winner, loser, factor):
    lines = {line.name: line for line in train(f"lesson/{lesson}").view(view).lines}
    losses = {name: np.interp(step, line.x, line.y) for name, line in lines.items()}
    assert losses[loser] > factor * losses[winner]


@pytest.mark.parametrize(("offered", "kept"), [(0, []), (4, [0, 1, 2, 3]), (5, [0, 2, 4]), (13, [0, 4, 8, 12])])
def test_a_trail_stays_evenly_spaced(build, offered, kept):
    trail = ThinnedTrace(build("perceptron", "halves"), "trail", 4)
    for number in range(offered):
        trail.offer(lambda number=number: torch.tensor([number]))
    assert trail.entries().tolist() == kept
