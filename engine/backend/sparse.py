"""Products with a sparse matrix whose entry n lies at (groups[n], rows[n]) and holds k amounts.

A `table` is [rows, k, width], and x is [groups, width]. Indices are not checked.
"""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from reverie.engine.backend.cpu import sparse as kernels
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel

_PIECE_VALUES = 1 << 19


def gather_sum(table: Tensor, rows: Tensor, amounts: Tensor, groups: Tensor, count: int) -> Tensor:
    """out[groups[n]] = Σₙ Σₖ amounts[n, k] table[rows[n], k], for `count` groups, which come in order."""
    _, k, width = table.shape
    if suits_kernel(table, amounts) and amounts.shape == (len(rows), k):
        out = table.new_zeros(count, width)
        kernels.gather(1, out, table, rows, amounts, groups, len(rows), k, width)
        return out
    places = rows[:, None] * k + torch.arange(k, device=rows.device)
    starts = torch.searchsorted(groups, torch.arange(count, device=rows.device)) * k
    return embedding_bag(
        places.flatten(), table.flatten(0, 1), starts, mode="sum", per_sample_weights=amounts.flatten()
    )


def scatter_outer(table: Tensor, rows: Tensor, amounts: Tensor, groups: Tensor, x: Tensor) -> None:
    """table[rows[n], k] += amounts[n, k] x[groups[n]]"""
    _, k, width = table.shape
    if suits_kernel(table, amounts, x) and amounts.shape == (len(rows), k) and x.shape[1:] == (width,):
        kernels.scatter(1, table, rows, amounts, groups, x, len(rows), k, width)
    else:
        table.index_put_((rows,), amounts[:, :, None] * x[groups, None], accumulate=True)


def gather_dot(table: Tensor, rows: Tensor, groups: Tensor, x: Tensor) -> Tensor:
    """out[n, k] = table[rows[n], k] · x[groups[n]]"""
    _, k, width = table.shape
    if suits_kernel(table, x) and x.shape[1:] == (width,):
        out = table.new_empty(len(rows), k)
        kernels.dots(tasks_for(out.numel() * width), out, table, rows, x, groups, len(rows), k, width)
        return out
    piece = max(1, _PIECE_VALUES // (k * width))
    pieces = zip(rows.split(piece), groups.split(piece), strict=True)
    return torch.cat([(table[some_rows] * x[their_groups, None]).sum(2) for some_rows, their_groups in pieces])


def segment_sum(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """out[groups[n]] = Σₙ values[n], for `count` groups in any order."""
    out = values.new_zeros(count, values.shape[1])
    if suits_kernel(values) and values.shape[:-1] == groups.shape:
        kernels.scatter(1, out, groups, None, None, values, len(groups), 1, values.shape[1])
        return out
    return out.index_put_((groups,), values, accumulate=True)
