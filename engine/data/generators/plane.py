"""Classes of points in the plane, small enough to draw whole."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

ROWS = 1000


def _polar(radius: Array | float, angle: Array) -> Array:
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


def xor(rng: Generator) -> tuple[Array, Array]:
    corner = rng.integers(0, 2, (ROWS, 2))
    return 2.0 * corner - 1 + rng.normal(0, 0.25, (ROWS, 2)), corner[:, 0] ^ corner[:, 1]


def spirals(rng: Generator) -> tuple[Array, Array]:
    y, along = np.arange(ROWS) % 2, np.sqrt(rng.uniform(0.01, 1, ROWS))  # The root evens out the density.
    return _polar(along, 3.5 * np.pi * along + np.pi * y) + rng.normal(0, 0.025, (ROWS, 2)), y


def moons(rng: Generator) -> tuple[Array, Array]:
    y = np.arange(ROWS) % 2
    arcs = _polar(1.0, np.pi * (rng.random(ROWS) + y)) + np.outer(y, [1, 0.5])
    return arcs + rng.normal(0, 0.15, (ROWS, 2)), y


def circles(rng: Generator) -> tuple[Array, Array]:
    y = np.arange(ROWS) % 2
    return _polar(1 - y / 2, rng.uniform(0, 2 * np.pi, ROWS)) + rng.normal(0, 0.08, (ROWS, 2)), y


def blobs(rng: Generator) -> tuple[Array, Array]:
    """Three Gaussians of different shapes."""
    y = np.arange(ROWS) % 3
    centres = np.array([[-3.0, -1.0], [0.0, 3.0], [3.0, -1.0]])
    shapes = np.array([[[0.9, 0.0], [0.5, 0.5]], [[1.1, 0.0], [0.0, 0.5]], [[0.7, 0.0], [-0.5, 0.8]]])
    return centres[y] + np.einsum("nij,nj->ni", shapes[y], rng.normal(size=(ROWS, 2))), y


def ring(rng: Generator) -> tuple[Array, Array]:
    """Eight narrow Gaussians on a circle, labelled by mode."""
    y = np.arange(8 * ROWS) % 8
    return _polar(2.0, y * np.pi / 4) + rng.normal(0, 0.05, (len(y), 2)), y


SETS = {"xor": xor, "spirals": spirals, "moons": moons, "circles": circles, "blobs": blobs, "ring": ring}
