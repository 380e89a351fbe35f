"""Principal components: the directions in which the rows vary most, which are eigenvectors of their covariance.

Read as a Gaussian that has their variances along them, and the mean of the rest along every other direction
(probabilistic PCA), it also scores, samples and fills in rows.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend import linalg
from reverie.engine.backend.linear import linear
from reverie.engine.data.memory import require_memory
from reverie.engine.models.autoencoders.coder import Coder
from reverie.engine.models.autoencoders.settings import PCASettings
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.showing import filters_view
from reverie.engine.views import Curve, Line, View

_WIDE = 200
_LEAST_SHARE = 1e-10
"""Of the total variance, along any direction. Rows that lie exactly in a subspace would have no density."""


class PCA(Coder[PCASettings]):
    schema = PCASettings
    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        features, double = self.coding.features, torch.float64
        self.wide = features > _WIDE
        """Whether single precision, which is twice as quick, is worth trying."""
        self.mean = self.keep("mean", self.zeros(features, dtype=double))
        self.directions = self.keep("components", self.zeros(self.config.components, features, dtype=double))
        self.spectrum = self.keep("spectrum", self.zeros(features, dtype=double))
        """The variance along each direction that is kept. The rest share what is left evenly."""

    def start(self, train: Batch) -> None:
        require_memory(32 * min(train.x.shape) * train.x.shape[1], "Finding principal components")
        self.spectrum.fill_(1)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(self.learn, monitor=self._monitor, objective="squared_error", done=lambda: True, capturable=False)
        ]

    def learn(self, batch: Batch) -> Phases:
        rows, count = batch[0], len(self.directions)
        self.mean.copy_(torch.stack([_weighted_sum(piece) for piece in rows.pieces(PIECE)]).sum(0) / _weight(rows))
        yield "mean"
        total, variances, directions = yield from self._principal(
            rows, count, self.dtype if self.wide else torch.float64
        )
        left = (total - variances.sum()).clamp(min=0)
        # An eigenvector's sign is arbitrary, so make its largest entry positive.
        self.directions.copy_(directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign())
        self.spectrum[:count], self.spectrum[count:] = variances, left / max(1, len(self.mean) - count)
        yield "eigenvectors"

    def _principal(self, rows: Batch, count: int, dtype: torch.dtype) -> Work[tuple[Tensor, Tensor, Tensor]]:
        """The total variance, and the first so many variances and directions."""
        weight = _weight(rows)
        scale, few = max(1.0, weight - 1), len(rows) < len(self.mean)
        # In single precision the mean is taken off afterwards, which leaves a picture's zeros to be skipped.
        late = dtype is torch.float32 and not few
        pieces = (_rooted(piece, piece.x if late else piece.x - self.mean) for piece in rows.pieces(PIECE))
        if few:  # With fewer rows than features, the covariance is the larger matrix.
            _, deviations, directions = torch.linalg.svd(torch.cat(list(pieces)), full_matrices=False)
            variances = deviations.square() / scale
            return variances.sum(), variances[:count], directions[:count]
        squares = self.mean.new_zeros(len(self.mean), len(self.mean))
        for piece in pieces:
            linalg.add_gram(squares, piece)
            yield "covariance"
        squares.addr_(self.mean, self.mean, beta=1 / scale, alpha=-weight * late / scale)
        variances, directions = yield from linalg.leading_eigenvectors(
            (squares.tril() + squares.tril(-1).T).to(dtype), count
        )
        total = squares.trace()
        if late and not total - variances.sum() > 1e-3 * (total + self.mean @ self.mean):  # Rounding would show.
            return (yield from self._principal(rows, count, torch.float64))
        return total, variances.double().clamp(min=0), directions

    def _monitor(self) -> Figures:
        return {"squared_error": self.spectrum[len(self.directions) :].sum() * (1 - 1 / self.rows)}

    def measure(self, batch: Batch) -> Figures:
        x = batch.x.double()
        errors = (self.redraw(x) - x).square_().sum(1)
        return {"squared_error": errors, "log_likelihood": self.score(x) + self.coding.log_jacobian}

    def encode(self, x: Tensor) -> Tensor:
        if not self.wide:
            return ((x - self.mean) @ self.directions.T).to(x.dtype)
        origin = (self.directions @ self.mean).neg_().to(x.dtype)
        return linear(x[None], self.directions.to(x.dtype).T[None], origin[None, None])[0]

    def decode(self, codes: Tensor) -> Tensor:
        return (codes.double() @ self.directions + self.mean).to(codes.dtype)

    def _variances(self) -> tuple[Tensor, Tensor]:
        """Along each direction that is kept, and along any other."""
        count, least = len(self.directions), _LEAST_SHARE * (float(self.spectrum.sum()) or 1.0)
        rest = self.spectrum[count:].sum() / max(1, len(self.mean) - count)
        return self.spectrum[:count].clamp(min=least), rest.clamp(min=least)

    def score(self, x: Tensor) -> Tensor:
        (kept, rest), codes = self._variances(), self.encode(x.double())
        squares = (codes.square() / kept).sum(1) + (x - self.decode(codes)).square_().sum(1) / rest
        log_determinant = kept.log().sum() + (x.shape[1] - len(kept)) * rest.log()
        return -(squares + log_determinant + x.shape[1] * math.log(2 * math.pi)) / 2

    def _loadings(self) -> tuple[Tensor, Tensor]:
        """W [components, features] and σ², such that x = mean + z W + σ ε for standard normal z and ε."""
        kept, rest = self._variances()
        return (kept - rest).clamp(min=0).sqrt()[:, None] * self.directions, rest

    def sample(self, count: int) -> Tensor:
        loadings, rest = self._loadings()
        z, noise = (self.random.normal(count, size).double() for size in loadings.shape)
        return (self.mean + z @ loadings + rest.sqrt() * noise).to(self.dtype)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The expected value of what is missing, through E[z | x_o] = (W_o W_oᵀ + σ² I)⁻¹ W_o (x_o - mean_o)."""
        if known is None:
            return self.redraw(x)
        loadings, rest = self._loadings()
        size, filled = (1 << 22) // loadings.numel() + 1, []
        for rows, mask in zip(x.split(size), known.split(size), strict=True):
            seen = loadings * mask[:, None]
            precision = seen @ loadings.T + rest * torch.eye(len(loadings)).to(rest)
            z = torch.linalg.solve(precision, seen @ (rows - self.mean)[..., None])[..., 0]
            filled.append(self.mean + z @ loadings)
        return torch.where(known, x, torch.cat(filled).to(x.dtype))

    def remarks(self) -> Sequence[str]:
        count, total = len(self.directions), float(self.spectrum.sum())
        share = float(self.spectrum[:count].sum()) / total if total else 1.0
        return [f"Keeping {count:,} of {len(self.mean):,} directions keeps {share:.1%} of the variance."]

    def export(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "components": self.directions, "variances": self.spectrum[: len(self.directions)]}

    def work(self) -> float:
        return self.rows * len(self.mean) ** 2

    def views(self) -> Sequence[Showing]:
        return [
            Showing(
                "variance", self._variance_curve, "curve", "The share of the variance that so many directions keep."
            ),
            *self.code_views(),
            Showing(
                "components",
                lambda: filters_view(self.directions.T, self.coding),
                caption="The principal directions, the widest first.",
            ),
        ]

    @cached_property
    def _further_shares(self) -> Tensor:
        """Of more directions than are kept, so they come from the data."""
        rows = self.data["train"]
        total, variances, _ = finish(self._principal(rows, max(20, 5 * len(self.directions)), self.dtype))
        return variances.cumsum(0) / total if total else torch.ones_like(variances)

    def _variance_curve(self) -> View:
        shares = np.append(0, to_array(self._further_shares) if self.directions.any() else [])
        line = Line("variance kept", np.arange(len(shares)), shares)
        return Curve((line,), "components", marks=((len(self.directions), "kept"),))


def _rooted(rows: Batch, x: Tensor) -> Tensor:
    """Times the root of each row's weight, so that its products count by that weight."""
    return x if rows.weight is None else x * rows.weight.to(x.dtype).sqrt()[:, None]


def _weight(rows: Batch) -> float:
    return len(rows) if rows.weight is None else float(rows.weight.sum(dtype=torch.float64))


def _weighted_sum(rows: Batch) -> Tensor:
    x = rows.x if rows.x.shape[1] > _WIDE else rows.x.double()
    return (x.sum(0) if rows.weight is None else rows.weight.to(x.dtype) @ x).double()
