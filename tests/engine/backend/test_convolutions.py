import pytest
import torch
from torch.nn import functional as F

from reverie.engine.backend import dispatch
from reverie.engine.backend.convolutions import (
    conv_grad_weight,
    convolve_and_pool,
    convolve_and_pool_backward,
    strided_conv,
    transposed_conv,
)


@pytest.fixture(autouse=True, params=[True, False], ids=["kernel", "torch"])
def form(request):
    with dispatch.kernels(request.param):
        yield


def normal(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=generator) for shape in shapes]


@pytest.mark.parametrize(("channels", "units"), [(1, 16), (3, 5), (17, 70), (80, 2)])
def test_strided_convolutions_and_their_gradients_match_autograd(channels, units):
    x, grad, filters, bias = normal((3, channels, 6, 10), (3, units, 3, 5), (units, channels, 4, 4), (units,))
    grad_filters, grad_bias = torch.empty_like(filters), torch.empty_like(bias)
    conv_grad_weight(x, grad, grad_filters, grad_bias)
    found = strided_conv(x, filters, bias), transposed_conv(grad, filters), grad_filters, grad_bias
    leaves = [tensor.requires_grad_() for tensor in (x, filters, bias)]
    z = F.conv2d(*leaves, stride=2, padding=1)
    torch.testing.assert_close(found, (z, *torch.autograd.grad(z, leaves, grad)), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("side", "padding", "pool"), [(7, 3, 2), (3, 0, 3), (2, 1, 1)])
@pytest.mark.parametrize("pooling", ["max", "mean"])
def test_pooled_convolutions_and_their_gradients_match_autograd(pooling, side, padding, pool):
    x, filters, bias = normal((5, 3, 9, 7), (19, 3, side, side), (19,))
    pooled, winners = convolve_and_pool(x, filters, bias, padding, pool, pooling)
    grad = normal(pooled.shape)[0].relu()
    found = pooled, *convolve_and_pool_backward(grad, winners, x, filters, padding, pool, to_input=True)
    leaves = [tensor.requires_grad_() for tensor in (x, filters, bias)]
    z = {"max": F.max_pool2d, "mean": F.avg_pool2d}[pooling](F.conv2d(*leaves, padding=padding), pool, ceil_mode=True)
    torch.testing.assert_close(found, (z, *torch.autograd.grad(z, leaves, grad)), atol=1e-4, rtol=1e-4)
