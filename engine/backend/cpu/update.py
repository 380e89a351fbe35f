"""Compiles an update rule into one pass over the weights."""

from functools import cache

from reverie.engine.backend.cpu.launch import Kernel, Longs, Maybe, Reals, kernel
from reverie.engine.backend.cpu.simd import subroutine
from reverie.engine.backend.elementwise import Equation, Value, like


@subroutine
def _flushed(value: Value) -> Value:
    """A weight or a memory that decays with no gradient would turn subnormal, which many CPUs handle very slowly."""
    return like(value, 0) if abs(value) < like(value, 1e-30) else value


@kernel
def count_step(task: int, tasks: int, steps: Reals, replicas: int) -> None:
    for r in range(replicas):
        steps[r] += 1


@cache
def compiled(rule: Equation, penalty: Equation, memories: int) -> Kernel:
    """The kernel that updates each span of the buffers. A span is (start, stop, replica, whether it is penalised)."""
    subroutine(rule)
    subroutine(penalty)

    def update(
        task: int, tasks: int, spans: Longs, count: int, rates: Reals, steps: Reals,
        weights: Reals, grad: Reals, firsts: Maybe[Reals] = None, seconds: Maybe[Reals] = None,
    ) -> None:  # fmt: skip
        for span in range(count * task // tasks, count * (task + 1) // tasks):
            start, stop, r = spans[4 * span], spans[4 * span + 1], spans[4 * span + 2]
            t, rate, momentum = steps[r], rates[4 * r], rates[4 * r + 1]
            zero = like(t, 0)
            decay, l1_decay = (rates[4 * r + 2], rates[4 * r + 3]) if spans[4 * span + 3] else (zero, zero)
            for i in range(start, stop):
                g = penalty(grad[i], weights[i], decay, l1_decay)
                first = firsts[i] if memories > 0 else zero
                second = seconds[i] if memories > 1 else zero
                change, first, second = rule(g, first, second, rate, momentum, t)
                weights[i] = _flushed(weights[i] + change)
                if memories > 0:
                    firsts[i] = _flushed(first)
                if memories > 1:
                    seconds[i] = _flushed(second)

    return kernel(update)
