"""Annealed importance sampling (AIS; Neal 2001), forwards and in reverse (Burda, Grosse and Salakhutdinov 2015).

    log w = log Z₀ + Σₖ (βₖ₊₁ − βₖ) gain(sₖ)

Forwards, from the independent units, the mean of w is Z. The logarithm of that mean errs low, so the likelihood errs
high. In reverse, from rows of data, the mean of log w errs the other way. They meet as the temperatures grow in number.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from reverie.engine.intervals import Z95
from reverie.engine.models.base import Work
from reverie.engine.models.mcmc.path import Path

MOST_TEMPERATURES = 5000
"""When their number is left to `estimate_log_partition`."""


class Annealed(NamedTuple):
    log_weights: Tensor
    """[R, chains], or with more axes before the last."""
    state: Tensor
    temperatures: int


class LogPartition(NamedTuple):
    value: Tensor
    """[R, 1] or, for word counts, [R, lengths]."""
    margin: Tensor | None = None
    """Half the width of a 95% interval. None if the value is exact."""
    temperatures: int = 0
    chains: int = 0


def anneal(path: Path, chains: int, temperatures: int) -> Work[Annealed]:
    """Move chains from β = 0 to 1. Taken by their weights, they are samples of the machine."""
    state = path.blank(chains)
    log_weights = path.log_base_partition().double().expand(-1, chains).clone()
    for turn, (beta, next_beta) in enumerate(pairwise(_betas(path, temperatures))):
        state, _, gain = path.anneal_step(state, beta, turn)
        log_weights.add_(gain, alpha=next_beta - beta)
        yield "evaluating"
    return Annealed(log_weights, state, temperatures)


def anneal_in_reverse(path: Path, visible: Tensor, temperatures: int) -> Work[Tensor]:
    """Move chains from these rows [R, chains, features] down to β = 0. Returns their log weights [R, chains]."""
    chains = path.enter(visible)
    log_weights = path.log_base_partition().double().expand_as(chains.gain).clone()
    for turn, (next_beta, beta) in enumerate(pairwise(reversed(_betas(path, temperatures)))):
        log_weights.add_(chains.gain, alpha=next_beta - beta)
        chains = path.anneal_step(chains.state, beta, temperatures - turn)
        yield "evaluating"
    return log_weights


def until_agreed(run: Callable[[int], Work[Annealed]], fewest: int, most: int, variance: float = 1.0) -> Work[Annealed]:
    """Anneal with more and more temperatures, until the log weights have at most this variance."""
    count = min(fewest, most)
    while True:
        annealed = yield from run(count)
        # The variance falls in proportion to the temperatures. Near 1, the mean of the weights is reliable.
        excess = float(annealed.log_weights.var(-1).reshape(len(annealed.state), -1).median(-1).values.max()) / variance
        if count == most or not excess > 1:
            return annealed
        count = math.ceil(min(most, count * max(2, 1.5 * excess)))


def estimate_log_partition(path: Path, chains: int, temperatures: int = 0) -> Work[LogPartition]:
    """With no number of `temperatures`, it takes as many as the chains need to agree."""
    fewest, most = temperatures or path.fewest_temperatures, temperatures or MOST_TEMPERATURES
    return log_mean_weight((yield from until_agreed(lambda count: anneal(path, chains, count), fewest, most)))


def log_mean_weight(annealed: Annealed) -> LogPartition:
    """The error is the jackknife's, which grows large when a single chain decides the mean."""
    chains = annealed.log_weights.shape[-1]
    log_weights = annealed.log_weights.view(len(annealed.state), -1, chains)
    without_each = (1 - log_weights.softmax(-1)).clamp(min=1e-16).log()
    error = (without_each.var(-1, correction=0) * (chains - 1)).sqrt()
    return LogPartition(log_weights.logsumexp(-1) - math.log(chains), Z95 * error, annealed.temperatures, chains)


def _betas(path: Path, temperatures: int) -> list[float]:
    return [path.beta(step / temperatures) for step in range(temperatures + 1)]
