from itertools import product

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann import sampler

ROWS = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])
TABLE = [0.466023, 0.305048, 0.144074, 0.084855]
DATA = np.array([[1, 1, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 0]])


def shaken(hidden=2, data=DATA, **settings):
    """A machine with large random weights, whose training is barely begun."""
    settings = {"model.hidden": hidden, "data.validation": 0, "data.test": 0} | settings
    run = train("boltzmann", data, settings=settings, epochs=1)
    net, rng = run.model.net, torch.Generator().manual_seed(0)
    weights = torch.randn(net.weights.shape, generator=rng).triu(1) * run.model.joined * (0.5 if net.off else 1)
    net.weights.copy_(weights + weights.T)
    return run


def enumerated(weights, bias, off, rows):
    """log p of each row, NaN summed out, by a loop over every configuration."""
    bits = torch.tensor(list(product((0.0, 1.0), repeat=len(bias))))
    s, rows = bits * (1 - off) + off, torch.as_tensor(rows).float()
    log_p = (((s @ weights.triu(1)) * s).sum(1) + s @ bias).log_softmax(0)
    return torch.stack([log_p[((bits[:, : len(row)] == row) | row.isnan()).all(1)].logsumexp(0) for row in rows])


def test_the_lectures_table_and_the_sampler_agree_with_it():
    run = train("lesson/boltzmann-table")
    np.testing.assert_allclose(np.exp(run.score(ROWS)), TABLE, atol=1e-6)
    lines = run.view("table").rows[::4]
    assert [(line[0], float(line[6])) for line in lines] == list(zip(("11", "10", "01", "00"), TABLE, strict=True))
    np.testing.assert_allclose([float(line[7]) for line in lines], TABLE, atol=0.01)
    for samples in (run.sample(20_000, steps=2), run.sample(20_000, steps=20, start=ROWS[3:])):
        np.testing.assert_allclose((samples[:, None] == ROWS).all(2).mean(0), TABLE, atol=0.012)
    clamped = run.sample(20_000, steps=20, clamp=np.array([[0, np.nan]]))
    np.testing.assert_allclose(clamped.mean(0), [0, TABLE[2] / sum(TABLE[2:])], atol=0.012)


@pytest.mark.parametrize("states", ["zero-one", "plus-minus"])
@pytest.mark.parametrize("phases", ["exact", "gibbs"])
@pytest.mark.parametrize("missing", [False, True])
def test_the_two_phases_give_the_gradient_of_the_likelihood(states, phases, missing):
    settings = {"model.states": states, "model.phases": phases, "model.biases": False, "model.sweeps": 20}
    model = shaken(**settings | {"model.chains": 5000}).model
    rows = torch.tensor(DATA).float()
    rows[:2, 1] = torch.nan if missing else 1
    weights = model.net.weights.clone().requires_grad_()
    enumerated(weights, model.net.bias.clone(), model.net.off, rows).mean().neg().backward()
    many = rows.repeat(1000, 1)[None]
    list(model.learn(Batch(many.nan_to_num(), known=~many.isnan() if missing else None)))
    found = model.learned.grad["weights"][0]
    torch.testing.assert_close(found, weights.grad + weights.grad.T, atol=1e-4 if phases == "exact" else 0.06, rtol=0)


@pytest.mark.parametrize("states", ["zero-one", "plus-minus"])
@pytest.mark.parametrize("connections", [["v-v", "v-h", "h-h"], ["v-h"]])
def test_scores_match_enumeration_whether_summed_or_annealed(states, connections, monkeypatch):
    run = shaken(4, **{"model.states": states, "model.connections": connections, "model.ais_temperatures": 200})
    net, incomplete = run.model.net, np.where(np.eye(5, 3), np.nan, DATA)
    expected = [enumerated(net.weights, net.bias, net.off, rows) for rows in (DATA, incomplete)]
    for rows, log_p in zip((DATA, incomplete), expected, strict=True):
        np.testing.assert_allclose(run.score(rows), log_p, atol=1e-4)
    run.model.is_enumerable = False
    monkeypatch.setattr(sampler, "_MOST_HIDDEN", 0)
    for rows, log_p in zip((DATA, incomplete), expected, strict=True):
        np.testing.assert_allclose(run.score(np.tile(rows, (20, 1))).reshape(20, -1).mean(0), log_p, atol=0.08)


@pytest.mark.parametrize("phases", ["exact", "gibbs"])
def test_hidden_units_learn_parity_which_pairs_cannot(phases):
    parity = np.array([[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]]).repeat(25, 0)
    settings = {"model.phases": phases, "data.validation": 0, "data.test": 0}
    settings |= {"train.learning_rate": 0.2, "model.sweeps": 5}
    flat = train("boltzmann", parity, settings=settings | {"model.hidden": 0}, epochs=50)
    assert flat.metrics["train"]["log_likelihood"] == pytest.approx(np.log(1 / 8), abs=0.05)
    run = train("boltzmann", parity, settings=settings | {"model.hidden": 4}, epochs=600)
    assert run.metrics["train"]["log_likelihood"] > np.log(1 / 4) - 0.15
    assert run.recall(np.array([[1, np.nan, 1], [np.nan, 1, 0]])).tolist() == [[1, 0, 1], [1, 1, 0]]


def test_only_the_named_connections_are_learned():
    settings = {"model.hidden": 2, "model.connections": ["v-h1", "v1-v3"], "model.weights": {"h2-h1": 0.5}}
    weights = train("boltzmann", DATA, settings=settings, epochs=5).export()["weights"]
    assert np.argwhere(np.triu(weights)).tolist() == [[0, 2], [0, 3], [1, 3], [2, 3], [3, 4]]
    np.testing.assert_array_equal(weights, weights.T)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.weights": {"v9-h1": 1}}, "no unit v9"),
        ({"model.weights": {"v1-v1": 1}}, "to itself"),
        ({"model.connections": ["visible"]}, "Name units as v1"),
        ({"model.hidden": 40, "model.phases": "exact"}, "22 units at most"),
    ],
)
def test_bad_wiring_is_named(settings, message):
    with pytest.raises(InputError, match=message):
        train("boltzmann", DATA, settings=settings)


def test_the_coldest_samples_are_the_likeliest_state():
    run = shaken()
    table = run.model.goodness()
    likeliest = run.model.net.configurations()[table.flatten().argmax(), :3]
    assert (run.sample(20, temperature=1e-300) == likeliest.numpy()).all()
    with pytest.raises(InputError, match="at least 1"):
        run.sample(2, steps=-1)


@pytest.mark.parametrize("phases", ["exact", "gibbs"])
def test_a_row_counts_by_its_weight(phases):
    model = shaken(**{"model.phases": phases}).model
    rows, weight = torch.tensor(DATA).float(), torch.arange(1.0, 6)
    found = model.clamped_phase(Batch(rows, weight=weight))
    torch.testing.assert_close(found.pairs[:3, :3], rows.T @ (rows * weight[:, None]) / 15)


def test_centring_gives_the_step_of_the_machine_whose_units_are_measured_from_their_means():
    model = shaken().model
    rows, mean = torch.tensor(DATA).float(), model.mean
    grad_w, grad_b = model.centre(*model.grad(model.clamped_phase(Batch(rows)), model.free_phase()))
    upper = model.net.weights.triu(1).requires_grad_()
    weights = upper + upper.T
    centred_bias = (model.net.bias + model.net.weights @ mean).requires_grad_()
    enumerated(weights, centred_bias - weights @ mean, 0, rows).mean().neg().backward()
    expected = upper.grad.fill_diagonal_(0)
    torch.testing.assert_close((grad_w, grad_b), (expected, centred_bias.grad - expected @ mean))
