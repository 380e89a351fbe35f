"""Principal components analysis (lecture 15). The directions U in which the rows vary most are the leading
eigenvectors of their covariance:

    C = Σ (x - mean)ᵀ (x - mean) / (n - 1)        code = (x - mean) Uᵀ        y = mean + code U

Probabilistic PCA (Tipping and Bishop 1999) reads this as a Gaussian with those eigenvalues as its variances along U,
and the mean σ² of the rest along every other direction. So it also scores, samples and fills in rows.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.linalg import add_gram, leading_eigenvectors
from reverie.engine.backend.linear import linear
from reverie.engine.data.memory import require_memory
from reverie.engine.models.autoencoders.encoder_decoder import EncoderDecoder
from reverie.engine.models.autoencoders.settings import PCASettings
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.showing import filters_view
from reverie.engine.views import Curve, Line, View

_WIDE = 200
"""With more features than this, single precision is worth trying, as it is twice as quick."""
_LEAST_SHARE = 1e-10
"""Of the total variance, along any direction. Rows that lie exactly in a subspace would have no density."""


class PCA(EncoderDecoder[PCASettings]):
    schema = PCASettings
    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        features = self.coding.features
        self.precision = self.dtype if features > _WIDE else torch.float64
        self.mean = self.keep("mean", self.zeros(features, dtype=torch.float64))
        self.directions = self.keep("components", self.zeros(self.config.components, features, dtype=torch.float64))
        self.spectrum = self.keep("spectrum", self.zeros(features, dtype=torch.float64))
        """The variance along each direction that is kept. The rest share what is left evenly."""

    def start(self, train: Batch) -> None:
        require_memory(32 * min(train.x.shape) * train.x.shape[1], "Finding principal components")
        self.spectrum.fill_(1)

    def principal_components(self, rows: Batch, count: int, dtype: torch.dtype) -> Work[tuple[Tensor, Tensor, Tensor]]:
        """The total variance, then the first `count` variances, and their directions as rows."""
        n = _total_weight(rows)
        freedom = max(1.0, n - 1)
        if len(rows) < len(self.mean):  # The rows are then smaller than their covariance, so decompose them instead.
            _, singular_values, directions = torch.linalg.svd(_weighted(rows, rows.x - self.mean), full_matrices=False)
            variances = singular_values.square() / freedom
            return variances.sum(), variances[:count], directions[:count]
        # In single precision the mean is taken off afterwards, which leaves a picture's zeros to be skipped.
        single = dtype is torch.float32
        products = self.mean.new_zeros(len(self.mean), len(self.mean))
        for piece in rows.pieces(PIECE):
            add_gram(products, _weighted(piece, piece.x if single else piece.x - self.mean))
            yield "covariance"
        if single:
            products.addr_(self.mean, self.mean, alpha=-n)
        lower = products.div_(freedom).to(dtype).tril()
        variances, directions = yield from leading_eigenvectors(lower + lower.tril(-1).T, count)
        total = products.trace()
        if single and not total - variances.sum() > 1e-3 * (total + self.mean @ self.mean):  # Rounding would show.
            return (yield from self.principal_components(rows, count, torch.float64))
        return total, variances.double().clamp(min=0), directions

    def learn(self, batch: Batch) -> Phases:
        rows = batch[0]
        count = len(self.directions)
        self.mean.copy_(torch.stack([self._sum(piece) for piece in rows.pieces(PIECE)]).sum(0) / _total_weight(rows))
        yield "mean"
        total, variances, directions = yield from self.principal_components(rows, count, self.precision)
        # An eigenvector's sign is arbitrary, so make its largest entry positive.
        self.directions.copy_(directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign())
        self.spectrum[:count] = variances
        self.spectrum[count:] = (total - variances.sum()).clamp(min=0) / max(1, len(self.mean) - count)
        yield "eigenvectors"

    def encode(self, x: Tensor) -> Tensor:
        if self.precision is torch.float64:
            return ((x - self.mean) @ self.directions.T).to(x.dtype)
        bias = -(self.directions @ self.mean)
        return linear(x[None], self.directions.to(x.dtype).T[None], bias.to(x.dtype)[None, None])[0]

    def decode(self, codes: Tensor) -> Tensor:
        return (codes.double() @ self.directions + self.mean).to(codes.dtype)

    def score(self, x: Tensor) -> Tensor:
        kept, rest = self._variances()
        codes = self.encode(x.double())
        squares = (codes.square() / kept).sum(1) + (x - self.decode(codes)).square_().sum(1) / rest
        log_determinant = kept.log().sum() + (x.shape[1] - len(kept)) * rest.log()
        return -(squares + log_determinant + x.shape[1] * math.log(2 * math.pi)) / 2

    def sample(self, count: int) -> Tensor:
        loadings, rest = self._loadings()
        z, noise = (self.random.normal(count, size).double() for size in loadings.shape)
        return (self.mean + z @ loadings + rest.sqrt() * noise).to(self.dtype)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The expected value of what is missing, through E[z | x_o] = (W_o W_oᵀ + σ² I)⁻¹ W_o (x_o - mean_o)."""
        if known is None:
            return self.reconstruct(x)
        loadings, rest = self._loadings()
        size = (1 << 22) // loadings.numel() + 1  # Each row has a matrix of its own.
        filled = []
        for rows, mask in zip(x.split(size), known.split(size), strict=True):
            seen = loadings * mask[:, None]
            precision = seen @ loadings.T + rest * torch.eye(len(loadings)).to(rest)
            z = torch.linalg.solve(precision, seen @ (rows - self.mean)[..., None])[..., 0]
            filled.append(self.mean + z @ loadings)
        return torch.where(known, x, torch.cat(filled).to(x.dtype))

    def _variances(self) -> tuple[Tensor, Tensor]:
        """The variances along each direction that is kept, and along any other."""
        count = len(self.directions)
        least = _LEAST_SHARE * (float(self.spectrum.sum()) or 1.0)
        rest = self.spectrum[count:].sum() / max(1, len(self.mean) - count)
        return self.spectrum[:count].clamp(min=least), rest.clamp(min=least)

    def _loadings(self) -> tuple[Tensor, Tensor]:
        """W [components, features] and σ², such that x = mean + z W + σ ε for standard normal z and ε."""
        kept, rest = self._variances()
        return (kept - rest).clamp(min=0).sqrt()[:, None] * self.directions, rest

    def _sum(self, rows: Batch) -> Tensor:
        x = rows.x.to(self.precision)
        return (x.sum(0) if rows.weight is None else rows.weight.to(x.dtype) @ x).double()

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            return {"squared_error": self.spectrum[len(self.directions) :].sum() * (1 - 1 / self.rows)}

        return [Stage(self.learn, monitor=monitor, objective="squared_error", done=lambda: True, capturable=False)]

    def measure(self, batch: Batch) -> Figures:
        x = batch.x.double()
        errors = (self.reconstruct(x) - x).square_().sum(1)
        return {"squared_error": errors, "log_likelihood": self.score(x) + self.coding.log_jacobian}

    def remarks(self) -> Sequence[str]:
        count = len(self.directions)
        total = float(self.spectrum.sum())
        share = float(self.spectrum[:count].sum()) / total if total else 1.0
        return [f"Keeping {count:,} of {len(self.mean):,} directions keeps {share:.1%} of the variance."]

    def export(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "components": self.directions, "variances": self.spectrum[: len(self.directions)]}

    def work(self) -> float:
        return self.rows * len(self.mean) ** 2

    def views(self) -> Sequence[Showing]:
        caption = "The share of the variance that so many directions keep."
        variance = Showing("variance", self._variance_curve, "curve", caption)
        caption = "The principal directions, the widest first."
        components = Showing("components", lambda: filters_view(self.directions.T, self.coding), caption=caption)
        return [variance, *self.code_views(), components]

    @cached_property
    def _further_shares(self) -> Tensor:
        """The curve goes past the directions that are kept, so it needs the data."""
        rows = self.data["train"]
        total, variances, _ = finish(self.principal_components(rows, max(20, 5 * len(self.directions)), self.dtype))
        return variances.cumsum(0) / total if total else torch.ones_like(variances)

    def _variance_curve(self) -> View:
        shares = np.append(0, to_array(self._further_shares) if self.directions.any() else [])
        line = Line("", np.arange(len(shares)), shares)
        return Curve((line,), "components", marks=((len(self.directions), "kept"),), y_label="variance kept")


def _weighted(rows: Batch, x: Tensor) -> Tensor:
    """Each row times the root of its weight, so that its products count by that weight."""
    return x if rows.weight is None else x * rows.weight.to(x.dtype).sqrt()[:, None]


def _total_weight(rows: Batch) -> float:
    return len(rows) if rows.weight is None else float(rows.weight.sum(dtype=torch.float64))
