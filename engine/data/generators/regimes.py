"""Sequences that a hidden Markov chain makes."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array


def _chain(rng: Generator, states: int, stay: float, steps: int) -> Array:
    """It stays where it is with this probability, and otherwise moves to any other state."""
    moves = np.where(rng.random(steps) < stay, 0, rng.integers(1, states, steps))
    return np.asarray(moves.cumsum() % states)


def regimes(rng: Generator) -> dict[str, Array]:
    """Levels of 0, 2 and 4 that last 20 steps on average, under noise with a standard deviation of 0.8."""
    return {"level": rng.normal(2 * _chain(rng, 3, 0.95, 500), 0.8).round(3)}


def casino(rng: Generator) -> dict[str, Array]:
    """Rolls of a die that is now and then swapped for one that shows six half the time (Durbin and others 1998)."""
    is_loaded = _chain(rng, 2, 0.97, 10_000) == 1
    loaded = rng.choice(np.arange(1, 7), len(is_loaded), p=[0.1] * 5 + [0.5])
    return {"roll": np.where(is_loaded, loaded, rng.integers(1, 7, len(is_loaded)))}


SETS = {"regimes": regimes, "casino": casino}
