"""First guesses at the states. The restarts take turns, since states may differ in their values or in their times."""

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import Seeds, assign
from reverie.engine.models.hmm.steps import Steps

_STRETCH = 30
_BLOCK = 8
_DIMENSIONS = 32
_SHARED = 0.02
"""The part of each state's weight that is spread over all the steps, so that none starts narrow."""


def first_guess(restart: int, states: int, steps: Steps, random: Random) -> tuple[Tensor, Tensor]:
    """Weights [states, steps] from which to fit the emissions, and a matrix of transitions."""
    transitions = steps.numbers.new_ones(states, states)
    if restart % 3 == 1:
        weights = _stretches(states, steps, random)
        transitions.diagonal().add_(5 * states)
    elif steps.numbers.shape[1]:
        weights = _clusters(states, steps.numbers, random, "k-means" if restart % 3 == 0 else "k-means++")
    elif restart % 3 == 0:
        weights = _clusters_of_blocks(states, steps, random)
        transitions.diagonal().add_(5 * states)
    else:
        weights = _by_symbol(states, steps, random)
        transitions += states * random.uniform(states, states) ** 4
    weights += _SHARED * weights.mean(1, keepdim=True).clamp(min=1 / len(steps))
    return weights, transitions / transitions.sum(1, keepdim=True)


def _stretches(states: int, steps: Steps, random: Random) -> Tensor:
    """Each state takes a short stretch of time."""
    length = min(len(steps), max(_STRETCH, 5 * steps.numbers.shape[1]))
    since = torch.arange(len(steps), device=steps.bounds.device) - random.integers(len(steps) - length + 1, states, 1)
    return ((since >= 0) & (since < length)).to(steps.numbers.dtype)


def _clusters(states: int, x: Tensor, random: Random, method: str) -> Tensor:
    """Each state takes the rows that are nearest to one centre."""
    centres = Seeds(Batch(x), random, states).draw(states, method)
    nearest = assign(x, centres.to(x.dtype))[1]
    return (nearest == torch.arange(states, device=nearest.device)[:, None]).to(x.dtype)


def _clusters_of_blocks(states: int, steps: Steps, random: Random) -> Tensor:
    """Each state takes the short blocks of time that have one mix of symbols. A symbol stands as a random vector."""
    length = min(_BLOCK, len(steps) // states)
    blocks = len(steps) // length
    mixes = steps.numbers.new_zeros(blocks, _DIMENSIONS)
    for symbols in steps.symbols:
        vectors = random.normal(int(symbols.max()) + 1, _DIMENSIONS)
        mixes += torch.nn.functional.embedding_bag(symbols[: blocks * length].view(blocks, length), vectors)
    weights = _clusters(states, mixes, random, "k-means").repeat_interleave(length, 1)
    return torch.nn.functional.pad(weights, (0, len(steps) - blocks * length))


def _by_symbol(states: int, steps: Steps, random: Random) -> Tensor:
    """Each state favours some symbols, at random."""
    likings = [random.normal(states, int(symbols.max()) + 1)[:, symbols] for symbols in steps.symbols]
    return torch.stack(likings).sum(0).softmax(0)
