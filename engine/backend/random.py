"""Random streams, one a replica, whose whole state is a small tensor.

A draw hashes each element's index with the stream's two words, then advances the words. So the CPU and CUDA
draw the same bits, a CUDA graph draws afresh at each replay, and a replica draws what it would draw alone.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numba import int32
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, log, masked_load, masked_store, operation, splat
from reverie.engine.backend.dispatch import has_kernels, suits_kernel

# Two multiplicative generators with different prime moduli: together, a period near 2^61.
_TIMES = (40014, 40692)
_MODULI = (2147483563, 2147483399)
_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97), (15, 0x7FEB352D))
_WORD = 0xFFFFFFFF
_UNIT = 2.0**-24
_QUANTILE = (0.16423404, 0.9129032, 1.9273624, 1.8659397, 0.97451411, 1.1570517, 1.9435382, 1.7540573, 2.1602602,
             3.9904871, 3.7638425)  # fmt: skip
"""A least-squares fit of √2 erfinv(x) / x to 2 parts in a million, in (w - 8) / (w + 8) with w = -log(1 - x²)."""
_SHARED = 1 << 15
"""Values in a draw, from which threads pay."""


def _odd_bits(index: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """An odd number below 2^24. Times 2^-24, it is inside (0, 1)."""
    x = (index + first) & _WORD
    for turn, (shift, multiplier) in enumerate(_ROUNDS):
        x = (x ^ (x >> shift)) * multiplier & _WORD
        x = x if turn else x ^ second
    return (x >> 8) | 1


@operation(int32, int32, int32, int32)
def _compiled_bits(builder: Any, index: Any, first: Any, second: Any) -> Any:
    """The same in 32-bit instructions. Numba would widen them to 64, at a third of the speed."""
    x = builder.add(index, first)
    for turn, (shift, multiplier) in enumerate(_ROUNDS):
        x = builder.mul(builder.xor(x, builder.lshr(x, x.type(shift))), x.type(multiplier))
        x = x if turn else builder.xor(x, second)
    return builder.or_(builder.lshr(x, x.type(8)), x.type(1))


@kernel
def _draw(
    task: int,
    tasks: int,
    state: Longs,
    out: Floats,
    probabilities: Maybe[Floats],
    replicas: int,
    count: int,
    advance: int,
) -> None:
    """Fill `out` with uniform numbers or, given `probabilities`, with whether each number fell below its chance."""
    for r in range(replicas):
        first, second, start = state[2 * r], state[2 * r + 1], count * task // tasks
        for i in range(start, count * (task + 1) // tasks):
            u = np.float32(_compiled_bits(i, first, second)) * np.float32(_UNIT)
            out[r * count + i] = np.float32(u < probabilities[r * count + i]) if given(probabilities) else u
        if advance:
            state[2 * r], state[2 * r + 1] = first * _TIMES[0] % _MODULI[0], second * _TIMES[1] % _MODULI[1]


@kernel
def _add_noise(task: int, tasks: int, out: Floats, mean: Floats, count: int) -> None:
    """Turn the uniform numbers in `out` into normal ones, and add `mean`."""
    stop = count * (task + 1) // tasks
    for i in range(count * task // tasks, stop, LANES):
        u, factor = masked_load(out, i, stop - i, 0.5), splat(0)
        w = 0 - log(4 * u * (1 - u))
        for coefficient in _QUANTILE:
            factor = factor * ((w - 8) / (w + 8)) + coefficient
        masked_store(out, i, stop - i, masked_load(mean, i, stop - i, 0) + (2 * u - 1) * factor)


class Random:
    """With several replicas, the first axis of every draw is the replica axis."""

    def __init__(self, seeds: Sequence[int], device: torch.device, dtype: torch.dtype, *purpose: int) -> None:
        self.seeds, self.device, self.dtype = tuple(seeds), device, dtype
        self.state = self._seeded(purpose)
        self._multipliers = torch.tensor(_TIMES, device=device)
        self._moduli = torch.tensor(_MODULI, device=device)
        self._sharing: tuple[int, int] | None = None

    @contextmanager
    def aside(self, *purpose: int) -> Iterator[None]:
        """Draw from another stream for a while, so that looking at a model never changes its training."""
        with self._drawing_from(self._seeded((1, *purpose)), None):
            yield

    @contextmanager
    def shared_by(self, rows: int, axis: int) -> Iterator[None]:
        """Give every row the numbers that it would draw alone, and then put the stream back.

        The rows lie along this `axis` of each draw, perhaps several times over.
        """
        with self._drawing_from(self.state.clone(), (rows, axis)):
            yield

    @contextmanager
    def _drawing_from(self, state: Tensor, sharing: tuple[int, int] | None) -> Iterator[None]:
        before = self.state, self._sharing
        self.state = state
        self._sharing = sharing
        try:
            yield
        finally:
            self.state, self._sharing = before

    def uniform(self, *shape: int) -> Tensor:
        """Inside (0, 1), on a grid of 2^-23."""
        if not self._sharing:
            return self._uniform(*shape)
        rows, axis = self._sharing
        return self._uniform(*shape[:axis], shape[axis] // rows, *shape[axis + 1 :]).repeat_interleave(rows, axis)

    def _uniform(self, *shape: int) -> Tensor:
        if has_kernels(self.device):
            out = self._filled(torch.empty(shape, dtype=torch.float32, device=self.device))
            return out if self.dtype is torch.float32 else out.to(self.dtype)
        index = torch.arange(math.prod(shape) // len(self.seeds), device=self.device)
        bits = _odd_bits(index, self.state[:, :1], self.state[:, 1:])
        self.state.mul_(self._multipliers).remainder_(self._moduli)
        return torch.mul(bits.to(self.dtype), _UNIT).view(shape)

    def bernoulli(self, probabilities: Tensor) -> Tensor:
        """1 with each chance, and otherwise 0."""
        if self._sharing:
            rows, axis = self._sharing
            by_row = probabilities.unflatten(axis, (-1, rows))
            drawn = self._uniform(*by_row.shape[: axis + 1], 1, *by_row.shape[axis + 2 :])
            return torch.lt(drawn, by_row, out=probabilities.new_empty(by_row.shape)).view(probabilities.shape)
        if suits_kernel(probabilities):
            probabilities = probabilities.contiguous()
            return self._filled(torch.empty_like(probabilities), probabilities)
        return (self.uniform(*probabilities.shape) < probabilities).to(probabilities.dtype)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal, by the inverse of its distribution function. The tails end at 5.3."""
        return self.uniform(*shape).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def around(self, mean: Tensor) -> Tensor:
        """mean + normal, in one pass."""
        if not (suits_kernel(mean) and self.dtype is torch.float32):
            return self.normal(*mean.shape).add_(mean)
        out, mean = self.uniform(*mean.shape), mean.contiguous()
        _add_noise(torch.get_num_threads() if out.numel() >= _SHARED else 1, out, mean, out.numel())
        return out

    def categorical(self, probabilities: Tensor) -> Tensor:
        """An index into the last axis, in proportion to `probabilities`."""
        totals = probabilities.cumsum(-1)
        return (totals[..., :-1] < self.uniform(*probabilities.shape[:-1], 1) * totals[..., -1:]).sum(-1)

    def integers(self, high: int, *shape: int) -> Tensor:
        """Whole numbers from 0 up to, but not including, `high`."""
        return self._wide(*shape).remainder_(high)

    def permutation(self, count: int) -> Tensor:
        """[replicas, count]. Each key ends in its own index, as sorting values is far quicker than `argsort`."""
        bits = count.bit_length()
        keys = self._wide(len(self.seeds), count) >> max(0, bits - 17) << bits | torch.arange(count, device=self.device)
        keys = torch.from_numpy(np.sort(keys.numpy())) if has_kernels(self.device) else keys.sort().values
        return keys.bitwise_and_((1 << bits) - 1)

    def _filled(self, out: Tensor, probabilities: Tensor | None = None) -> Tensor:
        count, spare = divmod(out.numel(), len(self.seeds))
        assert not spare, "A draw leads with the replica axis."
        fixed = self.state, out, probabilities, len(self.seeds)
        if count >= _SHARED:  # The stream advances only once every thread has read it.
            _draw(torch.get_num_threads(), *fixed, count, 0)
        _draw(1, *fixed, count * (count < _SHARED), 1)
        return out

    def _wide(self, *shape: int) -> Tensor:
        high, low = (self._uniform(*shape).mul_(2**23).long() for _ in range(2))
        return high * 2**23 + low

    def _seeded(self, purpose: Sequence[int]) -> Tensor:
        return torch.tensor(_first_words(self.seeds, tuple(purpose)), device=self.device)


@lru_cache(maxsize=16)
def _first_words(seeds: tuple[int, ...], purpose: tuple[int, ...]) -> Array:
    words = np.array([np.random.SeedSequence(seed, spawn_key=purpose).generate_state(2) for seed in seeds], np.int64)
    return np.asarray(words % (np.array(_MODULI) - 1) + 1)
