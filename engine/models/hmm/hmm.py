"""A hidden Markov model, fitted by Baum-Welch, which is EM (lecture 7; Rabiner 1989).

    states      p(s₁ = k) = π_k        p(s_t = k | s_t−1 = j) = A_jk
    emissions   b_k(x) = N(the numbers of x | μ_k, Σ_k) × Π B_k(each symbol of x)
    E step      γ_tk = p(s_t = k | all of x)        ξ_jk = Σ_t p(s_t−1 = j, s_t = k | all of x)
    M step      π_k ∝ Σ γ_1k        A_jk ∝ ξ_jk        B_k(v) ∝ Σ γ_tk over the steps that show v
                μ_k = Σ γ_tk x_t / Σ γ_tk        Σ_k = Σ γ_tk (x_t − μ_k)(x_t − μ_k)ᵀ / Σ γ_tk

The E step is the forward-backward algorithm, in backend/markov.py. A missing value is summed out of b.
`Fit` holds the parameters. `HMMModel` holds one for each restart, and answers with the best.
"""

import math

import torch
from torch import Tensor

from reverie.engine.backend.gaussians import mahalanobis
from reverie.engine.backend.markov import forward_backward, symbol_counts
from reverie.engine.models.density.missing import completions
from reverie.engine.models.density.mixture import Statistics
from reverie.engine.models.hmm.model import Fit, HMMModel, Inferred
from reverie.engine.models.hmm.settings import HMMSettings
from reverie.engine.models.hmm.steps import Steps


class HMM(HMMModel):
    schema = HMMSettings

    def log_normal(self, fit: Fit, x: Tensor) -> Tensor:
        """log N(x | μ_k, Σ_k), as [states, steps]."""
        whiten, log_determinants = fit.whitening()
        log_peaks = -(log_determinants + x.shape[-1] * math.log(2 * math.pi)) / 2
        squares = mahalanobis(x, fit.means, whiten).clamp_(max=torch.finfo(x.dtype).max)
        return squares.mul_(-0.5).add_(log_peaks.to(x.dtype)[:, None])

    def log_emissions(self, fit: Fit, steps: Steps) -> Tensor:
        """log b_k(x_t), as [states, steps]."""
        x = steps.numbers
        log_b = self.log_normal(fit, x) if self.coding.numbers else x.new_zeros(len(fit.weights), len(steps))
        if steps.known is not None:
            for some in completions(fit, x, steps.known):
                log_b[:, some.rows] = (self.log_normal(fit, some.x) - some.log_peaks).to(x.dtype)
        for symbols, B in zip(steps.symbols, self.symbol_tables(fit), strict=True):
            # In any state, a new symbol is as likely as one more training row would make it, and a missing one is sure.
            others = B.new_tensor([1 / (self.rows + 1), 1]).expand(len(B), 2)
            log_b += torch.cat([B, others], 1).log().to(x.dtype).index_select(1, symbols)
        return log_b

    def e_step(self, fit: Fit, steps: Steps) -> Inferred:
        log_b = self.log_emissions(fit, steps)
        greatest = log_b.amax(0)  # Subtracting it prevents underflow.
        b = log_b.sub_(greatest).clamp_(min=-50).exp_()
        c, gamma, xi = forward_backward(b, fit.initial, fit.transitions, steps.bounds)
        return Inferred(c.log_().add_(greatest) + steps.log_jacobians, gamma, xi)

    def m_step(self, fit: Fit, steps: Steps, found: Inferred) -> None:
        fit.initial.copy_(self.normalised(found.gamma[:, steps.firsts].sum(1, dtype=torch.float64)))
        fit.transitions.copy_(self.normalised(found.xi))
        self.fit_emissions(fit, steps, found.gamma)

    def fit_emissions(self, fit: Fit, steps: Steps, gamma: Tensor) -> None:
        fit.weights.copy_(self.normalised(gamma.sum(1)))
        for symbols, B in zip(steps.symbols, self.symbol_tables(fit), strict=True):
            B.copy_(self.normalised(symbol_counts(gamma, symbols, B.shape[1] + 2)[:, :-2]))
        if not self.coding.numbers:
            return
        sums = Statistics(fit, steps.numbers.dtype)  # Of d = x − the old mean, which keeps their precision.
        sums.add(steps.numbers, gamma if steps.known is None else gamma * steps.known.all(1))
        if steps.known is not None:
            for some in completions(fit, steps.numbers, steps.known):
                some.add_to(sums, gamma[:, some.rows].double())
        n = sums.r.clamp(min=1e-30)[:, None]
        shift = sums.rd / n
        fit.means.copy_(sums.old_means + shift)
        covariances = (
            sums.rdd / n[..., None] - shift[..., None] * shift[:, None] if fit.full else sums.rdd / n - shift**2
        )
        fit.set_covariances(covariances, self.floor)

    def normalised(self, counts: Tensor) -> Tensor:
        """Probabilities along the last axis."""
        smoothed = counts + self.config.pseudocount
        return smoothed / smoothed.sum(-1, keepdim=True)
