import numpy as np
import pytest
import torch
from scipy import stats

from reverie.engine.backend import dispatch
from reverie.engine.backend.devices import CPU
from reverie.engine.backend.random import Random


def stream(*seeds, dtype=torch.float32):
    return Random(seeds, CPU, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kernel_and_the_tensor_form_draw_the_same_bits(dtype, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    probabilities = torch.linspace(0, 1, 2 * 35, dtype=dtype).view(2, 5, 7).mT

    def draws():
        random = stream(1, 2, dtype=dtype)
        return [random.uniform(2, 999), random.uniform(2, 40_001), random.bernoulli(probabilities), random.state]

    with dispatch.kernels(False):
        expected = draws()
    torch.testing.assert_close(draws(), expected, atol=0, rtol=0)


def test_noise_around_a_mean_is_the_normal_draw():
    mean = torch.arange(2 * 100_003).view(2, -1) % 3.0
    torch.testing.assert_close(stream(1, 2).around(mean), stream(1, 2).normal(2, 100_003) + mean, atol=1e-5, rtol=0)


@pytest.mark.parametrize("count", [1, 64, 300_000])
def test_a_permutation_is_the_same_on_any_device_and_has_no_trend(count):
    order = stream(1, 2).permutation(count)
    with dispatch.kernels(False):
        assert torch.equal(order, stream(1, 2).permutation(count))
    assert torch.equal(order.sort().values, torch.arange(count).expand(2, -1))
    assert abs((order.diff() > 0).sum() - (count - 1)) < 2 * count**0.5


def test_a_replica_draws_what_it_would_alone():
    assert torch.equal(stream(4, 5).normal(2, 50)[1:], stream(5).normal(1, 50))


def test_draws_are_uniform_and_unrelated_across_places_calls_and_seeds():
    random = stream(0, 1)
    u = torch.stack([random.uniform(2, 2000) for _ in range(100)]).double().numpy()
    assert u.min() > 0 and u.max() < 1
    assert stats.kstest(u.ravel(), "uniform").pvalue > 0.001
    for a, b in [(u[..., 1:], u[..., :-1]), (u[..., 256:], u[..., :-256]), (u[1:], u[:-1]), (u[:, 0], u[:, 1])]:
        cells = np.histogram2d(a.ravel(), b.ravel(), 16, [[0, 1], [0, 1]])[0]
        assert stats.chisquare(cells.ravel()).pvalue > 0.001


def test_other_distributions():
    random = stream(3)
    assert stats.kstest(random.normal(50_000), "norm").pvalue > 0.001
    chosen = random.categorical(torch.tensor([1.0, 0.0, 3.0]).expand(40_000, 3))
    assert (chosen.bincount() / 40_000).tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)
    assert 60 < random.bernoulli(torch.full((20_000_000,), 5e-6)).sum() < 140
    assert random.permutation(100)[0].sort().values.tolist() == list(range(100))
    assert random.integers(3, 100).unique().tolist() == [0, 1, 2]


def test_drawing_aside_leaves_the_stream_where_it_was():
    watched, alone = stream(0), stream(0)
    with watched.aside(1):
        aside = watched.uniform(9)
    assert torch.equal(own := watched.uniform(9), alone.uniform(9))
    assert not torch.equal(own, aside)


def test_a_draw_stays_on_its_device_whatever_the_default():
    random = stream(0)
    with torch.device("meta"):
        assert random.uniform(5).is_cpu


def test_rows_that_share_the_stream_each_draw_what_one_would_alone():
    random = Random([0], torch.device("cpu"), torch.float32)

    def draws(rows):
        with random.shared_by(rows, axis=1):
            return torch.cat([random.normal(1, 2 * rows, 9), random.bernoulli(torch.full((1, 2 * rows, 9), 0.5))])

    assert torch.equal(draws(3), draws(1).repeat_interleave(3, 1))
