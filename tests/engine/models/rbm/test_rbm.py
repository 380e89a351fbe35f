"""The machine's mathematics against brute force over every joint state, and against autograd."""

import itertools
import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from reverie.engine.backend.random import Random
from reverie.engine.models.base import finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.mcmc.tempering import Ladder
from reverie.engine.models.rbm.ais import anneal
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.exact import ExactGradient, log_partition
from reverie.engine.models.rbm.mixing import autocorrelation, autocorrelation_time
from reverie.engine.models.rbm.pseudo_likelihood import pseudo_likelihood
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States
from reverie.engine.models.rbm.tempering import ParallelTempering, RBMPath
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Mixed, Softmax, Spin
from reverie.engine.settings import GradientSettings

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


class Owner:
    """All that a machine needs of a model. Its optimisers take plain steps at a rate of 1."""

    def __init__(self, replicas, dtype, train):
        self.replicas = replicas
        self.dtype = dtype
        self.random = Random(range(replicas), torch.device("cpu"), dtype)
        self.parameters = []
        self.schedulers = []
        train = {"optimizer": "sgd", "learning_rate": 1.0, "schedule": "constant"} | train
        self.all_settings = [SimpleNamespace(train=GradientSettings(**train))] * replicas

    def zeros(self, *shape):
        return torch.zeros(shape, dtype=self.dtype)

    def keep(self, name, tensor, **_):
        return tensor


def machine_of(visible, hidden, *, centred=True, dtype=torch.float64, replicas=1, size=0.7, **train):
    owner = Owner(replicas, dtype, train)
    visible, hidden = (Binary(layer) if isinstance(layer, int) else layer for layer in (visible, hidden))
    machine = RBM(owner, "", visible, hidden, centred=centred)
    machine.owner = owner  # The machine holds it only weakly.
    machine.start(machine.draw_visible(machine.visible.mean(owner.random.normal(replicas, 5, len(visible)))))
    for tensor in machine.parameters.values.values():
        tensor.copy_(size * owner.random.normal(*tensor.shape))
    return machine


def descent(machine, step):
    """How far a step lowers each parameter."""
    before = {key: value.clone() for key, value in machine.parameters.values.items()}
    step()
    return {key: before[key] - value for key, value in machine.parameters.values.items()}


def learn(machine, data, model):
    grad = machine.grad(data, model)
    grad = machine.centre(grad, data.h) if machine.centred else grad
    return descent(machine, lambda: CentredOptimizer(machine).step(grad))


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
def test_free_energy_and_partition_function(visible, hidden):
    machine, v, log_weights = solved(visible, hidden)
    found = -machine.free_energy(v[None])[0] - finish(log_partition(machine))[0]
    np.testing.assert_allclose(found + spacing(visible), log_weights.log_softmax(0), atol=1e-5)


@pairs
def test_annealing_brackets_the_partition_function(visible, hidden):
    machine, _, log_weights = solved(visible, hidden)
    found = finish(anneal(machine, 400, 100))
    assert abs(found.value - log_weights.logsumexp(0)) < 2 * found.margin < 0.1


@pairs
@pytest.mark.parametrize("temperature", [1.0, 2.0])
def test_gibbs_sampling_reaches_the_distribution(visible, hidden, temperature):
    machine, v, _ = solved(visible, hidden, size=0.5)
    (_, base_v), (h, base_h) = states_of(visible), states_of(hidden)
    joint = v @ machine.weights[0] @ h.T + (v @ machine.visible_bias[0, 0] + base_v)[:, None]
    probabilities = ((joint + h @ machine.hidden_bias[0, 0] + base_h) / temperature).logsumexp(1).softmax(0)
    drawn = machine.gibbs(machine.hidden_offset.repeat(1, 6000, 1), 20, temperature=temperature)[0][0]
    np.testing.assert_allclose(drawn.T @ drawn / len(drawn), v.T * probabilities @ v, atol=0.06, rtol=0.06)


def likelihood_grad(machine, visible, hidden, rows, weight):
    leaves = {key: value.clone().requires_grad_() for key, value in machine.parameters.values.items()}
    (-weight * brute_force(visible, hidden, **leaves)[1].log_softmax(0)[rows]).mean().backward()
    return {key: leaf.grad for key, leaf in leaves.items()}


@pairs
def test_the_gradient_is_that_of_the_likelihood(visible, hidden):
    machine, v, log_weights = solved(visible, hidden, centred=False)
    rows, weight = [0, len(v) // 2, len(v) - 1], torch.tensor([0.5, 2.0, 1.5], dtype=torch.float64)
    expected = likelihood_grad(machine, visible, hidden, rows, weight)
    data = States(v[None, rows], machine.up(v[None, rows]), weight[None])
    model = States(v[None], machine.up(v[None]), weight.mean() * len(v) * log_weights.softmax(0)[None])
    torch.testing.assert_close(learn(machine, data, model), expected, atol=1e-5, rtol=0)


LEARNERS = {
    "cd": ContrastiveDivergence,
    "pcd": partial(ContrastiveDivergence, persistent=True),
    "pt": partial(ParallelTempering, rungs=3),
    "exact": ExactGradient,
}


@pytest.mark.parametrize("method", LEARNERS)
def test_a_step_with_long_chains_follows_the_weighted_likelihood(method):
    machine, v, _ = solved("labelled", "binary", centred=False, size=0.5)
    rows, weight = [0, 5, 11] * 2000, torch.tensor([0.5, 4.0, 1.5], dtype=torch.float64).repeat(2000)
    expected = likelihood_grad(machine, "labelled", "binary", rows, weight)
    learner = LEARNERS[method](machine, CentredOptimizer(machine), len(rows))
    learner.start(v[rows])
    found = descent(machine, lambda: finish(learner.step(Batch(v[None, rows], weight=weight[None]), 10)))
    torch.testing.assert_close(found, expected, atol=1e-6 if method == "exact" else 0.05, rtol=0)


@pytest.mark.parametrize("persistent", [False, True])
def test_only_persistent_chains_carry_on_from_the_last_step(persistent):
    machine = machine_of(Spin(6), Spin(3), centred=False, size=0, learning_rate=1e-9)
    machine.weights.fill_(5.0)  # A chain cannot leave the mode where it starts.
    learner = ContrastiveDivergence(machine, CentredOptimizer(machine), 4, persistent=persistent)
    ones = torch.ones(1, 4, 6, dtype=torch.float64)
    learner.start(-ones[0])
    finish(learner.step(Batch(ones)))
    assert learner.chains.mean() == pytest.approx(-1 if persistent else 1)


def test_a_centred_step_is_a_plain_step_of_the_centred_machine():
    machine = machine_of(6, 3)
    v, v_model = machine.random.bernoulli(torch.full((2, 1, 7, 6), 0.3, dtype=torch.float64))
    h, h_model = machine.up(v), machine.up(v_model)
    mu, lam = machine.visible_offset[0], 0.99 * machine.hidden_offset[0] + 0.01 * h.mean(1)
    found = learn(machine, States(v, h), States(v_model, h_model))
    weights = ((v_model - mu).mT @ (h_model - lam) - (v - mu).mT @ (h - lam)) / 7
    np.testing.assert_allclose(found["weights"], weights, atol=1e-12)
    np.testing.assert_allclose(found["visible_bias"][0], (v_model - v).mean(1) - lam @ weights[0].T, atol=1e-12)
    np.testing.assert_allclose(found["hidden_bias"][0], (h_model - h).mean(1) - mu @ weights[0], atol=1e-12)


def test_shifting_the_biases_takes_the_same_step_as_folding():
    steps = []
    for folds in (True, False):
        machine = machine_of(6, 3)
        v, v_model = machine.random.bernoulli(torch.full((2, 1, 7, 6), 0.3, dtype=torch.float64))
        grad = machine.grad(States(v, machine.up(v)), States(v_model, machine.up(v_model)))
        optimizer = CentredOptimizer(machine)
        optimizer.folds = folds
        steps.append(descent(machine, partial(optimizer.step, grad)))
    torch.testing.assert_close(*steps)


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
    ladder, path = Ladder(machine.keep, 8, 500, 3), RBMPath(machine)
    assert machine.gibbs(ladder.states.fill_(-1)[:, 0], 150)[0].mean() < -0.95
    for _ in range(150):
        v = ladder.step(path, 1 / 150)
    assert v.mean() == pytest.approx(math.tanh(6 * 0.05), abs=0.1)
    assert 0.2 < ladder.swaps < 1


def documents(length):
    """The counts of every sequence of this many words out of three."""
    return torch.eye(3).double()[torch.tensor(list(itertools.product(range(3), repeat=length)))].sum(1)[None]


def test_word_sequences_of_each_length_sum_to_one():
    machine, lengths = machine_of(Counts(3), 4), torch.tensor([1.0, 2.0, 5.0]).double()
    expected = [(-machine.free_energy(documents(int(length)))).logsumexp(1) for length in lengths]
    np.testing.assert_allclose(finish(log_partition(machine, lengths))[0], torch.cat(expected))


def test_one_annealing_run_gives_every_length():
    machine, lengths = machine_of(Counts(5), 4, size=0.3), torch.tensor([0.0, 1, 2, 7, 30, 31, 77]).double()
    found = finish(anneal(machine, 400, 100, lengths))
    error = (found.value - finish(log_partition(machine, lengths))).abs()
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
    data = States(v[:, 5:6], machine.up(v[:, 5:6]))
    found = learn(machine, data, States(v, machine.up(v), 81 * log_probabilities.detach().exp()))
    torch.testing.assert_close(list(found.values()), [w.grad, a.grad, b.grad], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("visible", "hidden", "rows"), [(131, 133, 7), (64, 256, 1), (2100, 9, 30)])
def test_descent_in_one_pass_matches_the_update_rule(visible, hidden, rows):
    """A clip that is never reached makes the optimiser write the gradient out."""
    steps = []
    for clip in (0, 1e9):
        machine = machine_of(
            visible, hidden, dtype=torch.float32, replicas=2, size=0.1, learning_rate=0.3, weight_decay=0.2, clip=clip
        )
        v, v_model = (machine.random.bernoulli(torch.full((2, count, visible), 0.2)) for count in (rows, rows + 3))
        steps.append(learn(machine, States(v, machine.up(v)), States(v_model, machine.up(v_model))))
    torch.testing.assert_close(*steps, atol=1e-4, rtol=1e-4)


def test_autocorrelation_time_of_a_known_process():
    noise = torch.randn(400, 50, 4, generator=torch.Generator().manual_seed(0))
    history = [noise[0] / 0.6]
    for step in noise[1:]:
        history.append(0.8 * history[-1] + step)
    time, settled = autocorrelation_time(autocorrelation(torch.stack(history)).numpy()[:200])
    assert settled and time == pytest.approx((1 + 0.8) / (1 - 0.8), rel=0.1)
    assert not autocorrelation_time(autocorrelation(noise[:1].repeat(400, 1, 1)).numpy()[:200])[1]
