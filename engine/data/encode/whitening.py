"""Decorrelation and whitening by principal components."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.memory import require_memory
from reverie.engine.stored import stored

_BLOCK = 1 << 20


@stored("mean axes scale")
@dataclass(frozen=True)
class Whitening:
    """(x - mean) · axes / scale, with the axes in order of falling variance."""

    mean: Array
    axes: Array
    scale: Array

    @classmethod
    def fit(cls, x: Array, rows: Array, whiten: bool, floor: float) -> Whitening:
        """Directions whose variance is under `floor` times the largest are not blown up to match the rest."""
        width = x.shape[1]
        require_memory(32 * width**2, f"Decorrelating {width:,} features")
        mean = moments(x, rows)[0]
        covariance = np.zeros((width, width))
        for block in blocks(len(rows), width, _BLOCK):
            centred = x[rows[block]] - mean
            covariance += centred.T @ centred / len(rows)
        variances, axes = (found[..., ::-1] for found in np.linalg.eigh(covariance))
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(width)])  # The same sign on any machine.
        scale = np.sqrt(np.maximum(variances, floor * variances[0] or 1)) if whiten else np.ones(width)
        return cls(mean, np.ascontiguousarray(axes), scale)

    def transform_in_place(self, x: Array) -> None:
        for block in blocks(len(x), x.shape[1], _BLOCK):
            x[block] = (x[block] - self.mean) @ self.axes / self.scale

    def inverse_transform(self, x: Array) -> Array:
        restored: Array = (x * self.scale) @ self.axes.T + self.mean
        return restored
