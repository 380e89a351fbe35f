"""The innermost loop of a matrix product: a tile of six rows, whose sums stay in registers.

It is written as LLVM code. Numba would need a named variable for each of up to 24 sums, and is slow to compile them.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from reverie.engine.backend.cpu.simd import LANES, load, no_unroll, operation, store

ROWS = 6
_FLOAT, _WORD = ir.FloatType(), ir.IntType(64)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_FIRST = ir.VectorType(ir.IntType(32), LANES)(0)
"""The shuffle that copies the first lane into all."""


def tile_adder(vectors: int, stride: int) -> Any:
    """The operation for tiles so many vectors wide, in a matrix z whose rows are `stride` apart."""
    cells = [(i, j) for i in range(ROWS) for j in range(vectors)]

    @operation(types.void, *[types.int64] * 8)
    def add_tile(
        builder: Any, z: Any, a: Any, rows: Any, terms: Any, b: Any, step: Any, depth: Any, begun: Any
    ) -> None:
        """z[i] += Σₖ a[rows[i] + terms[k]] × b[k × step]. Until `begun`, z counts as zero."""

        def at(address: Any, kind: Any, index: Any) -> Any:
            return builder.gep(builder.inttoptr(address, kind.as_pointer()), [index])

        starts = [at(a, _FLOAT, builder.load(at(rows, _WORD, _WORD(i)))) for i in range(ROWS)]
        sums = {cell: cgutils.alloca_once_value(builder, _VECTOR(0.0)) for cell in cells}
        with cgutils.for_range(builder, depth) as loop:
            no_unroll(builder)
            term = builder.load(at(terms, _WORD, loop.index))
            line = builder.mul(loop.index, step)
            lines = [load(builder, b, builder.add(line, _WORD(j * LANES))) for j in range(vectors)]
            for i, j in cells:
                value = builder.insert_element(_VECTOR(None), builder.load(builder.gep(starts[i], [term])), _WORD(0))
                product = builder.fmul(builder.shuffle_vector(value, value, _FIRST), lines[j], flags=["contract"])
                builder.store(builder.fadd(builder.load(sums[i, j]), product, flags=["contract"]), sums[i, j])
        with builder.if_then(builder.icmp_signed("!=", begun, _WORD(0))):
            for i, j in cells:
                before = load(builder, z, _WORD(i * stride + j * LANES))
                builder.store(builder.fadd(builder.load(sums[i, j]), before), sums[i, j])
        for i, j in cells:
            store(builder, z, _WORD(i * stride + j * LANES), builder.load(sums[i, j]))

    return add_tile
