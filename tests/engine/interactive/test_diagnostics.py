import numpy as np
import torch

from reverie.engine import train
from reverie.engine.interactive.diagnostics import Diagnostics, autocorrelation, idle_units, overfitting
from reverie.engine.views import Curve, Line

EPOCHS = np.arange(1.0, 21)


def curve(train, validation):
    return Curve((Line("train", EPOCHS, train), Line("validation", EPOCHS, validation)))


def test_overfitting_is_named_only_when_the_curves_part():
    falling, turning = 1 / EPOCHS, 1 / EPOCHS + EPOCHS / 25
    assert "since epoch 5" in overfitting(curve(falling, turning), "loss", False)
    assert "since epoch 5" in overfitting(curve(-falling, -turning), "likelihood", True)
    assert not overfitting(curve(falling, falling + 0.3), "loss", False)
    assert not overfitting(curve(turning, turning), "loss", False)


def test_idle_units_are_counted():
    z = torch.randn(100, 8, generator=torch.Generator().manual_seed(0))
    far = torch.tensor([-50.0] * 3 + [0.0] * 5)
    assert "3 of 8" in idle_units((z + far).relu(), "layer") and "dead" in idle_units((z + far).relu(), "layer")
    assert "saturated" in idle_units((z - far).sigmoid(), "layer")
    assert not idle_units(z.relu(), "layer") and not idle_units((5 * z).sigmoid(), "layer")


def test_chains_that_share_only_their_mean_have_mixed():
    first, second = 3 + torch.randn(2, 50, 40, generator=torch.Generator().manual_seed(0))
    assert abs(autocorrelation(first, second)) < 0.1 < 0.9 < autocorrelation(first, first + 0.1 * second)


def test_a_net_that_memorises_noise_is_told_so():
    random = np.random.default_rng(0)
    settings = {"model.hidden": [64], "train.epochs": 60, "train.patience": 0, "train.weight_decay": 0}
    run = train("mlp", (random.normal(size=(100, 20)), random.choice(["a", "b"], 100)), settings=settings)
    run.attach_data()
    assert Diagnostics(run.model, run.path).examine(run.model, run.step).diagnoses[0].startswith("Overfitting")
