import pytest
import torch

from reverie.engine.backend.gaussians import mahalanobis, moments


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # The kernels, and the torch form.
@pytest.mark.parametrize("full", [True, False])
@pytest.mark.parametrize(("rows", "features"), [(1, 1), (70, 3), (300, 15), (129, 16), (15_000, 17)])
def test_both_passes_match_their_definitions(rows, features, full, dtype):
    torch.manual_seed(rows)
    x, means = (torch.randn(count, features) + 1000 for count in (rows, 3))
    whiten = torch.randn(3, features, features, dtype=torch.float64).tril()
    whiten = whiten if full else whiten.diagonal(dim1=1, dim2=2).diag_embed()
    r = torch.rand(3, rows) * (torch.rand(3, rows) < 0.7)
    d = x.double() - means.double()[:, None]
    scatter = torch.einsum("kn,kni,knj->kij", r.double(), d, d)

    def kept(matrices):
        return matrices if full else matrices.diagonal(dim1=1, dim2=2)

    found = mahalanobis(x.to(dtype), means.double(), kept(whiten))
    torch.testing.assert_close(found.double(), (d @ whiten.mT).square().sum(2), rtol=1e-4, atol=1e-5)
    first, second = moments(x.to(dtype), r.to(dtype), means.to(dtype), full=full)
    torch.testing.assert_close(first, (d * r[..., None]).sum(1), rtol=1e-4, atol=1e-6 * rows)
    torch.testing.assert_close(second, kept(scatter), rtol=1e-4, atol=1e-6 * rows)
