"""A path from independent units to a trained machine, along which chains can cross between its modes.

    E_β = β E + (1 − β) E₀          E is the machine's energy, and E₀ that of the independent units
    gain = E₀ − E                   so that p_β(s) ∝ p₀(s) exp(β × gain)

Parallel tempering keeps chains at several β, and annealing moves its chains from one end to the other. Both know a
state only as a row of numbers, so they work for any kind of unit and any number of layers.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from reverie.engine.backend.random import Random


class Chains(NamedTuple):
    state: Tensor
    """[R, chains, units]: whatever the next Gibbs step starts from."""
    visible: Tensor
    """[R, chains, features]"""
    gain: Tensor
    """[R, chains]"""


class Path(ABC):
    random: Random
    fewest_temperatures = 100
    """What annealing tries first, when the number is left to it."""

    @abstractmethod
    def log_base_partition(self) -> Tensor:
        """log Z at β = 0, as [R, 1] or [R, chains]."""

    @abstractmethod
    def blank(self, chains: int) -> Tensor:
        """Any states [R, chains, units]. One step at β = 0 turns them into exact draws."""

    @abstractmethod
    def step(self, state: Tensor, beta: Tensor | float) -> Chains:
        """One Gibbs step at β, which is a number or [chains, 1]. It may overwrite `state`."""

    @abstractmethod
    def enter(self, visible: Tensor) -> Chains:
        """Chains at these rows, with any hidden units drawn given them, at β = 1."""

    def beta(self, progress: float) -> float:
        """The annealing schedule, which takes 0 to 0 and 1 to 1."""
        return progress

    def anneal_step(self, state: Tensor, beta: float, turn: int) -> Chains:
        """The step that annealing takes at its `turn`-th temperature. A path may add moves of its own."""
        return self.step(state, beta)
