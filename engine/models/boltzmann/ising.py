"""The Ising model of a magnet: a Boltzmann machine with weights of 1 between neighbours on a square lattice.

    E(s) = -Σ_{neighbours} s_i s_j - field × Σ_i s_i

A step is one Gibbs sweep, and the temperature moves in a straight line over the run.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.boltzmann.net import BoltzmannNet
from reverie.engine.models.boltzmann.settings import IsingSettings
from reverie.engine.models.showing import histogram, rows_view
from reverie.engine.views import Curve, Line, View

CRITICAL = 2 / math.log(1 + math.sqrt(2))
_LATTICES = 6
_BINS = 40


class Ising(Model[IsingSettings]):
    schema = IsingSettings
    net_class = BoltzmannNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        shape = self.coding.picture
        if not shape or len(shape) != 2 or min(shape) < 3:
            raise InputError("The Ising lattice starts from black and white pictures, at least 3 pixels a side.")
        self.units = self.coding.features
        self.weights = self.zeros(self.units, self.units)
        sites = torch.arange(self.units, device=self.device).view(shape)
        for shift, axis in ((1, 0), (-1, 0), (1, 1), (-1, 1)):  # The edges wrap round.
            self.weights[sites, sites.roll(shift, axis)] = 1
        self.spins = self.keep("spins", self.zeros(min(self.rows, _LATTICES), self.units))
        self.cooled = self.keep("cooled", self.zeros())  # The run's progress at the last sweep.
        # For each stretch of the run: its sweeps, and their summed temperature and magnetisation.
        self.record = self.keep("record", self.zeros(_BINS, 3))
        self._progress = 0.0
        self.schedulers.append(lambda progress: setattr(self, "_progress", progress))

    @property
    def net(self) -> BoltzmannNet:
        return self.net_class(self.weights, self.zeros(self.units) + self.config.field)

    def temperature(self) -> Tensor:
        start = self.config.start_temperature
        return start + self.cooled * (self.config.end_temperature - start)

    def magnetisation(self) -> Tensor:
        return self.spins.mean(1).abs().mean()

    def sweep(self, batch: Batch) -> Phases:
        self.cooled.fill_(self._progress)
        temperature = self.temperature()
        self.net.gibbs(self.spins, self.random, temperature=float(temperature))
        entry = torch.stack([torch.ones_like(temperature), temperature, self.magnetisation()])
        self.record[min(int(self._progress * _BINS), _BINS - 1)] += entry
        yield "sweep"

    def start(self, train: Batch) -> None:
        self.spins.copy_(train.spread(_LATTICES).x * 2 - 1)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.sweep, monitor=self._metrics, objective="energy", capturable=False)]

    def work(self) -> float:
        return self.units**2

    def _metrics(self) -> Figures:
        energy = self.net.energy(self.spins).mean() / self.units
        return {"energy": energy, "magnetisation": self.magnetisation(), "temperature": self.temperature()}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        yield "evaluating"
        return {name: self._metrics() if name == "train" else {} for name in splits}

    def export(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "bias": self.net.bias, "spins": self.spins}

    def views(self) -> Sequence[Showing]:
        return [
            Showing("transition", self._transition_view, "curve", "Magnetisation against temperature."),
            Showing("gaps", lambda: histogram({"energy gaps": self.net.energy_gaps(self.spins)}), "weights"),
            Showing("spins", self._spins_view, caption="Lattices cooling side by side."),
        ]

    def _spins_view(self) -> View:
        return rows_view((self.spins + 1) / 2, self.coding, (f"T {self.temperature():.2f}",) * len(self.spins))

    def _transition_view(self) -> View:
        sweeps, temperatures, magnetisations = to_array(self.record[self.record[:, 0] > 0]).T
        ends = (self.config.start_temperature, self.config.end_temperature, CRITICAL)
        grid = np.linspace(min(ends), max(ends), 200)
        # Onsager found the magnetisation of an infinite lattice exactly.
        onsager = (1 - np.sinh(np.minimum(2 / grid, 20)) ** -4).clip(0) ** (1 / 8)
        measured = Line("measured", temperatures / sweeps, magnetisations / sweeps, dots=True)
        lines = (Line("infinite lattice, no field", grid, onsager), measured)
        return Curve(lines, "temperature", marks=((CRITICAL, "critical"),), y_label="magnetisation")
