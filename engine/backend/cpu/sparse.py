"""The kernels of backend/sparse.py. They read each row of a table where it lies, with no copy for each entry."""

from reverie.engine.backend.cpu import simd
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, masked_load, masked_store, no_unroll, offset, splat


@kernel
def gather(
    task: int, tasks: int, out: Floats, table: Floats, rows: Longs, amounts: Floats, groups: Longs,
    count: int, depth: int, width: int,
) -> None:  # fmt: skip
    """Each group's sum stays in registers, four vectors at a time. It runs as one task."""
    for j in range(0, width, 4 * LANES):
        left = width - j
        z0 = z1 = z2 = z3 = splat(0)
        for n in range(count):
            for k in range(depth):
                no_unroll()
                row = offset(table, (rows[n] * depth + k) * width + j)
                amount = splat(amounts[n * depth + k])
                z0 += amount * masked_load(row, 0, left, 0)
                z1 += amount * masked_load(row, LANES, left - LANES, 0)
                z2 += amount * masked_load(row, 2 * LANES, left - 2 * LANES, 0)
                z3 += amount * masked_load(row, 3 * LANES, left - 3 * LANES, 0)
            if n + 1 == count or groups[n + 1] != groups[n]:
                at = groups[n] * width + j
                masked_store(out, at, left, z0)
                masked_store(out, at + LANES, left - LANES, z1)
                masked_store(out, at + 2 * LANES, left - 2 * LANES, z2)
                masked_store(out, at + 3 * LANES, left - 3 * LANES, z3)
                z0 = z1 = z2 = z3 = splat(0)


@kernel
def scatter(
    task: int, tasks: int, table: Floats, rows: Longs, amounts: Maybe[Floats], groups: Maybe[Longs], x: Floats,
    count: int, depth: int, width: int,
) -> None:  # fmt: skip
    """With no `amounts` they are 1, and with no `groups` each entry has its own row of x. It runs as one task."""
    for n in range(count):
        source = offset(x, (groups[n] if given(groups) else n) * width)
        for k in range(depth):
            target = offset(table, (rows[n] * depth + k) * width)
            amount = splat(amounts[n * depth + k]) if given(amounts) else splat(1)
            for j in range(0, width, LANES):
                no_unroll()
                term = amount * masked_load(source, j, width - j, 0)
                masked_store(target, j, width - j, masked_load(target, j, width - j, 0) + term)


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
                no_unroll()
                total += masked_load(row, j, width - j, 0) * masked_load(vector, j, width - j, 0)
            out[n * depth + k] = simd.reduce_sum(total)
