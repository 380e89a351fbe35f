"""Pictures, scaled to [0, 1] or made into bits."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.base import Encoder, Features
from reverie.engine.data.encode.novelty import Novelty, far_numbers, missing_numbers
from reverie.engine.data.encode.scaling import moments
from reverie.engine.stored import stored


@stored("size black white dtype binarize seed mean")
@dataclass
class PixelEncoder(Encoder):
    """x = (value - black) / (white - black). To `binarize` is to threshold that, or to sample a bit from it."""

    size: int
    black: float
    white: float
    dtype: str
    binarize: str = ""
    seed: int = 0
    mean: list[float] | None = None
    """Subtracted last, if the pictures are centred."""

    @classmethod
    def fit(cls, values: Array, rows: Array, binarize: str, seed: int) -> PixelEncoder:
        darkest = float(np.fmin.reduce(np.fmin.reduce(values, axis=1)[rows]))
        lightest = float(np.fmax.reduce(np.fmax.reduce(values, axis=1)[rows]))
        black = 0.0 if darkest >= 0 else min(darkest, -1.0)
        if 32 < lightest <= 255:
            white = 255.0
        elif black == 0 and 0 < lightest < 0.25:  # Such as a 12-bit camera's pictures in a 16-bit file.
            white = lightest
        else:
            white = max(1.0, lightest)
        return cls([], values.shape[1], black, white, values.dtype.name, binarize, seed)

    def centre(self, values: Array, rows: Array) -> None:
        self.mean = ((moments(values, rows)[0] - self.black) / (self.white - self.black)).tolist()

    def check(self, values: Array) -> Iterator[Novelty]:
        """A picture counts once, by its pixel that is farthest from mid-grey."""
        pixels = self.on_training_scale(values)
        darkest: Array = np.fmin.reduce(pixels, axis=1)
        lightest: Array = np.fmax.reduce(pixels, axis=1)
        farthest = np.where(np.greater(self.black - darkest, lightest - self.white), darkest, lightest)
        yield from missing_numbers(["picture"], pixels.max(axis=1, keepdims=True))
        yield from far_numbers(["picture"], farthest[:, None], [self.black], [self.white])

    def on_training_scale(self, values: Array) -> Array:
        """New pictures on the training scale: 0 to 1 and 0 to 255 are both in common use."""
        darkest, lightest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if self.black == 0 and darkest >= 0:
            if self.white > 2 and 0 < lightest <= 1:
                return values * np.float32(self.white)
            if self.white == 1 and 32 < lightest <= 255:
                return values / np.float32(255)
        return values

    def leaves_unchanged(self, values: Array) -> bool:
        plain = (self.black, self.white, self.binarize, self.mean) == (0, 1, "", None)
        return plain and bool(values.min() >= 0 and values.max() <= 1)

    @property
    def width(self) -> int:
        return self.size

    def encode(self, values: Array) -> Features:
        missing = None
        if values.dtype.kind == "f" and np.isnan(values.max()):
            missing = np.isnan(values)
            values = np.where(missing, self.black, values)
        if self.binarize == "threshold":
            return values > (self.black + self.white) / 2, missing
        x = np.subtract(values, self.black, dtype=np.float64)
        x /= self.white - self.black
        if self.binarize:  # Seeded by the pictures themselves, so the same file always gives the same bits.
            rng = np.random.default_rng([self.seed, zlib.crc32(np.ascontiguousarray(values).data)])
            return rng.random(x.shape, np.float32) < x, missing
        return x - self.mean if self.mean else x, missing

    def decode(self, x: Array) -> Array:
        values: Array = (x + self.mean if self.mean else x) * (self.white - self.black)
        values += self.black
        if np.dtype(self.dtype).kind != "f":
            np.rint(values.clip(self.black, self.white, out=values), out=values)
        return values.astype(self.dtype, copy=False)

    def log_jacobian(self) -> float:
        return 0.0 if self.binarize else -self.size * float(np.log(self.white - self.black))
