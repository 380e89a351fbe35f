"""log Z, the normaliser of a restricted Boltzmann machine: by enumeration, or by annealed importance sampling.

With word counts there is one for each length of document, so results are [R, lengths]; otherwise they are [R, 1].
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from reverie.engine.intervals import Z95
from reverie.engine.models.base import Work
from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.tempering import Path

_MOST_BITS = 20
_MOST_FLIPPED = 64
"""Hidden units up to which flipping them one at a time is worth its cost."""
_PIECE_VALUES = 1 << 21
_FEWEST, _MOST, _MOST_FOR_WORDS = 100, 5000, 1000
"""Temperatures, when their number is left to `anneal`."""


@dataclass(frozen=True)
class Normaliser:
    value: Tensor
    margin: Tensor | None = None
    """Half the width of a 95% interval. None if the value is exact."""
    temperatures: int = 0


def enumerable(machine: Restricted, most_values: float = 2**30) -> bool:
    """Whether one layer has few enough states to visit each, computing the other layer's inputs."""
    small, other = sorted((machine.hidden, machine.visible), key=lambda layer: layer.bits)
    return small.bits <= _MOST_BITS and 2**small.bits * len(other) <= most_values


def hidden_states(machine: Restricted, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The hidden states with these numbers, their inputs to the visible layer, and log Σ_v exp(-E) for each."""
    h = machine.hidden.numbered(numbers).to(machine.weights.dtype).expand(len(machine.weights), -1, -1)
    z = torch.baddbmm(machine.visible_bias, h, machine.weights.mT)
    return h, z, (h * machine.hidden_bias).sum(-1) + machine.visible.log_partition(z)


def enumerate_states(machine: Restricted, lengths: Tensor | None = None) -> Work[Normaliser]:
    """Sum over the smaller layer; the other sums in closed form."""
    weights, by_hidden = machine.weights, machine.hidden.bits <= machine.visible.bits
    count = round(2 ** min(machine.hidden.bits, machine.visible.bits))
    piece = max(1, _PIECE_VALUES // max(*weights.shape[1:], 0 if lengths is None else len(lengths)))
    totals = []
    for first in range(0, count, piece):
        numbers = torch.arange(first, min(first + piece, count), device=weights.device)
        if by_hidden:
            terms = hidden_states(machine, numbers)[2]
        else:
            terms = -machine.free_energy(machine.visible.numbered(numbers).to(weights).expand(len(weights), -1, -1))
        terms = terms.double()[:, None]
        totals.append((terms if lengths is None else terms * lengths[:, None]).logsumexp(-1))
        yield "evaluating"
    return Normaliser(torch.stack(totals).logsumexp(0))


def anneal(machine: Restricted, chains: int, temperatures: int = 0, lengths: Tensor | None = None) -> Work[Normaliser]:
    """Annealed importance sampling. With no number of `temperatures`, it takes more until the chains agree."""
    count, most = temperatures or _FEWEST, _MOST if lengths is None else _MOST_FOR_WORDS
    while True:
        if lengths is None:
            log_weights = yield from _anneal(machine, chains, count)
        else:
            log_weights = yield from _lengthen(machine, chains, count, lengths)
        # The variance of the log-weights falls in proportion to the temperatures. Near 1, their mean is reliable.
        variance = float(log_weights.var(-1).median(-1).values.max())
        if temperatures or count == most or not variance > 1:
            return _averaged(log_weights, count)
        count = math.ceil(min(most, count * max(2, 1.5 * variance)))


def _anneal(machine: Restricted, chains: int, temperatures: int) -> Work[Tensor]:
    """Each chain's estimate of log Z, [R, 1, chains]: log Z at β = 0, plus the sum of Δβ × slope."""
    path = Path(machine)
    h = torch.zeros_like(machine.hidden_bias).repeat(1, chains, 1)
    log_weights = path.log_base_partition().double().repeat(1, chains)
    # The temperatures crowd towards β = 1, where chains mix slowly and most of the variance arises.
    betas = (1 - (1 - step / temperatures) ** 2 for step in range(temperatures + 1))
    for step, (beta, following) in enumerate(pairwise(betas)):
        if step and machine.hidden.bits <= _MOST_FLIPPED:
            path.flip(h, beta, step % len(machine.hidden))
        _, _, h, grad = path.sweep(h, beta)
        log_weights.add_(grad, alpha=following - beta)
        yield "evaluating"
    return log_weights[:, None]


def _lengthen(machine: Restricted, chains: int, temperatures: int, lengths: Tensor) -> Work[Tensor]:
    """The same for word counts, [R, lengths, chains], with one run for every length.

    Z(D) = Σ_h exp(D g(h)), where g(h) = b·h + log Σ_word exp(a + W h). So the length acts as an inverse temperature,
    and the chains anneal from the empty document to the longest. Early words matter most, so each of those is faded in.
    """
    visible, a, b = machine.visible, machine.visible_bias, machine.hidden_bias
    nothing = torch.zeros_like(b).repeat(1, chains, 1)
    h = machine.draw_hidden(machine.hidden.mean(nothing.clone()))
    log_weights = machine.hidden.log_partition(nothing).double()
    found = log_weights[:, None].repeat(1, len(lengths), 1)
    length, longest = 0, int(lengths.max())
    while length < longest:
        # Each step makes the document longer by the same small factor.
        stride = (length + 1) * 8 / temperatures
        words, fades = max(1, int(stride)), max(1, round(1 / stride))
        for fade in range(fades):
            before, after = fade / fades, (fade + 1) / fades
            z = machine.visible_input(h)
            faded = torch.lerp(a, z, after)
            lost = visible.log_partition(torch.lerp(a, z, before)) if fade else 0.0
            gain = ((h * b).sum(-1) / fades + visible.log_partition(faded) - lost).double()
            if after == 1:
                added = (lengths - length)[:, None]
                found = torch.where((added > 0) & (added <= words), log_weights[:, None] + added * gain[:, None], found)
            log_weights = log_weights + words * gain
            v = machine.draw_visible(visible.mean(faded) * words).mul_(after)
            h = machine.draw_hidden(machine.up(v + machine.draw_visible(visible.mean(z) * length) if length else v))
            yield "evaluating"
        length += words
    return found


def _averaged(log_weights: Tensor, temperatures: int) -> Normaliser:
    """The mean weight. Its error is the jackknife's, which grows large when a single chain decides the mean."""
    chains = log_weights.shape[-1]
    without_each = (1 - log_weights.softmax(-1)).clamp(min=1e-16).log()
    error = (without_each.var(-1, correction=0) * (chains - 1)).sqrt()
    return Normaliser(log_weights.logsumexp(-1) - math.log(chains), Z95 * error, temperatures)
