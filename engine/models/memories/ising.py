"""The Ising model of a magnet: a Boltzmann machine with weights of 1 between neighbours on a square lattice."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.memories.network import Network
from reverie.engine.models.memories.settings import IsingSettings
from reverie.engine.models.showing import histogram, rows_view
from reverie.engine.views import Curve, Line

CRITICAL = 2 / math.log(1 + math.sqrt(2))
_LATTICES = 6
_BINS = 40


class Ising(Model[IsingSettings]):
    schema = IsingSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        shape, units = self.coding.picture, self.coding.features
        if not shape or len(shape) != 2 or min(shape) < 3:
            raise InputError("The Ising lattice starts from black and white pictures, at least 3 pixels a side.")
        self._weights, sites = self.zeros(units, units), torch.arange(units, device=self.device).view(shape)
        for shift, axis in ((1, 0), (-1, 0), (1, 1), (-1, 1)):  # The edges wrap round.
            self._weights[sites, sites.roll(shift, axis)] = 1
        self.spins = self.keep("spins", self.zeros(min(self.rows, _LATTICES), units))
        self.cooled = self.keep("cooled", self.zeros())
        """How far the temperature has come from its start to its end."""
        self.record = self.keep("record", self.zeros(_BINS, 3))
        """Sweeps, and their summed temperature and magnetisation, for each stretch of the run."""
        self._progress = 0.0
        self.schedulers.append(lambda progress: setattr(self, "_progress", progress))

    @property
    def net(self) -> Network:
        return Network(self._weights, self.zeros(len(self._weights)) + self.config.field)

    def start(self, train: Batch) -> None:
        self.spins.copy_(train.spread(_LATTICES).x * 2 - 1)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.sweep, monitor=self._figures, objective="energy", capturable=False)]

    def work(self) -> float:
        return self._weights.numel()

    def sweep(self, batch: Batch) -> Phases:
        self.cooled.fill_(self._progress)
        temperature = self._temperature()
        self.net.sweep(self.spins, self.random, temperature=float(temperature))
        entry = torch.stack([torch.ones_like(temperature), temperature, self._magnetisation()])
        self.record[min(int(self._progress * _BINS), _BINS - 1)] += entry
        yield "sweep"

    def _temperature(self) -> Tensor:
        return self.config.start_temperature + self.cooled * (
            self.config.end_temperature - self.config.start_temperature
        )

    def _magnetisation(self) -> Tensor:
        return self.spins.mean(1).abs().mean()

    def _figures(self) -> Figures:
        return {
            "energy": self.net.energy(self.spins).mean() / self.spins.shape[1],
            "magnetisation": self._magnetisation(),
            "temperature": self._temperature(),
        }

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        yield "evaluating"
        return {name: self._figures() if name == "train" else {} for name in parts}

    def export(self) -> dict[str, Tensor]:
        return {"weights": self._weights, "bias": self.net.bias, "spins": self.spins}

    def _transition_view(self) -> Curve:
        record = to_array(self.record[self.record[:, 0] > 0])
        ends = (self.config.start_temperature, self.config.end_temperature, CRITICAL)
        grid = np.linspace(min(ends), max(ends), 200)
        lines = (
            Line("infinite lattice, no field", grid, onsager(grid)),
            Line("measured", record[:, 1] / record[:, 0], record[:, 2] / record[:, 0], dots=True),
        )
        return Curve(lines, "temperature", marks=((CRITICAL, "critical"),))

    def views(self) -> Sequence[Showing]:
        return [
            Showing("transition", self._transition_view, "curve", "Magnetisation against temperature."),
            Showing("gaps", lambda: histogram({"energy gaps": self.net.gaps(self.spins)}), "weights"),
            Showing(
                "spins",
                lambda: rows_view(
                    (self.spins + 1) / 2, self.coding, (f"T {self._temperature():.2f}",) * len(self.spins)
                ),
                caption="Lattices cooling side by side.",
            ),
        ]


def onsager(temperature: Array) -> Array:
    """The magnetisation of an infinite lattice: (1 - sinh(2 / T)^-4)^(1/8) below the critical temperature."""
    magnetisation: Array = (1 - np.sinh(np.minimum(2 / temperature, 20)) ** -4).clip(0) ** (1 / 8)
    return magnetisation
