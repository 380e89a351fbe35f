import pytest
import torch

from reverie.engine.backend import dispatch
from reverie.engine.backend.softmax import pick_one_hot, softmax


@pytest.mark.parametrize("spread", [0.0, 3.0, 200.0])
@pytest.mark.parametrize("shape", [(2, 300, 5), (1, 7, 3, 21), (3, 1), (0, 4), (2, 40)])
def test_the_kernels_agree_with_the_torch_forms(shape, spread):
    generator = torch.Generator().manual_seed(0)
    z = (spread * torch.randn(*shape[:-1], shape[-1] + 2, generator=generator))[..., 1:-1]
    torch.testing.assert_close(softmax(z), z.softmax(-1))
    uniform = torch.rand(*shape[:-1], 1, generator=generator)
    with dispatch.kernels(False):
        expected = pick_one_hot(z.softmax(-1), uniform)
    assert torch.equal(pick_one_hot(z.softmax(-1), uniform), expected)
    assert (expected.sum(-1) == 1).all()
