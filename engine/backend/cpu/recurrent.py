"""Kernels that take a traced recurrent net through time, and backpropagate through it.

Sequences are independent, so each thread takes a block of them through every step, and never waits for another.
"""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.cpu.cells import functions_of, inlined, named_for
from reverie.engine.backend.cpu.launch import Floats, Kernel, Maybe, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, product, some, strips
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    given,
    if_less,
    masked_store,
    offset,
    splat,
    subroutine,
)
from reverie.engine.backend.feedback import Clamped, Feedback, Sampled
from reverie.engine.backend.linear import grad_weight
from reverie.engine.backend.tracing import Cell, TracedNet

_MOST_ROWS = 32


def run(
    net: TracedNet, x: Tensor, state: Tensor, z: Tensor, one_hot: bool, feedback: Feedback | None = None
) -> tuple[Tensor, Tensor]:
    """Fill z with the last outputs, and return it with the final state. With `feedback`, z starts the free run."""
    _, states = _forward(net, x, state, z, one_hot, feedback, kept=1)
    return z, states[:, len(x) % 2].transpose(0, 1).flatten(1)


def vjp(
    net: TracedNet, x: Tensor, state: Tensor, z: Tensor, one_hot: bool, grads: Mapping[Tensor, Tensor]
) -> Callable[[Tensor], None]:
    """Fill z with the last outputs, and return the function that turns ∂E/∂z into the weights' `grads`."""
    (cell, numbers, u, w, b), v, c = net
    totals, states = _forward(net, x, state, z, one_hot, None, kept=len(x))

    def backward(grad: Tensor) -> None:
        if grad.shape != z.shape:
            raise ValueError(f"Outputs of shape {tuple(z.shape)} cannot have a gradient of shape {tuple(grad.shape)}.")
        transposed = strips(w, turned=True), strips(v, turned=True)
        k = x.new_tensor(numbers) if numbers else None
        carried = torch.zeros_like(states[:, 0])
        _kernels(cell)[1](*_sizes(net, x, z), grad.contiguous(), *transposed, k, totals, states, carried)
        # Every step shares the weights, so each gradient is one product over all the steps and rows.
        h, delta = states[0], _rows(totals)
        grad_weight(_rows(x), delta, grads[u][None], sums=grads[b][None, None])
        grad_weight(_rows(h[:-1]), delta, grads[w][None])
        grad_weight(_rows(h[len(h) - len(z) :]), _rows(grad), grads[v][None], sums=grads[c][None, None])

    return backward


def _rows(sequences: Tensor) -> Tensor:
    return sequences.flatten(0, 1)[None]


def _sizes(net: TracedNet, x: Tensor, z: Tensor) -> tuple[int, ...]:
    """The number of tasks, then the arguments with which both kernels begin."""
    steps, rows, _ = x.shape
    threads = tasks_for(steps * rows * net.step.w.numel())
    blocks = -(-rows // (_MOST_ROWS * threads)) * threads
    block = -(-rows // (HEIGHT * blocks)) * HEIGHT
    return min(threads, -(-rows // block)), block, steps, rows, len(z), len(net.v), len(net.c)


def _forward(
    net: TracedNet, x: Tensor, state: Tensor, z: Tensor, one_hot: bool, feedback: Feedback | None, kept: int
) -> tuple[Tensor, Tensor]:
    """The gates of the last `kept` steps and the states around them, as rings that the kernel goes round."""
    (cell, numbers, u, w, b), v, c = net
    _, rows, inputs = x.shape
    if len(z) > len(x) or z.shape[1:] != (rows, len(c)) or (feedback and len(c) > inputs):
        raise ValueError(f"Inputs of shape {tuple(x.shape)} cannot give outputs of shape {tuple(z.shape)}.")
    totals = x.new_empty(kept, rows, len(b))
    states = x.new_empty(len(cell.results), kept + 1, rows, len(w))
    states[:, 0] = state.unflatten(1, (-1, len(w))).transpose(0, 1)
    k = x.new_tensor(numbers) if numbers else None
    limits = feedback.limits.contiguous() if isinstance(feedback, Clamped) else None
    draws = None
    if isinstance(feedback, Sampled):
        draws = torch.cat([z.new_tensor([feedback.temperature]), feedback.uniform.flatten()])
    weights = u if one_hot else strips(u), strips(w), b, strips(v), c, k
    _kernels(cell)[0](*_sizes(net, x, z), inputs, kept, one_hot, x, *weights, totals, states, z, limits, draws)
    return totals, states


@cache
def _kernels(cell: Cell) -> tuple[Kernel, Kernel]:
    operations = {"tanh": _tanh, "sigmoid": _sigmoid, "relu": _relu, "flushed": _flushed}
    activate, update, update_backward = functions_of(cell, operations | {"if_less": if_less, "splat": splat})
    gates = len(cell.activations)
    parts = len(cell.results)

    def forward(
        task: int, tasks: int, block: int, steps: int, rows: int, last: int, units: int, outputs: int,
        inputs: int, kept: int, one_hot: int,
        x: Floats, u: Floats, w: Floats, b: Floats, v: Floats, c: Floats, k: Maybe[Floats],
        totals: Floats, states: Floats, z: Floats, limits: Maybe[Floats], draws: Maybe[Floats],
    ) -> None:  # fmt: skip
        width = gates * units
        plane = (kept + 1) * rows * units  # From one part of the state to the next.
        for first in range(task * block, rows, tasks * block):
            count = min(block, rows - first)
            lines, length = _lines(gates, count, units)
            for t in range(steps):
                now = offset(x, (t * rows + first) * inputs)
                total = offset(totals, (t % kept * rows + first) * width)
                old = offset(states, (t % (kept + 1) * rows + first) * units)
                new = offset(states, ((t + 1) % (kept + 1) * rows + first) * units)
                out = offset(z, (max(0, t - steps + last) * rows + first) * outputs)
                if given(limits):
                    for row in range(count):
                        limit = offset(limits, (first + row) * outputs)
                        clamp(offset(now, row * inputs), offset(out, row * outputs), limit, outputs)
                if given(draws):
                    for row in range(count):
                        uniform = draws[1 + t * rows + first + row]
                        _sample(offset(now, row * inputs), offset(out, row * outputs), outputs, draws[0], uniform)
                if one_hot:
                    _look_up(total, b, now, u, count, inputs, width)
                else:
                    product(total, b, 0, now, u, count, inputs, width)
                product(total, total, width, old, w, count, units, width)
                # The gates have a short loop of their own, so that the processor overlaps their exponentials.
                for line in range(lines * gates):
                    for j in range(0, length, LANES):
                        at, left = line * length + j, length - j
                        masked_store(total, at, left, activate(line % gates, some(total, at, left)))
                for line in range(lines):
                    for j in range(0, length, LANES):
                        at, left = line * length + j, length - j
                        g = _load(offset(total, gates * line * length + j), gates, length, left)
                        _store(offset(new, at), plane, left, update(g, _load(offset(old, at), parts, plane, left), k))
                if given(limits) or given(draws) or t >= steps - last:
                    product(out, c, 0, new, v, count, units, outputs)

    def backward(
        task: int, tasks: int, block: int, steps: int, rows: int, last: int, units: int, outputs: int,
        grad_z: Floats, w_t: Floats, v_t: Floats, k: Maybe[Floats], totals: Floats, states: Floats, carried: Floats,
    ) -> None:  # fmt: skip
        """The gates in `totals` become δ = ∂E/∂total. `carried` starts at zero, and takes ∂E/∂state back a step."""
        width = gates * units
        for first in range(task * block, rows, tasks * block):
            count = min(block, rows - first)
            lines, length = _lines(gates, count, units)
            grad = offset(carried, first * units)
            for t in range(steps - 1, -1, -1):
                total = offset(totals, (t * rows + first) * width)
                old = offset(states, (t * rows + first) * units)
                if t >= steps - last:  # ∂E/∂h(t) += ∂E/∂z(t) Vᵀ
                    out = offset(grad_z, ((t - steps + last) * rows + first) * outputs)
                    product(grad, grad, units, out, v_t, count, outputs, units)
                for line in range(lines):
                    for j in range(0, length, LANES):
                        at, left = line * length + j, length - j
                        own = offset(total, gates * line * length + j)
                        g = _load(own, gates, length, left)
                        s = _load(offset(old, at), parts, (steps + 1) * rows * units, left)
                        delta, earlier = update_backward(g, s, k, _load(offset(grad, at), parts, rows * units, left))
                        _store(own, length, left, delta)
                        _store(offset(grad, at), rows * units, left, earlier)
                if t:  # ∂E/∂h(t-1) += δ(t) Wᵀ
                    product(grad, grad, units, total, w_t, count, width, units)

    return kernel(named_for(cell, forward)), kernel(named_for(cell, backward))


@inlined  # type: ignore[untyped-decorator]
def _lines(gates: int, rows: int, units: int) -> tuple[int, int]:
    """With one gate, the rows run together as one line, which wastes fewer lanes."""
    return (1, rows * units) if gates == 1 else (rows, units)


@inlined  # type: ignore[untyped-decorator]
def _load(first: Pointer, count: int, step: int, left: int) -> Any:
    """Four vectors, `step` apart. Those beyond `count` repeat the last, and the compiler drops them."""
    second, third, fourth = min(1, count - 1) * step, min(2, count - 1) * step, min(3, count - 1) * step
    return some(first, 0, left), some(first, second, left), some(first, third, left), some(first, fourth, left)


@inlined  # type: ignore[untyped-decorator]
def _store(first: Pointer, step: int, left: int, vectors: Any) -> None:
    for i in range(len(vectors)):
        masked_store(first, i * step, left, vectors[i])


@inlined  # type: ignore[untyped-decorator]
def _tanh(z: Any) -> Any:
    grown = exp_minus(z + z, 1)
    return grown / (grown + 2)


@inlined  # type: ignore[untyped-decorator]
def _sigmoid(z: Any) -> Any:
    return 1 / exp_minus(0 - z, -1)


@subroutine
def _relu(z: Any) -> Any:
    return if_less(z, 0, 0, z)


@inlined  # type: ignore[untyped-decorator]
def _flushed(grad: Any) -> Any:
    """A vanishing gradient would turn subnormal, which many CPUs handle very slowly."""
    return if_less(if_less(grad, 0, 0 - grad, grad), 1e-18, 0, grad)


@subroutine
def clamp(x: Pointer, z: Pointer, limits: Pointer, count: int) -> None:
    """`Clamped`, for one row."""
    for i in range(count):
        x[i] = max(-limits[i], min(z[i], limits[i])) if z[i] == z[i] else 0


@subroutine
def _sample(x: Pointer, z: Pointer, count: int, temperature: float, uniform: float) -> None:
    """`Sampled`, for one row."""
    top = z[0]
    for i in range(count):
        top = max(top, z[i])
    for i in range(0, count, LANES):
        masked_store(x, i, count - i, exp_minus((some(z, i, count - i) - top) / temperature, 0))
    mass = 0.0
    for i in range(count):
        mass += x[i]
    mass *= uniform
    drawn = 0
    for i in range(count):
        mass -= x[i]
        drawn = i + 1 if mass > 0 else drawn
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
