import pytest
import torch

from reverie.engine.backend.sbn_gibbs import Family, redraw


def family(children, scale, gaps, dtype):
    random = torch.Generator().manual_seed(children)
    parents, states = (torch.rand(2, 1, 9, n, generator=random).round().to(dtype) for n in (5, children))
    weights = scale * torch.randn(2, 5, children, generator=random).to(dtype)
    z = parents @ weights[:, None] + torch.randn(children, generator=random)
    known = torch.rand(states.shape, generator=random) > 0.3 if gaps else None
    return Family(parents, torch.randn(2, 1, 1, 5, generator=random).to(dtype), weights, states, z, known)


@pytest.mark.parametrize(("children", "scale"), [(3, 1.0), (70, 0.3), (1100, 0.05), (1100, 8.0), (4, 100.0)])
@pytest.mark.parametrize("gaps", [False, True])
def test_the_kernel_matches_the_definition(children, scale, gaps):
    quick, plain = (family(children, scale, gaps, dtype) for dtype in (torch.float32, torch.float64))
    uniform = torch.rand(quick.parents.shape, generator=torch.Generator().manual_seed(0))

    def log_probability(z):
        terms = torch.nn.functional.logsigmoid((2 * plain.children - 1) * z)
        return (terms * plain.known if gaps else terms).sum(-1)

    expected = redraw(plain, uniform, 0.7, log_probability)
    torch.testing.assert_close(redraw(quick, uniform, 0.7), expected.float(), atol=1e-4, rtol=0)
    assert torch.equal(quick.parents, plain.parents.float())
    assert not torch.equal(quick.parents, family(children, scale, gaps, torch.float32).parents)
