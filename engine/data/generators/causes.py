"""Effects with rare hidden causes, small enough to list every explanation."""

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

ROWS = 4000
EFFECTS = ("jump", "screech", "dent", "rumble", "siren")


def house(rng: Generator) -> dict[str, Array]:
    """A truck or an earthquake makes the house jump. Each also has two signs of its own, seen half the time."""
    causes = rng.random((ROWS, 2)) < 1 / (1 + np.exp(2.5))
    z = causes @ np.array([[14.0, 7, 7, 0, 0], [14, 0, 0, 7, 7]]) - 7
    effects = rng.random(z.shape) < 1 / (1 + np.exp(-z))
    return dict(zip(EFFECTS, effects.T.astype(np.int64), strict=True))


SETS = {"house": house}
