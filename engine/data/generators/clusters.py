"""Mixtures of Gaussians, for the density models."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

UNEQUAL_CENTRES = ((-1.0, 0.0), (1.0, 0.0))
UNEQUAL_DEVIATIONS = (0.5, 1.5)


def islands(rng: Generator) -> tuple[Array, Array]:
    """Five Gaussians of different sizes and shapes, some of which touch."""
    centres = np.array([[-4.0, 1.5], [-1.5, -2.5], [0.5, 2.0], [3.0, -1.5], [4.5, 2.5]])
    deviations = np.array([[1.3, 0.45], [1.4, 0.4], [0.8, 0.7], [1.2, 0.5], [0.5, 0.35]])
    angles = np.array([1.0, -0.3, 0.0, 0.9, 0.2])
    y = rng.choice(len(centres), 1200, p=[0.22, 0.25, 0.2, 0.23, 0.1])
    along, across = (rng.normal(size=(len(y), 2)) * deviations[y]).T
    cos, sin = np.cos(angles[y]), np.sin(angles[y])
    return centres[y] + np.column_stack([along * cos - across * sin, along * sin + across * cos]), y


def unequal(rng: Generator) -> tuple[Array, Array]:
    """Two equally common classes that overlap: one dense, and one wide."""
    y = rng.integers(0, 2, 8000)
    x = np.array(UNEQUAL_CENTRES)[y] + np.array(UNEQUAL_DEVIATIONS)[y, None] * rng.normal(size=(len(y), 2))
    return x, y


def two_humps(rng: Generator) -> Array:
    """One feature, from a tall narrow Gaussian and a low wide one."""
    is_narrow = rng.random((2000, 1)) < 0.45
    return rng.normal(np.where(is_narrow, -1.5, 1.5), np.where(is_narrow, 0.45, 0.8))


SETS = {"islands": islands, "two-humps": two_humps, "unequal": unequal}
