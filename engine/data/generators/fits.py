"""Small problems, each made to show one thing about fitting a net."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

_RETINA = 6


def halves(rng: Generator) -> tuple[Array, Array]:
    """Two classes on either side of a slanting line, with a narrow gap between them."""
    x = rng.uniform(-1, 1, (1000, 2))
    side = x @ [0.5, -0.87] + 0.3
    apart = np.flatnonzero(np.abs(side) > 0.03)[:200]
    return x[apart], (side[apart] > 0).astype(int)


def wrap_around(rng: Generator) -> tuple[Array, Array]:
    """Two patterns of four pixels, each in every position on a retina whose edges wrap around."""
    patterns = np.zeros((2, _RETINA, _RETINA))
    patterns[0, [0, 0, 0, 1], [0, 1, 2, 1]] = patterns[1, [0, 1, 2, 2], [0, 0, 0, 1]] = 1
    moved = [np.roll(patterns, move, (1, 2)) for move in np.ndindex(_RETINA, _RETINA)]
    return np.concatenate(moved), np.tile(["T", "L"], len(moved))


def ravine(rng: Generator) -> tuple[Array, Array]:
    """Two inputs that nearly agree, and a target that depends on how they differ."""
    shared, own = rng.normal(size=(2, 200))
    x = np.column_stack([shared + 0.15 * own, shared - 0.15 * own])
    return x, x @ [2.0, -1.0] + rng.normal(0, 0.05, len(x))


def _wave(rng: Generator, x: Array, noise: float) -> tuple[Array, Array]:
    return x[:, None], np.sin(2 * x) + 0.3 * x + rng.normal(0, noise, len(x))


def wave(rng: Generator) -> tuple[Array, Array]:
    """A noisy curve."""
    return _wave(rng, rng.uniform(-3, 3, 200), 0.35)


def broken_wave(rng: Generator) -> tuple[Array, Array]:
    """The same curve, with no cases in its middle."""
    return _wave(rng, rng.uniform(0.9, 3, 60) * np.resize([-1, 1], 60), 0.15)


def hill(rng: Generator) -> tuple[Array, Array]:
    """A steep rise between two gentle falls, which two hidden units can draw."""
    x = rng.uniform(-3, 3, 60)
    return x[:, None], 2 * np.tanh(1.15 * x) - 1.5 * np.tanh(0.3 * x) + rng.normal(0, 0.25, len(x))


def zigzag(rng: Generator) -> tuple[Array, Array]:
    """Three straight lines that do not meet."""
    x = rng.uniform(-3, 3, 600)
    return x[:, None], np.select([x < -1, x < 1], [x + 3, -2 * x], 0.5 * x) + rng.normal(0, 0.1, len(x))


SETS = {
    function.__name__.replace("_", "-"): function
    for function in (halves, wrap_around, ravine, wave, broken_wave, hill, zigzag)
}
