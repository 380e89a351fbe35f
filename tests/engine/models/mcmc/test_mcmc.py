"""The shared sampler and both directions of annealing, against sums over every state."""

import json
import warnings
from itertools import product

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from reverie.engine import InputError, load, train
from reverie.engine.caveats import ReverieWarning
from reverie.engine.models.base import finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann.chains import BoltzmannChains
from reverie.engine.models.mcmc import annealing
from reverie.engine.models.mcmc.resemblance import resemblance
from reverie.engine.models.mcmc.tempering import Ladder
from reverie.engine.models.rbm.chains import RBMSampler

BITS = 12
EVERY = np.array(list(product((0, 1), repeat=BITS)))
PATTERNS = np.array([[1] * 8 + [0] * 4, [0] * 4 + [1] * 8, [1] * 4 + [0] * 4 + [1] * 4])
SIGNS = 2 * PATTERNS - 1


def noisy(patterns, shares, rows, flips=0.04):
    rng = np.random.default_rng(0)
    return patterns[rng.choice(len(shares), rows, p=shares)] ^ (rng.random((rows, patterns.shape[1])) < flips)


def shares_of(x, patterns=PATTERNS, weights=None):
    nearest = (np.asarray(x)[:, None] != patterns).sum(2).argmin(1)
    return np.bincount(nearest, weights, len(patterns)) / (len(x) if weights is None else 1)


@pytest.fixture(scope="module", params=product(("rbm", "boltzmann"), (0, 4)), ids=str)
def rugged(request, tmp_path_factory):
    """A machine with one hidden unit for each of three deep modes, its sampler, and log Σ_h exp(−E) of every v."""
    kind, clusters = request.param
    settings = {"model.hidden": 3, "model.clusters": clusters, "model.ais_chains": 0}
    data = noisy(PATTERNS, [1 / 3] * 3, 300)
    run = train(kind, data, settings=settings, epochs=1, out=tmp_path_factory.mktemp(kind) / "run")
    weights = torch.tensor(3.0 * SIGNS.T).float()
    hidden_bias = torch.tensor([-7.0, -8.0, -9.0])
    if kind == "rbm":
        values = weights, torch.full((BITS,), -1.5), hidden_bias
        for parameter, value in zip(run.model.rbm.parameters.values.values(), values, strict=True):
            parameter.copy_(value)
        log_sums = EVERY.sum(1) * -1.5 + np.logaddexp(0, EVERY @ weights.numpy() + hidden_bias.numpy()).sum(1)
        sampler = RBMSampler(run.model)
    else:
        net = run.model.net
        net.weights.zero_()[BITS:, BITS:] = -40 * (1 - torch.eye(3))
        net.weights[:BITS, BITS:], net.weights[BITS:, :BITS] = weights, weights.T
        net.bias.copy_(torch.cat([torch.zeros(BITS), hidden_bias]))
        log_sums = np.logaddexp(0, logsumexp(EVERY @ weights.numpy() + hidden_bias.numpy(), 1))
        sampler = BoltzmannChains(run.model)
    sampler.exact = lambda temperature: None
    return sampler, log_sums


def exact_shares(log_sums):
    return shares_of(EVERY, weights=np.exp(log_sums - logsumexp(log_sums)))


def test_samples_from_noise_give_each_mode_its_share(rugged):
    sampler, log_sums = rugged
    samples, caveats = finish(sampler.sample(3000))
    p = np.exp(log_sums - logsumexp(log_sums))
    np.testing.assert_allclose(shares_of(samples), exact_shares(log_sums), atol=0.04)
    np.testing.assert_allclose(samples.T @ samples / len(samples), EVERY.T * p @ EVERY, atol=0.04)
    assert not caveats


def test_chains_that_stay_where_they_began_are_owned_up_to(rugged):
    sampler, _ = rugged
    start = torch.tensor(PATTERNS[2]).float().expand(20, -1)
    assert "not forgotten" in finish(sampler.sample(20, start=start, temperature=0.3))[1][0]
    assert not finish(sampler.sample(20, start=start, temperature=4))[1]
    assert not finish(sampler.sample(20, start=start, steps=3))[1]


def test_tempering_gives_each_mode_its_share(rugged):
    sampler, log_sums = rugged
    path = sampler.path()
    units = path.blank(1).shape[2]
    ladder = Ladder(lambda name, *shape: torch.zeros(1, *shape), 6, 100, units, path.base.components)
    drawn = torch.cat([ladder.step(path)[0].clone() for _ in range(300)][150:])
    np.testing.assert_allclose(shares_of(drawn), exact_shares(log_sums), atol=0.06)


def test_annealing_brackets_log_z_and_closes_in_on_it(rugged):
    sampler, log_sums = rugged
    log_z, path = logsumexp(log_sums), sampler.path()
    rows = np.random.default_rng(0).choice(EVERY, 1000, p=np.exp(log_sums - log_z))
    gaps = []
    for temperatures in (3, 150):
        forward = finish(annealing.anneal(path, 1000, temperatures)).log_weights
        reverse = finish(annealing.anneal_in_reverse(path, torch.tensor(rows[None]).float(), temperatures))
        assert forward.mean() < log_z < reverse.mean()
        gaps.append(reverse.mean() - forward.mean())
    assert gaps[1] < gaps[0] / 2  # With clusters it is about a third: the broad component's chains stay light.
    assert float(forward.logsumexp(1)) - np.log(1000) == pytest.approx(log_z, abs=0.1)
    assert np.log(1000) - float((-reverse).logsumexp(1)) == pytest.approx(log_z, abs=0.15)


@pytest.mark.parametrize("kind", ["rbm", "boltzmann"])
def test_defaults_learn_the_shares_of_modes_that_lie_far_apart(kind):
    patterns = np.random.default_rng(1).integers(0, 2, (3, 56))
    shares = np.array([0.6, 0.3, 0.1])
    x = noisy(patterns, shares, 2500)
    run = train(kind, x, epochs=40, settings={"model.ais_temperatures": 200})
    entropy = -shares @ np.log(shares) - 56 * (0.04 * np.log(0.04) + 0.96 * np.log(0.96))
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(-entropy, abs=0.6)
    assert run.metrics["train"]["sample_correlation"] > 0.95
    with warnings.catch_warnings(action="error", category=ReverieWarning):
        np.testing.assert_allclose(shares_of(run.sample(1000), patterns), shares, atol=0.07)


def test_defaults_learn_the_shares_of_modes_of_real_values():
    rng = np.random.default_rng(0)
    centres, shares = rng.normal(size=(3, 52)), [0.6, 0.3, 0.1]
    x = centres[rng.choice(3, 1500, p=shares)] + rng.normal(size=(1500, 52))
    settings = {"model.hidden": 24, "model.ais_chains": 0}
    samples = train("rbm", x, epochs=120, settings=settings).sample(500)
    nearest = np.square(samples[:, None] - centres).sum(2).argmin(1)
    np.testing.assert_allclose(np.bincount(nearest, minlength=3) / 500, shares, atol=0.1)


def test_annealing_from_clusters_of_numbers_and_labels_finds_the_exact_likelihood():
    rng = np.random.default_rng(0)
    kinds = rng.integers(0, 3, 300)
    table = {"size": 4 * kinds + rng.normal(size=300), "kind": np.array(["a", "b", "c"])[kinds]}
    run = train("rbm", table, epochs=30, settings={"model.clusters": 3, "model.summary_samples": 0})
    found = run.evaluate(settings={"model.always_anneal": True}).metrics["test"]
    assert found["log_likelihood_lower"] < found["log_likelihood_upper"]
    assert found["log_likelihood"] == pytest.approx(run.metrics["test"]["log_likelihood"], abs=0.1)


@pytest.fixture(params=["rbm", "boltzmann"])
def annealed(request):
    x = noisy(np.tile(PATTERNS, 2), [0.5, 0.3, 0.2], 200)
    settings = {"model.hidden": 24 if request.param == "rbm" else 2, "model.ais_temperatures": 20}
    return train(request.param, x, epochs=2, settings=settings | {"model.summary_samples": 30}), x


def test_a_run_keeps_its_estimates_and_only_finer_ones_replace_them(annealed, monkeypatch):
    run, x = annealed
    found = run.metrics["test"]
    assert found["log_likelihood_lower"] <= found["log_likelihood_reverse"] <= found["log_likelihood_upper"]
    first = run.score(x)
    coarse = run.evaluate(settings={"model.ais_temperatures": 5})
    assert coarse.metrics["test"]["log_likelihood"] != found["log_likelihood"]
    np.testing.assert_array_equal(load(run.path).score(x), first)
    fine = run.evaluate(settings={"model.ais_temperatures": 60})
    monkeypatch.setattr(annealing, "_betas", None)  # Any annealing would now fail.
    again = load(run.path).evaluate()
    assert again.metrics == fine.metrics and "60 temperatures" in again.remarks[0]
    moved = fine.metrics["test"]["log_likelihood"] - found["log_likelihood"]
    np.testing.assert_allclose(load(run.path).score(x) - first, moved, atol=1e-4)
    with pytest.raises(InputError, match=r"These do: model\.ais_chains"):
        run.evaluate(settings={"model.hidden": 3})


def test_estimates_that_are_damaged_or_of_other_weights_are_made_again(annealed):
    run, x = annealed
    expected, file = run.score(x), run.path / "estimates.json"
    earliest = load(run.path, at=0).score(x)
    stored = json.loads(file.read_text())
    stored["estimates"]["log_z"]["values"]["value"] = [0.0]
    for text in (json.dumps(stored), "[1", "[]"):
        file.write_text(text)
        np.testing.assert_allclose(load(run.path).score(x), expected, atol=1e-4)
    np.testing.assert_array_equal(load(run.path, at=0).score(x), earliest)


def test_the_summary_is_of_means_correlations_and_copies():
    x = noisy(PATTERNS, [0.5, 0.3, 0.2], 200)
    model = train("boltzmann", x, epochs=1, settings={"model.ais_chains": 0}).model
    samples = np.concatenate([x[:30], 1 - PATTERNS.repeat(30, 0)])
    found = resemblance(torch.tensor(samples).float(), Batch(torch.tensor(x).float()), None, model.coding, model.random)
    pairs = np.triu_indices(BITS, 1)
    assert found["sample_copies"] == 0.25
    assert found["sample_mean_error"] == pytest.approx(np.sqrt(np.square(samples.mean(0) - x.mean(0)).mean()))
    expected = np.corrcoef(np.cov(samples.T)[pairs], np.cov(x.T)[pairs])[0, 1]
    assert found["sample_correlation"] == pytest.approx(expected, abs=1e-4)
