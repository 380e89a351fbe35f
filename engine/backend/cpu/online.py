"""The kernel of `backend/online.py`, which compiles a model's own rule into its loop."""

from collections.abc import Callable
from functools import cache

from numba.extending import register_jitable

from reverie.engine.backend.cpu.launch import Doubles, Kernel, Longs, Maybe, Reals, kernel
from reverie.engine.backend.cpu.simd import Pointer, given, offset, subroutine
from reverie.engine.backend.elementwise import Value, like

Rule = Callable[[Value, Value, Value], Value]
"""(input, target, output) -> the change in that input's weight"""
COMPILABLE: set[Rule] = set()
SEEN, STREAK = range(2)


def compilable(rule: Rule) -> Rule:
    """Marks a rule that is plain arithmetic, so that it may be compiled. Any other runs on tensors, far more slowly."""
    COMPILABLE.add(rule)
    return subroutine(rule)


@register_jitable(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _total_input(w: Pointer, x: Pointer, features: int) -> Value:
    z = w[features]
    for i in range(features):
        z += w[i] * x[i]
    return z


@cache
def compiled(rule: Rule) -> Kernel:
    def learn_from_mistakes(
        task: int, tasks: int, w: Reals, lag: Doubles, counts: Longs, cases: Reals, classes: Longs,
        weight: Maybe[Reals], rows: int, features: int, units: int,
    ) -> None:  # fmt: skip
        for row in range(rows):
            x = offset(cases, row * features)
            most = _total_input(w, x, features)
            answer = 1 if units == 1 and most > 0 else 0
            for unit in range(1, units):
                z = _total_input(offset(w, unit * (features + 1)), x, features)
                if z > most:
                    answer, most = unit, z
            seen = counts[SEEN]
            counts[SEEN] += 1
            if answer == classes[row]:
                counts[STREAK] += 1
                continue
            counts[STREAK] = 0
            one = like(most, 1)
            size = weight[row] if given(weight) else one
            for unit in range(units):
                label = 1 if units == 1 else unit
                t, y = like(one, label == classes[row]), like(one, label == answer)
                if t != y:
                    own_w, own_lag = offset(w, unit * (features + 1)), offset(lag, unit * (features + 1))
                    for i in range(features):
                        change = rule(x[i], t, y) * size
                        own_w[i] += change
                        own_lag[i] += change * seen
                    own_w[features] += rule(one, t, y) * size
                    own_lag[features] += rule(one, t, y) * size * seen

    return kernel(learn_from_mistakes)
