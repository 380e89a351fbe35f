"""CPU kernels that take tanh units or LSTM cells through time. The models' own equations are their torch form.

Sequences are independent, so each thread takes a few of them through every step, and never waits for another.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, product, some, strips
from reverie.engine.backend.cpu.simd import LANES, Pointer, exp_minus, if_less, masked_store, offset, subroutine
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.feedback import Bounded, Drawn, Feedback, bounded

_MOST_WEIGHTS = 1 << 22
"""Recurrent weights beyond which they outgrow the cache, so that threads do better to share each product."""
_MOST_ROWS = 32
_BOUNDED, _DRAWN = 1, 2


class Cells:
    """Works on U, W, b, V and c where they lie. With four sums for each unit, the units are LSTM cells.

    A state is h and then any cells, side by side.
    """

    def __init__(self, weights: Sequence[Tensor], *, one_hot: bool) -> None:
        self._u, self._w, self._b, self._v, self._c = weights
        self._one_hot, (self._units, self._width) = one_hot, self._w.shape
        self._held = self._room(0, 0)

    @staticmethod
    def suit(w: Tensor) -> bool:
        return suits_kernel(w) and w.numel() <= _MOST_WEIGHTS

    def run(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        """The `last` outputs for inputs [steps, rows, inputs], and the state after them."""
        return self._carry(x.contiguous(), state, x.new_empty(last, x.shape[1], len(self._c)), None)

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        """The same, writing each step's first inputs from the output before it, which at first is `z`."""
        return self._carry(x, state, z.clone(memory_format=torch.contiguous_format), feedback)

    def forward(self, x: Tensor, last: int) -> tuple[Tensor, Tensor]:
        """From a blank state: the `last` outputs, and every step's h, which the next call overwrites."""
        if self._held[0].shape[:2] != x.shape[:2]:
            self._held = self._room(len(x), x.shape[1])
        z = x.new_empty(last, x.shape[1], len(self._c))
        self._pass(x.contiguous(), *self._held, z, None)
        return z, self._held[1][0, 1:]

    def backward(self, grad: Tensor) -> Tensor:
        """From ∂E/∂z after `forward`: ∂E/∂ each unit's sums, at every step."""
        sums, states = self._held
        steps, rows, _ = sums.shape
        turned = strips(self._w, turned=True), strips(self._v, turned=True)
        tensors = grad.contiguous(), *turned, sums, states, sums.new_zeros(2, rows, self._units)
        _backward(*self._sizes(steps, rows, len(grad)), *tensors)
        return sums

    def _carry(self, x: Tensor, state: Tensor | None, z: Tensor, feedback: Feedback | None) -> tuple[Tensor, Tensor]:
        sums, states = self._room(1, x.shape[1])
        if state is not None:
            states[:, 0] = state.unflatten(1, (-1, self._units)).transpose(0, 1)
        self._pass(x, sums, states, z, feedback)
        return z, states[:, len(x) % 2].transpose(0, 1).flatten(1)

    def _room(self, steps: int, rows: int) -> tuple[Tensor, Tensor]:
        """For the sums, and for the states from before the first step on. The kernel goes round and round them."""
        kinds = 1 + (self._width > self._units)
        return self._w.new_empty(steps, rows, self._width), self._w.new_zeros(kinds, steps + 1, rows, self._units)

    def _sizes(self, steps: int, rows: int, last: int) -> tuple[int, ...]:
        threads = tasks_for(steps * rows * self._w.numel())
        blocks = -(-rows // (_MOST_ROWS * threads)) * threads
        share = -(-rows // (HEIGHT * blocks)) * HEIGHT
        return min(threads, -(-rows // share)), share, steps, rows, last, self._units, self._width, len(self._c)

    def _pass(self, x: Tensor, sums: Tensor, states: Tensor, z: Tensor, feedback: Feedback | None) -> None:
        steps, rows, inputs = x.shape
        if inputs != len(self._u) or len(z) > steps or not (x.is_contiguous() and x.dtype is sums.dtype):
            raise ValueError(f"Cannot run inputs of {x.dtype} and shape {tuple(x.shape)}.")
        mode, given = 0, z
        if isinstance(feedback, Bounded):
            mode, given = _BOUNDED, feedback.limits.contiguous()
        elif isinstance(feedback, Drawn):
            mode, given = _DRAWN, torch.cat([z.new_tensor([feedback.temperature]), feedback.uniform.flatten()])
        u = self._u if self._one_hot else strips(self._u)
        tensors = x, u, strips(self._w), self._b, strips(self._v), self._c, sums, states, z, given
        options = inputs, len(sums), self._one_hot, mode
        _forward(*self._sizes(steps, rows, len(z)), *options, *tensors)


@kernel
def _forward(
    task: int, tasks: int,
    share: int, steps: int, count: int, last: int, units: int, width: int, outputs: int, inputs: int, kept: int,
    one_hot: int, mode: int,
    x: Floats, u: Floats, w: Floats, b: Floats, v: Floats, c: Floats, sums: Floats, states: Floats, z: Floats,
    feedback: Floats,
) -> None:  # fmt: skip
    to_cells = (kept + 1) * count * units
    for first in range(task * share, count, tasks * share):
        rows = min(share, count - first)
        for t in range(steps):
            now, s = offset(x, (t * count + first) * inputs), offset(sums, (t % kept * count + first) * width)
            before = offset(states, (t % (kept + 1) * count + first) * units)
            after = offset(states, ((t + 1) % (kept + 1) * count + first) * units)
            for row in range(first, first + rows if mode else 0):
                into, said = offset(x, (t * count + row) * inputs), offset(z, row * outputs)
                if mode == _DRAWN:
                    _draw(into, said, outputs, feedback[0], feedback[1 + t * count + row])
                    continue
                for i in range(outputs):
                    into[i] = bounded(said[i], feedback[row * outputs + i])
            if one_hot:
                _look_up(s, b, now, u, rows, inputs, width)
            else:
                product(s, b, 0, now, u, rows, inputs, width)
            product(s, s, width, before, w, rows, units, width)
            if width > units:
                _gates(s, offset(before, to_cells), offset(after, to_cells), after, rows, units)
            else:
                _squash(after, s, rows * units)
            if mode or t >= steps - last:
                out = offset(z, (max(0, t - steps + last) * count + first) * outputs)
                product(out, c, 0, after, v, rows, units, outputs)


@kernel
def _backward(
    task: int, tasks: int, share: int, steps: int, count: int, last: int, units: int, width: int, outputs: int,
    grad: Floats, w: Floats, v: Floats, sums: Floats, h: Floats, back: Floats,
) -> None:  # fmt: skip
    """`w` and `v` are transposed. `back` starts at zero, and carries ∂E/∂h and ∂E/∂cell."""
    a_step = count * units
    for first in range(task * share, count, tasks * share):
        rows, dh = min(share, count - first), offset(back, first * units)
        for t in range(steps - 1, -1, -1):
            s, before = offset(sums, (t * count + first) * width), offset(h, (t * count + first) * units)
            if t >= steps - last:
                taught = offset(grad, ((t - steps + last) * count + first) * outputs)
                product(dh, dh, units, taught, v, rows, outputs, units)
            if width > units:
                cells = offset(before, (steps + 1) * a_step)
                _gates_back(s, cells, offset(cells, a_step), dh, offset(dh, a_step), rows, units)
            else:
                _squash_back(s, offset(before, a_step), dh, rows * units)
            if t:  # The state before the first step is blank, so it serves as a row of zeros.
                product(dh, h, 0, s, w, rows, width, units)


@subroutine
def _tanh(z: Any) -> Any:
    grown = exp_minus(z + z, 1)
    return grown / (grown + 2)


@subroutine
def _flushed(grad: Any) -> Any:
    """A vanishing gradient would turn subnormal, which many CPUs handle very slowly."""
    return if_less(if_less(grad, 0, 0 - grad, grad), 1e-18, 0, grad)


@subroutine
def _draw(x: Pointer, z: Pointer, count: int, temperature: float, uniform: float) -> None:
    top, mass, drawn = z[0], 0.0, 0
    for i in range(count):
        top = max(top, z[i])
    for i in range(0, count, LANES):
        masked_store(x, i, count - i, exp_minus((some(z, i, count - i) - top) / temperature, 0))
    for i in range(count):
        mass += x[i]
    mass *= uniform
    for i in range(count):
        mass -= x[i]
        drawn += mass > 0
        x[i] = 0
    x[min(drawn, count - 1)] = 1


@subroutine
def _look_up(out: Pointer, bias: Pointer, x: Pointer, u: Pointer, rows: int, inputs: int, width: int) -> None:
    """out = bias + x @ u, where a row of x has at most one value that is not 0."""
    for row in range(rows):
        line, hot = offset(x, row * inputs), 0
        for i in range(inputs):
            hot = max(hot, i if line[i] else 0)
        for j in range(0, width, LANES):
            left = width - j
            masked_store(out, row * width + j, left, some(bias, j, left) + line[hot] * some(u, hot * width + j, left))


@subroutine
def _squash(out: Pointer, sums: Pointer, count: int) -> None:
    for j in range(0, count, LANES):
        masked_store(out, j, count - j, _tanh(some(sums, j, count - j)))


@subroutine
def _squash_back(delta: Pointer, h: Pointer, dh: Pointer, count: int) -> None:
    for j in range(0, count, LANES):
        y = some(h, j, count - j)
        masked_store(delta, j, count - j, _flushed(some(dh, j, count - j)) * (1 - y * y))


@subroutine
def _gates(sums: Pointer, old: Pointer, new: Pointer, h: Pointer, rows: int, units: int) -> None:
    """The sums become write, keep, content and read. Short loops let the processor overlap their exponentials."""
    for block in range(4 * rows):
        s = offset(sums, block * units)
        if block % 4 == 2:
            _squash(s, s, units)
            continue
        for j in range(0, units, LANES):
            masked_store(s, j, units - j, 1 / exp_minus(0 - some(s, j, units - j), -1))
    for row in range(rows):
        for j in range(0, units, LANES):
            at, left = row * units + j, units - j
            write, keep, content, read = _four(offset(sums, 4 * row * units + j), units, left)
            cell = keep * some(old, at, left) + write * content
            masked_store(new, at, left, cell)
            masked_store(h, at, left, read * _tanh(cell))


@subroutine
def _gates_back(gates: Pointer, old: Pointer, new: Pointer, dh: Pointer, dcell: Pointer, rows: int, units: int) -> None:
    """The gates become the slopes of their sums."""
    for row in range(rows):
        for j in range(0, units, LANES):
            s, at, left = offset(gates, 4 * row * units + j), row * units + j, units - j
            squashed, passed = _tanh(some(new, at, left)), _flushed(some(dh, at, left))
            write, keep, content, read = _four(s, units, left)
            grad = _flushed(some(dcell, at, left) + passed * read * (1 - squashed * squashed))
            masked_store(dcell, at, left, grad * keep)
            masked_store(s, 0, left, grad * content * write * (1 - write))
            masked_store(s, units, left, grad * some(old, at, left) * keep * (1 - keep))
            masked_store(s, 2 * units, left, grad * write * (1 - content * content))
            masked_store(s, 3 * units, left, passed * squashed * read * (1 - read))


@subroutine
def _four(s: Pointer, units: int, left: int) -> Any:
    return some(s, 0, left), some(s, units, left), some(s, 2 * units, left), some(s, 3 * units, left)
