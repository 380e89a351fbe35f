"""The machine's mathematics against brute force over every joint state, and against autograd."""

import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reverie.engine.backend.cpu import rbm_statistics
from reverie.engine.backend.random import Random
from reverie.engine.models.base import finish
from reverie.engine.models.rbm import partition
from reverie.engine.models.rbm.mixing import autocorrelation, autocorrelation_time
from reverie.engine.models.rbm.pseudo import pseudo_likelihood
from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.tempering import temper
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Mixed, Softmax, Spin

BITS, SIGNS, THREE = [[0], [1]], [[-1], [1]], np.eye(3).tolist()
LINE = np.linspace(-12, 12, 97)[:, None].tolist()
# Each layer with the values of its groups, written out apart from the code under test.
LAYERS = {
    "binary": (Binary(4), [BITS] * 4),
    "spin": (Spin(3), [SIGNS] * 3),
    "softmax": (Softmax(3, 2), [THREE] * 2),
    "gaussian": (Gaussian(1), [LINE]),
    "mixed": (Mixed(Binary(1), Gaussian(1), Softmax(3)), [BITS, LINE, THREE]),
    "labelled": (Mixed(Binary(2), Softmax(3)), [BITS, BITS, THREE]),
}
PAIRS = [(name, "binary") for name in LAYERS] + [("spin", "spin"), ("binary", "spin"), ("labelled", "gaussian")]
pairs = pytest.mark.parametrize(("visible", "hidden"), PAIRS)


def machine_of(visible, hidden, *, centred=True, dtype=torch.float64, replicas=1, size=0.7):
    host = SimpleNamespace(
        random=Random(range(replicas), torch.device("cpu"), dtype),
        replicas=replicas,
        parameters=[],
        zeros=lambda *shape: torch.zeros(shape, dtype=dtype),
        keep=lambda name, tensor: tensor,
    )
    machine = Restricted(host, "", visible, hidden, centred=centred)
    machine.start(machine.draw_visible(machine.visible.mean(host.random.normal(replicas, 5, len(machine.visible)))))
    for tensor in machine.parameters.values.values():
        tensor.copy_(size * host.random.normal(*tensor.shape))
    return machine


def states_of(name):
    """Every state, and the log of its weight before any input: on a line, the normal density times the spacing."""
    groups = LAYERS[name][1]
    rows = list(itertools.product(*groups))
    base = [
        sum(
            math.log(0.25 / math.sqrt(2 * math.pi)) - x[0] ** 2 / 2
            for x, g in zip(row, groups, strict=True)
            if g is LINE
        )
        for row in rows
    ]
    return torch.tensor([list(itertools.chain(*row)) for row in rows]).double(), torch.tensor(base, dtype=torch.float64)


def brute_force(visible, hidden, weights, visible_bias, hidden_bias):
    """Each visible state, with log Σ_h exp(-E)."""
    (v, base_v), (h, base_h) = states_of(visible), states_of(hidden)
    joint = v @ weights[0] @ h.T + (v @ visible_bias[0, 0] + base_v)[:, None] + h @ hidden_bias[0, 0] + base_h
    return v, joint.logsumexp(1)


def solved(visible, hidden, **options):
    machine = machine_of(LAYERS[visible][0], LAYERS[hidden][0], **options)
    return machine, *brute_force(visible, hidden, **machine.parameters.values)


def spacing(visible):
    return math.log(0.25) * sum(group is LINE for group in LAYERS[visible][1])


@pairs
def test_free_energy_and_normaliser(visible, hidden):
    machine, v, log_weights = solved(visible, hidden)
    found = -machine.free_energy(v[None])[0] - finish(partition.enumerate_states(machine)).value[0]
    np.testing.assert_allclose(found + spacing(visible), log_weights.log_softmax(0), atol=1e-5)


@pairs
def test_annealing_brackets_the_normaliser(visible, hidden):
    machine, _, log_weights = solved(visible, hidden)
    found = finish(partition.anneal(machine, 400, 100))
    assert abs(found.value - log_weights.logsumexp(0)) < 2 * found.margin < 0.1


@pairs
@pytest.mark.parametrize("temperature", [None, 2.0])
def test_gibbs_sampling_reaches_the_distribution(visible, hidden, temperature):
    machine, v, _ = solved(visible, hidden, size=0.5)
    (_, base_v), (h, base_h) = states_of(visible), states_of(hidden)
    joint = v @ machine.weights[0] @ h.T + (v @ machine.visible_bias[0, 0] + base_v)[:, None]
    probabilities = ((joint + h @ machine.hidden_bias[0, 0] + base_h) / (temperature or 1)).logsumexp(1).softmax(0)
    drawn = machine.gibbs(machine.hidden_offset.repeat(1, 6000, 1), 20, temperature=temperature)[0][0]
    np.testing.assert_allclose(drawn.T @ drawn / len(drawn), v.T * probabilities @ v, atol=0.06, rtol=0.06)


@pairs
def test_the_gradient_is_that_of_the_likelihood(visible, hidden):
    machine, v, log_weights = solved(visible, hidden, centred=False)
    rows, weight = [0, len(v) // 2, len(v) - 1], torch.tensor([0.5, 2.0, 1.5], dtype=torch.float64)
    leaves = {key: value.clone().requires_grad_() for key, value in machine.parameters.values.items()}
    (-weight * brute_force(visible, hidden, **leaves)[1].log_softmax(0)[rows]).mean().backward()
    data, probabilities = v[None, rows], log_weights.softmax(0)[None]
    machine.contrast(data, machine.up(data), v[None], machine.up(v[None]), weight[None], probabilities=probabilities)
    for key, leaf in leaves.items():
        np.testing.assert_allclose(machine.parameters.grad[key], leaf.grad, atol=1e-5)


def test_centring_learns_the_same_from_inverted_data():
    plain, inverted = machine_of(6, 3), machine_of(6, 3)
    inverted.visible_offset.copy_(1 - plain.visible_offset)
    v, v_model = plain.random.bernoulli(torch.full((2, 1, 7, 6), 0.3, dtype=torch.float64))
    plain.contrast(v, plain.up(v), v_model, plain.up(v_model))
    inverted.contrast(1 - v, plain.up(v), 1 - v_model, plain.up(v_model))
    first, second = plain.parameters.grad, inverted.parameters.grad
    # Writing 1 - v for v negates W and a, and adds each column of W to b.
    np.testing.assert_allclose(second["weights"], -first["weights"], atol=1e-12)
    np.testing.assert_allclose(second["visible_bias"], -first["visible_bias"], atol=1e-12)
    np.testing.assert_allclose(second["hidden_bias"][0], first["hidden_bias"][0] + first["weights"].sum(1), atol=1e-12)


def test_a_step_taken_from_the_offsets_is_the_folded_step():
    folded, shifted = machine_of(6, 3), machine_of(6, 3)
    v, v_model = folded.random.bernoulli(torch.full((2, 1, 7, 6), 0.3, dtype=torch.float64))
    states = v, folded.up(v), v_model, folded.up(v_model)
    folded.contrast(*states)
    shifted.contrast(*states, folded=False)
    with shifted.from_offsets():
        shifted.parameters.flat -= shifted.parameters.flat_grad
    np.testing.assert_allclose(shifted.parameters.flat, folded.parameters.flat - folded.parameters.flat_grad)


@pytest.mark.parametrize("visible", LAYERS)
def test_pseudo_likelihood_sums_the_conditionals(visible):
    machine, v, log_weights = solved(visible, "binary")
    table = log_weights.view([len(group) for group in LAYERS[visible][1]])
    expected = sum(table.log_softmax(axis) for axis in range(table.dim())).flatten() - spacing(visible)
    rows = v[None, v.abs().amax(1) < 4]
    found = pseudo_likelihood(machine, rows, machine.hidden_input(rows), machine.down(machine.up(rows)), 100)
    np.testing.assert_allclose(found[0], expected[v.abs().amax(1) < 4], atol=0.01)


def test_probing_a_few_units_is_unbiased():
    machine = machine_of(30, 5)
    v = machine.gibbs(machine.hidden_offset, 5)[0].repeat(1, 3000, 1)
    inputs = (machine, v, machine.hidden_input(v), machine.down(machine.up(v)))
    assert pseudo_likelihood(*inputs, 2).mean() == pytest.approx(float(pseudo_likelihood(*inputs, 30).mean()), rel=0.01)


def test_tempering_crosses_between_modes_where_gibbs_sampling_cannot():
    machine = machine_of(Spin(6), Spin(3), centred=False)
    machine.weights.fill_(1.0), machine.visible_bias.fill_(0.05), machine.hidden_bias.zero_()
    ladder = -torch.ones(1, 8, 500, 3, dtype=torch.float64)
    assert machine.gibbs(ladder[:, 0], 150)[0].mean() < -0.95
    for _ in range(150):
        v, _, swaps = temper(machine, ladder)
    assert v.mean() == pytest.approx(math.tanh(6 * 0.05), abs=0.1)
    assert 0.2 < swaps < 1


def documents(length):
    """The counts of every sequence of this many words out of three."""
    return torch.eye(3).double()[torch.tensor(list(itertools.product(range(3), repeat=length)))].sum(1)[None]


def test_word_sequences_of_each_length_sum_to_one():
    machine, lengths = machine_of(Counts(3), 4), torch.tensor([1.0, 2.0, 5.0]).double()
    expected = [(-machine.free_energy(documents(int(length)))).logsumexp(1) for length in lengths]
    np.testing.assert_allclose(finish(partition.enumerate_states(machine, lengths)).value[0], torch.cat(expected))


def test_one_annealing_run_gives_every_length():
    machine, lengths = machine_of(Counts(5), 4, size=0.3), torch.tensor([0.0, 1, 2, 7, 30, 31, 77]).double()
    found = finish(partition.anneal(machine, 400, 100, lengths))
    error = (found.value - finish(partition.enumerate_states(machine, lengths)).value).abs()
    assert (error <= 2 * found.margin + 1e-9).all() and found.margin.max() < 0.1


def test_word_counts_keep_their_lengths_and_follow_the_gradient():
    machine, v = machine_of(Counts(3), 4, centred=False, replicas=2), documents(4).repeat(2, 1, 1)
    like = torch.tensor([[0.0, 3, 4000], [1, 0, 7]]).double()[..., None]
    mean = machine.down(machine.hidden_offset.repeat(1, 3, 1), like=like)
    drawn = machine.draw_visible(mean)
    assert torch.equal(drawn.sum(2, keepdim=True), like)
    np.testing.assert_allclose(drawn[0, 2], mean[0, 2], atol=100)

    w, a, b = (value.clone().requires_grad_() for value in machine.parameters.values.values())
    log_probabilities = ((v * a).sum(2) + torch.nn.functional.softplus(v @ w + 4 * b).sum(2)).log_softmax(1)
    (-log_probabilities[:, 5].sum()).backward()
    machine.contrast(v[:, 5:6], machine.up(v[:, 5:6]), v, machine.up(v), probabilities=log_probabilities.detach().exp())
    for gradient, leaf in zip(machine.parameters.grad.values(), (w, a, b), strict=True):
        np.testing.assert_allclose(gradient, leaf.grad, atol=1e-6)


@pytest.mark.parametrize(("visible", "hidden", "rows"), [(131, 133, 7), (64, 256, 1), (2100, 9, 30)])
@pytest.mark.parametrize("folded", [True, False])
def test_the_kernels_match_torch(visible, hidden, rows, folded, monkeypatch):
    fast, descending, slow = (machine_of(visible, hidden, dtype=torch.float32, replicas=2, size=0.1) for _ in range(3))
    v, v_model = (fast.random.bernoulli(torch.full((2, count, visible), 0.2)) for count in (rows, rows + 3))
    states = (v * 0.7, fast.up(v), v_model, fast.up(v_model), fast.random.uniform(2, rows))
    h, factors = fast.random.bernoulli(states[1] / 4), torch.tensor([[0.9, -0.1], [1, -0.3]])
    fast.contrast(*states, folded=folded)
    assert descending.contrast(*states, descent=factors, folded=folded)
    monkeypatch.setattr(rbm_statistics, "centre", lambda *_: None)
    assert not slow.contrast(*states, descent=factors, folded=folded)
    np.testing.assert_allclose(slow.down(h), (h @ slow.weights.mT + slow.visible_bias).sigmoid(), atol=1e-5)
    for key, gradient in slow.parameters.grad.items():
        np.testing.assert_allclose(fast.parameters.grad[key], gradient, atol=1e-3, rtol=1e-4)
        kept = factors[:, :1, None] if key == "weights" else 1
        stepped = kept * slow.parameters[key] + factors[:, 1:, None] * gradient
        np.testing.assert_allclose(descending.parameters[key], stepped, atol=1e-3, rtol=1e-4)


def test_autocorrelation_time_of_a_known_process():
    noise = torch.randn(400, 50, 4, generator=torch.Generator().manual_seed(0))
    history = [noise[0] / 0.6]
    for step in noise[1:]:
        history.append(0.8 * history[-1] + step)
    time, settled = autocorrelation_time(autocorrelation(torch.stack(history)).numpy()[:200])
    assert settled and time == pytest.approx((1 + 0.8) / (1 - 0.8), rel=0.1)
    assert not autocorrelation_time(autocorrelation(noise[:1].repeat(400, 1, 1)).numpy()[:200])[1]
