"""Finds the rows that differ from each other in only a few places."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.cpu import hamming as kernels
from reverie.engine.backend.dispatch import suits_kernel

_PAIRS_AT_ONCE = 1 << 22


def neighbourhoods(rows: Tensor, sizes: Tensor, radius: int) -> tuple[Tensor, Tensor]:
    """Two `rows` [count, width] of bytes are neighbours if they differ in at most `radius` places.

    For each row, this gives the total of the `sizes` of itself and its neighbours, and the first row that a chain of
    neighbours links it to.
    """
    count = len(rows)
    leaders = torch.arange(count, device=rows.device)
    if suits_kernel(rows, dtype=torch.uint8) and int(rows.max()) < 1 << kernels.PLANES and sizes.shape == (count,):
        planes, totals = _bit_planes(rows), sizes.clone()
        kernels.neighbourhoods(1, totals, leaders, planes, sizes.contiguous(), count, planes.shape[1], radius)
        return totals, leaders
    values = rows.float()
    pieces = values.split(max(1, _PAIRS_AT_ONCE // count))
    near = torch.cat([torch.cdist(piece, values, p=0) <= radius for piece in pieces])
    first, second = near.nonzero().unbind(1)
    while not torch.equal(leaders[first], leaders[second]):
        leaders = leaders.scatter_reduce(0, first, leaders[second], "amin")
    return torch.zeros_like(sizes).index_add_(0, first, sizes[second]), leaders


def _bit_planes(rows: Tensor) -> Tensor:
    """[tiles, words, planes, rows of a tile]. A word of plane k holds bit k of 64 places."""
    padded = pad(rows, (0, -rows.shape[1] % 64, 0, -len(rows) % kernels.TILE))
    eights = padded.contiguous().view(torch.int64).unflatten(1, (-1, 8))
    shifts = torch.arange(8, device=rows.device)
    # Each of eight words gives one bit of each of its bytes, and moves those to a place of its own.
    planes = [((eights >> plane & 0x0101010101010101) << shifts).sum(2) for plane in range(kernels.PLANES)]
    return torch.unflatten(torch.stack(planes, 2), 0, (-1, kernels.TILE)).permute(0, 2, 3, 1).contiguous()
