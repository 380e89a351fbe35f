"""The CPU's own matrix product, for what BLAS does badly: small, thin or mostly-zero matrices, and some processors.

A panel of b is copied to where it stays in the first cache, and a strip of the product is summed beside it: six rows
at a time or, where a has enough zeros, row by row over the bits that mark its other values. Both sum in the same
order. A layer's bias and activation are applied as the strip is written out.
"""

from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.activations import LEAK, Activation, identity, leaky_relu, relu, sigmoid, tanh
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.processor import HAS_AVX512
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    floats,
    given,
    if_less,
    load,
    longs,
    masked_load,
    masked_store,
    no_unroll,
    nonzero_mask,
    offset,
    popcount,
    prefetch,
    prefetch_to_write,
    reduce_sum,
    splat,
    stack_buffer,
    store,
    subroutine,
    trailing_zeros,
    transpose_8x8,
)
from reverie.engine.backend.cpu.tile import tile_adder

_IDENTITY, _RELU, _LEAKY_RELU, _SIGMOID, _TANH = range(5)
ACTIVATIONS = {identity: _IDENTITY, relu: _RELU, leaky_relu: _LEAKY_RELU, sigmoid: _SIGMOID, tanh: _TANH}
SIDE = 4 * LANES
"""The width and depth of a panel."""
HEIGHT = 192
"""The rows of a strip."""
_MARKED = 32
"""The panels for which a strip's bits are held at once."""
FEW_ROWS = 16
"""For so few, copying a panel is not worth while."""
# Bytes on the stack.
STRIP = 4 * HEIGHT * SIDE
TABLE = 8 * (HEIGHT + 5)
_PANEL = 4 * SIDE * SIDE
_MARKS = 8 * HEIGHT * _MARKED
_add_tile = tile_adder(1, SIDE)
_add_double_tile = tile_adder(2, SIDE)
_add_wide_tile = tile_adder(4, SIDE)
"""These two fit only in the registers of AVX-512. They read less for each multiply-add."""


def multiply(
    a: Tensor, b: Tensor, out: Tensor | None = None, *, activation: Activation = identity, bias: Tensor | None = None,
    outputs: Tensor | None = None, mask: Tensor | None = None,
    sums: Tensor | None = None, factors: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """Launch `product` on tensors [R, rows, terms] and [R, terms, columns], whose sizes the caller has checked."""
    replicas, rows, terms = a.shape
    columns = b.shape[2]
    if out is None:
        out = a.new_empty(replicas, rows, columns)
    row = sums if bias is None else bias
    product(
        tasks_for(replicas * rows * terms * max(columns, LANES)),
        out, a, b, rows, terms, columns, replicas, *a.stride(), *b.stride(), out.stride(0),
        0 if row is None else row.stride(0), ACTIVATIONS[activation], bias, outputs, mask, sums, factors, None, None,
    )  # fmt: skip
    return out


def forward(x: Tensor, weights: Tensor, bias: Tensor | None, activation: Activation) -> Tensor:
    """A single column would all but waste a tile, so it has a kernel of its own."""
    if not (weights.shape[2] == 1 and activation is identity and x.stride(2) == weights.stride(1) == 1):
        return multiply(x, weights, bias=bias, activation=activation)
    out = x.new_empty(*x.shape[:2], 1)
    strides = x.stride(0), x.stride(1), weights.stride(0), 0 if bias is None else bias.stride(0)
    _column(tasks_for(x.numel() * LANES), out, x, weights, bias, *x.shape, *strides)
    return out


def to_weights(a: Tensor, b: Tensor, out: Tensor, factors: Tensor | None, sums: Tensor | None) -> Tensor:
    """A long single column is much quicker as the single row bᵀ @ aᵀ."""
    if b.shape[2] > 1 or a.numel() <= 30_000:
        return multiply(a, b, out, sums=sums, factors=factors)
    if sums is not None:
        torch.sum(b, 1, keepdim=True, out=sums)
    multiply(b.mT, a.mT, out.mT, factors=factors)
    return out


@kernel
def product(
    task: int, tasks: int, out: Strided[Floats], a: Strided[Floats], b: Strided[Floats],
    rows: int, terms: int, columns: int, replicas: int = 1,
    a_next: int = 0, a_down: int = 0, a_along: int = 0, b_next: int = 0, b_down: int = 0, b_along: int = 1,
    out_next: int = 0, bias_next: int = 0, activation: int = _IDENTITY, bias: Maybe[Strided[Floats]] = None,
    outputs: Maybe[Floats] = None, mask: Maybe[Floats] = None, sums: Maybe[Strided[Floats]] = None,
    factors: Maybe[Floats] = None, row_table: Maybe[Longs] = None, term_table: Maybe[Longs] = None,
) -> None:  # fmt: skip
    """out = f(a @ b + bias) or, given f's `outputs`, (a @ b) × mask × f′. `sums` gets b's column sums.

    Two `factors` for each replica blend the old `out` with the new. The strides `next`, `down` and `along` lead to the
    next replica, row and column. Given tables of offsets, a's value at (i, k) is at row_table[i] + term_table[k].
    """
    panel = floats(stack_buffer(_PANEL))
    strip = floats(stack_buffer(STRIP))
    marks = longs(stack_buffer(_MARKS))
    row_offsets = longs(stack_buffer(TABLE))
    term_offsets = longs(stack_buffer(TABLE))
    first, last = 0, replicas
    top, bottom = 0, rows
    left, right = 0, columns
    if replicas >= tasks:
        first, last = share(replicas, task, tasks, 1)
    elif columns >= SIDE * tasks and rows < min(columns, 40 * tasks):
        left, right = share(columns, task, tasks, SIDE)
    else:
        top, bottom = share(rows, task, tasks, 1)
    # Conditions are joined by & and |, since each `and` or `or` is a branch more to compile.
    may_skip_zeros = (columns > 2 * LANES) & (not given(row_table)) & ((a_along == 1) | (a_down == 1))
    b_line = b_down if b_along == 1 else b_along
    for r in range(first, last):
        for row in range(top, bottom, HEIGHT):
            height = min(HEIGHT, bottom - row)
            list_offsets(row_offsets, row_table, row, height, a_down, r * a_next)
            for column in range(left, right, SIDE):
                width = min(SIDE, right - column)
                in_bias = r * bias_next + column
                in_outputs = (r * rows + row) * columns + column
                into = offset(out, r * out_next + row * columns + column)
                for k in range(0, terms, SIDE):
                    depth = min(SIDE, terms - k)
                    a_block = offset(a, row_offsets[0] + k * a_along)
                    b_block, step = offset(b, r * b_next + k * b_down + column * b_along), b_down
                    a_ahead = offset(a_block, SIDE * a_along if k + SIDE < terms else HEIGHT * a_down - k * a_along)
                    b_ahead = offset(b_block, SIDE * b_down if k + SIDE < terms else SIDE * b_along - k * b_down)
                    if (rows > FEW_ROWS) | (b_along != 1) | (width < SIDE):
                        _pack(panel, b_block, b_down, b_along, depth, width)
                        b_block, step = panel, SIDE
                    if given(sums) & (row == 0):
                        _add_sums(offset(sums, in_bias), b_block, step, depth, width, k)
                    bits = offset(marks, (k >> 6 & _MARKED - 1) * HEIGHT)
                    if may_skip_zeros & ((column == left) | (terms > SIDE * _MARKED)):
                        _mark(bits, a_block, a_down, a_along, height, depth)
                    work = (strip, height, depth, width, b_block, step, k)
                    hints = (b_ahead, b_line, a_ahead, a_down if column == left else 0, a_along, into, columns)
                    if may_skip_zeros and _is_sparse(bits, height, depth, width):
                        _add_sparse(work, hints, a_block, a_down, a_along, bits)
                    else:
                        list_offsets(term_offsets, term_table, k, depth, a_along, 0)
                        add_dense(work, hints, a, row_offsets, term_offsets)
                _finish(
                    into, strip, height, width, columns, activation,
                    bias, in_bias, outputs, mask, in_outputs, factors, r,
                )  # fmt: skip


@kernel
def _column(
    task: int, tasks: int, out: Floats, a: Strided[Floats], b: Strided[Floats], bias: Maybe[Strided[Floats]],
    replicas: int, rows: int, terms: int, a_next: int, a_down: int, b_next: int, bias_next: int,
) -> None:  # fmt: skip
    for r in range(replicas):
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            line = offset(a, r * a_next + row * a_down)
            z = splat(0)
            for k in range(0, terms, LANES):
                prefetch(line, k + 1024)
                z += masked_load(line, k, terms - k, 0) * masked_load(b, r * b_next + k, terms - k, 0)
            out[r * rows + row] = reduce_sum(z) + (bias[r * bias_next] if given(bias) else 0)


@subroutine
def share(count: int, task: int, tasks: int, unit: int) -> tuple[int, int]:
    """Where a task's part of `count` starts and stops, in whole units."""
    units = (count + unit - 1) // unit
    return units * task // tasks * unit, min(units * (task + 1) // tasks * unit, count)


@subroutine
def list_offsets(offsets: Pointer, table: Pointer, first: int, count: int, step: int, base: int) -> None:
    """Five more repeat the last, to fill out a tile."""
    for i in range(count + 5):
        no_unroll()
        at = first + (i if i < count else count - 1)
        offsets[i] = base + (table[at] if given(table) else at * step)


@subroutine
def _add_sums(sums: Pointer, b: Pointer, step: int, depth: int, width: int, begun: int) -> None:
    for j in range(0, width, LANES):
        z = masked_load(sums, j, width - j if begun else 0, 0)
        for k in range(depth):
            no_unroll()
            z += load(b, k * step + j)
        masked_store(sums, j, width - j, z)


@subroutine
def _is_sparse(bits: Pointer, height: int, depth: int, width: int) -> bool:
    """Whether skipping zeros would take fewer cycles."""
    count = 0
    for i in range(height):
        no_unroll()
        count += popcount(bits[i])
    dense = (height + 3) * depth * (width + LANES - 1 >> 4)
    if HAS_AVX512:
        dense = dense * 11 // 16
    return (width > LANES) & (5 * count + 8 * height < dense)


@subroutine
def _finish(
    out: Pointer, strip: Pointer, height: int, width: int, columns: int, activation: int,
    bias: Pointer, in_bias: int, outputs: Pointer, mask: Pointer, in_outputs: int, factors: Pointer, r: int,
) -> None:  # fmt: skip
    """Write the strip out, with all that follows the product."""
    for i in range(height):
        for j in range(0, width, LANES):
            no_unroll()
            z = load(strip, i * SIDE + j)
            at, count = i * columns + j, width - j
            if given(bias):
                z += masked_load(bias, in_bias + j, count, 0)
            if given(mask):
                z *= masked_load(mask, in_outputs + at, count, 0)
            if given(factors):
                z = factors[2 * r] * masked_load(out, at, count, 0) + factors[2 * r + 1] * z
            elif activation == _IDENTITY:
                pass
            elif given(outputs):
                y = masked_load(outputs, in_outputs + at, count, 0)
                if activation <= _LEAKY_RELU:
                    z = if_less(0, y, z, z * (LEAK if activation == _LEAKY_RELU else 0))
                else:
                    z *= (1 - y) * (y if activation == _SIGMOID else 1 + y)
            elif activation <= _LEAKY_RELU:
                z = if_less(z, 0, LEAK * z if activation == _LEAKY_RELU else splat(0), z)
            else:  # σ(z) = 1 / (exp(−z) + 1), and tanh z = (exp(2z) − 1) / (exp(2z) + 1).
                expm1 = exp_minus(z * (-1 if activation == _SIGMOID else 2), 1)
                z = (splat(1) if activation == _SIGMOID else expm1) / (expm1 + 2)
            masked_store(out, at, count, z)


@subroutine
def _pack(panel: Pointer, b: Pointer, down: int, along: int, depth: int, width: int) -> None:
    """Copy a block of b into the panel, with zeros to fill its lines."""
    padded = SIDE if width > LANES else LANES  # What the stack held there might be slow to multiply.
    if along == 1:
        for k in range(depth):
            for j in range(0, padded, LANES):
                no_unroll()
                store(panel, k * SIDE + j, masked_load(b, k * down + j, width - j, 0))
        return
    for j in range(0, padded, 8):
        for k in range(0, depth, 8):
            if down == 1 and j + 8 <= width and k + 8 <= depth:
                transpose_8x8(offset(panel, k * SIDE + j), SIDE, offset(b, j * along + k), along)
                continue
            for i in range(64):
                no_unroll()
                across, deep = j + (i & 7), k + (i >> 3)
                panel[deep * SIDE + across] = b[deep * down + across * along] if across < width and deep < depth else 0


@subroutine
def _prefetch(hints: Any, i: int, width: int, begun: int) -> None:
    """Another core, or main memory, may hold what comes next. Some of it is sent for while row i is summed."""
    b, b_line, a, down, along, out, columns = hints
    if i < SIDE and b_line:
        _prefetch_line(offset(b, i * b_line))
    if down:
        _prefetch_line(offset(a, i * down if along == 1 else (i & SIDE - 1) * along + (i & -SIDE)))
    if columns and not begun:
        for j in range(width + LANES - 1 >> 4):
            no_unroll()
            prefetch_to_write(out, i * columns + j * LANES)


@subroutine
def _prefetch_line(line: Pointer) -> None:
    for j in range(4):
        prefetch(line, j * LANES)


@subroutine
def _mark(bits: Pointer, a: Pointer, down: int, along: int, height: int, depth: int) -> None:
    """Bit k of a row's word says that its value k is not zero."""
    for i in range(height):
        word = 0
        if along == 1:
            for k in range(0, depth, LANES):
                no_unroll()
                word |= nonzero_mask(masked_load(a, i * down + k, depth - k, 0)) << k
        bits[i] = word
    if along != 1:
        for k in range(depth):
            for i in range(height):
                bits[i] |= (a[k * along + i] != 0) << k


@subroutine
def _add_sparse(work: Any, hints: Any, a: Pointer, down: int, along: int, bits: Pointer) -> None:
    """strip += a @ b, over the values of a that `bits` marks."""
    strip, height, _, width, b, step, begun = work
    for i in range(height):
        word = bits[i]
        row, z = offset(a, i * down), offset(strip, i * SIDE)
        z0 = z1 = z2 = z3 = splat(0)
        _prefetch(hints, i, width, begun)
        while word:
            k = trailing_zeros(word)
            word &= word - 1
            value, line = row[k * along], offset(b, k * step)
            z0, z1 = z0 + value * load(line, 0), z1 + value * load(line, LANES)
            z2, z3 = z2 + value * load(line, 2 * LANES), z3 + value * load(line, 3 * LANES)
        if begun:
            z0, z1, z2, z3 = z0 + load(z, 0), z1 + load(z, LANES), z2 + load(z, 2 * LANES), z3 + load(z, 3 * LANES)
        store(z, 0, z0)
        store(z, LANES, z1)
        store(z, 2 * LANES, z2)
        store(z, 3 * LANES, z3)


@subroutine
def add_dense(work: Any, hints: Any, a: Pointer, rows: Pointer, terms: Pointer) -> None:
    """strip += a @ b, six rows at a time so that the sums stay in registers. Until `begun`, strip counts as zero."""
    strip, height, depth, width, b, step, begun = work
    for i in range(0, height, 6):
        for row in range(i, i + 6):
            no_unroll()
            _prefetch(hints, row, width, begun)
        z, tile_rows = offset(strip, i * SIDE), offset(rows, i)
        done = 0
        if HAS_AVX512 and width > 3 * LANES:
            _add_wide_tile(z, a, tile_rows, terms, b, step, depth, begun)
            done = SIDE
        elif HAS_AVX512 and width > LANES:
            _add_double_tile(z, a, tile_rows, terms, b, step, depth, begun)
            done = 2 * LANES
        for j in range(done, width, LANES):
            no_unroll()
            _add_tile(offset(z, j), a, tile_rows, terms, offset(b, j), step, depth, begun)
