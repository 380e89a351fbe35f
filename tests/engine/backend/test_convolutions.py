import pytest
import torch
from torch.nn import functional as F

from reverie.engine.backend.convolutions import conv_grad_weight, double, strided_conv


@pytest.mark.parametrize(("channels", "units"), [(1, 16), (3, 5), (17, 70), (80, 2)])
def test_strided_convolutions_and_their_gradients_match_torch(channels, units):
    generator = torch.Generator().manual_seed(0)
    shapes = (3, channels, 6, 10), (3, units, 3, 5), (units, channels, 4, 4), (units,)
    x, y, kernel, bias = tensors = [torch.randn(shape, generator=generator) for shape in shapes]
    conv_grad_weight(x, y, gradient := torch.empty_like(kernel), sums := torch.empty_like(bias))
    found = strided_conv(x, kernel, bias), double(y, kernel), gradient, sums
    x, y, kernel, bias = (tensor.requires_grad_() for tensor in tensors)
    z = F.conv2d(x, kernel, bias, 2, 1)
    torch.testing.assert_close(found, (z, *torch.autograd.grad(z, (x, kernel, bias), y)), atol=1e-4, rtol=1e-4)
