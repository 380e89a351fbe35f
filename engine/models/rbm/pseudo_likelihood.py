"""The pseudo-likelihood, Σ_i log p(v_i | the other units). It needs no normaliser, so training can track it."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from reverie.engine.models.rbm.rbm import RBM
from reverie.engine.models.rbm.units import Binary, Counts, Softmax

_GRID, _GRID_STEP = 16, 1.5
"""Points on each side of a Gaussian unit's value, and their spacing in standard deviations of its noise."""
_HELD_OUT = 0.1
_GOLDEN = (5**0.5 - 1) / 2


def pseudo_likelihood(rbm: RBM, v: Tensor, z: Tensor, reconstruction: Tensor, probes: int) -> Tensor:
    """[R, rows], from about this many units a row. `z` is the hidden layer's input."""
    if isinstance(rbm.visible, Counts):
        return _completion(rbm, v)
    replicas, rows, size = v.shape
    hidden = rbm.hidden
    replica = torch.arange(replicas, device=v.device)[:, None, None, None]
    z = z[:, :, None]  # The third axis is for the probes.
    total = v.new_zeros(replicas, rows)
    before = hidden.log_partition(z)
    for units, span in rbm.visible.pieces():
        width = units.states if isinstance(units, Softmax) else 1
        errors = (v[..., span] - reconstruction[..., span]).abs_()
        errors = errors.unflatten(-1, (-1, width)).sum(-1) if width > 1 else errors
        group, share = _choose(errors, math.ceil(probes * len(units) / size))
        unit = group[..., None] * width + torch.arange(span.start, span.start + width, device=v.device)
        x = v.gather(2, unit.flatten(2)).view(unit.shape)  # [R, rows, probes, width]
        bias, weights = rbm.visible_bias[replica, 0, unit], rbm.weights[replica, unit]
        if isinstance(units, Binary):
            flip = units.flip(x)
            after = hidden.log_partition(z.addcmul(flip, weights[..., 0, :]))
            term = logsigmoid(before - after - (flip * bias)[..., 0])
        elif isinstance(units, Softmax):
            without = z[..., None, :] - x[..., None, :] @ weights
            term = (x * (bias + hidden.log_partition(without + weights)).log_softmax(-1)).sum(-1)
        else:  # The integral over a Gaussian unit's values is a sum over a grid.
            moves = torch.arange(-_GRID, _GRID + 1, dtype=v.dtype, device=v.device) * _GRID_STEP
            after = hidden.log_partition(z[..., None, :].addcmul(moves[:, None], weights))
            term = before - (after + moves * (bias - x - moves / 2)).logsumexp(-1) - math.log(_GRID_STEP)
        total += (term / share).sum(-1)
    return total


def _choose(errors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Units to probe [R, rows, count], and the number of times that each is expected to be chosen.

    Most of the sum comes from the few units that are reconstructed badly, so those are favoured, and weighed less.
    """
    _, rows, units = errors.shape
    count = min(count, units)
    odds = errors.add_(0.2 * errors.mean(-1, keepdim=True) + 1e-6) if count < units else torch.ones_like(errors)
    edges = odds.cumsum(-1)
    # Evenly spaced and always the same, so that the curve moves only when the model does.
    phases = ((np.arange(rows)[:, None] * _GOLDEN + 0.5) % 1).clip(1e-3, 0.999) + np.arange(count)
    stride = edges[..., -1:] / count
    unit = torch.searchsorted(edges, stride * edges.new_tensor(phases)).clamp_(max=units - 1)
    return unit, odds.gather(2, unit) / stride


def _completion(rbm: RBM, v: Tensor) -> Tensor:
    """Hide a tenth of each document's words, and predict them from the hidden units that the rest turn on."""
    held_out = (v * _HELD_OUT + rbm.random.uniform(*v.shape)).floor()
    return (held_out * rbm.visible_input(rbm.up(v - held_out)).log_softmax(-1)).sum(-1) / _HELD_OUT
