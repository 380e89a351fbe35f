"""On linear regression the posterior is a Gaussian that can be written down."""

import numpy as np
import pytest
import torch
from scipy import signal, stats

from reverie.engine import train
from reverie.engine.models.base import finish
from reverie.engine.models.supervised import diagnostics

RNG = np.random.default_rng(0)
X = RNG.normal(size=(24, 2)) @ [[1, 0.6], [0, 0.8]]
Y = X @ [1.0, -0.5] + RNG.normal(0, 0.7, 24)
X, Y = ((values - values.mean(0)) / values.std(0) for values in (X, Y))
NEW = np.array([[0.0, 0.0], [3.0, -3.0]])
NOISE, PRIOR = 0.8, 0.5
LINEAR = {"model.hidden": [], "model.prior": PRIOR, "data.validation": 0, "data.test": 0}
DESIGN, PRIOR_VARIANCES = np.column_stack([X, np.ones(24)]), PRIOR**2 * np.array([0.5, 0.5, 1])


def closed_form(noise):
    covariance = np.linalg.inv(DESIGN.T @ DESIGN / noise**2 + np.diag(1 / PRIOR_VARIANCES))
    return covariance @ DESIGN.T @ Y / noise**2, covariance


def with_unknown_noise():
    """The means of the weights and of the noise's variance, by quadrature over its precision."""
    precisions = np.linspace(0.02, 10, 250)
    signal_covariance = DESIGN * PRIOR_VARIANCES @ DESIGN.T
    evidence = [stats.multivariate_normal.pdf(Y, cov=signal_covariance + np.eye(24) / t) for t in precisions]
    shares = evidence * stats.gamma.pdf(precisions, 1, scale=100)
    shares /= shares.sum()
    return shares @ [closed_form(t**-0.5)[0] for t in precisions], shares @ (1 / precisions)


def assert_posterior(run, tolerance):
    """Errors are measured in the posterior's own deviations."""
    mean, covariance = closed_form(NOISE)
    posterior, spread = run.model.posterior(), np.sqrt(covariance.diagonal())
    w, shares = posterior.weights.double().numpy(), posterior.probabilities.double().numpy()
    np.testing.assert_allclose((shares @ w - mean) / spread, 0, atol=tolerance)
    found = np.cov(w.T, aweights=shares, ddof=0)
    np.testing.assert_allclose((found - covariance) / np.outer(spread, spread), 0, atol=1.5 * tolerance)
    design, columns = np.column_stack([NEW, np.ones(2)]), run.predict_columns(NEW)
    deviation = np.sqrt((design @ covariance * design).sum(1) + NOISE**2)
    np.testing.assert_allclose(columns["prediction"], design @ mean, atol=tolerance)
    np.testing.assert_allclose(columns["upper"] - columns["lower"], 2 * 1.96 * deviation, rtol=tolerance / 2)


GRID = LINEAR | {"model.values": 31, "model.reach": 1.5}
CHAINS = LINEAR | {"model.chains": 64, "model.samples": 64, "train.validate_every": 1000}


def test_the_grid_gives_the_closed_form():
    assert_posterior(train("bayes-grid", (X, Y), settings=GRID | {"model.noise": NOISE}), 0.01)


@pytest.mark.parametrize(
    ("settings", "epochs", "tolerance"),
    [
        ({"model.sampler": "hamiltonian", "model.leapfrog_steps": 3}, 128, 0.08),
        ({"model.sampler": "langevin"}, 400, 0.08),
        ({"model.sampler": "langevin", "train.batch_size": 12, "model.chains": 256}, 500, 0.12),
    ],
)
def test_chains_give_the_closed_form(settings, epochs, tolerance):
    run = train("bayes-mcmc", (X, Y), settings=CHAINS | settings | {"model.noise": NOISE}, epochs=epochs)
    assert_posterior(run, tolerance)
    if "train.batch_size" not in settings:  # Those chains move slowly, and agree only when taken together.
        assert run.metrics["train"]["r_hat"] < 1.1
        assert not run.summary.remarks


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("bayes-grid", GRID), ("bayes-mcmc", CHAINS | {"model.leapfrog_steps": 3, "train.epochs": 128})],
)
def test_unknown_noise_is_inferred(preset, settings):
    posterior, (mean, noise) = train(preset, (X, Y), settings=settings).model.posterior(), with_unknown_noise()
    np.testing.assert_allclose(posterior.probabilities @ posterior.weights, mean, atol=0.015)
    assert float(posterior.noise) == pytest.approx(noise, rel=0.03)


def test_the_default_grid_is_six_weights_by_nine_values(build):
    assert build("bayes-grid", "hill").export()["posterior"].shape == (9,) * 6


def test_a_trajectory_that_blows_up_is_rejected(build):
    model = build("bayes-mcmc", (X, Y), LINEAR | {"model.step_size": 1e30})
    before = model.w.clone()
    finish(model.burn_in(model.data["train"].map(model.replicate)))
    assert torch.equal(model.w, before)
    assert model.tallies["acceptance"] == 0


def test_chains_that_have_not_mixed_are_reported():
    settings = LINEAR | {"model.sampler": "langevin", "model.step_size": 0.001}
    assert "have not mixed" in train("bayes-mcmc", (X, Y), settings=settings, epochs=20).summary.remarks[0]


def test_diagnostics_on_chains_with_a_known_correlation():
    shocks = np.random.default_rng(1).normal(size=(4000, 8, 1))
    draws = torch.from_numpy(np.concatenate([shocks, signal.lfilter([1], [1, -0.8], shocks, axis=0)], 2))
    assert diagnostics.effective_size(draws).tolist() == pytest.approx([32000, 32000 * 0.2 / 1.8], rel=0.12)
    assert diagnostics.r_hat(draws).tolist() == pytest.approx([1, 1], abs=0.01)
    draws[:, :4, 0] += 2  # Half of the chains sit elsewhere, which adds 16/15 to the variance.
    assert float(diagnostics.r_hat(draws)[0]) == pytest.approx((1 + 16 / 15) ** 0.5, abs=0.02)


@pytest.mark.parametrize("copies", [1, 10], ids=["exact", "approximate"])
def test_the_noises_precision_is_drawn_from_its_gamma_distribution(build, copies):
    model = build("bayes-mcmc", (np.tile(X, (copies, 1)), np.tile(Y, copies)), LINEAR | {"model.chains": 2000})
    model.error.fill_(5)
    expected = stats.gamma(1 + 12 * copies, scale=1 / 5.01)
    assert stats.kstest(model.draw_beta()[:, 0], expected.cdf).statistic < 0.04


def test_a_case_of_weight_two_counts_twice(build):
    model = build("bayes-mcmc", (X, Y), LINEAR)
    cases = model.data["train"]
    error, grad = finish(model.error_and_grad(model.w, [cases]))
    cases.weight = torch.full((24,), 2.0)
    torch.testing.assert_close(finish(model.error_and_grad(model.w, [cases])), (2 * error, 2 * grad))


def test_coverage_is_the_share_of_targets_inside_their_intervals():
    run = train("bayes-grid", (X, Y), settings=LINEAR | {"model.values": 9, "model.noise": 0.3})
    columns = run.predict_columns(X)
    inside = (columns["lower"] <= Y) & (columns["upper"] >= Y)
    assert 0.3 < inside.mean() < 1
    assert run.metrics["train"]["coverage"] == pytest.approx(inside.mean())
