"""The plain recurrent net's logistic units, and its start as an oscillator."""

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.backend import recurrence
from reverie.engine.models.base import finish
from tests.engine.models.sequence.test_sequence_models import TARGETS, X, started

DATA = X, TARGETS["real, at the end"]


def test_logistic_units_start_as_the_same_net_as_tanh_units():
    nets = [started("rnn", DATA, neuron=neuron) for neuron in ("tanh", "logistic")]
    x = nets[0].task.example(4).x
    (z, h), (logistic_z, logistic_h) = (net.run(x, len(x)) for net in nets)
    torch.testing.assert_close(logistic_z, z)
    torch.testing.assert_close(logistic_h, (h + 1) / 2)


def test_the_gradient_of_logistic_units_is_that_of_their_equation():
    net = started("rnn", DATA, "float32", neuron="logistic", hidden=5)
    batch = net.task.example(4)
    finish(net.gradient(batch))
    with recurrence.differentiable(net.grads):
        h = torch.full((4, 5), 0.5)
        for x in batch.x:
            h = 1 / (1 + torch.exp(-(x @ net.u + h @ net.w + net.b)))
        z = (h @ net.v + net.c)[None]
        expected = torch.autograd.grad(z, list(net.grads), batch.loss(z.detach())[1])
    torch.testing.assert_close(tuple(net.grads.values()), expected, atol=1e-5, rtol=1e-4)


def test_logistic_units_learn_to_add_in_binary():
    settings = {"model.neuron": "logistic", "model.hidden": 8, "train.optimizer": "adam", "train.learning_rate": 0.05}
    assert train("rnn", settings=settings, epochs=8).metrics["test"]["accuracy"] > 0.99


@pytest.mark.parametrize("hidden", [2, 4])
def test_a_period_gives_weights_that_come_round_in_that_many_steps(hidden):
    w = started("rnn", DATA, hidden=hidden, period=6, spectral_radius=1.0).w.numpy()
    np.testing.assert_allclose(np.linalg.matrix_power(w, 3), -np.eye(hidden), atol=1e-6)
