"""Data for the benchmarks, none of it the kind that the presets were tuned on. Callers must not write to it."""

from functools import cache

import numpy as np

from reverie.engine.data.read.named import load_named

NO_HOLDOUT = {"data.validation": 0, "data.test": 0}
"""The settings that train on every row."""


@cache
def _fashion():
    loaded = load_named("fashion-mnist")
    return loaded.data, loaded.test


def fashion(rows: int, *, test: bool = False, bits: bool = False):
    """The first rows of Fashion-MNIST, repeated if need be, as float32 [rows, 784] in 0..1, and their labels.

    With `bits`, each pixel is sampled once.
    """
    part = _fashion()[test]
    chosen = np.arange(rows) % len(part.x)
    x = np.asarray(part.x)[chosen].reshape(rows, -1).astype(np.float32) / 255
    if bits:
        x = (np.random.default_rng(test).random(x.shape, dtype=np.float32) < x).astype(np.float32)
    return x, np.asarray(part.y)[chosen].astype(np.int64)


def dense(rows: int, columns: int, classes: int = 7, *, test: bool = False):
    """Overlapping, correlated Gaussian clusters with about unit variance, as float32, and the cluster of each row."""
    shape = np.random.default_rng(columns)
    centres = shape.normal(size=(classes, columns)) * min(0.8, 2 / np.sqrt(columns))
    factors = shape.normal(size=(5, columns)) * 0.25
    rng = np.random.default_rng([rows, test])
    y = rng.integers(classes, size=rows)
    x = 0.75 * rng.standard_normal((rows, columns), dtype=np.float32)
    x += rng.standard_normal((rows, 5), dtype=np.float32) @ factors.astype(np.float32)
    x += centres.astype(np.float32)[y]
    return x, y
