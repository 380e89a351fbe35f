"""Sums by index that come out the same every time."""

import torch
from torch import Tensor


def add_at(total: Tensor, index: Tensor, values: Tensor, axis: int = 0) -> Tensor:
    """total[index[i]] += values[i] along this axis, in place.

    On a GPU, `index_add_`, `scatter_add_` and a weighted `bincount` add in whichever order their threads arrive, and
    so round differently each time. `index_put_` sorts first.
    """
    if not total.is_cuda:
        return total.index_add_(axis, index, values)
    total.movedim(axis, 0).index_put_((index,), values.movedim(axis, 0), accumulate=True)
    return total


def add_in_rows(total: Tensor, index: Tensor, values: Tensor) -> Tensor:
    """total[row, index[row, i]] += values[row, i], in place."""
    if not total.is_cuda:
        return total.scatter_add_(1, index, values)
    rows = torch.arange(len(total), device=total.device)[:, None]
    return total.index_put_((rows, index), values, accumulate=True)
