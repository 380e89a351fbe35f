"""The parameters of one mixture of Gaussians, in float64, and the constraints on its covariances."""

from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.cuda.reads import once_read
from reverie.engine.backend.gaussians import moments
from reverie.engine.models.base import Model
from reverie.engine.models.density.categories import Categories

_MOST_CONDITION = 1e12


class Components:
    """Each has a weight, a Gaussian over `features` numbers, and a probability for each of `levels`."""

    def __init__(
        self, model: Model[Any], name: str, components: int, covariance: str, features: int, levels: int,
        *, grows: bool = False,
    ) -> None:  # fmt: skip
        """One that `grows` can be resized."""

        def kept(key: str, *shape: int) -> Tensor:
            return model.keep(f"{name}.{key}", model.zeros(components, *shape, dtype=torch.float64), grows=grows)

        features = max(1, features)
        self.covariance = covariance
        self.full = covariance in ("full", "tied")
        """Whether the covariances are matrices. Otherwise they are only diagonals."""
        self.weights = kept("weights")
        self.means = kept("means", features)
        self.covariances = kept("covariances", features, features) if self.full else kept("covariances", features)
        self.probabilities = kept("probabilities", levels) if levels else self.weights.new_zeros(1, 0)
        """Of each level of the category columns."""
        self._whitening: tuple[Tensor, Tensor, Tensor] | None = None

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        gaussian = self.weights, self.means, self.covariances
        return (*gaussian, self.probabilities) if self.probabilities.numel() else gaussian

    def resize(self, components: int) -> None:
        for tensor in self.tensors:
            tensor.resize_(components, *tensor.shape[1:])

    def copy_(self, other: "Components") -> None:
        for own, given in zip(self.tensors, other.tensors, strict=True):
            own.copy_(given)

    def start(self, means: Tensor, variances: Tensor) -> None:
        """Equal weights, and the same `variances` [features] for all."""
        variances = variances.mean() if self.covariance == "spherical" else variances
        self.weights.fill_(1 / len(means))
        self.means.copy_(means)
        self.covariances.copy_(variances.diag() if self.full else variances)

    def set_covariances(self, covariances: Tensor, floor: Tensor) -> None:
        """Take the likeliest covariances of this mixture's kind that exceed the variances `floor`."""
        if self.covariance == "tied":
            covariances = (self.weights[:, None, None] * covariances).sum(0, keepdim=True)
        elif self.covariance == "spherical":
            covariances = covariances.mean(1, keepdim=True)
            floor = floor.mean()
        if self.full:
            _set_no_narrower_than(floor, covariances, self.covariances)
        else:
            self.covariances.copy_(covariances.maximum(floor))

    def whitening(self) -> tuple[Tensor, Tensor]:
        """Each L, such that Σ⁻¹ = Lᵀ L, and log |Σ|. They are kept until Σ changes.

        On a GPU they are found afresh and unchecked, as either test would wait for it.
        """
        on_host = not self.covariances.is_cuda
        if not (self._whitening and on_host and torch.equal(self._whitening[0], self.covariances)):
            if self.full:
                root = torch.linalg.cholesky_ex(self.covariances, check_errors=on_host).L
                identity = torch.eye(root.shape[1], dtype=root.dtype, device=root.device)
                whiten = torch.linalg.solve_triangular(root, identity, upper=False)
                stds = root.diagonal(dim1=1, dim2=2)
            else:
                stds = self.covariances.sqrt()
                whiten = 1 / stds
            self._whitening = self.covariances.clone(), whiten.contiguous(), 2 * stds.log().sum(1)
        return self._whitening[1:]

    def draw(self, chosen: Tensor, noise: Tensor, scale: Tensor) -> Tensor:
        """x = μ_k + scale Σ_k^½ z, for each `chosen` k and row z of standard normal `noise`."""
        means = self.means.to(noise.dtype)
        if not self.full:
            return noise.mul_((self.covariances.sqrt() * scale).to(noise.dtype)[chosen]).add_(means[chosen])
        roots = (torch.linalg.cholesky(self.covariances).mT * scale).to(noise.dtype)
        counts = chosen.bincount(minlength=len(means)).tolist()
        for mean, root, z in zip(means, roots, noise.split(counts), strict=True):
            torch.add(z @ root, mean, out=z)
        # The draws are grouped by component, and go back to the order in which those were chosen.
        places = torch.arange(len(chosen), device=chosen.device)
        return noise.index_select(0, torch.empty_like(places).scatter_(0, chosen.argsort(stable=True), places))


class Mixture(Components):
    def __init__(
        self, model: Model[Any], name: str, components: int, covariance: str, categories: Categories, *, grows: bool
    ) -> None:
        features, levels = len(categories.numbers), len(categories.overall)
        super().__init__(model, name, components, covariance, features, levels, grows=grows)
        self.categories = categories

    @property
    def free_parameters(self) -> Tensor | int:
        count = len(self.means)
        features = len(self.categories.numbers)
        matrix = features * (features + 1) // 2
        shapes = {"full": count * matrix, "tied": matrix, "diagonal": count * features, "spherical": count}
        of_categories = self.categories.free_parameters(self.probabilities) if self.categories.count else 0
        return count - 1 + count * features + shapes[self.covariance] + of_categories


class Statistics:
    """What an E step leaves for the M step: each component's Σ r, Σ r d and Σ r d dᵀ, where d = x - `old_means`."""

    def __init__(self, mixture: Components, dtype: torch.dtype) -> None:
        self.old_means = mixture.means.to(dtype, copy=True)
        self.r = torch.zeros_like(mixture.weights)
        self.rd = torch.zeros_like(mixture.means)
        self.rdd = torch.zeros_like(mixture.covariances)
        self.counts = torch.zeros_like(mixture.probabilities)
        """Σ r for each level of the category columns."""

    def add(self, x: Tensor, r: Tensor) -> None:
        rd, rdd = moments(x, r, self.old_means, full=self.rdd.dim() == 3)
        self.r += r.sum(1, dtype=torch.float64)
        self.rd += rd
        self.rdd += rdd


def _set_no_narrower_than(floor: Tensor, covariances: Tensor, out: Tensor) -> None:
    """Raising eigenvalues to the floor is an exact M step under that constraint.

    So the likelihood still cannot fall, as it can when a constant is added to the diagonal.
    """
    units = floor.sqrt()[:, None] * floor.sqrt()
    scaled = (covariances + covariances.mT) / (2 * units)
    least = (scaled.diagonal(dim1=1, dim2=2).amax(1, keepdim=True) / _MOST_CONDITION).clamp(min=1)
    out.copy_(scaled * units)

    def widen(too_narrow: list[float]) -> None:
        if any(too_narrow):
            values, vectors = torch.linalg.eigh(scaled)
            out.copy_((vectors * values.maximum(least)[:, None]) @ vectors.mT * units)

    once_read(torch.linalg.cholesky_ex(scaled - least.expand(-1, len(floor)).diag_embed()).info, widen)
