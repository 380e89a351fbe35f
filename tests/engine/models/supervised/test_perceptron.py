import numpy as np
import pytest
import torch
from sklearn.linear_model import Perceptron, SGDClassifier

from reverie.engine import train
from reverie.engine.backend import dispatch
from reverie.engine.models.base import finish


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


@pytest.mark.parametrize("classes", [2, 4])
def test_the_compiled_rule_matches_the_rule_on_tensors_and_heeds_row_weights(build, classes):
    data = np.random.default_rng(0).normal(size=(50, 4)), np.arange(50) % classes
    states = []
    for kernels, weight in ((True, 1.0), (True, 2.0), (False, 2.0)):
        model = build("perceptron", data)
        batch = model.data["train"].map(model.replicate)
        batch.weight = torch.full((1, 50), weight)
        with dispatch.kernels(kernels):
            finish(model.learn(batch))
        states.append(model.state)
    torch.testing.assert_close(states[1], states[2])
    torch.testing.assert_close(states[1]["weights"], 2 * states[0]["weights"])
