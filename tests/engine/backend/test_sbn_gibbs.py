import pytest
import torch

from reverie.engine.backend import dispatch
from reverie.engine.backend.devices import CPU
from reverie.engine.backend.random import Random
from reverie.engine.backend.sbn_gibbs import LogisticChildren, redraw_parents


@pytest.mark.parametrize(("children", "scale"), [(3, 1.0), (70, 0.3), (1100, 0.05), (1100, 8.0), (4, 100.0)])
@pytest.mark.parametrize("missing", [False, True])
def test_the_kernel_matches_the_torch_form(children, scale, missing):
    rng = torch.Generator().manual_seed(children)
    start, states = (torch.rand(2, 1, 9, n, generator=rng).round() for n in (5, children))
    weights = scale * torch.randn(2, 5, children, generator=rng)
    z = start @ weights[:, None] + torch.randn(children, generator=rng)
    known = torch.rand(states.shape, generator=rng) > 0.3 if missing else None
    prior = torch.randn(2, 1, 1, 5, generator=rng)

    def sweep(dtype):
        parents = start.to(dtype, copy=True)
        evidence = LogisticChildren(states.to(dtype), known)
        inputs = (tensor.to(dtype) for tensor in (prior, weights, z))
        return redraw_parents(parents, *inputs, evidence, 0.7, Random([0, 1], CPU, dtype)).float(), parents.float()

    with dispatch.kernels(False):
        expected = sweep(torch.float64)
    torch.testing.assert_close(sweep(torch.float32), expected, atol=1e-4, rtol=0)
    assert not torch.equal(expected[1], start)
