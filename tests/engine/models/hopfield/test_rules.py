from itertools import product

import numpy as np
import pytest
import torch

from reverie.engine.backend.devices import CPU
from reverie.engine.backend.random import Random
from reverie.engine.models.base import finish
from reverie.engine.models.hopfield.capacity import capacity, stored_by
from reverie.engine.models.hopfield.hopfield import HopfieldNet
from reverie.engine.models.hopfield.memory import corrupt, recalled
from reverie.engine.models.hopfield.minima import identify
from reverie.engine.models.hopfield.settings import StorageSettings


@pytest.fixture
def random():
    return Random([0], CPU, torch.float32)


def patterns_of(random, count, units):
    return random.uniform(count, units).round() * 2 - 1


def net_of(rule, patterns, random, **config):
    return finish(stored_by(rule, patterns, StorageSettings(**config), random))


def test_hebb_is_the_sum_of_outer_products(random):
    s = patterns_of(random, 5, 16)
    net = net_of("hebb", s, random)
    torch.testing.assert_close(net.weights, (s.T @ s / 16).fill_diagonal_(0))
    torch.testing.assert_close(net.bias, s.sum(0) / 16)


def test_storkey_follows_its_definition_term_by_term(random):
    patterns, n = patterns_of(random, 4, 7), 7
    w = np.zeros((n, n))
    for s in patterns.numpy():
        h = [[sum(w[i, k] * s[k] for k in range(n) if k not in (i, j)) for j in range(n)] for i in range(n)]
        for i, j in product(range(n), repeat=2):
            w[i, j] += (i != j) * (s[i] * s[j] - s[i] * h[j][i] - h[i][j] * s[j]) / n
    np.testing.assert_allclose(net_of("storkey", patterns, random, biases=False).weights, w, atol=1e-6)


def test_pseudo_inverse_matches_the_closed_form_with_dependent_patterns(random):
    s = patterns_of(random, 8, 20)
    s = torch.cat([s, -s[:2], s[3:4]])
    expected = (torch.linalg.pinv(s.double()) @ s.double()).fill_diagonal_(0).float()
    torch.testing.assert_close(net_of("pseudo-inverse", s, random, biases=False).weights, expected)


def test_gardner_reaches_its_margin_with_symmetric_weights(random):
    s = patterns_of(random, 30, 40)
    net = net_of("gardner", s, random, margin=0.5)
    assert (s * net.inputs(s)).min() >= 0.5 - 1e-5
    torch.testing.assert_close(net.weights, net.weights.T)


@pytest.mark.parametrize(
    ("rule", "load"), [("hebb", 0.1), ("storkey", 0.3), ("pseudo-inverse", 0.5), ("gardner", 0.5), ("unlearning", 0.45)]
)
def test_each_rule_recalls_at_its_load_where_hebb_cannot(rule, load, random):
    s = patterns_of(random, round(150 * load), 150)

    def share(rule):
        net = net_of(rule, s, random, dream_rate=0.03)
        return recalled(net.settle(corrupt(s, 0.05, random), random), s).mean()

    assert share(rule) >= 0.9
    assert rule == "hebb" or share("hebb") < 0.2


def test_energy_gaps_agree_with_enumerated_energies(random):
    net = net_of("storkey", patterns_of(random, 3, 6), random)
    s = torch.tensor(list(product((-1.0, 1.0), repeat=6)))
    pairs = sum(s[:, i] * s[:, j] * net.weights[i, j] for i in range(6) for j in range(i))
    torch.testing.assert_close(net.energy(s), -pairs - s @ net.bias)
    for form, states in ((net, s), (HopfieldNet(net.weights, net.bias, 0.0), (s + 1) / 2)):
        on, off = (states.index_fill(1, torch.tensor([2]), value) for value in (1, form.off))
        torch.testing.assert_close(form.energy_gaps(states)[:, 2], form.energy(off) - form.energy(on))


def test_updating_together_swings_where_updating_in_turn_settles(random):
    net = HopfieldNet(torch.tensor([[0.0, -1], [-1, 0]]), torch.zeros(2))
    s = torch.ones(1, 2)
    for expected in (-1, 1, -1):
        net.update_all(s, random)
        assert (s == expected).all()
    assert net.settle(s, random).sum() == 0


@pytest.mark.parametrize("off", [-1.0, 0.0])
def test_a_unit_with_no_gap_keeps_its_state(off, random):
    s = torch.tensor([[1.0, off]])
    assert HopfieldNet(torch.zeros(2, 2), torch.zeros(2), off).settle(s, random).tolist() == [[1, off]]


def test_minima_are_named(random):
    s = patterns_of(random, 4, 300)
    states = torch.stack([s[1], -s[2], (s[0] - s[1] + s[3]).sign(), patterns_of(random, 1, 300)[0]])
    assert identify(states, net_of("hebb", s, random).unhappy(states), s, "abcd") == [
        ("memory", "b"),
        ("inverse", "inverse c"),
        ("mixture", "a-b+d"),
        ("unsettled", "moving"),
    ]


def test_capacity_is_where_recall_first_falls_short():
    loads = np.array([0.1, 0.2, 0.3, 0.4])
    assert capacity(loads, np.array([1, 0.8, 0.95, np.nan])) == pytest.approx(0.15)
    assert capacity(loads, np.array([1, 1, np.nan, np.nan])) == 0.2
