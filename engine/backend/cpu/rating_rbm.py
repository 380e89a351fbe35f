"""A Gibbs step of the ratings RBM, a case at a time so that its weights are read while they are still in the cache.

`RatingRBM._contrast` holds the torch form, with the equations. The levels of a rating fill one vector.
"""

from collections.abc import Mapping, Sequence

from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Longs, kernel
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    floats,
    if_less,
    masked_load,
    masked_store,
    offset,
    reduce_max,
    reduce_sum,
    splat,
    stack_buffer,
    store,
    subroutine,
)
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.random import Random

_NAMES = "weights", "hidden_bias", "visible_bias", "shared_bias", "unit_lean_bias", "case_lean_bias", "popularity_bias"
_VECTOR = 4 * LANES


def contrast(
    chosen: Tensor,
    ratings: int,
    facts: Sequence[Tensor],
    learned: Mapping[str, Tensor],
    gradient: Mapping[str, Tensor],
    steps: int,
    random: Random,
) -> bool:
    """Add the model's statistics less the data's to `gradient`, for cases with this many `ratings` in all.

    `facts` are contiguous: where each case's ratings start, their units and their levels' numbers, the popularity of
    cases and of units, the levels, and the shapes. Returns False, having done nothing, if the kernel does not apply.
    """
    weights, levels = learned["weights"], len(facts[-1])
    if not suits_kernel(weights) or levels > LANES:
        return False
    (_, shapes, hidden), chosen, turned = weights.shape, chosen.contiguous(), facts[-1].T.contiguous()
    means, drawn = weights.new_empty(len(chosen), 2, hidden), chosen.new_empty(ratings)
    tensors = (
        chosen,
        *facts[:-1],
        turned,
        *(each[name] for each in (learned, gradient) for name in _NAMES),
        means,
        drawn,
    )
    for step in range(steps):
        noise = random.uniform(len(chosen), hidden), random.uniform(ratings)
        sizes = len(chosen), levels, shapes, hidden, step == 0, step == steps - 1
        _gibbs(1, *sizes, *tensors, *noise)
    return True


@subroutine
def _add(out: Pointer, at: int, count: int, values: Pointer) -> None:
    masked_store(out, at, count, masked_load(out, at, count, 0) + values)


@kernel
def _gibbs(
    task: int, tasks: int, cases: int, kinds: int, shapes: int, hidden: int, first: int, last: int,
    chosen: Longs, starts: Longs, units: Longs, given: Longs, case_fame: Floats, unit_fame: Floats, scale: Floats,
    bends: Floats, w: Floats, hidden_bias: Floats, visible_bias: Floats, shared: Floats, unit_lean: Floats,
    case_lean: Floats, fame: Floats, d_w: Floats, d_hidden: Floats, d_visible: Floats, d_shared: Floats,
    d_unit_lean: Floats, d_case_lean: Floats, d_fame: Floats, means: Floats, drawn: Longs, bars: Floats,
    probabilities: Floats,
) -> None:  # fmt: skip
    levels, odds, done = masked_load(scale, 0, kinds, 0), floats(stack_buffer(_VECTOR)), 0
    for c in range(cases):
        case, h, h_model = chosen[c], offset(means, 2 * c * hidden), offset(means, (2 * c + 1) * hidden)
        count, own, data = starts[case + 1] - starts[case], offset(units, starts[case]), offset(given, starts[case])
        state, summed, famed = offset(bars, c * hidden), splat(0), splat(0)
        for negative in range(1 - first, 2):
            before = h if first else h_model
            for j in range(0, hidden if negative else 0, LANES):
                on = if_less(masked_load(state, j, hidden - j, 0), masked_load(before, j, hidden - j, 0), 0.5, -0.5)
                masked_store(state, j, hidden - j, on)
            base = masked_load(shared, 0, kinds, -1e30) + case_fame[case] * masked_load(fame, 0, kinds, 0)
            for n in range(count if negative else 0):
                unit = own[n]
                z = (
                    base
                    + masked_load(visible_bias, unit * kinds, kinds, 0)
                    + unit_fame[unit] * masked_load(fame, kinds, kinds, 0)
                )
                z += (case_lean[case] + unit_lean[unit]) * levels
                for r in range(shapes):
                    dot, row = splat(0), offset(w, (unit * shapes + r) * hidden)
                    for j in range(0, hidden, LANES):
                        dot += masked_load(state, j, hidden - j, 0) * masked_load(row, j, hidden - j, 0)
                    z += reduce_sum(dot) * masked_load(bends, r * kinds, kinds, 0)
                z = exp_minus(z - reduce_max(z), 0)
                store(odds, 0, z)
                whole, running, level = reduce_sum(z), odds[0], 0
                for k in range(1, kinds):
                    level += running < probabilities[done + n] * whole
                    running += odds[k]
                drawn[done + n] = level
                if last:
                    actual = scale[data[n]]
                    excess = z / whole - if_less(levels, actual, 0, if_less(actual, levels, 0, 1))
                    _add(d_visible, unit * kinds, kinds, excess)
                    d_unit_lean[unit] += reduce_sum(excess * levels)
                    summed, famed = summed + excess, famed + unit_fame[unit] * excess
            states = offset(drawn, done) if negative else data
            for j in range(0, hidden, LANES):
                z = masked_load(hidden_bias, j, hidden - j, 0)
                for n in range(count):
                    term = splat(0)
                    for r in range(shapes):
                        term += bends[r * kinds + states[n]] * masked_load(
                            w, (own[n] * shapes + r) * hidden + j, hidden - j, 0
                        )
                    z += term
                masked_store(h_model if negative else h, j, hidden - j, 1 / exp_minus(0 - z, -1))
        for j in range(0, hidden if last else 0, LANES):
            seen, dreamt = masked_load(h, j, hidden - j, 0) - 0.5, masked_load(h_model, j, hidden - j, 0) - 0.5
            _add(d_hidden, j, hidden - j, dreamt - seen)
            for n in range(count):
                for r in range(shapes):
                    change = bends[r * kinds + drawn[done + n]] * dreamt - bends[r * kinds + data[n]] * seen
                    _add(d_w, (own[n] * shapes + r) * hidden + j, hidden - j, change)
        _add(d_shared, 0, kinds, summed)
        _add(d_fame, 0, kinds, case_fame[case] * summed)
        _add(d_fame, kinds, kinds, famed)
        d_case_lean[case] += reduce_sum(summed * levels)
        done += count
