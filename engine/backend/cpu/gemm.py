"""The CPU's own matrix product, for what BLAS does badly: small or thin matrices, and ones that are mostly zeros.

A panel of b is copied to where it stays in the first cache, and a strip of the product is summed beside it: six rows
at a time or, where a has enough zeros, row by row over the bits that mark its other values. Both sum in the same
order. A layer's bias and neuron are applied as the strip is written out.
"""

from typing import Any

from reverie.engine.backend.activations import LEAK, identity, leaky_relu, relu, sigmoid, tanh
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, Strided, kernel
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

ACTIVATIONS = {identity: 0, relu: 1, leaky_relu: 2, sigmoid: 3, tanh: 4}
_LINEAR, _RECTIFIED, _LEAKY, _LOGISTIC, _TANH = ACTIVATIONS.values()
SIDE = 4 * LANES
"""Of a panel."""
HEIGHT, _MARKED = 192, 32
"""The rows of a strip, and the panels' depth for which their bits are held."""
_PANEL, STRIP, _MARKS, TABLE = 4 * SIDE * SIDE, 4 * HEIGHT * SIDE, 8 * HEIGHT * _MARKED, 8 * (HEIGHT + 5)


@kernel
def product(
    task: int, tasks: int, out: Strided[Floats], a: Strided[Floats], b: Strided[Floats],
    few: int, wide: int, replicas: int, rows: int, terms: int, columns: int,
    out_next: int, a_next: int, b_next: int, bias_next: int, a_down: int, a_along: int, b_down: int, b_along: int,
    neuron: int, bias: Maybe[Strided[Floats]], outputs: Maybe[Floats], mask: Maybe[Floats],
    sums: Maybe[Strided[Floats]], factors: Maybe[Floats], row_table: Maybe[Longs], term_table: Maybe[Longs],
) -> None:  # fmt: skip
    """out = f(a @ b + bias) or, given the neurons' `outputs`, (a @ b) × mask × f′. `sums` gets b's column sums.

    Two `factors` for each replica blend the old `out` with the new. Each `next`
    is the step to the next replica. a is reached by its steps `down` and `along` or, if given, by tables of offsets.
    With `few` rows, copying a panel is not worth while. Tasks share out the columns if it is `wide`.
    """
    panel, strip, marks = floats(stack_buffer(_PANEL)), floats(stack_buffer(STRIP)), longs(stack_buffer(_MARKS))
    row_offsets, term_offsets = longs(stack_buffer(TABLE)), longs(stack_buffer(TABLE))
    first, last, top, bottom, left, right = 0, replicas, 0, rows, 0, columns
    if replicas >= tasks:
        first, last = share(replicas, task, tasks, 1)
    elif wide:
        left, right = share(columns, task, tasks, SIDE)
    else:
        top, bottom = share(rows, task, tasks, 1)
    skips = (columns > 2 * LANES) & (not given(row_table)) & ((a_along == 1) | (a_down == 1))
    gap = b_down if b_along == 1 else b_along
    for r in range(first, last):
        for row in range(top, bottom, HEIGHT):
            height = min(HEIGHT, bottom - row)
            list_offsets(row_offsets, row_table, row, height, a_down, r * a_next)
            for column in range(left, right, SIDE):
                width, own, at = min(SIDE, right - column), r * bias_next + column, row * columns + column
                into, seen = offset(out, r * out_next + at), r * rows * columns + at
                for k in range(0, terms, SIDE):
                    depth = min(SIDE, terms - k)
                    lines, step = offset(b, r * b_next + k * b_down + column * b_along), b_down
                    ahead = offset(lines, SIDE * b_down if k + SIDE < terms else SIDE * b_along - k * b_down)
                    if not few & (b_along == 1) & (width == SIDE):
                        _pack(panel, lines, b_down, b_along, depth, width)
                        lines, step = panel, SIDE
                    if given(sums) & (row == 0):
                        _add_sums(offset(sums, own), lines, step, depth, width, k)
                    bits = offset(marks, (k >> 6 & _MARKED - 1) * HEIGHT)
                    block = offset(a, row_offsets[0] + k * a_along)
                    if skips & ((column == left) | (terms > SIDE * _MARKED)):
                        _mark(bits, block, a_down, a_along, height, depth)
                    later = offset(block, SIDE * a_along if k + SIDE < terms else HEIGHT * a_down - k * a_along)
                    work = (strip, height, depth, width, lines, step, k)
                    hints = (ahead, gap, later, a_down * (column == left), a_along, into, columns)
                    if skips and _is_sparse(bits, height, depth, width):
                        _add_sparse(work, hints, block, a_down, a_along, bits)
                    else:
                        list_offsets(term_offsets, term_table, k, depth, a_along, 0)
                        add_dense(work, hints, a, row_offsets, term_offsets)
                _finish(into, strip, height, width, columns, neuron, bias, own, outputs, mask, seen, factors, r)


@kernel
def column(
    task: int, tasks: int, out: Floats, a: Strided[Floats], b: Strided[Floats], bias: Maybe[Strided[Floats]],
    replicas: int, rows: int, terms: int, a_next: int, b_next: int, bias_next: int, a_down: int,
) -> None:  # fmt: skip
    """out = a @ b + bias, for a b of one column, which would all but waste a tile. Each row of a is contiguous."""
    for r in range(replicas):
        for row in range(rows * task // tasks, rows * (task + 1) // tasks):
            line, z = offset(a, r * a_next + row * a_down), splat(0)
            for k in range(0, terms, LANES):
                prefetch(line, k + 1024)
                z += masked_load(line, k, terms - k, 0) * masked_load(b, r * b_next + k, terms - k, 0)
            out[r * rows + row] = reduce_sum(z) + (bias[r * bias_next] if given(bias) else 0)


@subroutine
def share(count: int, task: int, tasks: int, unit: int) -> tuple[int, int]:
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
    """By the cycles that each way would take."""
    count = 0
    for i in range(height):
        no_unroll()
        count += popcount(bits[i])
    return (width > LANES) & (5 * count + 8 * height < (height + 3) * depth * (width + LANES - 1 >> 4))


@subroutine
def _finish(
    out: Pointer, strip: Pointer, height: int, width: int, columns: int, neuron: int,
    bias: Pointer, own: int, outputs: Pointer, mask: Pointer, seen: int, factors: Pointer, r: int,
) -> None:  # fmt: skip
    for i in range(height):
        for j in range(0, width, LANES):
            no_unroll()
            z, at, count = load(strip, i * SIDE + j), i * columns + j, width - j
            if given(bias):
                z += masked_load(bias, own + j, count, 0)
            if given(mask):
                z *= masked_load(mask, seen + at, count, 0)
            if given(factors):
                z = factors[2 * r] * masked_load(out, at, count, 0) + factors[2 * r + 1] * z
            elif neuron == _LINEAR:
                pass
            elif given(outputs):
                y = masked_load(outputs, seen + at, count, 0)
                if neuron <= _LEAKY:
                    z = if_less(0, y, z, z * (LEAK if neuron == _LEAKY else 0))
                else:
                    z *= (1 - y) * (y if neuron == _LOGISTIC else 1 + y)
            elif neuron <= _LEAKY:
                z = if_less(z, 0, LEAK * z if neuron == _LEAKY else splat(0), z)
            else:
                grown = exp_minus(z * (-1 if neuron == _LOGISTIC else 2), 1)
                z = (splat(1) if neuron == _LOGISTIC else grown) / (grown + 2)
            masked_store(out, at, count, z)


@subroutine
def _pack(panel: Pointer, b: Pointer, down: int, along: int, depth: int, width: int) -> None:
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
def _prepare(hints: Any, i: int, width: int, begun: int) -> None:
    """Another core, or main memory, may hold what comes next. Some of each is sent for while a row is summed."""
    panel, gap, a, down, along, out, columns = hints
    if i < SIDE and gap:
        _fetch_line(offset(panel, i * gap))
    if down:
        _fetch_line(offset(a, i * down if along == 1 else (i & SIDE - 1) * along + (i & -SIDE)))
    for j in range(0 if begun or not columns else width + LANES - 1 >> 4):
        no_unroll()
        prefetch_to_write(out, i * columns + j * LANES)


@subroutine
def _fetch_line(line: Pointer) -> None:
    for j in range(4):
        prefetch(line, j * LANES)


@subroutine
def _mark(bits: Pointer, a: Pointer, down: int, along: int, height: int, depth: int) -> None:
    """Bit k of a row's word says that its value k is not zero."""
    for i in range(height):
        word = 0
        for k in range(0, depth if along == 1 else 0, LANES):
            no_unroll()
            word |= nonzero_mask(masked_load(a, i * down + k, depth - k, 0)) << k
        bits[i] = word
    for k in range(0 if along == 1 else depth):
        for i in range(height):
            bits[i] |= (a[k * along + i] != 0) << k


@subroutine
def _add_sparse(work: Any, hints: Any, a: Pointer, down: int, along: int, bits: Pointer) -> None:
    strip, height, _, width, b, step, begun = work
    for i in range(height):
        word, row, z = bits[i], offset(a, i * down), offset(strip, i * SIDE)
        z0 = z1 = z2 = z3 = splat(0)
        _prepare(hints, i, width, begun)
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
    strip, height, depth, width, b, step, begun = work
    for i in range(0, height, 6):
        a0, a1, a2 = offset(a, rows[i]), offset(a, rows[i + 1]), offset(a, rows[i + 2])
        a3, a4, a5 = offset(a, rows[i + 3]), offset(a, rows[i + 4]), offset(a, rows[i + 5])
        for row in range(i, i + 6):
            no_unroll()
            _prepare(hints, row, width, begun)
        for j in range(0, width, LANES):
            z0 = z1 = z2 = z3 = z4 = z5 = splat(0)
            for k in range(depth):
                no_unroll()
                line, at = load(b, k * step + j), terms[k]
                z0, z1, z2 = z0 + a0[at] * line, z1 + a1[at] * line, z2 + a2[at] * line
                z3, z4, z5 = z3 + a3[at] * line, z4 + a4[at] * line, z5 + a5[at] * line
            z = offset(strip, i * SIDE + j)
            if begun:
                z0, z1, z2 = z0 + load(z, 0), z1 + load(z, SIDE), z2 + load(z, 2 * SIDE)
                z3, z4, z5 = z3 + load(z, 3 * SIDE), z4 + load(z, 4 * SIDE), z5 + load(z, 5 * SIDE)
            store(z, 0, z0)
            store(z, SIDE, z1)
            store(z, 2 * SIDE, z2)
            store(z, 3 * SIDE, z3)
            store(z, 4 * SIDE, z4)
            store(z, 5 * SIDE, z5)
