"""The kernels of backend/sparse.py. They read each row of a table where it lies, with no copy for each entry."""

from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, masked_load, masked_store, offset, reduce_sum, splat


@kernel
def accumulate(
    task: int, tasks: int, out: Floats, out_rows: Longs, out_depth: int, x: Floats, x_rows: Maybe[Longs], x_depth: int,
    amounts: Maybe[Floats], count: int, depth: int, width: int,
) -> None:  # fmt: skip
    """out[out_rows[n], k] += amounts[n, k] x[x_rows[n], k], as one task. A depth of 1 is the same for every k."""
    out_step = width if out_depth > 1 else 0
    x_step = width if x_depth > 1 else 0
    for n in range(count):
        target = offset(out, out_rows[n] * out_depth * width)
        source = offset(x, (x_rows[n] if given(x_rows) else n) * x_depth * width)
        for k in range(depth):
            amount = splat(amounts[n * depth + k]) if given(amounts) else splat(1)
            for j in range(0, width, LANES):
                term = amount * masked_load(source, k * x_step + j, width - j, 0)
                masked_store(
                    target, k * out_step + j, width - j, masked_load(target, k * out_step + j, width - j, 0) + term
                )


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
                total += masked_load(row, j, width - j, 0) * masked_load(vector, j, width - j, 0)
            out[n * depth + k] = reduce_sum(total)
