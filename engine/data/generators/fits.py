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


def valley(rng: Generator) -> tuple[Array, Array]:
    """Two inputs that agree in part, so that the error surface is a bowl three times as long as it is wide."""
    shared, own = _uncorrelated(rng, 2).T
    x = np.column_stack([3 * shared + own, 3 * shared - own])
    return x, x @ [1.15, -0.85] + rng.normal(0, 0.05, len(x))


def off_centre(rng: Generator) -> tuple[Array, Array]:
    """Two inputs that are both far from 0, and a target that is their difference."""
    x = _uncorrelated(rng, 2) + 4
    return x, x @ [1.0, -1.0] + rng.normal(0, 0.02, len(x))


def two_scales(rng: Generator) -> tuple[Array, Array]:
    """Two inputs, of which the second is six times the size of the first."""
    x = _uncorrelated(rng, 2) * [0.5, 3]
    return x, x @ [1.0, 0.25] + rng.normal(0, 0.02, len(x))


def six_scales(rng: Generator) -> tuple[Array, Array]:
    """Six inputs of different sizes, each of which matters as much as the others."""
    sources = _uncorrelated(rng, 6)
    return sources * 0.6 ** np.arange(6), sources.sum(1) + rng.normal(0, 0.003, len(sources))


def _uncorrelated(rng: Generator, count: int) -> Array:
    """200 rows whose columns have exactly no mean, unit variance and no correlation."""
    drawn = rng.normal(size=(200, count))
    columns: Array = np.linalg.qr(drawn - drawn.mean(0))[0] * np.sqrt(len(drawn))
    return columns


def one_in_ten(rng: Generator) -> tuple[Array, Array]:
    """A straight line, with one case in ten far above it."""
    x = np.linspace(-1, 1, 100)
    return x[:, None], x + 4 * (np.arange(len(x)) % 10 == 5) + rng.normal(0, 0.05, len(x))


def four_cases(rng: Generator) -> tuple[Array, Array]:
    """One input, and two classes that a threshold separates."""
    return np.array([[-1.5], [0.3], [1.2], [2.5]]), np.array([0, 0, 1, 1])


def vee(rng: Generator) -> tuple[Array, Array]:
    """The size of a number, whatever its sign."""
    x = np.linspace(-3, 3, 61)
    return x[:, None], np.abs(x)


def _shapes(columns: range) -> tuple[Array, Array]:
    """A T and an L of five pixels each, in every position whose left edge is in one of these columns."""
    shapes = np.zeros((2, 12, 12))
    shapes[0, [0, 0, 0, 1, 2], [0, 1, 2, 1, 1]] = shapes[1, [0, 1, 2, 2, 2], [0, 0, 0, 1, 2]] = 1
    moved = [np.roll(shapes, (row, column), (1, 2)) for row in (4, 2, 6, 3, 5, 7) for column in columns]
    return np.concatenate(moved), np.tile(["T", "L"], len(moved))


def shapes_left(rng: Generator) -> tuple[Array, Array]:
    """Two shapes, anywhere on the left of the picture."""
    return _shapes(range(1, 4))


def shapes_right(rng: Generator) -> tuple[Array, Array]:
    """The same shapes on the right."""
    return _shapes(range(6, 9))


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
    for function in (
        *(halves, four_cases, wrap_around, shapes_left, shapes_right),
        *(ravine, valley, off_centre, two_scales, six_scales),
        *(wave, broken_wave, hill, zigzag, vee, one_in_ten),
    )
}
