import pytest
import torch
from torch.nn import functional as F

from reverie.engine.backend import devices
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.linear import grad_input, grad_weight, linear
from reverie.engine.backend.regularisers import _thinned, clip_length, limit_norms

SHAPES = [(1, 1, 300, 64), (3, 7, 257, 100), (1, 33, 9, 5), (1, 401, 70, 145), (1, 20, 2200, 130), (2, 500, 37, 1)]


@pytest.fixture(params=[1, 2], ids=["one thread", "two threads"])
def normal(request):
    """Draws random tensors, for a test that runs at each count of threads."""
    before, generator = torch.get_num_threads(), torch.Generator().manual_seed(0)
    devices.use(devices.CPU, request.param)
    yield lambda *shape: torch.randn(*shape, generator=generator)
    devices.use(devices.CPU, before)


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=3e-4, rtol=1e-4)


@pytest.mark.parametrize("zeros_below", [-9, 0, 9])
@pytest.mark.parametrize(("replicas", "rows", "inputs", "units"), SHAPES)
def test_products_match_torch(normal, zeros_below, replicas, rows, inputs, units, monkeypatch):
    calls, kernel = [], gemm.product
    monkeypatch.setattr(gemm, "product", lambda *arguments: calls.append(kernel(*arguments)))
    x, y = (F.threshold(normal(replicas, rows, size), zeros_below, 0) for size in (inputs, units))
    weights, bias, mask = normal(replicas, inputs, units), normal(replicas, 1, units), normal(*x.shape)
    close(linear(x, weights, bias), x @ weights + bias)
    close(linear(x[:1].expand_as(x), weights.mT.contiguous().mT), x[:1] @ weights)
    close(grad_input(y, weights, mask=mask), y @ weights.mT * mask)
    out, sums, factors = torch.full_like(weights, torch.nan), torch.full_like(bias, torch.nan), normal(replicas, 2)
    close(grad_weight(x, y, out, sums=sums), x.mT @ y)
    close(sums, y.sum(1, keepdim=True))
    close(
        grad_weight(x, y, weights.clone(), factors), factors[:, :1, None] * weights + factors[:, 1:, None] * (x.mT @ y)
    )
    assert len(calls) >= (5 if units > 1 else 3)


@pytest.mark.parametrize("neuron", gemm.ACTIVATIONS)
def test_neurons_keep_their_precision_from_tiny_inputs_to_huge_ones(neuron):
    sizes = torch.logspace(-8, 4, 50)
    z, one = (
        torch.cat([-sizes, sizes, torch.tensor([0, torch.nan])])[None, :, None],
        torch.ones(1, 1, 1),
    )
    y = linear(z, one, None, neuron)
    torch.testing.assert_close(y, neuron(z), atol=1e-17, rtol=1e-6, equal_nan=True)
    torch.testing.assert_close(grad_input(z, one, neuron, y, None)[:, :-1], neuron.backward(z, y)[:, :-1])


def test_shapes_that_do_not_fit_never_reach_the_kernel():
    with pytest.raises(RuntimeError):
        linear(torch.zeros(1, 4, 500), torch.zeros(1, 400, 64))


def test_regularisers_match_their_formulas(normal):
    x, uniform, probability = normal(2, 301, 203), normal(2, 301, 203).sigmoid(), torch.tensor([0, 0.4]).view(2, 1, 1)
    mask = (uniform >= probability) / (1 - probability)
    close(_thinned(x, uniform, probability), (x * mask, mask))
    limit_norms(limited := x.clone(), 17.0)
    close(limited, x * (17 / x.norm(dim=1, keepdim=True)).clamp(max=1))
    clip_length(clipped := x.flatten()[:96_000].clone(), 200.0)
    close(clipped, F.normalize(x.flatten()[:96_000], dim=0) * 200)
