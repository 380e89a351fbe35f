"""Sums of log(1 + exp z) that take one logarithm for a row, and not one for each unit."""

import math

from reverie.engine.backend.cpu import simd
from reverie.engine.backend.cpu.launch import Floats, Strided, kernel
from reverie.engine.backend.cpu.simd import LANES, exp_minus, if_less, masked_load, splat

_BLOCK = 60 * LANES
"""Factors of up to 2 whose product fits a float64."""
_BYTES = 4 * LANES


@kernel
def sums(
    task: int, tasks: int, out: Floats, z: Strided[Floats], other: Strided[Floats], is_state: int,
    outer: int, middle: int, rows: int, units: int, z0: int, z1: int, z2: int, o0: int, o1: int, o2: int,
) -> None:  # fmt: skip
    """out = Σ s z − log(1 + exp z) if `other` is the state s, or else −Σ log(1 + exp(z + other)).

    log(1 + exp z) = max(z, 0) + log(1 + exp −|z|), and a sum of logarithms is the logarithm of a product.
    """
    lanes = simd.floats(simd.stack_buffer(_BYTES))
    count = outer * middle * rows
    for n in range(count * task // tasks, count * (task + 1) // tasks):
        a, b, c = n // (middle * rows), n // rows % middle, n % rows
        z_at, other_at = a * z0 + b * z1 + c * z2, a * o0 + b * o1 + c * o2
        result = 0.0
        for first in range(0, units, _BLOCK):
            linear, factors = splat(0), splat(1)
            for j in range(first, min(units, first + _BLOCK), LANES):
                value = masked_load(z, z_at + j, units - j, -100)  # Past the end, units are certain to be off.
                given = masked_load(other, other_at + j, units - j, 0)
                if is_state:
                    linear += if_less(value, 0, given, given - 1) * value
                else:
                    value += given
                    linear -= if_less(value, 0, 0, value)
                factors *= exp_minus(if_less(value, 0, value, 0 - value), -1)
            simd.store(lanes, 0, factors)
            product = 1.0
            for lane in range(LANES):
                product *= lanes[lane]
            result += simd.reduce_sum(linear) - math.log(product)
        out[n] = result
