import pytest
import torch

from reverie.engine.backend.logistic import log_partition, log_probability_of

SHAPES = [
    ((2, 1, 5, 3), (2, 4, 5, 3)),
    ((1, 3, 40, 2003), (1, 1, 40, 2003)),
    ((2, 3, 4, 16), (2, 1, 1, 16)),
    ((1, 7, 1, 961), (1, 1, 10, 961)),
    ((1, 1, 0, 8), (1, 1, 1, 8)),
]


@pytest.mark.parametrize("spread", [0.0, 3.0, 200.0])
@pytest.mark.parametrize(("first", "second"), SHAPES)
def test_the_kernel_agrees_with_the_torch_form(first, second, spread):
    generator = torch.Generator().manual_seed(0)
    states = torch.rand(first, generator=generator).round()
    z = (spread * torch.randn(*second[:3], second[3] + 2, generator=generator))[..., 1:-1]
    for function, pair in ((log_probability_of, (states, z)), (log_partition, (z, states))):
        expected = function(*(tensor.double() for tensor in pair)).float()
        torch.testing.assert_close(function(*pair), expected, rtol=1e-5, atol=1e-5)


def test_a_nan_is_not_hidden():
    z = torch.zeros(1, 1, 2, 20)
    z[0, 0, 1, 17] = torch.nan
    for function in (log_probability_of, log_partition):
        assert function(z.nan_to_num(), z).isnan().flatten().tolist() == [False, True]
