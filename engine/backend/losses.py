"""An output layer's loss and its slope as one CPU kernel, in place of ten passes over the outputs.

`models/supervised/outputs.py` has the mathematics. A few units would not fill a vector, so sixteen rows at a time are
turned on their side, one to a lane. Many real values are taken as they lie.
"""

from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Doubles, Floats, Kernel, Longs, Maybe, Reals, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    floats,
    given,
    if_less,
    load,
    log,
    masked_load,
    masked_store,
    no_unroll,
    offset,
    reduce_sum,
    splat,
    stack_buffer,
    store,
    subroutine,
)
from reverie.engine.backend.dispatch import suits_kernel

LOSSES = ("squared", "logistic", "softmax", "mixture")
_SQUARED, _LOGISTIC, _SOFTMAX, _MIXTURE = range(4)
_MOST_UNITS = 512
_BLOCK = 4 * LANES * _MOST_UNITS


def add_loss_grad(
    loss: str,
    z: Tensor,
    target: Tensor,
    weight: Tensor | None,
    totals: Tensor,
    scale: tuple[int, int],
    experts: int = 0,
) -> bool:
    """Turn z [R, rows, units] into the slope of its rows' summed loss, and add that sum to `totals` [R].

    Both are multiplied by the fraction `scale`. A target is each row's class or its values.
    Returns False, having done nothing, where no kernel applies.
    """
    if not (suits_kernel(z) and z.is_contiguous() and z.numel() and loss in LOSSES):
        return False
    (replicas, rows, units), classes = z.shape, target.dtype is torch.int64
    shape, dtype = ((replicas, rows), torch.int64) if classes else (z.shape, torch.float32)
    if not (_fits(target, shape, dtype) and (weight is None or _fits(weight, (replicas, rows), torch.float32))):
        return False
    if (
        totals.numel() != replicas
        or not totals.is_contiguous()
        or (units > _MOST_UNITS if classes else loss in LOSSES[2:])
    ):
        return False
    # Each task has its own sums, which are then added up in a fixed order.
    tasks = tasks_for(30 * z.numel())
    sums = z.new_empty(tasks, replicas, dtype=torch.float64)
    targets = (target, None) if classes else (None, target)
    weights = weight, 0 if weight is None else weight.stride(0)
    fused = (_narrow if classes or units < LANES else _wide)(LOSSES.index(loss))
    fused(tasks, z, sums, *targets, target.stride(0), *weights, *z.shape, *scale, experts)
    _add_up(1, totals, sums, tasks, replicas)
    return True


def _fits(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> bool:
    """Replicas may share their rows."""
    return tensor.shape == shape and tensor.dtype is dtype and (tensor.is_contiguous() or tensor[0].is_contiguous())


@kernel
def _add_up(task: int, tasks: int, totals: Reals, sums: Doubles, count: int, replicas: int) -> None:
    for r in range(replicas):
        for part in range(count):
            totals[r] += sums[part * replicas + r]


@cache
def _wide(kind: int) -> Kernel:
    def wide(
        task: int, tasks: int, z: Floats, sums: Doubles, classes: Maybe[Strided[Longs]], t: Maybe[Strided[Floats]],
        t_next: int,
        weights: Maybe[Strided[Floats]],
        w_next: int, replicas: int, rows: int, units: int, over: int, under: int, experts: int,
    ) -> None:  # fmt: skip
        for r in range(replicas):
            loss = 0.0
            for row in range(rows * task // tasks, rows * (task + 1) // tasks):
                own, wanted = offset(z, (r * rows + row) * units), offset(t, r * t_next + row * units)
                errors, share = splat(0), (weights[r * w_next + row] if given(weights) else 1) * over / under
                for j in range(0, units, LANES):
                    spare = -100 if kind == _LOGISTIC else 0  # A unit past the last adds nothing.
                    error, grad = _unit(
                        kind, masked_load(own, j, units - j, spare), masked_load(wanted, j, units - j, 0)
                    )
                    errors += error
                    masked_store(own, j, units - j, grad * share)
                loss += share * reduce_sum(errors)
            sums[task * replicas + r] = loss

    return kernel(wide)


@cache
def _narrow(kind: int) -> Kernel:
    def narrow(
        task: int, tasks: int, z: Floats, sums: Doubles, classes: Maybe[Strided[Longs]], t: Maybe[Strided[Floats]],
        t_next: int,
        weights: Maybe[Strided[Floats]],
        w_next: int, replicas: int, rows: int, units: int, over: int, under: int, experts: int,
    ) -> None:  # fmt: skip
        block, wanted, shares = floats(stack_buffer(_BLOCK)), floats(stack_buffer(_BLOCK)), floats(stack_buffer(64))
        width, last = units // experts - 1 if kind == _MIXTURE else units, rows * (task + 1) // tasks
        for r in range(replicas):
            loss = 0.0
            for first in range(rows * task // tasks, last, LANES):
                count, own = LANES if first + LANES < last else last - first, offset(z, (r * rows + first) * units)
                for unit in range(width):
                    no_unroll()
                    store(wanted, unit * LANES, 0)
                for lane in range(LANES):
                    row = lane if lane < count else 0  # Lanes past the last row repeat the first, with no share.
                    weight = weights[r * w_next + first + row] if given(weights) else 1
                    shares[lane] = weight if lane < count else 0
                    for unit in range(units):
                        no_unroll()
                        block[unit * LANES + lane] = own[row * units + unit]
                    if not given(classes):
                        for unit in range(units):
                            no_unroll()
                            wanted[unit * LANES + lane] = t[r * t_next + (first + row) * units + unit]
                    elif width == 1 and kind == _LOGISTIC:  # A lone unit stands for the second of two classes.
                        wanted[lane] = classes[r * t_next + first + row]
                    elif 0 <= classes[r * t_next + first + row] < width:
                        wanted[classes[r * t_next + first + row] * LANES + lane] = 1
                errors, share = splat(0), load(shares, 0) * (over / under)
                if kind == _SOFTMAX:
                    errors = _softmax(block, wanted, units)
                elif kind == _MIXTURE:
                    errors = _mixture(block, wanted, experts, width)
                else:
                    for at in range(0, units * LANES, LANES):
                        no_unroll()
                        error, grad = _unit(kind, load(block, at), load(wanted, at))
                        errors += error
                        store(block, at, grad)
                loss += reduce_sum(errors * share)
                for unit in range(units):
                    no_unroll()
                    store(block, unit * LANES, load(block, unit * LANES) * share)
                for lane in range(count):
                    for unit in range(units):
                        no_unroll()
                        own[lane * units + unit] = block[unit * LANES + lane]
            sums[task * replicas + r] = loss

    return kernel(narrow)


@subroutine
def _unit(kind: int, z: Pointer, t: Pointer) -> tuple[Pointer, Pointer]:
    """The loss and its slope. Cross-entropy is max(z, 0) − t z + log(1 + exp −|z|)."""
    if kind == _SQUARED:
        return 0.5 * (z - t) * (z - t), z - t
    tail = exp_minus(if_less(z, 0, z, 0 - z), 0)
    return (if_less(z, 0, 0, 1) - t) * z + log(1 + tail), if_less(z, 0, tail, 1) / (1 + tail) - t


@subroutine
def _softmax(z: Pointer, t: Pointer, units: int) -> Pointer:
    """Turn z into y − t, and return log Σ exp z − Σ t z."""
    top, mass, right = load(z, 0), splat(0), splat(0)
    for unit in range(units):
        no_unroll()
        top = if_less(top, load(z, unit * LANES), load(z, unit * LANES), top)
        right += load(z, unit * LANES) * load(t, unit * LANES)
    for unit in range(units):
        no_unroll()
        store(z, unit * LANES, exp_minus(load(z, unit * LANES) - top, 0))
        mass += load(z, unit * LANES)
    for unit in range(units):
        no_unroll()
        store(z, unit * LANES, load(z, unit * LANES) * (1 / mass) - load(t, unit * LANES))
    return top - right + log(mass)


@subroutine
def _mixture(z: Pointer, t: Pointer, experts: int, width: int) -> Pointer:
    """z holds the gate's logits, then each expert's. The responsibilities h are worked out beyond the end of t."""
    h, nothing = offset(t, width * LANES), offset(t, (width + experts) * LANES)
    for i in range(experts):
        no_unroll()
        store(h, i * LANES, load(z, i * LANES) - _softmax(offset(z, (experts + i * width) * LANES), t, width))
        store(nothing, i * LANES, 0)
    loss = _softmax(z, nothing, experts) - _softmax(h, nothing, experts)
    for i in range(experts):
        store(z, i * LANES, load(z, i * LANES) - load(h, i * LANES))
        for unit in range(experts + i * width, experts + (i + 1) * width):
            no_unroll()
            store(z, unit * LANES, load(z, unit * LANES) * load(h, i * LANES))
    return loss
