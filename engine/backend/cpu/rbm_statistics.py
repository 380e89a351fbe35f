"""One pass over the states of a restricted Boltzmann machine, which readies them for the product that learns.

`Restricted.contrast` holds its torch form, with the equations.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, masked_load, masked_store, offset, reduce_sum, splat
from reverie.engine.backend.dispatch import suits_kernel


def centre(
    states: Sequence[Tensor],
    signs: Tensor,
    offsets: Sequence[Tensor],
    biases: Sequence[Tensor],
    factors: Tensor | None,
    folded: bool,
) -> tuple[Tensor, Tensor] | None:
    """The visible rows and the signed, centred hidden rows whose product is ∇W. None where the kernel does not apply.

    `states` are v and h of the data, then of the model. Both `biases` become their gradients or, given
    `factors` [R, 2], move by the second of those times their gradients.
    """
    (replicas, data, inputs), (_, chains, units) = states[0].shape, states[3].shape
    if not suits_kernel(signs):
        return None
    if (states[1].shape, states[2].shape) != ((replicas, data, units), (replicas, chains, inputs)):
        return None
    rows, states = data + chains + 1, [state.contiguous() for state in (*states, signs)]
    visible, hidden = signs.new_empty(replicas, rows, inputs), signs.new_empty(replicas, rows, units)
    tasks = min(replicas, torch.get_num_threads())
    tensors = (*states, *offsets, *biases, visible, hidden, factors)
    _centre(tasks, *tensors, folded, replicas, data, chains, inputs, units)
    return visible, hidden


@kernel
def _centre(
    task: int, tasks: int,
    v: Floats, h: Floats, v_model: Floats, h_model: Floats, signs: Floats, mus: Floats, lams: Floats, a: Floats,
    b: Floats, visible: Floats, hidden: Floats, factors: Maybe[Floats],
    folded: int, replicas: int, data: int, chains: int, inputs: int, units: int,
) -> None:  # fmt: skip
    rows = data + chains
    for r in range(task, replicas, tasks):
        mu, lam, last = offset(mus, r * inputs), offset(lams, r * units), offset(hidden, (r * rows + r + rows) * units)
        scale = factors[2 * r + 1] if given(factors) else 1
        # The sums gather in μ's row of each result, and μ itself takes the last turn.
        change = offset(visible, (r * rows + r + rows) * inputs)
        for row in range(rows + 1):
            at, sign, share, overlap = r * rows + r + row, signs[r * rows + r + row], splat(0), splat(0)
            own = r * data + row if row < data else r * chains + row - data
            x = mu if row == rows else offset(v if row < data else v_model, own * inputs)
            y = offset(h if row < data else h_model, own * units)
            for j in range(0, units, LANES):
                centre_of_h, signed = (
                    masked_load(lam, j, units - j, 0),
                    masked_load(last, j, units - j if row else 0, 0),
                )
                if row < rows:
                    earlier, signed = signed, sign * (masked_load(y, j, units - j, 0) - centre_of_h)
                    masked_store(hidden, at * units + j, units - j, signed)
                    masked_store(last, j, units - j, earlier - signed)
                share += centre_of_h * signed
            weight = sign - folded * reduce_sum(share)
            for i in range(0, inputs, LANES):
                value = masked_load(x, i, inputs - i, 0)
                overlap += value * masked_load(mu, i, inputs - i, 0)
                summed = masked_load(change, i, inputs - i if row else 0, 0) + weight * value
                if row < rows:
                    masked_store(change, i, inputs - i, summed)
                else:
                    old = masked_load(a, r * inputs + i, inputs - i if given(factors) else 0, 0)
                    masked_store(a, r * inputs + i, inputs - i, old + scale * summed)
                masked_store(visible, at * inputs + i, inputs - i, value)
            weight = scale * (folded * reduce_sum(overlap) + (row == rows))
            for j in range(0, units, LANES):
                old = masked_load(b, r * units + j, units - j if row or given(factors) else 0, 0)
                masked_store(
                    b, r * units + j, units - j, old - weight * masked_load(hidden, at * units + j, units - j, 0)
                )
