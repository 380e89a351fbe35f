"""Which route a large dense matrix product takes: Reverie's kernel, torch's BLAS, or bfloat16.

The choice follows from the processor, the settings and the factors, and never from a timing, so that a run repeats.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu import processor
from reverie.engine.backend.cpu.gemm import FEW_ROWS
from reverie.engine.backend.cpu.simd import LANES

Route = Literal["kernel", "blas"]
BEST: Route = "kernel" if processor.HAS_AVX512 and processor.IS_AMD else "blas"
"""torch's BLAS is Intel's, which runs at half the speed of an AMD processor with AVX-512."""
_LARGE = 100_000_000
"""Multiply-adds past which a good BLAS is quicker than the kernel."""
_LARGE_FOR_BFLOAT16 = 20_000_000
"""Multiply-adds past which it pays to round the factors."""


class _Thread(threading.local):
    route = BEST
    bfloat16 = False


_thread = _Thread()


def settled(route: Literal["auto", Route]) -> Route:
    return BEST if route == "auto" else route


@contextmanager
def routed(route: Literal["auto", Route]) -> Iterator[None]:
    """Within, this thread's large dense products of float32 take this route on the CPU."""
    before = _thread.route
    _thread.route = settled(route)
    try:
        yield
    finally:
        _thread.route = before


@contextmanager
def in_bfloat16() -> Iterator[None]:
    """Within, this thread's large dense products are in bfloat16. The caller checks `has_bfloat16`."""
    before = _thread.bfloat16
    _thread.bfloat16 = True
    try:
        yield
    finally:
        _thread.bfloat16 = before


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies that type itself. Emulated, it is both slower and rougher than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return processor.HAS_BFLOAT16


def prefers_kernel(a: Tensor, columns: int) -> bool:
    """Whether the kernel is the quickest way to multiply a [R, rows, terms], on the CPU, by so many columns."""
    if _rounds(a, columns):
        return _density(a) <= 0.35
    return _thread.route == "kernel" or not _is_large(a, columns, _LARGE) or _density(a) <= 0.7


def bmm(a: Tensor, b: Tensor, out: Tensor | None = None) -> Tensor:
    """torch's product of [R, rows, terms] and [R, terms, columns], through bfloat16 if that is asked for and pays."""
    if not _rounds(a, b.shape[-1]):
        return torch.bmm(a, b, out=out)
    rounded = torch.bmm(a.bfloat16(), b.bfloat16())
    return rounded.float() if out is None else out.copy_(rounded)


def adds_bias(a: Tensor, bias: Tensor) -> bool:
    """Whether `torch.addmm` would add this bias as it writes a's product, as cuBLASLt does for a single matrix."""
    return a.is_cuda and len(a) == 1 and bias.shape[:-1] == (1, 1) and not _rounds(a, bias.shape[-1])


def add_bmm(out: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """out += a @ b, as `bmm` would multiply them. `out` keeps its precision."""
    return out.add_(bmm(a, b)) if _rounds(a, b.shape[-1]) else out.baddbmm_(a, b)


def _rounds(a: Tensor, columns: int) -> bool:
    return _thread.bfloat16 and _is_large(a, columns, _LARGE_FOR_BFLOAT16)


def _is_large(a: Tensor, columns: int, work: int) -> bool:
    rows, terms = a.shape[-2:]
    return rows * terms * columns > work and columns > 2 * LANES and rows > FEW_ROWS


def _density(a: Tensor) -> float:
    """The share of values that are not zero, in a sample of the first replica's."""
    _, rows, terms = a.shape
    sample = a.numpy()[0, :: rows // 16 | 1, :: terms // 24 | 1]
    return np.count_nonzero(sample) / sample.size
