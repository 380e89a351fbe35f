"""A path from independent units to a trained machine, along which chains can cross between its modes.

    p_β(s) ∝ exp(−β E(s)) × Σₖ (πₖ pₖ(s))^(1 − β)

At β = 1 this is the machine, and at β = 0 the mixture of base.py. Given the component k, it is a machine with the
weights β W and the biases β b + (1 − β) bₖ, so a Gibbs step draws k and then the units as usual.

Parallel tempering keeps chains at several β, and annealing moves its chains from one end to the other. Both know a
state only as a row of numbers, so they work for any kind of unit and any number of layers.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.mcmc.base import Base

_NEGLIGIBLE = -40
"""A smaller exponent adds nothing to a sum, and is far slower to compute."""


class Chains(NamedTuple):
    state: Tensor
    """[R, chains, units]: whatever the next Gibbs step starts from."""
    visible: Tensor
    """[R, chains, features]"""
    energy: Tensor
    """[R, chains]"""
    log_terms: Tensor
    """[R, chains, components], from `Base.log_terms`."""


def log_density(energy: Tensor, log_terms: Tensor, beta: Tensor | float) -> Tensor:
    """log p_β, but for its normaliser, which is 1 at β = 0 and Z times the number of components at β = 1."""
    top = log_terms.amax(-1, keepdim=True)
    rest = ((log_terms - top) * (1 - beta)).clamp_(min=_NEGLIGIBLE).exp_().sum(-1, keepdim=True).log_()
    return (rest + top * (1 - beta) - energy[..., None] * beta)[..., 0]


class Path(ABC):
    """A machine gives `blank`, `gibbs` and `enter`."""

    fewest_temperatures = 100
    """What annealing tries first, when the number is left to it."""

    def __init__(self, base: Base, random: Random) -> None:
        self.base = base
        self.random = random

    @abstractmethod
    def blank(self, chains: int) -> Tensor:
        """Any states [R, chains, units]. One step at β = 0 turns them into exact draws."""

    @abstractmethod
    def gibbs(self, state: Tensor, beta: Tensor | float, biases: Tensor) -> Chains:
        """One Gibbs step at β, which is a number or [chains, 1], given each chain's bₖ. It may overwrite `state`."""

    @abstractmethod
    def enter(self, visible: Tensor) -> Chains:
        """Chains at these rows, with any hidden units drawn given them, at β = 1."""

    def step(self, state: Tensor, log_terms: Tensor, beta: Tensor | float) -> Chains:
        return self.gibbs(state, beta, self.base.draw_biases(log_terms, beta, self.random))

    def beta(self, progress: float) -> float:
        """The annealing schedule, which takes 0 to 0 and 1 to 1."""
        return progress

    def anneal_step(self, state: Tensor, log_terms: Tensor, beta: float, turn: int) -> Chains:
        """The step that annealing takes at its `turn`-th temperature. A path may add moves of its own."""
        return self.step(state, log_terms, beta)
