"""The kernels of backend/sparse.py. They read each row of a table where it lies, with no copy for each entry."""

from reverie.engine.backend.cpu import simd
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, load, masked_load, masked_store, offset, splat, store


@kernel
def accumulate(
    task: int, tasks: int, out: Floats, out_rows: Longs, out_depth: int, x: Floats, x_rows: Maybe[Longs], x_depth: int,
    amounts: Maybe[Floats], count: int, depth: int, width: int,
) -> None:  # fmt: skip
    """out[out_rows[n], k] += amounts[n, k] x[x_rows[n], k], as one task. A depth of 1 is the same for every k."""
    out_step = width if out_depth > 1 else 0
    x_step = width if x_depth > 1 else 0
    whole = width - width % LANES
    for n in range(count):
        x_row = x_rows[n] if given(x_rows) else n
        for k in range(depth):
            target = offset(out, out_rows[n] * out_depth * width + k * out_step)
            source = offset(x, x_row * x_depth * width + k * x_step)
            amount = splat(amounts[n * depth + k]) if given(amounts) else splat(1)
            for j in range(0, whole, LANES):
                simd.no_unroll()
                store(target, j, load(target, j) + amount * load(source, j))
            if whole < width:
                term = amount * masked_load(source, whole, width - whole, 0)
                masked_store(target, whole, width - whole, masked_load(target, whole, width - whole, 0) + term)


@kernel
def dots(
    task: int, tasks: int, out: Floats, table: Floats, rows: Longs, x: Floats, groups: Longs,
    count: int, depth: int, width: int,
) -> None:  # fmt: skip
    for n in range(count * task // tasks, count * (task + 1) // tasks):
        vector = offset(x, groups[n] * width)
        for k in range(depth):
            row = offset(table, (rows[n] * depth + k) * width)
            total = splat(0)
            for j in range(0, width, LANES):
                simd.no_unroll()
                total += masked_load(row, j, width - j, 0) * masked_load(vector, j, width - j, 0)
            out[n * depth + k] = simd.reduce_sum(total)
