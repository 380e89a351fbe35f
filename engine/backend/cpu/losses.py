"""The kernels of `backend/losses.py`. Each finds a loss and its gradient in one pass, where torch takes several."""

from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, Reals, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    floats,
    given,
    if_less,
    load,
    log,
    longs,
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

MOST_CLASSES = 512
_BLOCK_BYTES = 4 * LANES * MOST_CLASSES
_LABEL_BYTES = 8 * LANES
_WORK = 30
"""Multiply-adds that take as long as one unit's loss."""


def unit_losses(z: Tensor, t: Tensor, logistic: bool) -> tuple[Tensor, Tensor]:
    losses, grad = z.new_empty(z.shape[:-1]), z.new_empty(z.shape)
    inputs = z.contiguous(), t.expand_as(z).contiguous()
    _unit_losses(tasks_for(_WORK * z.numel()), losses, grad, *inputs, losses.numel(), z.shape[-1], logistic)
    return losses, grad


def softmax_losses(z: Tensor, classes: Tensor | None) -> tuple[Tensor, Tensor]:
    """With no classes, no unit's target is 1, which leaves log Σ exp z and softmax(z)."""
    losses, grad = z.new_empty(z.shape[:-1]), z.new_empty(z.shape)
    z = z.reshape(-1, *z.shape[-2:])
    classes = None if classes is None else classes.reshape(z.shape[:2])
    strides = *z.stride(), *((0, 0) if classes is None else classes.stride())
    _softmax_losses(tasks_for(_WORK * z.numel()), losses, grad, z, classes, losses.numel(), *z.shape[1:], *strides)
    return losses, grad


def mean_loss(losses: Tensor, grad: Tensor, weight: Tensor | None, total: Tensor, count: int) -> Tensor:
    scaled = grad.new_empty(grad.shape)
    weight = None if weight is None else weight.expand_as(losses).contiguous()
    inputs = losses.contiguous(), grad.contiguous(), weight
    _mean_loss(tasks_for(4 * grad.numel()), total, scaled, *inputs, *grad.shape, count)
    return scaled


@subroutine
def _unit_loss(z: Pointer, t: Pointer, logistic: int) -> tuple[Pointer, Pointer]:
    """Cross-entropy is max(z, 0) − t z + log(1 + exp −|z|), which cannot overflow."""
    if not logistic:
        return 0.5 * (z - t) * (z - t), z - t
    tail = exp_minus(if_less(z, 0, z, 0 - z), 0)
    return (if_less(z, 0, 0, 1) - t) * z + log(1 + tail), if_less(z, 0, tail, 1) / (1 + tail) - t


@kernel
def _unit_losses(
    task: int, tasks: int, losses: Floats, grad: Floats, z: Floats, t: Floats, rows: int, units: int, logistic: int
) -> None:
    first, last = rows * task // tasks, rows * (task + 1) // tasks
    if units == 1:  # There is nothing to add up, so each lane takes a row.
        for row in range(first, last, LANES):
            left = last - row
            loss, own_grad = _unit_loss(masked_load(z, row, left, 0), masked_load(t, row, left, 0), logistic)
            masked_store(losses, row, left, loss)
            masked_store(grad, row, left, own_grad)
        return
    lossless = -100 if logistic else 0  # With a target of 0, this z adds nothing in the lanes past the last unit.
    for row in range(first, last):
        total = splat(0)
        for at in range(row * units, (row + 1) * units, LANES):
            left = (row + 1) * units - at
            loss, own_grad = _unit_loss(masked_load(z, at, left, lossless), masked_load(t, at, left, 0), logistic)
            total += loss
            masked_store(grad, at, left, own_grad)
        losses[row] = reduce_sum(total)


@kernel
def _softmax_losses(
    task: int, tasks: int, losses: Floats, grad: Floats, z: Strided[Floats], classes: Maybe[Strided[Longs]],
    rows: int, group_rows: int, units: int, z_group: int, z_row: int, z_unit: int, class_group: int, class_row: int,
) -> None:  # fmt: skip
    """z is [groups, group_rows, units]. A few units would not fill a vector, so each lane of a block takes a row."""
    block = floats(stack_buffer(_BLOCK_BYTES))
    labels = longs(stack_buffer(_LABEL_BYTES))
    start, last = rows * task // tasks, rows * (task + 1) // tasks
    group, row = start // group_rows, start % group_rows
    for first in range(start, last, LANES):
        count = min(LANES, last - first)
        for unit in range(units):
            no_unroll()
            store(block, unit * LANES, 0)
        for lane in range(count):
            own = offset(z, group * z_group + row * z_row)
            for unit in range(units):
                no_unroll()
                block[unit * LANES + lane] = own[unit * z_unit]
            label = classes[group * class_group + row * class_row] if given(classes) else -1
            labels[lane] = label if label < units else -1
            losses[first + lane] = own[label * z_unit] if labels[lane] >= 0 else 0
            group, row = (group, row + 1) if row + 1 < group_rows else (group + 1, 0)
        top = load(block, 0)
        for at in range(0, units * LANES, LANES):
            no_unroll()
            top = if_less(top, load(block, at), load(block, at), top)
        mass = splat(0)
        for at in range(0, units * LANES, LANES):
            no_unroll()
            store(block, at, exp_minus(load(block, at) - top, 0))
            mass += load(block, at)
        for at in range(0, units * LANES, LANES):
            no_unroll()
            store(block, at, load(block, at) * (1 / mass))
        masked_store(losses, first, count, top - masked_load(losses, first, count, 0) + log(mass))
        for lane in range(count):
            own = offset(grad, (first + lane) * units)
            for unit in range(units):
                no_unroll()
                own[unit] = block[unit * LANES + lane]
            if labels[lane] >= 0:
                own[labels[lane]] -= 1


@kernel
def _mean_loss(
    task: int, tasks: int, total: Reals, scaled: Floats, losses: Floats, grad: Floats, weight: Maybe[Floats],
    replicas: int, rows: int, units: int, count: int,
) -> None:  # fmt: skip
    if task == 0:  # One task adds up all the losses, so that their order is fixed.
        for replica in range(replicas):
            summed = 0.0
            for row in range(replica * rows, (replica + 1) * rows):
                summed += losses[row] * weight[row] if given(weight) else losses[row]
            total[replica] += summed / count
    first, last = replicas * rows * task // tasks, replicas * rows * (task + 1) // tasks
    if given(weight):
        for row in range(first, last):
            _scale(scaled, grad, row * units, (row + 1) * units, weight[row] / count)
    else:
        _scale(scaled, grad, first * units, last * units, 1 / count)


@subroutine
def _scale(out: Pointer, x: Pointer, start: int, stop: int, factor: float) -> None:
    for at in range(start, stop, LANES):
        masked_store(out, at, stop - at, masked_load(x, at, stop - at, 0) * factor)
