"""Runs a recurrence through time: a sparse reservoir, a line of taps fed its own outputs, and LSTM cells."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numba.extending import register_jitable
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.compiler import jit
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.elementwise import clip, like
from reverie.engine.backend.feedback import Bounded, bounded

_POWERS = 240
_SUBSPACE = 40
_BLOCK = 96
_NEURONS = ("tanh", "logistic", "rectified")
_LOGISTIC, _RECTIFIED = 1, 2


def spread(state: Tensor, shifts: Tensor, weights: Tensor) -> Tensor:
    """W h for states [rows, units], where unit i hears unit (i + shifts[j]) mod units through weights[j, i].

    Wired so, a sparse product reads memory in straight runs, which is several times quicker than gathering.
    """
    units = state.shape[1]
    return (
        torch.cat([state, state], 1)
        .unfold(1, units, 1)
        .transpose(0, 1)
        .index_select(0, shifts)
        .mul_(weights[:, None])
        .sum(0)
    )


def echo(drive: Tensor, state: Tensor, shifts: Tensor, weights: Tensor, leak: float) -> Tensor:
    """h(t) = (1 - leak) h(t-1) + leak tanh(W h(t-1) + drive(t)), written over `drive` [steps, rows, units]."""
    if suits_kernel(drive, dtype=drive.dtype) and drive.is_contiguous():
        _echo(drive.numpy(), state.contiguous().numpy(), shifts.numpy(), weights.numpy(), leak)
        return drive
    return echo_tensors(drive, state, shifts, weights, leak)


def echo_tensors(drive: Tensor, state: Tensor, shifts: Tensor, weights: Tensor, leak: float) -> Tensor:
    for z in drive:
        state = z.add_(spread(state, shifts, weights)).tanh_().lerp_(state, 1 - leak)
    return drive


def echo_on(x: Tensor, z: Tensor, state: Tensor, feedback: Bounded, leak: float, *weights: Tensor) -> None:
    """On the CPU, run a reservoir and its readout freely. x, z [rows, outputs] and the state change in place.

    `weights` are the shifts and the recurrent weights, the input weights and the units' biases, and the readout's
    weights and bias. It reads the units, and then the last of the inputs.
    """
    *reservoir, readout, bias = weights
    tensors = x, z, state, feedback.limits.contiguous(), *reservoir, readout.T.contiguous(), bias
    _echo_on(leak, *(tensor.numpy() for tensor in tensors))


def taps_on(x: Tensor, z: Tensor, line: Tensor, feedback: Bounded, layers: Sequence[Tensor], neuron: str) -> Tensor:
    """The same for layers on a line of taps, each given as its weights and then its bias. Returns the line."""
    steps, rows, inputs = x.shape
    line = torch.cat([line, x.transpose(0, 1).flatten(1)], 1)
    flat = torch.cat([tensor.t().flatten() for tensor in layers])
    sizes = np.array([len(layers[0]), *(bias.numel() for bias in layers[1::2])])
    arrays = (tensor.numpy() for tensor in (line, z, feedback.limits.contiguous(), flat))
    _taps_on(steps, inputs, _NEURONS.index(neuron), sizes, *arrays)
    x.copy_(line[:, -steps * inputs :].view(rows, steps, inputs).transpose(0, 1))
    return line[:, steps * inputs :]


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _tanh(z: Any) -> Any:
    """To rounding, in arithmetic that vectorises: a Padé fraction for tanh(z / 16), then four doublings."""
    x = clip(z, -20.0, 20.0) * like(z, 1 / 16)
    s = x * x
    p = x * (like(z, 34459425) + s * (like(z, 4729725) + s * (like(z, 135135) + s * (like(z, 990) + s))))
    q = like(z, 34459425) + s * (like(z, 16216200) + s * (like(z, 945945) + s * (like(z, 13860) + s * like(z, 45))))
    p, q = p * like(z, 2.0**-25), q * like(z, 2.0**-25)
    for _ in range(4):
        p, q = (p + p) * q, p * p + q * q
    return p / q


@register_jitable(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _dot(a: Array, b: Array, count: int) -> Any:
    total = a.dtype.type(0)
    for i in range(count):
        total += a[i] * b[i]
    return total


@jit
def _echo(drive: Array, state: Array, shifts: Array, weights: Array, leak: float) -> None:
    steps, rows, units = drive.shape
    ring = np.empty(2 * units, drive.dtype)
    h, again, whole = ring[:units], ring[units:], len(shifts) // 4 * 4
    for row in range(rows):
        rate, z = like(state[row, 0], leak), state[row]
        for t in range(steps):
            for i in range(units):
                h[i] = z[i]
            for i in range(units):
                again[i] = z[i]
            z = drive[t, row]
            for j in range(0, whole, 4):  # Four at a time, to load and store z less often.
                a, b, c, d = ring[shifts[j] :], ring[shifts[j + 1] :], ring[shifts[j + 2] :], ring[shifts[j + 3] :]
                wa, wb, wc, wd = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
                for i in range(units):
                    z[i] += wa[i] * a[i] + wb[i] * b[i] + wc[i] * c[i] + wd[i] * d[i]
            for j in range(whole, len(shifts)):
                a, wa = ring[shifts[j] :], weights[j]
                for i in range(units):
                    z[i] += wa[i] * a[i]
            for i in range(units):
                z[i] = h[i] + rate * (_tanh(z[i]) - h[i])


@jit
def _echo_on(
    leak: float, x: Array, z: Array, state: Array, limits: Array,
    shifts: Array, weights: Array, heard: Array, biases: Array, readout: Array, bias: Array,
) -> None:  # fmt: skip
    (steps, rows, inputs), units = x.shape, len(biases)
    drive, read = np.empty((1, 1, units), x.dtype), readout.shape[1] - units
    new = drive[0, 0]
    for row in range(rows):
        h = state[row]
        for t in range(steps):
            now = x[t, row]
            for i in range(len(bias)):
                now[i] = bounded(z[row, i], limits[row, i])
            for i in range(units):
                new[i] = biases[i]
            for j in range(inputs):
                value, into = now[j], heard[j]
                for i in range(units):
                    new[i] += value * into[i]
            _echo(drive, state[row : row + 1], shifts, weights, leak)
            for i in range(units):
                h[i] = new[i]
            for i in range(len(bias)):
                z[row, i] = _dot(readout[i], h, units) + _dot(readout[i, units:], now[inputs - read :], read) + bias[i]


@jit
def _taps_on(
    steps: int, inputs: int, neuron: int, sizes: Array, line: Array, z: Array, limits: Array, w: Array
) -> None:
    sums, rest = np.empty((2, max(sizes)), line.dtype), like(w[0], 0.5 if neuron == _LOGISTIC else 0.0)
    scale = like(rest, 1) - rest  # The logistic is ½ + ½ tanh(½ y).
    for row in range(len(line)):
        for t in range(steps):
            x, at = line[row, t * inputs :], 0
            for i in range(sizes[-1]):
                x[sizes[0] - inputs + i] = bounded(z[row, i], limits[row, i])
            for layer in range(1, len(sizes)):
                terms, units, hidden = sizes[layer - 1], sizes[layer], layer < len(sizes) - 1
                y = sums[layer % 2] if hidden else z[row]
                for i in range(units):
                    y[i] = _dot(w[at + i * terms :], x, terms) + w[at + units * terms + i]
                for i in range(units if hidden else 0):
                    if neuron == _RECTIFIED:
                        y[i] = max(y[i], like(y[i], 0))
                    else:
                        y[i] = rest + scale * _tanh(scale * y[i])
                x, at = y, at + units * (terms + 1)


def spectral_radius(times: Callable[[Tensor], Tensor], start: Tensor) -> float:
    """The largest magnitude among the eigenvalues of a matrix near radius 1, given its product with rows [1, units].

    Repeated products leave only the leading eigenvectors, and the matrix within their span is small enough to solve.
    """
    rows = []
    for power in range(_POWERS + _SUBSPACE):
        start = times(start)
        if power % 8 == 0:
            start = start / start.norm()
        if power >= _POWERS:
            rows.append(start)
    basis = torch.linalg.qr(torch.cat(rows).T).Q.T
    within = torch.cat([times(row[None]) for row in basis]) @ basis.T
    return float(torch.linalg.eigvals(within.cpu()).abs().max())


def add_gram(total: Tensor, x: Tensor, y: Tensor) -> None:
    """total += [x y]ᵀ[x y] on and below the diagonal, which is half the work. Above it, `total` is left unfinished."""

    size, block = x.shape[1], _BLOCK * (1 + x.shape[1] // 1500)
    if len(x) > 1 and x.stride(1) == 1 and 0 < x.stride(0) < size and size % x.stride(0) == 0:
        _add_tapped(total, x, y, x.stride(0))
    else:
        x = x.contiguous()
        for start in range(0, size, block):
            stop = min(start + block, size)
            _add_product(total[start:stop, :stop], x[:, start:stop], x[:, :stop])
        _add_product(total[size:, :size], y, x)
    _add_product(total[size:, size:], y, y)


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    if a.dtype is total.dtype:
        total.addmm_(a.T, b)
    else:
        total += a.T @ b


def _add_tapped(total: Tensor, x: Tensor, y: Tensor, inputs: int) -> None:
    """Each row of x is the one before, moved on by a tap. So is each row of xᵀx, but for two of its terms."""
    size, taps = x.shape[1], x.split(inputs, 1)
    given = torch.cat([taps[0].T, y.T])
    products = torch.cat([given @ tap for tap in taps], 1)
    total[size:, :size] += products[inputs:]
    gram, first, last = total.new_zeros(size, size), x[0, :-inputs].double(), x[-1, inputs:].double()
    gram[:, :inputs], gram[inputs:, inputs:] = products[:inputs].T, last.outer(last) - first.outer(first)
    for row in range(inputs, size, inputs):
        gram[row : row + inputs, inputs:] += gram[row - inputs : row, :-inputs]
    total[:size, :size] += gram


def lstm(x: Tensor, h: Tensor, cell: Tensor, u: Tensor, w: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Every step's h, and the last cell, by torch's fused kernels. It can be differentiated.

    `u` [4 × cells, inputs], `w` [4 × cells, cells] and `bias` hold write, keep, content and read, in that order.
    """
    with warnings.catch_warnings():
        # cuDNN would rather the weights lay in its own order. Copying them costs little beside a sequence.
        warnings.filterwarnings("ignore", "RNN module weights")
        weights, learning = [u, w, bias, torch.zeros_like(bias)], torch.is_grad_enabled()
        outputs, _, cells = torch.lstm(x, [h[None], cell[None]], weights, True, 1, 0.0, learning, False, False)
    return outputs, cells[0]
