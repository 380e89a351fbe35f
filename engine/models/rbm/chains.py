"""Runs the Gibbs chains of a trained RBM, to draw samples and to fill in missing values."""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch
from reverie.engine.models.mcmc.sampling import Sampler
from reverie.engine.models.rbm.exact import hidden_states
from reverie.engine.models.rbm.tempering import RBMPath

if TYPE_CHECKING:
    from reverie.engine.models.rbm.model import RBMModel

_BURN_IN, _AVERAGED = 30, 70
"""Gibbs steps that `fill_in` discards, and then averages over."""
_PIECE_VALUES, _MOST_ENUMERATED = 1 << 20, 1 << 22


def starts(model: RBMModel, count: int) -> tuple[Tensor, Tensor | None]:
    """Hidden means from which to run this many chains, and the lengths of their documents, if any.

    A small hidden layer is drawn exactly. Otherwise they are where the negative chains stand.
    """
    sampler = RBMSampler(model)
    exact = sampler.exact(1.0)
    return (exact or sampler.persistent)(count), sampler.lengths(count)


class RBMSampler(Sampler):
    """A state is the mean of the hidden layer."""

    model: RBMModel
    persistent_steps = 500

    def __init__(self, model: RBMModel) -> None:
        _, visible, hidden = model.rbm.weights.shape
        super().__init__(model, visible + hidden, visible * hidden)
        self.rbm = model.rbm

    def path(self) -> RBMPath | None:
        return RBMPath(self.rbm, self.model.clusters) if self.model.lengths is None else None

    def exact(self, temperature: float) -> Callable[[int], Tensor] | None:
        model, rbm = self.model, self.rbm
        is_small = 2.0 ** min(rbm.hidden.bits, 30) * len(rbm.visible) <= _MOST_ENUMERATED
        if model.lengths is not None or not (is_small or model.config.method == "exact"):
            return None
        if temperature != 1 and model.config.sample_from == "noise":
            return None
        h, _, log_weights = hidden_states(rbm)
        edges = log_weights.double().softmax(-1).cumsum(-1)[:, :-1].contiguous()
        return lambda count: h[0, torch.searchsorted(edges, model.random.uniform(model.replicas, count).double())]

    def persistent(self, count: int) -> Tensor:
        return self._in_turn(self.model.learner.chains, count)

    def lengths(self, count: int) -> Tensor | None:
        return None if self.model.lengths is None else self._in_turn(self.model.lengths, count)

    def noise(self, count: int) -> Tensor:
        return self.rbm.hidden.mean(self.model.zeros(1, count, len(self.rbm.hidden)))

    def at(self, rows: Batch, temperature: float) -> Tensor:
        rbm, v = self.rbm, self.model.to_units(rows.x)
        return rbm.up(v, temperature) if rows.known is None else rbm.up(rbm.impute(v, rows.known, _BURN_IN))

    def run(self, state: Tensor, steps: int, temperature: float, rows: Batch | None) -> tuple[Tensor, Tensor]:
        like = self.lengths(state.shape[1]) if rows is None else self.model.to_units(rows.x)
        v, h = self.rbm.gibbs(state, steps, like, None if rows is None else rows.known, temperature)
        return h, self.model.scaling.from_units(v)[0]

    def _in_turn(self, values: Tensor, count: int) -> Tensor:
        return values[:, torch.arange(count, device=values.device) % values.shape[1]]


def fill_in(model: RBMModel, x: Tensor, known: Tensor) -> Tensor:
    """Each missing value gets its mean given the known ones."""
    units = sum(model.rbm.weights.shape[1:])
    chains = min(32, max(2, 512 // units))  # Several for each row, as they may find different modes.
    # Words are not drawn row by row, so each document is taken alone.
    rows = max(1, _PIECE_VALUES // (chains * units)) if model.lengths is None else 1
    means = torch.cat([_conditional_mean(model, piece, chains) for piece in Batch(x, known=known).pieces(rows)])
    return torch.where(known, x, means if model.lengths is None else means.round())


def _conditional_mean(model: RBMModel, rows: Batch, chains: int) -> Tensor:
    assert rows.known is not None
    rbm = model.rbm
    v = model.to_units(rows.x.repeat(chains, 1))
    known = rows.known.repeat(chains, 1)
    total = torch.zeros_like(v)
    with model.random.shared_by(len(rows), axis=1):
        h = rbm.up(rbm.impute(v, known, _BURN_IN))
        for _, _, mean_v in islice(rbm.half_steps(h, v, known), 0, 2 * _AVERAGED, 2):
            total += mean_v
    return model.scaling.from_units(total / _AVERAGED)[0].reshape(chains, len(rows), -1).mean(0)
