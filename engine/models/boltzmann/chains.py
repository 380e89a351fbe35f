"""How the chains of a Boltzmann machine start and run, for the shared sampler."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann.path import BoltzmannPath
from reverie.engine.models.mcmc.sampling import Sampler

if TYPE_CHECKING:
    from reverie.engine.models.boltzmann.sampler import BoltzmannSampler


class BoltzmannChains(Sampler):
    model: BoltzmannSampler[Any]
    persistent_steps = 200

    def __init__(self, model: BoltzmannSampler[Any]) -> None:
        super().__init__(model, model.units, model.units**2)
        self.net = model.net

    def path(self) -> BoltzmannPath:
        return self.model.path(self.model.random)

    def exact(self, temperature: float) -> Callable[[int], Tensor] | None:
        model = self.model
        if not model.is_enumerable:
            return None
        totals = model.goodness().div(temperature).flatten().double().softmax(0).cumsum(0)
        v, h = model.configurations()

        def draw(count: int) -> Tensor:
            drawn = torch.searchsorted(totals[:-1], model.random.uniform(count).double())
            return torch.cat([v[drawn // len(h)], h[drawn % len(h)]], 1)[None]

        return draw

    def persistent(self, count: int) -> Tensor:
        chains = self.model.chains
        return chains[None, torch.arange(count, device=chains.device) % len(chains)]

    def noise(self, count: int) -> Tensor:
        return self.net.draw_unjoined(self.model.zeros(count, self.units), self.model.random)[None]

    def at(self, rows: Batch, temperature: float) -> Tensor:
        return self.model.clamp(rows.x, rows.known, 1)[None]

    def run(self, state: Tensor, steps: int, temperature: float, rows: Batch | None) -> tuple[Tensor, Tensor]:
        model = self.model
        clamped = None if rows is None or rows.known is None else model.clamped_units(rows.known)
        s = self.net.gibbs(state[0], model.random, steps, temperature, clamped)
        return s[None], self.net.to_bits(s[:, : model.visible]).clone()
