"""Estimates log Z of an RBM by annealed importance sampling (Salakhutdinov and Murray 2008). See models/mcmc/."""

import torch
from torch import Tensor

from reverie.engine.models.base import Work
from reverie.engine.models.mcmc.annealing import (
    Annealed,
    LogPartition,
    estimate_log_partition,
    log_mean_weight,
    until_agreed,
)
from reverie.engine.models.mcmc.base import Clusters
from reverie.engine.models.rbm.rbm import RBM, dot
from reverie.engine.models.rbm.tempering import RBMPath

_FEWEST, _MOST = 100, 1000
"""Temperatures for word counts, when their number is left to `anneal`."""


def anneal(
    rbm: RBM, chains: int, temperatures: int = 0, lengths: Tensor | None = None, clusters: Clusters | None = None
) -> Work[LogPartition]:
    """With no number of `temperatures`, it takes more and more until the chains agree."""
    if lengths is None:
        return (yield from estimate_log_partition(RBMPath(rbm, clusters), chains, temperatures))
    annealed = yield from until_agreed(
        lambda count: _anneal_by_length(rbm, chains, count, lengths), temperatures or _FEWEST, temperatures or _MOST
    )
    return log_mean_weight(annealed)


def _anneal_by_length(rbm: RBM, chains: int, temperatures: int, lengths: Tensor) -> Work[Annealed]:
    """For word counts the log weights are [R, lengths, chains], with one run for every length.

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
    return Annealed(found, h, temperatures)
