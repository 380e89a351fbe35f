"""Many small Bayesian linear regressions at once, whose inputs are themselves uncertain.

A Gaussian over z is held as one row of its moments: ⟨z⟩, the lower triangle of ⟨z zᵀ⟩, and then zeros.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from reverie.engine.backend.cpu import als
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.cpu.simd import LANES
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.sparse import segment_sum


def regress(
    out: Tensor, inputs: Tensor, data: tuple[Tensor, Tensor, Tensor], prior: tuple[Tensor, Tensor], noise: Tensor
) -> Tensor:
    """Fill each row of `out` with one regression's posterior over w. Returns the expected squared error of them all.

    Each fits y = w·x + c, with noise of this variance. `data` is (starts, rows, y): regression g has the examples
    from starts[g] to starts[g + 1], and inputs[rows[n]] holds the moments of example n's x, with c in place of the
    1 that ends x. The `prior` is a mean [regressions, width] and a variance [width]. The posterior is

        Σ⁻¹ = 1 / prior variance + Σₙ ⟨x xᵀ⟩ / noise
        μ = Σ (prior mean / prior variance + Σₙ ⟨x (y − c)⟩ / noise)
    """
    starts, rows, y = data
    prior_mean, prior_variance = prior
    count, width = prior_mean.shape
    first, last = int(starts[0]), int(starts[-1])
    if suits_kernel(out):
        size = out.shape[1]
        tasks = tasks_for(size * (last - first + count * width))
        errors = out.new_zeros(tasks, LANES)
        scratch = out.new_empty(tasks, 6, size, LANES)
        by_weight = prior_mean.T.contiguous()
        als.regress(tasks, count, width, size, out, inputs, *data, by_weight, prior_variance, noise, errors, scratch)
        return errors.sum()

    rows, y, sizes = rows[first:last], y[first:last], starts.diff()
    sum_x, sum_xx = unpack_moments(embedding_bag(rows, inputs, starts[:-1] - first, mode="sum"), width)
    sum_xy = embedding_bag(rows, inputs, starts[:-1] - first, mode="sum", per_sample_weights=y)[:, :width]
    sum_y = segment_sum(y[:, None], torch.repeat_interleave(sizes), count)
    error = y.square().sum() - 2 * sum_xy[:, -1].sum() + sum_xx[:, -1, -1].sum()  # Σ ⟨(y − c)²⟩
    # So far the last of x has been c. From here it is 1.
    correlation = torch.cat([sum_xy[:, :-1] - sum_xx[:, :-1, -1], sum_y - sum_x[:, -1:]], 1)
    sum_xx[:, -1] = sum_xx[:, :, -1] = torch.cat([sum_x[:, :-1], sizes[:, None]], 1)

    covariance = torch.linalg.inv(prior_variance.reciprocal().diag() + sum_xx / noise)
    mean = (covariance * (prior_mean / prior_variance + correlation / noise)[:, None]).sum(2)
    second = covariance + mean[:, :, None] * mean[:, None]
    out.copy_(pack_moments(mean, second))
    return error.add_((sum_xx * second).sum() - 2 * (mean * correlation).sum())


def moments_size(width: int) -> int:
    """The length of a row, which is a multiple of 16."""
    size = width + width * (width + 1) // 2
    return size + -size % 16


def pack_moments(mean: Tensor, second: Tensor) -> Tensor:
    width = mean.shape[1]
    rows = torch.cat([mean, second[:, *torch.tril_indices(width, width, device=mean.device)]], 1)
    return pad(rows, (0, moments_size(width) - rows.shape[1]))


def unpack_moments(rows: Tensor, width: int) -> tuple[Tensor, Tensor]:
    return rows[:, :width], rows[:, _places(width, rows.device)]


@cache
def _places(width: int, device: torch.device) -> Tensor:
    """Where in a row each entry of ⟨z zᵀ⟩ lies."""
    i = torch.arange(width, device=device)
    row, column = torch.maximum(i[:, None], i), torch.minimum(i[:, None], i)
    return width + row * (row + 1) // 2 + column
