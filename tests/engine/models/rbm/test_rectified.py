from itertools import product

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.backend.random import Random
from reverie.engine.models.rbm.units import Rectified


def counts_and_log_base():
    """For each state of a unit's copies, how many are on, and the sum of their offsets."""
    copies = torch.tensor(list(product((0.0, 1.0), repeat=10)), dtype=torch.float64)
    return copies.sum(1), -copies @ (torch.arange(10, dtype=torch.float64) + 0.5)


def test_a_unit_is_the_sum_of_its_copies_and_nearly_a_softplus():
    z = torch.tensor([[[-30.0, -4, -1, 0, 2, 5, 11, 40]]])
    count, log_base = counts_and_log_base()
    terms = z[0].T * count + log_base
    units = Rectified(8)
    mean = units.mean(z.clone())
    torch.testing.assert_close(mean[0, 0], (terms.softmax(1) @ count).float())
    assert float(units.log_partition(z)) == pytest.approx(float(terms.logsumexp(1).sum()))
    torch.testing.assert_close(mean[..., :6], torch.nn.functional.softplus(z[..., :6]), atol=0.02, rtol=0)
    drawn = units.draw(mean.expand(1, 20_000, 8), Random([0], z.device, z.dtype))[0]
    for value in range(11):
        shares = (drawn == value).double().mean(0)
        torch.testing.assert_close(shares, terms.softmax(1) @ (count == value).double(), atol=0.012, rtol=0)


def test_the_likelihood_is_normalised_and_annealing_agrees():
    settings = {"model.hidden_units": "rectified", "model.hidden": 4, "model.summary_samples": 0}
    run = train("rbm", "bars-and-stripes", settings=settings, epochs=40)
    every = np.array(list(product((0, 1), repeat=9))).reshape(-1, 3, 3)
    assert np.exp(run.score(every)).sum() == pytest.approx(1, abs=1e-3)
    exact = run.metrics["test"]["log_likelihood"]
    assert exact > -5.5  # Fair coins give -6.2.
    annealed = train("rbm", "bars-and-stripes", settings=settings | {"model.always_anneal": True}, epochs=40)
    assert annealed.metrics["test"]["log_likelihood"] == pytest.approx(exact, abs=0.1)


def test_a_unit_that_is_off_is_drawn_dark():
    settings = {"model.hidden_units": "rectified", "model.hidden": 4, "model.first_bias": -10, "model.ais_chains": 0}
    run = train("rbm", "bars-and-stripes", settings=settings, epochs=1)
    assert run.view("hidden").images.max() < 0.01
