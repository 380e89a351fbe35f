"""How well samples match the data: in their means, in their correlations, and in being new.

A few hundred samples are noisy even from a perfect model. So each figure stands beside that of as many real rows.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import PIECE, Figures
from reverie.engine.models.batch import Batch

_MOST_ROWS, _MOST_FEATURES = 10_000, 1500


def resemblance(samples: Tensor, train: Batch, held_out: Batch | None, encoding: Encoding, random: Random) -> Figures:
    """The figures of the samples begin with `sample_`, and those of real rows with `real_`."""
    data = train.spread(_MOST_ROWS)
    shares = torch.ones_like(data.x[:, 0]) if data.weight is None else data.weight
    points = random.uniform(len(samples)) * shares.sum()
    real = data.x[torch.searchsorted(shares.cumsum(0)[:-1], points)]
    mean = shares @ data.x / shares.sum()
    features, pairs = _pairs(data.x, encoding)
    correlations = _connected(data.x[:, features], shares)[pairs]
    found = {}
    for name, x in (("sample", samples), ("real", real)):
        found[f"{name}_mean_error"] = (x.mean(0) - mean).square().mean().sqrt()
        if len(correlations) > 2:
            own = _connected(x[:, features], torch.ones_like(x[:, 0]))[pairs]
            found[f"{name}_correlation"] = torch.stack([own, correlations]).corrcoef()[0, 1].nan_to_num(0)
    if encoding.inputs != "real":
        keys = random.integers(1 << 38, encoding.features).double()
        trained = _hashes(train.x, keys)
        found["sample_copies"] = torch.isin(_hashes(samples, keys), trained).double().mean()
        if held_out is not None:
            found["real_copies"] = torch.isin(_hashes(held_out.x, keys), trained).double().mean()
    return found


def describe(found: Mapping[str, float]) -> str:
    def beside(name: str, form: str, rows: str = "training") -> str:
        real = f" ({rows} rows: {found[f'real_{name}']:{form}})" if f"real_{name}" in found else ""
        return f"{found[f'sample_{name}']:{form}}{real}"

    clauses = [f"their means are off by {beside('mean_error', '.2g', 'as many training')}"]
    if "sample_correlation" in found:
        clauses.append(f"their correlations match with a Pearson r of {beside('correlation', '.2f')}")
    if "sample_copies" in found:
        clauses.append(f"copies of training rows make up {beside('copies', '.0%', 'held-out')}")
    return f"Of {found['samples']:,.0f} samples against the training rows: {'; '.join(clauses)}."


def _pairs(x: Tensor, encoding: Encoding) -> tuple[Tensor, Tensor]:
    """The features that vary most, and a mask of their pairs. Two states of one category are no pair."""
    column = list(range(encoding.features))
    for start, stop in encoding.groups:
        column[start:stop] = [start] * (stop - start)
    features = x.var(0, correction=0).topk(min(_MOST_FEATURES, encoding.features)).indices
    columns = features.new_tensor(column)[features]
    return features, columns[:, None] < columns


def _connected(x: Tensor, shares: Tensor) -> Tensor:
    """⟨xᵢ xⱼ⟩ − ⟨xᵢ⟩⟨xⱼ⟩"""
    p = shares / shares.sum()
    centred = x - p @ x
    return centred.T @ (centred * p[:, None])


def _hashes(x: Tensor, keys: Tensor) -> Tensor:
    """Sums of whole numbers, which float64 adds exactly in any order."""
    return torch.cat([piece.double().round_() @ keys for piece in x.split(PIECE)])
