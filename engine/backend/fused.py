"""Runs an update rule, written once as arithmetic, on tensors or as one compiled pass over CPU memory."""

from collections.abc import Callable
from functools import cache

from numba.extending import register_jitable

from reverie.engine.backend.cpu.launch import Kernel, Longs, Reals, kernel
from reverie.engine.backend.elementwise import Value, like, sign, where

Rule = Callable[[Value, Value, Value, Value, Value, Value], tuple[Value, Value, Value]]
"""(gradient, first memory, second memory, rate, momentum, steps) -> (change, first memory, second memory)"""

RATE, MOMENTUM, DECAY, L1_DECAY = range(4)
"""The columns of an optimiser's rates."""
_TINY = 1e-30


@register_jitable  # type: ignore[untyped-decorator]
def penalised(gradient: Value, weight: Value, decay: Value, l1_decay: Value) -> Value:
    return gradient + decay * weight + l1_decay * sign(weight)


@register_jitable  # type: ignore[untyped-decorator]
def _flushed(value: Value) -> Value:
    """A weight or a memory that decays with no gradient would turn subnormal, which many CPUs handle very slowly."""
    return where(abs(value) < like(value, _TINY), like(value, 0), value)


@cache
def compiled(rule: Rule, memories: int) -> Kernel:
    """The kernel that applies `rule` to each span (start, stop, replica, whether it decays) of flat buffers.

    It first adds 1 to the steps of the first `advance` replicas, which only a lone task may do.
    """
    register_jitable(no_cfunc_wrapper=True)(rule)

    def update(
        task: int, tasks: int, weights: Reals, gradient: Reals, firsts: Reals, seconds: Reals,
        rates: Reals, steps: Reals, spans: Longs, count: int, advance: int,
    ) -> None:  # fmt: skip
        for r in range(advance):
            steps[r] += 1
        for span in range(count * task // tasks, count * (task + 1) // tasks):
            start, stop, r = spans[4 * span], spans[4 * span + 1], spans[4 * span + 2]
            t, rate, momentum = steps[r], rates[4 * r + RATE], rates[4 * r + MOMENTUM]
            zero, decays = like(t, 0), like(t, spans[4 * span + 3])
            decay, l1_decay = decays * rates[4 * r + DECAY], decays * rates[4 * r + L1_DECAY]
            for i in range(start, stop):
                a, b = firsts[i] if memories > 0 else zero, seconds[i] if memories > 1 else zero
                change, a, b = rule(penalised(gradient[i], weights[i], decay, l1_decay), a, b, rate, momentum, t)
                weights[i] = _flushed(weights[i] + change)
                if memories > 0:
                    firsts[i] = _flushed(a)
                if memories > 1:
                    seconds[i] = _flushed(b)

    return kernel(update)
