"""Runs the Gibbs chains of a trained RBM, to draw samples and to fill in missing values."""

from __future__ import annotations

from itertools import islice
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch
from reverie.engine.models.rbm.exact import hidden_states

if TYPE_CHECKING:
    from reverie.engine.models.rbm.model import RBMModel

_BURN_IN, _AVERAGED = 30, 70
"""Gibbs steps that `fill_in` discards, and then averages over."""
_PIECE_VALUES, _MOST_ENUMERATED = 1 << 20, 1 << 22


def starts(model: RBMModel, count: int) -> tuple[Tensor, Tensor | None]:
    """Hidden means from which to run this many chains, and the lengths of their documents, if any.

    A small hidden layer is drawn exactly. Otherwise they are where the negative chains stand.
    """
    rbm, chains = model.rbm, model.learner.chains
    turn = torch.arange(count, device=model.device) % chains.shape[1]
    if model.lengths is not None:
        return chains[:, turn], model.lengths[:, turn]
    if model.config.method != "exact" and 2.0 ** min(rbm.hidden.bits, 30) * len(rbm.visible) > _MOST_ENUMERATED:
        return chains[:, turn], None
    h, _, log_weights = hidden_states(rbm)
    edges = log_weights.double().softmax(-1).cumsum(-1)[:, :-1].contiguous()
    return h[0, torch.searchsorted(edges, model.random.uniform(model.replicas, count).double())], None


def sample(
    model: RBMModel,
    count: int,
    steps: int,
    thin: int | None,
    temperature: float,
    start: Tensor | None,
    known: Tensor | None,
) -> Tensor:
    """Each sample ends a chain of its own. With `thin`, one chain for each different start gives them in turn."""
    rbm = model.rbm
    if thin is None:
        chain_of = torch.arange(count, device=model.device)
    elif start is None:
        chain_of = torch.zeros(count, dtype=torch.int64, device=model.device)
    else:
        _, chain_of = (start if known is None else torch.cat([start, known], 1)).unique(dim=0, return_inverse=True)
    by_chain = chain_of.argsort(stable=True)
    sizes = chain_of.bincount()  # The samples that each chain gives.
    firsts = sizes.cumsum(0) - sizes
    samples = model.zeros(count, model.coding.features)
    piece = max(1, _PIECE_VALUES // sum(rbm.weights.shape[1:]))
    for first, size in zip(firsts.split(piece), sizes.split(piece), strict=True):
        held = None if known is None else known[by_chain[first]]
        if start is None:
            h, like = starts(model, len(first))
        else:
            like = model.to_units(start[by_chain[first]])
            h = rbm.up(like, temperature) if held is None else rbm.up(rbm.impute(like, held, _BURN_IN))
        for turn in range(int(size.max())):
            v, h = rbm.gibbs(h, thin if turn and thin else steps, like, held, temperature)
            wanted = size > turn
            samples[by_chain[first[wanted] + turn]] = model.scaling.from_units(v)[0, wanted]
    return samples if known is None or start is None else torch.where(known, start, samples)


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
