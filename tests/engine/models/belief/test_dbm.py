"""Small machines, against a sum over every state of an energy that is written out here."""

from itertools import product

import numpy as np
import pytest
import torch

from reverie.engine import InputError, train
from reverie.engine.models.base import finish
from reverie.engine.models.dbm.bipartite import Bipartite
from reverie.engine.models.mcmc.annealing import anneal_in_reverse, estimate_log_partition
from reverie.engine.models.rbm import exact

BITS = np.random.default_rng(0).integers(0, 2, (60, 4))
DEPTHS = pytest.mark.parametrize("hidden", [[3, 2], [3, 2, 2]], ids=["two layers", "three layers"])
QUICK = {"train.epochs": 2, "model.summary_samples": 0}


@pytest.fixture
def model(build, hidden):
    model = build("dbm", BITS, {"model.hidden": hidden, "model.clusters": 2, "model.inference_sweeps": 50}, std=1.0)
    model.stage = len(hidden)
    return model


def minus_energy(weights, layers):
    total = sum(s @ weights[f"layer{n}.bias"] for n, s in enumerate(layers))
    return total + sum(
        ((layers[n - 1] @ weights[f"layer{n}.weights"]) * layers[n]).sum(1) for n in range(1, len(layers))
    )


def every_state(model):
    sizes = [4, *model.config.hidden]
    return torch.tensor(list(product((0.0, 1.0), repeat=sum(sizes))), dtype=torch.float64).split(sizes, 1)


def log_joint(model):
    """[visible states, hidden states], and those visible states."""
    states = every_state(model)
    return minus_energy(model.export(), states).log_softmax(0).view(16, -1), states[0].unique(dim=0)


@DEPTHS
def test_log_z_is_the_sum_over_every_state_and_annealing_finds_it(model):
    log_z = float(minus_energy(model.export(), every_state(model)).logsumexp(0))
    whole = Bipartite(model.dbm)
    assert float(finish(exact.log_partition(whole))) == pytest.approx(log_z)
    path = whole.path(model.clusters)
    assert float(finish(estimate_log_partition(path, 500, 50)).value) == pytest.approx(log_z, abs=0.05)
    reverse = finish(anneal_in_reverse(path, whole.given(model.sample(500)[None]), 50))
    assert float(reverse.mean()) == pytest.approx(log_z, abs=0.1)


@DEPTHS
def test_the_bound_falls_short_of_the_likelihood_by_the_divergence_of_the_mean_field(model):
    joint, v = log_joint(model)
    mu = torch.cat(model.infer(v)[1:], -1)[0]
    h = torch.cat(every_state(model)[1:], 1)[: joint.shape[1]]
    log_q = mu.log() @ h.T + (1 - mu).log() @ (1 - h).T
    divergence = (log_q.exp() * (log_q - joint.log_softmax(1))).sum(1)
    assert divergence.min() > 1e-4
    torch.testing.assert_close(model.score(v), joint.logsumexp(1) - divergence)


@DEPTHS
def test_sweeps_raise_the_bound_to_a_maximum(model):
    dbm, v = model.dbm, model.data["train"].x[None]
    bounds = torch.stack([dbm.bound(dbm.mean_field(v, sweeps)) for sweeps in range(1, 6)])
    assert bounds.diff(dim=0).min() > -1e-12 and bounds.diff(dim=0).max() > 1e-3
    with torch.enable_grad():
        mu = [layer[0].requires_grad_() for layer in dbm.mean_field(v, 200)]
        entropy = sum(torch.distributions.Bernoulli(layer).entropy().sum() for layer in mu[1:])
        grads = torch.autograd.grad(minus_energy(model.export(), mu).sum() + entropy, mu[1:])
    assert max(grad.abs().max() for grad in grads) < 1e-6


@DEPTHS
def test_the_chains_give_the_exact_gradient_of_the_bound(model):
    dbm = model.dbm
    data = model.infer(model.data["train"].x)
    with torch.enable_grad():
        weights = {name: value.clone().requires_grad_() for name, value in model.export().items()}
        log_z = minus_energy(weights, every_state(model)).logsumexp(0)
        (log_z - minus_energy(weights, [layer[0] for layer in data]).mean()).backward()
    chains = [layer.expand(1, 20_000, -1) for layer in dbm.at_rest()]
    for _ in range(30):
        chains = dbm.gibbs(chains)
    for n, grad in enumerate(dbm.grads(data, chains), 1):
        found = grad.weights.write(torch.zeros_like(dbm.rbms[n - 1].weights))
        torch.testing.assert_close(found[0], weights[f"layer{n}.weights"].grad, atol=0.015, rtol=0)
        torch.testing.assert_close(grad.visible_bias[0, 0], weights[f"layer{n - 1}.bias"].grad, atol=0.015, rtol=0)
        torch.testing.assert_close(grad.hidden_bias[0, 0], weights[f"layer{n}.bias"].grad, atol=0.015, rtol=0)


@DEPTHS
def test_samples_follow_the_machine_and_hold_what_is_known(model):
    joint, v = log_joint(model)
    p = joint.logsumexp(1).exp()

    def shares(samples):
        return (samples[:, None] == v).all(2).double().mean(0)

    torch.testing.assert_close(shares(model.sample(4000)), p, atol=0.025, rtol=0)
    known = torch.tensor([True, False, False, False]).repeat(4000, 1)
    given = model.sample(4000, steps=20, start=known.double(), known=known)
    torch.testing.assert_close(shares(given), p * v[:, 0] / (p @ v[:, 0]), atol=0.025, rtol=0)


def test_the_classifier_begins_as_a_sweep_of_mean_field(build):
    model = build(
        "dbm",
        dict(zip("abcy", BITS.T, strict=True)),
        {"data.target": "y", "model.hidden": [3, 2], "model.inference_sweeps": 200},
        std=1.0,
    )
    model.stage = 3
    model.copy_to_classifier()
    x = model.data["train"].x
    *hidden, _ = model.classifier.forward(model.with_top_down(x)[None]).outputs
    torch.testing.assert_close(hidden, model.infer(x)[1:])


def test_it_learns_bars_and_stripes_and_fills_in_a_missing_pixel():
    run = train("dbm", "bars-and-stripes", settings={"model.hidden": [10, 4], "train.joint_rate": 0.5}, epochs=40)
    assert -4 < run.metrics["test"]["log_likelihood"] < -2.5  # The data's own is -2.6, and fair coins' -6.2.
    assert run.recall(np.array([[[1, 1, np.nan], [0, 0, 0], [1, 1, 1]]])).ravel()[2] > 0.5


@DEPTHS
def test_tempered_chains_follow_the_machine(build, hidden):
    model = build("dbm", BITS, {"model.hidden": hidden, "model.clusters": 2, "model.rungs": 3}, std=1.0)
    model.start_chains()
    visits = [model.run_chains() for _ in range(300)][20:]
    found = torch.cat([torch.cat(layers, -1)[0] for layers in visits]).mean(0)
    exact = log_joint(model)[0].exp().flatten() @ torch.cat(every_state(model), 1)
    torch.testing.assert_close(found, exact, atol=0.02, rtol=0)


def test_it_keeps_both_of_two_distant_modes():
    rng = np.random.default_rng(0)
    spins = rng.choice([-1, 1], (1000, 1)) * rng.choice([1, -1], (1000, 40), p=[0.95, 0.05])
    settings = {"model.hidden": [8, 4], "model.summary_samples": 0, "train.pretrain_epochs": 20}
    run = train("dbm", spins, settings=settings | {"train.joint_epochs": 50})
    assert run.metrics["train"]["log_likelihood"] > -9.2  # The source's own is -8.6, and fair coins' -27.7.


def test_grey_values_are_measured_as_bits_and_classified_as_they_are():
    settings = QUICK | {
        "model.grey": True,
        "model.hidden": [30, 10],
        "model.ais_temperatures": 30,
        "train.epochs": 12,
        "train.learning_rate": 0.02,
    }
    found = train("dbm", "digits8", settings=settings).metrics["test"]
    assert found["accuracy"] > 0.7
    assert (
        -64 * np.log(2) < found["log_likelihood_lower"] < found["log_likelihood"] < found["log_likelihood_upper"] < -15
    )


def test_one_layer_is_refused_and_a_run_with_no_target_cannot_predict():
    with pytest.raises(InputError, match="at least two layers"):
        train("dbm", BITS, settings={"model.hidden": [3]})
    with pytest.raises(InputError, match="without a target"):
        train("dbm", BITS, settings=QUICK).predict(BITS)


def test_data_of_minus_one_and_one_exports_the_same_machine_for_those_values():
    settings = QUICK | {"model.hidden": [3, 2], "train.pretrain_rate": 1.0}
    labels = np.where(BITS[:, 0], "yes", "no")
    of_bits, of_spins = (train("dbm", (x, labels), settings=settings).export() for x in (BITS, 2 * BITS - 1))
    v, *hidden = np.split(np.array(list(product((0, 1), repeat=9))), [4, 7], 1)
    differences = minus_energy(of_spins, [2 * v - 1, *hidden]) - minus_energy(of_bits, [v, *hidden])
    assert np.ptp(differences) < 1e-5

    def classifier_input(weights, data):
        return np.hstack([data, hidden[1]]) @ weights["classifier.layer1.weights"] + weights["classifier.layer1.bias"]

    np.testing.assert_allclose(classifier_input(of_spins, 2 * v - 1), classifier_input(of_bits, v), atol=1e-5)
