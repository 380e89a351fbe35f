"""A mixture of Gaussians, fitted by expectation maximisation (Dempster, Laird and Rubin 1977; Bishop 2006, 9.2).

    density   p(x) = Σ_k π_k N(x | μ_k, Σ_k)
    E step    r_nk = π_k N(x_n | μ_k, Σ_k) / p(x_n),  the responsibility of component k for row n
    M step    N_k = Σ_n r_nk,   π_k = N_k / N,   μ_k = Σ_n r_nk x_n / N_k,
              Σ_k = Σ_n r_nk (x_n - μ_k)(x_n - μ_k)ᵀ / N_k

`Mixture` holds π, μ and Σ. `MixtureModel` holds one for each restart, and answers with the best.
x is a row's numbers. Any category columns multiply each N by their probabilities (categories.py).
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from reverie.engine.backend.gaussians import mahalanobis
from reverie.engine.models.density.categories import MixedRows
from reverie.engine.models.density.missing import Completion, completions
from reverie.engine.models.density.mixture import Mixture, Statistics
from reverie.engine.models.density.mixture_model import MixtureModel
from reverie.engine.models.density.seeds import weights_of
from reverie.engine.models.density.settings import GMMSettings


class GMM(MixtureModel):
    schema = GMMSettings

    def log_joint(self, mixture: Mixture, x: Tensor) -> Tensor:
        """log π_k N(x | μ_k, Σ_k), as [components, rows]."""
        whiten, log_determinants = mixture.whitening()
        log_peaks = mixture.weights.log() - (log_determinants + x.shape[-1] * math.log(2 * math.pi)) / 2
        squares = mahalanobis(x, mixture.means, whiten)  # (x - μ)ᵀ Σ⁻¹ (x - μ)
        squares.clamp_(max=torch.finfo(x.dtype).max)
        return squares.mul_(-0.5).add_(log_peaks.to(x.dtype)[:, None])

    def e_step(self, log_joint: Tensor) -> tuple[Tensor, Tensor]:
        """log p(x) [rows], and the responsibilities [components, rows]."""
        greatest = log_joint.amax(0)  # Subtracting it prevents underflow.
        joint = log_joint.sub_(greatest).clamp_(min=-60).exp_()  # Smaller numbers are subnormal, and very slow.
        p = joint.sum(0)
        return greatest + p.log(), joint.div_(p)

    def m_step(self, mixture: Mixture, sums: Statistics) -> None:
        """The sums are of d = x - the old mean, which keeps their precision."""
        n = sums.r.clamp(min=1e-30)[:, None]  # [components, 1]
        shift = sums.rd / n
        mixture.weights.copy_(n[:, 0] / n.sum())
        mixture.means.copy_(sums.old_means + shift)
        if mixture.full:
            covariances = sums.rdd / n[:, :, None] - shift[:, :, None] * shift[:, None, :]
        else:
            covariances = sums.rdd / n - shift.square()
        mixture.set_covariances(covariances, self.floor)
        if self.categories.count:
            mixture.probabilities.copy_(self.categories.m_step(sums.counts))

    def gather(self, mixture: Mixture, rows: MixedRows) -> tuple[Tensor, Tensor, Statistics]:
        numbers = rows.numbers
        weight = weights_of(numbers).double()
        sums = Statistics(mixture, numbers.x.dtype)
        log_p, responsibilities = self.infer(mixture, rows, lambda some, r: some.add_to(sums, r * weight[some.rows]))
        r = responsibilities if numbers.weight is None else responsibilities * numbers.weight
        if self.categories.count:
            sums.counts += r @ rows.levels
        if numbers.known is not None:  # The incomplete rows are in the sums already.
            r = r * numbers.known.all(1)
        sums.add(numbers.x, r)
        return log_p.double() @ weight / weight.sum(), responsibilities, sums

    def infer(
        self, mixture: Mixture, rows: MixedRows, visit: Callable[[Completion, Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        x, known = rows.numbers.x, rows.numbers.known
        log_joint = self.log_joint(mixture, x)
        if known is None and not self.categories.count:
            return self.e_step(log_joint)
        of_categories = self.log_categories(mixture.probabilities, rows).expand_as(log_joint)
        log_p, r = self.e_step(log_joint.add_(of_categories))
        if known is None:
            return log_p, r
        for some in completions(mixture, x, known):
            log_joint = self.log_joint(mixture, some.x) - some.log_peaks + of_categories[:, some.rows]
            log_p_known, r_known = self.e_step(log_joint)
            # Only the known values are converted to the user's units.
            log_jacobian = self.log_jacobians[self.categories.numbers[some.missing]].sum(1)
            log_p[some.rows] = (log_p_known - log_jacobian).to(x.dtype)
            r[:, some.rows] = r_known.to(x.dtype)
            if visit:
                visit(some, r_known)
        return log_p, r
