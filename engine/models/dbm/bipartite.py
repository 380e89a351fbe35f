"""A deep Boltzmann machine as one RBM, whose hidden units are its odd layers and whose visible ones are the rest.

That has the same distribution, so the RBM's exact sums, tempering, annealing and sampling serve it as they are.
"""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch
from reverie.engine.models.dbm.dbm import DBM, Layers
from reverie.engine.models.mcmc.base import Clusters
from reverie.engine.models.mcmc.sampling import Sampler
from reverie.engine.models.rbm.rbm import RBM
from reverie.engine.models.rbm.tempering import RBMPath
from reverie.engine.models.rbm.units import Binary, Mixed

if TYPE_CHECKING:
    from reverie.engine.models.dbm.model import DBMModel

_SWEEPS = 10
_CLAMPED_STEPS = 30


class Bipartite(RBM):
    """It holds a copy of the weights as they now stand, and cannot learn."""

    def __init__(self, dbm: DBM) -> None:
        self.dbm = dbm
        self.random = dbm.random
        self.centred = True
        sizes = [len(units) for units in dbm.units]
        self.features = sizes[0]
        data, upper = dbm.units[0], Binary(sum(sizes[2::2]))
        is_binary = isinstance(data, Binary)
        self.visible = Binary(sum(sizes[::2])) if is_binary else Mixed(*(part for part, _ in data.pieces()), upper)
        self.hidden = Binary(sum(sizes[1::2]))

        first = dbm.rbms[0]
        self.weights = first.weights.new_zeros(1, len(self.visible), len(self.hidden))
        blocks = [rows.split(sizes[1::2], 2) for rows in self.weights.split(sizes[::2], 1)]
        for n, rbm in enumerate(dbm.rbms):
            blocks[(n + 1) // 2][n // 2].copy_(rbm.weights.mT if n % 2 else rbm.weights)
        self.visible_bias, self.hidden_bias = by_parity(dbm.biases())
        self.visible_offset, self.hidden_offset = by_parity(dbm.at_rest())
        upper_bias = upper.bias_for(self.visible_offset[..., self.features :] * 100, 100)
        self.base_bias = torch.cat([first.base_bias, upper_bias], -1)

    def path(self, clusters: Clusters | None) -> RBMPath:
        if clusters:
            clusters = copy.copy(clusters)
            clusters.means, _ = by_parity(self.dbm.mean_field(clusters.means, _SWEEPS))
        return RBMPath(self, clusters)

    def layers(self, even: Tensor) -> Layers:
        """These even layers, with the means of the odd ones between them."""
        sizes = [len(units) for units in self.dbm.units]
        halves = even.split(sizes[::2], -1), self.up(even).split(sizes[1::2], -1)
        return [halves[n % 2][n // 2].contiguous() for n in range(len(sizes))]

    def given(self, v: Tensor, known: Tensor | None = None) -> Tensor:
        """The even layers, drawn with the data's units held at v, wherever those are `known`."""
        _, odd = by_parity(self.dbm.mean_field(v, _SWEEPS, known))
        held = torch.ones_like(v, dtype=torch.bool) if known is None else known
        even, _ = self.gibbs(odd, _CLAMPED_STEPS, *self.holding(v, held))
        return even

    def holding(self, v: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """These values and their mask, widened to all the even layers."""
        padding = (0, len(self.visible) - self.features)
        return torch.nn.functional.pad(v, padding), torch.nn.functional.pad(known, padding)


def by_parity(layers: Layers) -> tuple[Tensor, Tensor]:
    return torch.cat(layers[::2], -1), torch.cat(layers[1::2], -1)


class DBMSampler(Sampler):
    """A state is the mean of the odd layers."""

    model: DBMModel
    persistent_steps = 500

    def __init__(self, model: DBMModel) -> None:
        self.rbm = Bipartite(model.dbm)
        super().__init__(model, len(self.rbm.visible) + len(self.rbm.hidden), self.rbm.weights.numel())

    def path(self) -> RBMPath:
        return self.rbm.path(self.model.clusters)

    def persistent(self, count: int) -> Tensor:
        _, odd = by_parity(self.model.chains)
        return odd[:, torch.arange(count, device=odd.device) % odd.shape[1]]

    def noise(self, count: int) -> Tensor:
        return self.model.zeros(1, count, len(self.rbm.hidden)).sigmoid_()

    def at(self, rows: Batch, temperature: float) -> Tensor:
        return self.rbm.up(self.rbm.given(rows.x[None], rows.known), temperature)

    def run(self, state: Tensor, steps: int, temperature: float, rows: Batch | None) -> tuple[Tensor, Tensor]:
        like, known = (None, None) if rows is None or rows.known is None else self.rbm.holding(rows.x[None], rows.known)
        even, odd = self.rbm.gibbs(state, steps, like, known, temperature)
        return odd, even[0, :, : self.rbm.features]
