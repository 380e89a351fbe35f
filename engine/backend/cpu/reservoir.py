"""Kernels that take a traced step through time when its recurrent weights are a `ShiftMatrix`."""

from functools import cache
from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor

from reverie.engine.backend.cpu.cells import functions_of, inlined, named_for
from reverie.engine.backend.cpu.launch import Kernel, Longs, Reals, kernel
from reverie.engine.backend.cpu.recurrent import clamp
from reverie.engine.backend.cpu.simd import Pointer, offset, subroutine
from reverie.engine.backend.elementwise import clip, like
from reverie.engine.backend.tracing import Cell, TracedNet, TracedStep


def unroll(step: TracedStep, x: Tensor, state: Tensor) -> Tensor:
    totals = torch.addmm(step.b, x.flatten(0, 1), step.u)
    _kernels(step.cell)[0](1, *_reservoir(step), *x.shape[:2], totals, state.contiguous())
    return totals.view(*x.shape[:2], -1)


def run_freely(net: TracedNet, x: Tensor, z: Tensor, state: Tensor, limits: Tensor) -> tuple[Tensor, Tensor]:
    step, v, c = net
    state = state.clone(memory_format=torch.contiguous_format)
    weights = step.u, step.b, v.T.contiguous(), c
    _kernels(step.cell)[1](1, *_reservoir(step), *x.shape, *v.shape, x, z, state, limits.contiguous(), *weights)
    return z, state


def _reservoir(step: TracedStep) -> tuple[Any, ...]:
    """The arguments with which both kernels begin."""
    connections, units = step.w.weights.shape
    k = step.b.new_tensor(step.numbers)
    return step.w.weights, step.w.shifts, k, step.b.new_empty(2 * units), connections, units


@cache
def _kernels(cell: Cell) -> tuple[Kernel, Kernel]:
    activate, update, _ = functions_of(cell, {"tanh": _tanh, "sigmoid": _sigmoid, "relu": _relu})

    def forward(
        task: int, tasks: int, w: Reals, shifts: Longs, k: Reals, ring: Reals, connections: int, units: int,
        steps: int, rows: int, totals: Reals, state: Reals,
    ) -> None:  # fmt: skip
        """`totals` holds each step's x U + b, and is overwritten with the states."""
        for row in range(rows):
            h = offset(state, row * units)
            for t in range(steps):
                _fill_ring(ring, h, units)
                h = offset(totals, (t * rows + row) * units)
                _add_product(h, ring, w, shifts, connections, units)
                for i in range(units):
                    h[i] = update((activate(0, h[i]),), (ring[i],), k)[0]

    def free_run(
        task: int, tasks: int, w: Reals, shifts: Longs, k: Reals, ring: Reals, connections: int, units: int,
        steps: int, rows: int, inputs: int, features: int, outputs: int,
        x: Reals, z: Reals, state: Reals, limits: Reals, u: Reals, b: Reals, v_t: Reals, c: Reals,
    ) -> None:  # fmt: skip
        joined = features - units
        for row in range(rows):
            h, out = offset(state, row * units), offset(z, row * outputs)
            for t in range(steps):
                now = offset(x, (t * rows + row) * inputs)
                clamp(now, out, offset(limits, row * outputs), outputs)
                _fill_ring(ring, h, units)
                for i in range(units):
                    h[i] = b[i]
                for j in range(inputs):
                    value = now[j]
                    for i in range(units):
                        h[i] += value * u[j * units + i]
                _add_product(h, ring, w, shifts, connections, units)
                for i in range(units):
                    h[i] = update((activate(0, h[i]),), (ring[i],), k)[0]
                for i in range(outputs):
                    v = offset(v_t, i * features)
                    from_inputs = _add_dot(c[i], offset(v, units), offset(now, inputs - joined), joined)
                    out[i] = _add_dot(from_inputs, v, h, units)

    return kernel(named_for(cell, forward)), kernel(named_for(cell, free_run))


@subroutine
def _fill_ring(ring: Pointer, h: Pointer, units: int) -> None:
    """With h twice over, any shift of it is one straight run of memory."""
    for start in (0, units):
        for i in range(units):
            ring[start + i] = h[i]


@subroutine
def _add_product(total: Pointer, ring: Pointer, w: Pointer, shifts: Pointer, connections: int, units: int) -> None:
    """total += h W, four shifts at a time, to load and store the total less often."""
    fours = connections // 4 * 4
    for j in range(0, fours, 4):
        a, b = offset(ring, shifts[j]), offset(ring, shifts[j + 1])
        c, d = offset(ring, shifts[j + 2]), offset(ring, shifts[j + 3])
        own = offset(w, j * units)
        for i in range(units):
            total[i] += own[i] * a[i] + own[units + i] * b[i] + own[2 * units + i] * c[i] + own[3 * units + i] * d[i]
    for j in range(fours, connections):
        a = offset(ring, shifts[j])
        for i in range(units):
            total[i] += w[j * units + i] * a[i]


@register_jitable(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _add_dot(total: Any, a: Pointer, b: Pointer, count: int) -> Any:
    for i in range(count):
        total += a[i] * b[i]
    return total


@inlined  # type: ignore[untyped-decorator]
def _tanh(z: Any) -> Any:
    """Exact to rounding, in arithmetic that vectorises: a Padé fraction for tanh(z / 16), then four doublings."""
    x = clip(z, -20.0, 20.0) * like(z, 1 / 16)
    s = x * x
    p = x * (like(z, 34459425) + s * (like(z, 4729725) + s * (like(z, 135135) + s * (like(z, 990) + s))))
    q = like(z, 34459425) + s * (like(z, 16216200) + s * (like(z, 945945) + s * (like(z, 13860) + s * like(z, 45))))
    p, q = p * like(z, 2.0**-25), q * like(z, 2.0**-25)
    for _ in range(4):
        p, q = (p + p) * q, p * p + q * q
    return p / q


@inlined  # type: ignore[untyped-decorator]
def _sigmoid(z: Any) -> Any:
    half = like(z, 0.5)
    return half + half * _tanh(half * z)


@inlined  # type: ignore[untyped-decorator]
def _relu(z: Any) -> Any:
    return max(z, like(z, 0))
