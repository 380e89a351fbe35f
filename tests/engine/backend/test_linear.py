import pytest
import torch
from torch.nn import functional as F

from reverie.engine.backend import devices, dispatch
from reverie.engine.backend.activations import Activation, relu, softmax
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.linear import grad_input, grad_weight, is_fused, linear
from reverie.engine.backend.random import Random
from reverie.engine.backend.regularisers import add_noise, clip_norm, dropout, max_norm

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
@pytest.mark.parametrize("kernels", [True, False])
def test_products_match_torch(normal, kernels, zeros_below, replicas, rows, inputs, units, monkeypatch):
    monkeypatch.setattr(dispatch._thread, "kernels", kernels)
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
    assert len(calls) >= 3 if kernels else not calls


@pytest.mark.parametrize("activation", gemm.ACTIVATIONS)
def test_activations_keep_their_precision_from_tiny_inputs_to_huge_ones(activation):
    assert is_fused(activation)
    sizes = torch.logspace(-8, 4, 50)
    z, one = (
        torch.cat([-sizes, sizes, torch.tensor([0, torch.nan])])[None, :, None],
        torch.ones(1, 1, 1),
    )
    y = linear(z, one, None, activation)
    torch.testing.assert_close(y, activation(z), atol=1e-17, rtol=1e-6, equal_nan=True)
    torch.testing.assert_close(grad_input(z, one, activation, y, None)[:, :-1], activation.backward(z, y)[:, :-1])


def test_shapes_that_do_not_fit_never_reach_the_kernel():
    with pytest.raises(RuntimeError):
        linear(torch.zeros(1, 4, 500), torch.zeros(1, 400, 64))


def test_an_activation_of_ones_own_runs_as_written(normal):
    cube = Activation(forward=lambda z: z**3, backward=lambda grad, y: grad * y)
    x, weights, y = normal(1, 5, 4), normal(1, 4, 4), normal(1, 5, 4)
    close(linear(x, weights, None, cube), (x @ weights) ** 3)
    close(grad_input(x, weights, cube, y, mask=x), x @ weights.mT * x * y)


@pytest.mark.parametrize(
    "edited", [Activation(F.relu6, relu.backward), Activation(relu.forward, lambda grad, y: grad)], ids=["f", "df"]
)
def test_an_edited_activation_runs_as_written(normal, edited, monkeypatch):
    monkeypatch.setitem(gemm.ACTIVATIONS, edited, gemm.ACTIVATIONS[relu])
    x, weights, y = 9 * normal(1, 5, 4), normal(1, 4, 4), normal(1, 5, 4).relu()
    close(linear(x, weights, None, edited), edited(x @ weights))
    close(grad_input(x, weights, edited, y), edited.backward(x @ weights.mT, y))


@pytest.mark.parametrize("activation", [*gemm.ACTIVATIONS, softmax])
def test_an_activations_backward_step_is_its_derivative(normal, activation):
    z, grad = normal(3, 50).requires_grad_(), normal(3, 50)
    y = activation(z * 1)
    close(activation.backward(grad, y.detach()), torch.autograd.grad(y, z, grad)[0])


@pytest.mark.parametrize("kernels", [True, False])
def test_regularisers_match_their_formulas(normal, kernels):
    def stream():
        return Random([1, 2], devices.CPU, torch.float32)

    x, probability = normal(2, 301, 203), torch.tensor([0, 0.4]).view(2, 1, 1)
    mask = (stream().uniform(*x.shape) >= probability) / (1 - probability)
    random = stream()
    with dispatch.kernels(kernels):
        close(dropout(x, probability, random), (x * mask, mask))
    assert (random.state == stream().state).all(1).tolist() == [True, False]
    close(add_noise(x, probability, stream()), x + probability * stream().normal(*x.shape))
    for limit in (17.0, 1e300):
        limited, clipped = x.clone(), x.flatten(1).clone()
        max_norm(limited, limit)
        close(limited, x * (limit / x.norm(dim=1, keepdim=True)).clamp(max=1))
        clip_norm(clipped.split(999, 1), limit)
        close(clipped, x.flatten(1) * (limit / x.norm(dim=(1, 2)))[:, None].clamp(max=1))
        pieces = [piece.clone() for piece in x.flatten(1).split(999, 1)]  # Contiguous, as the kernel needs them.
        with dispatch.kernels(kernels):
            clip_norm(pieces, limit)
        assert torch.equal(torch.cat(pieces, 1), clipped)
