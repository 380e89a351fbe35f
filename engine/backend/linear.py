"""The three matrix products of a layer: forward, back to its input, and to its weights.

Every tensor leads with the replica axis R, and any may be a view.
"""

from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend import products
from reverie.engine.backend.activations import Activation, identity
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import suits_kernel


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None, activation: Activation = identity) -> Tensor:
    """f(x @ weights + bias), for [R, rows, inputs], [R, inputs, units] and [R, 1, units]."""
    if not _suits(x, weights, row=bias):
        if bias is not None and products.adds_bias(x, bias):
            return activation(torch.addmm(bias[0, 0], x[0], weights[0])[None])
        return _activated(activation, products.bmm(x, weights), bias)
    if is_fused(activation):
        return gemm.forward(x, weights, bias, activation)
    return activation(gemm.forward(x, weights, bias, identity))


def grad_input(
    grad: Tensor, weights: Tensor, activation: Activation = identity,
    y: Tensor | None = None, mask: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """∂E/∂y = grad @ weightsᵀ × mask for the layer below. Given its `activation` and outputs y, its ∂E/∂z."""
    transposed = weights.mT
    if not _suits(grad, transposed, y, mask):
        return through(activation, products.bmm(grad, transposed), y, mask)
    if y is not None and is_fused(activation):
        return gemm.multiply(grad, transposed, activation=activation, outputs=y, mask=mask)
    return through(activation, gemm.multiply(grad, transposed, mask=mask), y)


@fused
def through(activation: Activation, grad: Tensor, y: Tensor | None, mask: Tensor | None = None) -> Tensor:
    """∂E/∂y back through any dropout, which overwrites it, and then through the activation that gave y, if any."""
    if mask is not None:
        grad = grad.mul_(mask)
    return grad if y is None else activation.backward(grad, y)


@fused
def _activated(activation: Activation, z: Tensor, bias: Tensor | None) -> Tensor:
    return activation(z if bias is None else z.add_(bias))


def grad_weight(x: Tensor, y: Tensor, out: Tensor, factors: Tensor | None = None, sums: Tensor | None = None) -> Tensor:
    """out = xᵀ @ y, the sum over rows of x ⊗ y. `sums` [R, 1, units] gets the sum of y's rows.

    With `factors` [R, 2], out becomes the first times itself plus the second times that product.
    """
    transposed = x.mT
    if _suits(transposed, y, out=out, row=sums) and (factors is None or factors.shape == (len(out), 2)):
        return gemm.to_weights(transposed, y, out, factors, sums)
    if sums is not None:
        torch.sum(y, 1, keepdim=True, out=sums)
    if factors is None:
        return products.bmm(transposed, y, out=out)
    return products.add_bmm(out.mul_(factors[:, :1, None]), transposed, y * factors[:, 1:, None])


@cache
def is_fused(activation: Activation) -> bool:
    """Whether the kernel has a form of this activation that agrees with it, as it may not after an edit."""
    if activation not in gemm.ACTIVATIONS:
        return False
    z = torch.linspace(-8, 8, 129, dtype=torch.float32, device="cpu").sinh().view(1, -1, 1)  # From -1,490 to 1,490.
    one = z.new_ones(1, 1, 1)
    y = gemm.multiply(z, one, activation=activation)
    grad = z.cos()
    below = gemm.multiply(grad, one, activation=activation, outputs=y)
    return y.allclose(activation(z), atol=1e-6) and below.allclose(activation.backward(grad, y), atol=1e-6)


def _suits(
    a: Tensor, b: Tensor, *like_out: Tensor | None, out: Tensor | None = None, row: Tensor | None = None
) -> bool:
    """Whether the kernel should do a @ b. It checks no sizes, so what does not fit is left for torch to refuse."""
    if not (suits_kernel(a, b, out, row, *like_out) and a.dim() == b.dim() == 3):
        return False
    replicas, rows, terms = a.shape
    columns = b.shape[2]
    shape = (replicas, rows, columns)
    if b.shape != (replicas, terms, columns) or 0 in (*shape, terms):
        return False
    if out is not None and not (out.shape == shape and (out.is_contiguous() or out[0].is_contiguous())):
        return False
    if row is not None and not (row.shape == (replicas, 1, columns) and row.stride(2) == 1):
        return False
    for tensor in like_out:
        if tensor is not None and not (tensor.shape == shape and tensor.is_contiguous()):
            return False
    return products.prefers_kernel(a, columns)
