import numpy as np
import pytest
import torch

from reverie.engine.backend.regression import moments_size, pack_moments, regress, unpack_moments


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("width", [1, 3, 18])
def test_uncertain_inputs_act_as_the_points_that_they_average(width, dtype):
    """Each input is one of two points, so its posterior is that of a plain regression with each at half weight."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2, 9, width))
    starts = np.append(2, 2 + rng.integers(0, 12, 19).cumsum())
    rows, y = rng.integers(0, 9, starts[-1]), rng.normal(size=starts[-1])
    prior_mean, prior_variance, noise = rng.normal(size=(19, width)), rng.uniform(0.5, 2, width), 0.7

    def real(array):
        return torch.tensor(array, dtype=dtype)

    inputs = pack_moments(real(points.mean(0)), real(np.einsum("pni,pnj->nij", points, points) / 2))
    out = torch.zeros(19, moments_size(width), dtype=dtype)
    data = torch.tensor(starts), torch.tensor(rows), real(y)
    error = regress(out, inputs, data, (real(prior_mean), real(prior_variance)), real(noise))

    expected_error = 0
    for g, (mean, second) in enumerate(zip(*unpack_moments(out, width), strict=True)):
        own = slice(starts[g], starts[g + 1])
        x = points[:, rows[own]].reshape(-1, width)
        target = np.tile(y[own], 2) - x[:, -1]
        x[:, -1] = 1
        covariance = np.linalg.inv(np.diag(1 / prior_variance) + x.T @ x / 2 / noise)
        expected = covariance @ (prior_mean[g] / prior_variance + x.T @ target / 2 / noise)
        np.testing.assert_allclose(mean, expected, atol=1e-4)
        np.testing.assert_allclose(second, covariance + np.outer(expected, expected), atol=1e-3)
        expected_error += (np.square(target - x @ expected).sum() + np.trace(x @ covariance @ x.T)) / 2
    assert error == pytest.approx(expected_error, rel=1e-4)
