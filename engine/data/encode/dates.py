"""Dates, as a trend and as the phase of each cycle of the calendar."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.base import Encoder, Features
from reverie.engine.data.encode.novelty import Novelty, far_numbers, missing_numbers
from reverie.engine.data.times import CYCLES, DAY, seconds, spell_date
from reverie.engine.stored import stored


@stored("origin scale cycles unit ends")
@dataclass
class DateEncoder(Encoder):
    """Time itself, and the sine and cosine of each cycle that the training rows both resolve and cover."""

    origin: float
    scale: float
    cycles: list[str]
    unit: bool
    """Whether the features are scaled into [0, 1]."""
    ends: list[float] = field(default_factory=list)
    """The first and last time in training, which format 1 did not store."""

    @classmethod
    def fit(cls, name: str, values: Array, rows: Array, unit: bool) -> DateEncoder:
        times = seconds(values[rows, 0])
        times = np.unique(times[~np.isnan(times)])
        if len(times) < 2:
            return cls([name], float(times.sum()), DAY, [], unit)
        step, span = np.diff(times).min(), times[-1] - times[0]
        cycles = [cycle for cycle, period in CYCLES.items() if 2 * step < period < 1.1 * span]
        origin, scale = (times[0], span) if unit else (times.mean(), times.std())
        return cls([name], float(origin), float(scale), cycles, unit, times[[0, -1]].tolist())

    def check(self, values: Array) -> Iterator[Novelty]:
        times = seconds(values)
        yield from missing_numbers(self.names, times)
        yield from far_numbers(self.names, times, self.ends[:1], self.ends[1:], spell_date)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def encode(self, values: Array) -> Features:
        times = seconds(values[:, 0])
        turns = (times / CYCLES[cycle] for cycle in self.cycles)
        angles = [(2 * np.pi * (each - np.floor(each))).astype(np.float32) for each in turns]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        if self.unit:
            waves = [wave / 2 + 0.5 for wave in waves]
        x = np.array([(times - self.origin) / self.scale, *waves]).T
        if not np.isnan(times).any():
            return x, None
        return np.where(np.isnan(x), 0.5 if self.unit else 0, x), np.isnan(x)

    def decode(self, x: Array) -> Array:
        times: Array = np.rint(x[:, :1].astype(np.float64) * self.scale + self.origin)
        return times.astype(np.int64).astype("datetime64[s]")

    def feature_names(self) -> list[str]:
        return [self.column, *(f"{self.column} {wave} of {cycle}" for cycle in self.cycles for wave in ("sin", "cos"))]
