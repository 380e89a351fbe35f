"""Copies chosen rows of a small tensor. As a kernel, it joins the launches on either side of it in a replayed step."""

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Bytes, Launch, Longs, kernel
from reverie.engine.backend.cpu.simd import offset


def row_copy(out: Tensor, source: Tensor, indices: Tensor) -> Launch:
    """The launch that sets out[i] = source[indices[i]]. All are contiguous, and no index is checked."""
    assert out.shape == (len(indices), *source.shape[1:])
    assert out.dtype is source.dtype
    assert out.is_contiguous()
    assert source.is_contiguous()
    into, rows = (tensor.as_strided([tensor.numel()], [1]).view(torch.uint8) for tensor in (out, source))
    return _copy_rows.bound(1, into, rows, indices, len(indices), out.nbytes // len(indices))


@kernel
def _copy_rows(task: int, tasks: int, out: Bytes, source: Bytes, indices: Longs, count: int, row_bytes: int) -> None:
    for row in range(count):
        into = offset(out, row * row_bytes)
        chosen = offset(source, indices[row] * row_bytes)
        for i in range(row_bytes):
            into[i] = chosen[i]
