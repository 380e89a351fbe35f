"""Annealed importance sampling (AIS; Neal 2001), forwards and in reverse (Burda, Grosse and Salakhutdinov 2015).

    log w = Σₜ log p*ₜ₊₁(sₜ) − log p*ₜ(sₜ)          p*ₜ is the path's density at its t-th β, without its normaliser

Forwards, from the independent units, the mean of w is Z. The logarithm of that mean errs low, so the likelihood errs
high. In reverse, from rows of data, the mean of log w errs the other way. They meet as the temperatures grow in number.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.intervals import Z95
from reverie.engine.models.base import Work
from reverie.engine.models.mcmc.base import BROAD_SHARE
from reverie.engine.models.mcmc.path import Chains, Path, log_density

MOST_TEMPERATURES = 5000
"""When their number is left to `estimate_log_partition`."""


class Annealed(NamedTuple):
    log_weights: Tensor
    """[R, chains], or with more axes before the last."""
    state: Tensor
    temperatures: int
    strays: float = 0.0
    """The share of chains that may be far lighter than the rest, even with temperatures enough."""

    def variance(self) -> float:
        """Of the log weights. It falls in proportion to the temperatures; near 1, the mean weight is reliable."""
        heaviest = self.log_weights.topk(math.ceil((1 - self.strays) * self.log_weights.shape[-1])).values
        variances = heaviest.var(-1).reshape(len(self.state), -1).median(-1).values
        return float(variances.max()) / (1 - self.strays) ** 2  # That undoes the trimming, near enough.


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
    log_terms = state.new_zeros(len(state), chains, path.base.components)
    log_weights = _first_log_weights(path, state)
    for turn, (beta, next_beta) in enumerate(pairwise(_betas(path, temperatures))):
        moved = path.anneal_step(state, log_terms, beta, turn)
        state, log_terms = moved.state, moved.log_terms
        log_weights += _log_ratio(moved, beta, next_beta)
        yield "evaluating"
    # Chains from the broad component mostly end in a cluster's mode, whose own chains outweigh them.
    return Annealed(log_weights, state, temperatures, 2 * BROAD_SHARE if path.base.components > 1 else 0.0)


def anneal_in_reverse(path: Path, visible: Tensor, temperatures: int) -> Work[Tensor]:
    """Move chains from these rows [R, chains, features] down to β = 0. Returns their log weights [R, chains]."""
    chains = path.enter(visible)
    log_weights = _first_log_weights(path, visible)
    for turn, (next_beta, beta) in enumerate(pairwise(reversed(_betas(path, temperatures)))):
        log_weights += _log_ratio(chains, beta, next_beta)
        chains = path.anneal_step(chains.state, chains.log_terms, beta, temperatures - turn)
        yield "evaluating"
    return log_weights


def until_agreed(run: Callable[[int], Work[Annealed]], fewest: int, most: int, variance: float = 1.0) -> Work[Annealed]:
    """Anneal with more and more temperatures, until the log weights have at most this variance."""
    count = min(fewest, most)
    while True:
        annealed = yield from run(count)
        excess = annealed.variance() / variance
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


def _first_log_weights(path: Path, state: Tensor) -> Tensor:
    """At β = 1 every component counts once, which these take out again."""
    return state.new_full(state.shape[:2], -math.log(path.base.components), dtype=torch.float64)


def _log_ratio(chains: Chains, beta: float, next_beta: float) -> Tensor:
    energy, log_terms = chains.energy.double(), chains.log_terms.double()
    return log_density(energy, log_terms, next_beta) - log_density(energy, log_terms, beta)


def _betas(path: Path, temperatures: int) -> list[float]:
    return [path.beta(step / temperatures) for step in range(temperatures + 1)]
