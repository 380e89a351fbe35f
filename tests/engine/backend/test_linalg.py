import numpy as np
import pytest
import torch

from reverie.engine.backend import linalg


@pytest.mark.parametrize("units", [1, 5, 60, 300])
def test_the_spectral_radius_is_the_largest_eigenvalue(units):
    w = torch.tensor(np.random.default_rng(units).normal(size=(units, units))) / units**0.5
    found = linalg.spectral_radius(lambda h: h @ w, w.new_ones(1, units))
    assert found == pytest.approx(np.abs(np.linalg.eigvals(w.numpy())).max(), rel=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("size", "shift"), [(300, 300), (12, 1), (12, 3)])  # Rows overlap, as those of taps do.
def test_the_gram_matrix_is_whole_below_the_diagonal(size, shift, dtype):
    x = torch.tensor(np.random.default_rng(0).normal(size=size + 8 * shift), dtype=dtype).unfold(0, size, shift)
    y = torch.linspace(-1, 1, 18, dtype=dtype).view(9, 2)
    total, both = torch.ones(size + 2, size + 2, dtype=torch.float64), torch.cat([x, y], 1)
    linalg.add_gram(total, x, y)
    torch.testing.assert_close(total.tril().to(dtype), (1 + both.T @ both).tril())
