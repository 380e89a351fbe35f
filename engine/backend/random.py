"""Random streams, one a replica, whose whole state is a small tensor.

A draw hashes each element's index with the stream's two words, then advances the words. So the CPU and CUDA
draw the same bits, a CUDA graph draws afresh at each replay, and a replica draws what it would draw alone.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.random import HASH_ROUNDS, MODULI, MULTIPLIERS, draw, pick, to_normal
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import has_kernels, suits_kernel

_WORD = 0xFFFFFFFF
_MOST_AHEAD = 1 << 25
"""Numbers drawn ahead. Draws that are larger than this in all keep a GPU busy one at a time."""


@fused
def _hashed(index: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """An odd number below 2^24, from an element's index and the stream's two words."""
    x = (index + first) & _WORD
    for turn, (shift, multiplier) in enumerate(HASH_ROUNDS):
        x = (x ^ (x >> shift)) * multiplier & _WORD
        if turn == 0:
            x = x ^ second
    return (x >> 8) | 1


@fused
def _joined(high: Tensor, low: Tensor) -> Tensor:
    """46 bits, from two hashes."""
    return (high >> 1) << 23 | low >> 1


class _Draw(NamedTuple):
    size: int
    """For each replica."""
    dtype: torch.dtype
    """A real type for uniform numbers, or int64 for the hashes themselves."""

    def numbers(self, words: Tensor) -> Tensor:
        """[..., size], from streams' words [..., 2]."""
        bits = _hashed(torch.arange(self.size, device=words.device), words[..., :1], words[..., 1:])
        return bits if self.dtype is torch.int64 else torch.mul(bits.to(self.dtype), 2.0**-24)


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
        self._supply: Callable[[_Draw], Tensor] | None = None
        """Takes the place of `_draw` while draws are made ahead."""

    def side_by_side(self, purposes: Sequence[tuple[int, ...]]) -> "Random":
        """The streams of these seeds for each purpose in turn, as the replicas of one, so that they draw together."""
        streams = Random(self.seeds, self.device, self.dtype)
        streams.seeds = self.seeds * len(purposes)
        words = np.concatenate([_first_words(self.seeds, purpose) for purpose in purposes])
        streams.state = torch.tensor(words, device=self.device)
        return streams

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
        return self._next(shape, self.dtype)

    def _next(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return (self._supply or self._draw)(_Draw(math.prod(shape) // len(self.seeds), dtype)).view(shape)

    def _draw(self, wanted: _Draw) -> Tensor:
        numbers = wanted.numbers(self.state)
        self.state.mul_(self._multipliers).remainder_(self._moduli)
        return numbers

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
        return self.uniform(*probabilities.shape).lt_(probabilities.detach()).to(probabilities.dtype)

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
        if not has_kernels(self.device):
            return _joined(self._next(shape, torch.int64), self._next(shape, torch.int64))
        high, low = (self._uniform(*shape).mul_(2**23).long() for _ in range(2))
        return high * 2**23 + low

    def _seeded(self, purpose: Sequence[int]) -> Tensor:
        return torch.tensor(_first_words(self.seeds, tuple(purpose)), device=self.device)


class DrawsAhead:
    """Makes all the draws of a piece of work at once: the same numbers, in a few launches for each size of draw.

    The stream's words after k draws are its first words times multiplierᵏ, so no draw has to wait for the one before.
    """

    def __init__(self, random: Random, work: Callable[[], None]) -> None:
        """The work is done once, to see what it draws. It must draw alike every time."""
        self._random = random
        draws: list[_Draw] = []
        words = []

        def noted(wanted: _Draw) -> Tensor:
            draws.append(wanted)
            words.append(random.state.clone())
            return random._draw(wanted)

        first = random.state.clone()
        with self._supplied_by(noted):
            work()
        words.append(random.state)
        powers = [[pow(*pair) for pair in zip(MULTIPLIERS, (k, k), MODULI, strict=True)] for k in range(len(words))]
        jumps = torch.tensor(powers, device=random.device)[:, None]
        # Work that turns to another stream, or holds one replica's back, draws as it goes.
        is_steady = torch.equal(torch.stack(words), first * jumps % random._moduli)
        fits = len(random.seeds) * sum(each.size for each in draws) <= _MOST_AHEAD
        kinds = dict.fromkeys(draws if is_steady and fits else ())
        self._jumps = {kind: jumps[[k for k, each in enumerate(draws) if each == kind]] for kind in kinds}
        self._last_jump = jumps[-1]

    @contextmanager
    def drawn(self) -> Iterator[None]:
        """Draw everything. The work, which is done within, takes its numbers from that."""
        if not self._jumps:
            yield
            return
        state, moduli = self._random.state, self._random._moduli
        ready = {kind: iter(kind.numbers(state * jumps % moduli).unbind()) for kind, jumps in self._jumps.items()}
        state.mul_(self._last_jump).remainder_(moduli)
        # Without `data`, autograd would take a change to one draw for a change to all that share its buffer.
        with self._supplied_by(lambda wanted: next(ready[wanted]).data):
            yield

    @contextmanager
    def _supplied_by(self, supply: Callable[[_Draw], Tensor]) -> Iterator[None]:
        self._random._supply = supply
        try:
            yield
        finally:
            self._random._supply = None


@lru_cache(maxsize=16)
def _first_words(seeds: tuple[int, ...], purpose: tuple[int, ...]) -> Array:
    words = np.array([np.random.SeedSequence(seed, spawn_key=purpose).generate_state(2) for seed in seeds], np.int64)
    return np.asarray(words % (np.array(MODULI) - 1) + 1)
