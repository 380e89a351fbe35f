"""Random streams, one a replica, whose whole state is a small tensor.

A draw hashes each element's index with the stream's two words, then advances the words. So the CPU and CUDA
draw the same bits, a CUDA graph draws afresh at each replay, and a replica draws what it would draw alone.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.random import HASH_ROUNDS, MODULI, MULTIPLIERS, draw, pick, to_normal
from reverie.engine.backend.dispatch import has_kernels, suits_kernel

_WORD = 0xFFFFFFFF


def _hashed(index: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """An odd number below 2^24, from an element's index and the stream's two words."""
    x = (index + first) & _WORD
    for turn, (shift, multiplier) in enumerate(HASH_ROUNDS):
        x = (x ^ (x >> shift)) * multiplier & _WORD
        if turn == 0:
            x = x ^ second
    return (x >> 8) | 1


class Random:
    """With several replicas, the first axis of every draw is the replica axis."""

    def __init__(self, seeds: Sequence[int], device: torch.device, dtype: torch.dtype, *purpose: int) -> None:
        self.seeds = tuple(seeds)
        self.device = device
        self.dtype = dtype
        self.state = self._seeded(purpose)
        self._multipliers = torch.tensor(MULTIPLIERS, device=device)
        self._moduli = torch.tensor(MODULI, device=device)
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
            out = draw(self.state, torch.empty(shape, dtype=torch.float32, device=self.device))
            return out if self.dtype is torch.float32 else out.to(self.dtype)
        index = torch.arange(math.prod(shape) // len(self.seeds), device=self.device)
        bits = _hashed(index, self.state[:, :1], self.state[:, 1:])
        self.state.mul_(self._multipliers).remainder_(self._moduli)
        return torch.mul(bits.to(self.dtype), 2.0**-24).view(shape)

    def bernoulli(self, probabilities: Tensor) -> Tensor:
        """1 with each probability, and otherwise 0."""
        if self._sharing:
            rows, axis = self._sharing
            by_row = probabilities.unflatten(axis, (-1, rows))
            drawn = self._uniform(*by_row.shape[: axis + 1], 1, *by_row.shape[axis + 2 :])
            return torch.lt(drawn, by_row, out=probabilities.new_empty(by_row.shape)).view(probabilities.shape)
        if suits_kernel(probabilities):
            probabilities = probabilities.contiguous()
            return draw(self.state, torch.empty_like(probabilities), probabilities)
        return (self.uniform(*probabilities.shape) < probabilities).to(probabilities.dtype)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal, by the inverse of its distribution function. The tails end at 5.3."""
        return self.uniform(*shape).mul_(2).sub_(1).erfinv_().mul_(math.sqrt(2))

    def around(self, mean: Tensor) -> Tensor:
        """Normal, with this mean and a standard deviation of 1."""
        if suits_kernel(mean) and self.dtype is torch.float32:
            return to_normal(self.uniform(*mean.shape), mean.contiguous())
        return self.normal(*mean.shape).add_(mean)

    def categorical(self, probabilities: Tensor) -> Tensor:
        """An index into the last axis, in proportion to `probabilities`."""
        uniform = self.uniform(*probabilities.shape[:-1], 1)
        if probabilities.dim() == 2 and probabilities.stride(0) == 1 and suits_kernel(probabilities, uniform):
            pick(1, uniform, probabilities.T.contiguous(), *probabilities.shape)
            return uniform[:, 0].long()
        totals = probabilities.cumsum(-1)
        return (totals[..., :-1] < uniform * totals[..., -1:]).sum(-1)

    def integers(self, high: int, *shape: int) -> Tensor:
        """Whole numbers from 0 up to, but not including, `high`."""
        return self._wide(*shape).remainder_(high)

    def permutation(self, count: int) -> Tensor:
        """[replicas, count]. Each key ends in its own index, as sorting values is far quicker than `argsort`."""
        bits = count.bit_length()
        keys = self._wide(len(self.seeds), count) >> max(0, bits - 17)  # This leaves room for the index.
        keys = keys << bits | torch.arange(count, device=self.device)
        keys = torch.from_numpy(np.sort(keys.numpy())) if has_kernels(self.device) else keys.sort().values
        return keys.bitwise_and_((1 << bits) - 1)

    def _wide(self, *shape: int) -> Tensor:
        """Whole numbers of 46 bits."""
        high, low = (self._uniform(*shape).mul_(2**23).long() for _ in range(2))
        return high * 2**23 + low

    def _seeded(self, purpose: Sequence[int]) -> Tensor:
        return torch.tensor(_first_words(self.seeds, tuple(purpose)), device=self.device)


@lru_cache(maxsize=16)
def _first_words(seeds: tuple[int, ...], purpose: tuple[int, ...]) -> Array:
    words = np.array([np.random.SeedSequence(seed, spawn_key=purpose).generate_state(2) for seed in seeds], np.int64)
    return np.asarray(words % (np.array(MODULI) - 1) + 1)
