"""Products for use inside kernels, against a matrix that is laid out once in strips a vector wide."""

from typing import Any

from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, kernel
from reverie.engine.backend.cpu.processor import HAS_AVX512
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    load,
    masked_load,
    masked_store,
    offset,
    reduce_sum,
    splat,
    store,
    subroutine,
    transpose_8x8,
)

HEIGHT = 4
"""The rows of a tile, whose sums fill eight of AVX2's registers."""


@subroutine
def some(address: Pointer, at: int, count: int) -> Any:
    """Up to `count` values, then zeros."""
    return load(address, at) if count >= LANES else masked_load(address, at, count, 0)


@subroutine
def tile(a: Pointer, stride: int, step: int, last: int, b: Pointer, b_step: int, terms: int) -> Any:
    """For four rows r, Σ_t a[r·stride + t·step] × (the vector at b[t·b_step]). Rows after the `last` repeat it."""
    a1, a2, a3 = offset(a, min(1, last) * stride), offset(a, min(2, last) * stride), offset(a, min(3, last) * stride)
    s0 = s1 = s2 = s3 = splat(0)
    for t in range(terms):
        line = load(b, t * b_step)
        i = t * step
        s0, s1, s2, s3 = s0 + a[i] * line, s1 + a1[i] * line, s2 + a2[i] * line, s3 + a3[i] * line
    return s0, s1, s2, s3


@subroutine
def _two_tiles(a: Pointer, last: int, b: Pointer, terms: int) -> Any:
    """The tiles of two strips at once. Four sums alone would keep AVX-512 waiting for half of its cycles."""
    a1, a2, a3 = offset(a, min(1, last) * terms), offset(a, min(2, last) * terms), offset(a, min(3, last) * terms)
    s0 = s1 = s2 = s3 = z0 = z1 = z2 = z3 = splat(0)
    for t in range(terms):
        line, beside = load(b, t * LANES), load(b, (terms + t) * LANES)
        s0, s1, s2, s3 = s0 + a[t] * line, s1 + a1[t] * line, s2 + a2[t] * line, s3 + a3[t] * line
        z0, z1, z2, z3 = z0 + a[t] * beside, z1 + a1[t] * beside, z2 + a2[t] * beside, z3 + a3[t] * beside
    return (s0, s1, s2, s3), (z0, z1, z2, z3)


@subroutine
def product(
    out: Pointer, base: Pointer, stride: int, a: Pointer, b: Pointer, rows: int, terms: int, columns: int
) -> None:
    """out [rows, columns] = base + a @ b. The rows of `base` are `stride` apart, and b is in `strips`."""
    paired = columns // (2 * LANES) * (2 * LANES) if HAS_AVX512 else 0
    for j in range(0, paired, 2 * LANES):
        for first in range(0, rows, HEIGHT):
            near, far = _two_tiles(offset(a, first * terms), rows - 1 - first, offset(b, j * terms), terms)
            for r in range(HEIGHT):
                if first + r < rows:
                    at, in_base = (first + r) * columns + j, (first + r) * stride + j
                    store(out, at, near[r] + load(base, in_base))
                    store(out, at + LANES, far[r] + load(base, in_base + LANES))
    for j in range(paired, columns, LANES):
        strip = offset(b, j * terms)
        left = columns - j
        for first in range(0, rows, HEIGHT):
            sums = tile(offset(a, first * terms), terms, 1, rows - 1 - first, strip, LANES, terms)
            for r in range(HEIGHT):
                if first + r < rows:
                    row = first + r
                    masked_store(out, row * columns + j, left, sums[r] + some(base, row * stride + j, left))


@subroutine
def squared_distance(a: Pointer, b: Pointer, count: int) -> Any:
    squares = splat(0)
    for i in range(0, count, LANES):
        d = some(a, i, count - i) - some(b, i, count - i)
        squares += d * d
    return reduce_sum(squares)


@subroutine
def stand_up(strip: Pointer, x: Pointer, rows: int, terms: int) -> None:
    """The first rows of x [rows, terms] become the lanes of a strip [terms, LANES]. Any spare lanes are 0."""
    if rows >= LANES and terms >= 8:
        for block in range(0, terms, 8):
            t = min(block, terms - 8)
            for r in range(0, LANES, 8):
                transpose_8x8(offset(strip, t * LANES + r), LANES, offset(x, r * terms + t), terms)
        return
    for t in range(terms):
        for r in range(LANES):
            strip[t * LANES + r] = x[r * terms + t] if r < rows else 0


def strips(matrix: Tensor, *, turned: bool = False) -> Tensor:
    """A contiguous matrix, or its transpose, as `product` reads it."""
    terms, columns = matrix.shape[::-1] if turned else matrix.shape
    out = matrix.new_empty(-(-columns // LANES), terms, LANES)
    _lay_out(1, out, matrix, terms, columns, turned)
    return out


@kernel
def _lay_out(task: int, tasks: int, out: Floats, matrix: Floats, terms: int, columns: int, turned: int) -> None:
    for j in range(0, columns, LANES):
        if turned:
            stand_up(offset(out, j * terms), offset(matrix, j * terms), columns - j, terms)
            continue
        for t in range(terms):
            store(out, j * terms + t * LANES, some(matrix, t * columns + j, columns - j))
