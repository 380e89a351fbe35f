"""Estimates log Z of an RBM by annealed importance sampling (Neal 2001; Salakhutdinov and Murray 2008)."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.intervals import Z95
from reverie.engine.models.base import Work
from reverie.engine.models.rbm.rbm import RBM, dot
from reverie.engine.models.rbm.tempering import AnnealingPath

_MOST_REDRAWN = 64
"""Hidden units up to which redrawing them one at a time is worth its cost."""
_FEWEST, _MOST, _MOST_FOR_WORDS = 100, 5000, 1000
"""Temperatures, when their number is left to `anneal`."""


class LogPartition(NamedTuple):
    value: Tensor
    """[R, 1] or, for word counts, [R, lengths]."""
    margin: Tensor | None = None
    """Half the width of a 95% interval. None if the value is exact."""
    temperatures: int = 0


def anneal(rbm: RBM, chains: int, temperatures: int = 0, lengths: Tensor | None = None) -> Work[LogPartition]:
    """With no number of `temperatures`, it takes more and more until the chains agree."""
    count = temperatures or _FEWEST
    most = _MOST if lengths is None else _MOST_FOR_WORDS
    while True:
        if lengths is None:
            log_weights = yield from _log_weights(rbm, chains, count)
        else:
            log_weights = yield from _log_weights_by_length(rbm, chains, count, lengths)
        # The variance of the log-weights falls in proportion to the temperatures. Near 1, their mean is reliable.
        variance = float(log_weights.var(-1).median(-1).values.max())
        if temperatures or count == most or not variance > 1:
            break
        count = math.ceil(min(most, count * max(2, 1.5 * variance)))
    # The error is the jackknife's, which grows large when a single chain decides the mean.
    without_each = (1 - log_weights.softmax(-1)).clamp(min=1e-16).log()
    error = (without_each.var(-1, correction=0) * (chains - 1)).sqrt()
    return LogPartition(log_weights.logsumexp(-1) - math.log(chains), Z95 * error, count)


def _log_weights(rbm: RBM, chains: int, temperatures: int) -> Work[Tensor]:
    """Each chain's estimate of log Z, as [R, 1, chains]: log Z at β = 0, plus the sum of Δβ (E₀ − E)."""
    path = AnnealingPath(rbm)
    h = torch.zeros_like(rbm.hidden_bias).repeat(1, chains, 1)
    log_weights = path.log_base_partition().double().repeat(1, chains)
    # The temperatures crowd towards β = 1, where chains mix slowly and most of the variance arises.
    betas = (1 - (1 - step / temperatures) ** 2 for step in range(temperatures + 1))
    for step, (beta, next_beta) in enumerate(pairwise(betas)):
        if step and rbm.hidden.bits <= _MOST_REDRAWN:
            path.redraw_unit(h, beta, step % len(rbm.hidden))
        _, _, h, gain = path.gibbs(h, beta)
        log_weights.add_(gain, alpha=next_beta - beta)
        yield "evaluating"
    return log_weights[:, None]


def _log_weights_by_length(rbm: RBM, chains: int, temperatures: int, lengths: Tensor) -> Work[Tensor]:
    """The same for word counts, as [R, lengths, chains], with one run for every length.

    Z(D) = Σ_h exp(D g(h)), where g(h) = b·h + log Σ_word exp(a + W h). So the length acts as an inverse temperature,
    and the chains anneal from the empty document to the longest. Early words matter most, so each of those is faded in.
    """
    visible, a, b = rbm.visible, rbm.visible_bias, rbm.hidden_bias
    no_input = torch.zeros_like(b).repeat(1, chains, 1)
    h = rbm.draw_hidden(rbm.hidden.mean(no_input.clone()))
    log_weights = rbm.hidden.log_partition(no_input).double()
    found = log_weights[:, None].repeat(1, len(lengths), 1)
    length = 0
    while length < int(lengths.max()):
        stride = (length + 1) * 8 / temperatures  # Each step makes the document longer by the same small factor.
        words = max(1, int(stride))
        fades = max(1, round(1 / stride))
        for fade in range(fades):
            before, after = fade / fades, (fade + 1) / fades
            z = rbm.visible_input(h)
            faded = torch.lerp(a, z, after)
            lost = visible.log_partition(torch.lerp(a, z, before)) if fade else 0.0
            gain = (dot(h, b) / fades + visible.log_partition(faded) - lost).double()
            if after == 1:
                added = (lengths - length)[:, None]
                found = torch.where((added > 0) & (added <= words), log_weights[:, None] + added * gain[:, None], found)
            log_weights = log_weights + words * gain
            v = rbm.draw_visible(visible.mean(faded) * words) * after
            if length:
                v += rbm.draw_visible(visible.mean(z) * length)
            h = rbm.draw_hidden(rbm.up(v))
            yield "evaluating"
        length += words
    return found
