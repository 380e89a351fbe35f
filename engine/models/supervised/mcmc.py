"""Bayesian nets by Markov chain Monte Carlo: weights that wander through the posterior (Neal 1996; lecture 10).

    cost          U = −log p(w) − log p(D | w) = ½ Σ w² / σ² + β E
    Hamiltonian   draw a momentum p, follow H = U + ½ p² by leapfrog steps, and accept with probability exp(−ΔH)
    Langevin      Δw = −½ ε² ∂U/∂w + ε × noise

Each chain's weights are a row of w [chains, count]. Burn-in tunes the step ε, as a size for each chain times a scale
for each weight. Sampling then leaves it fixed.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.replay import replayed
from reverie.engine.models.supervised import bayes_views, diagnostics
from reverie.engine.models.supervised.bayes import NOISE_RATE, NOISE_SHAPE, BayesianNet, Posterior
from reverie.engine.models.supervised.settings import MCMCSettings
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.optim.parameters import unpack

_TARGET_ACCEPTANCE = {"hamiltonian": 0.75, "langevin": 0.574}
_UNTESTED_STEP = 0.3
"""With no Metropolis test to tune it by, a step is this long. The batches' noise then adds about 2% to its variance."""
_SCALES_UNTIL = 0.7
"""The share of burn-in after which only the step size is tuned."""


class BayesMCMC(BayesianNet[MCMCSettings]):
    schema = MCMCSettings

    # Parameters.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        chains, count = self.config.chains, self.nets.count
        self.exact = not 0 < self.batch_size < self.rows
        """Whether each step sees every case, and so can be put to the Metropolis test."""
        self.w = self.keep("weights", self.zeros(chains, count))
        self.error = self.keep("error", self.zeros(chains, 1, dtype=torch.float64))
        self.grad = self.keep("slope", self.zeros(chains, count))
        """E and ∂E/∂w, at w."""
        self.beta = self.keep("precision", self.zeros(chains, 1))
        self.step_size = self.keep("step_size", self.zeros(chains, 1))
        self.scale = self.keep("scale", self.zeros(chains, count))
        self.mean_squares = self.keep("squares", self.zeros(chains, count))
        self.steps = self.keep("steps", self.zeros(1, dtype=torch.int64), within=COUNT)
        self.samples = ThinnedTrace(self, "samples", self.config.samples, chains, count + 1)
        """Each holds a chain's weights, and then its noise's variance."""
        names = ["loss", "acceptance"] if self.exact else ["loss"]
        self.tallies = {name: self.keep(name, self.zeros(1)) for name in names}
        self.prior_precision = self.prior_std**-2
        self._trial, self._trial_grad = self.zeros(2, chains, count)
        self._trial_error = self.zeros(chains, dtype=torch.float64)
        self._trial_nets = self.nets.layers(self._trial, unpack(self._trial_grad, self.nets.layout))
        self._rows_at_a_time = max(128, (1 << 19) // (chains * self.nets.widest))
        self._progress = 0.0
        self.schedulers.append(lambda progress: setattr(self, "_progress", progress))

    def start(self, train: Batch) -> None:
        self.w.copy_(self.random.normal(*self.w.shape) * self.prior_std / 2)
        self.beta.fill_(1 / (self.known_noise or 1))
        self.step_size.fill_(self.config.step_size or (0.1 if self.exact else _UNTESTED_STEP))

    # Equations.

    def error_and_grad(self, w: Tensor, pieces: Sequence[Batch]) -> Work[tuple[Tensor, Tensor]]:
        """E [chains, 1] and ∂E/∂w over all the training cases, as a batch's pieces estimate them."""
        scale = self.rows / sum(map(len, pieces))
        self._trial.copy_(w)
        self._trial_error.zero_()
        grad = torch.zeros_like(w)
        for cases in pieces:
            self._quick_backprop(cases.x, cases.target, cases.weight)
            grad.add_(self._trial_grad, alpha=scale)
            yield "gradient"
        return self._trial_error[:, None] * scale, grad

    def energy(self, w: Tensor, p: Tensor, error: Tensor) -> Tensor:
        """H = β E + ½ Σ w² / σ² + ½ Σ p²"""
        squares = self.prior_precision * w * w + p * p
        return self.beta * error + squares.sum(1, keepdim=True, dtype=torch.float64) / 2

    def cost_grad(self, w: Tensor, grad: Tensor) -> Tensor:
        """∂U/∂w = β ∂E/∂w + w / σ²"""
        return (self.beta * grad).addcmul_(self.prior_precision, w)

    def hamiltonian(self, batch: Batch, leaps: int) -> Work[Tensor]:
        """Returns each chain's probability of accepting. With one leap, this is Langevin's method made exact."""
        pieces = self._pieces(batch)
        w = self.w.clone()
        p = self.random.normal(*w.shape)
        jitter, uniform = self.random.uniform(2, len(w), 1)
        step = self.scale * self.step_size
        if leaps > 1:  # Trajectories of one length could keep coming back to where they began.
            step *= 0.7 + 0.6 * jitter
        before = self.energy(w, p, self.error)
        p.addcmul_(step, self.cost_grad(w, self.grad), value=-0.5)  # p −= ½ ε ∂U/∂w
        for leap in range(1, leaps + 1):
            w.addcmul_(step, p)  # w += ε p
            error, grad = yield from self.error_and_grad(w, pieces)
            p.addcmul_(step, self.cost_grad(w, grad), value=-1 if leap < leaps else -0.5)
        # A trajectory that blew up has no energy, and must never be accepted.
        log_ratio = (before - self.energy(w, p, error)).nan_to_num_(-math.inf)
        probability = log_ratio.clamp_(max=0).exp_().to(self.dtype)
        for kept, proposed in ((self.w, w), (self.grad, grad), (self.error, error)):
            torch.where(uniform < probability, proposed, kept, out=kept)
        yield "accept or reject"
        return probability

    def langevin(self, batch: Batch) -> Work[None]:
        """The gradient is estimated from a mini-batch, and no move is tested (Welling and Teh 2011)."""
        step = self.scale * self.step_size
        drift = self.cost_grad(self.w, self.grad).mul_(step).mul_(-0.5)
        self.w.addcmul_(step, self.random.around(drift))
        error, grad = yield from self.error_and_grad(self.w, self._pieces(batch))
        self.grad.copy_(grad)
        self.error.lerp_(error, max(batch.x.shape[1] / self.rows, 0.02))  # One batch alone would misjudge the noise.

    def draw_beta(self) -> Tensor:
        """A Gibbs step. Given the weights, β is Gamma: a χ² variable over twice the rate."""
        freedom = round(2 * NOISE_SHAPE) + self.rows * self.coding.outputs
        if freedom <= 200:
            chi_squared = self.random.normal(self.config.chains, freedom).square().sum(1, keepdim=True)
        else:  # The cube root of χ² is then all but Gaussian (Wilson and Hilferty 1931).
            variance = 2 / (9 * freedom)
            chi_squared = freedom * (1 - variance + variance**0.5 * self.random.normal(self.config.chains, 1)) ** 3
        return chi_squared / (2 * (NOISE_RATE + self.error))

    # The steps.

    def move(self, batch: Batch) -> Work[Tensor | None]:
        """Returns each chain's probability of accepting its move, if moves are tested."""
        acceptance = None
        if self.exact:
            leaps = self.config.leapfrog_steps if self.config.sampler == "hamiltonian" else 1
            acceptance = yield from self.hamiltonian(batch, leaps)
            self.tallies["acceptance"] += acceptance.mean()
        else:
            yield from self.langevin(batch)
        if self.infers_noise:
            self.beta.copy_(self.draw_beta())
        self.tallies["loss"].add_(self.error.sum(), alpha=1 / (self.rows * self.config.chains))
        return acceptance

    def burn_in(self, batch: Batch) -> Phases:
        self.steps += 1
        steps = int(self.steps)
        if steps == 1:
            error, grad = yield from self.error_and_grad(self.w, self._pieces(batch))
            self.error.copy_(error)
            self.grad.copy_(grad)
        if steps == 1 or self._progress < _SCALES_UNTIL:
            # Over the posterior, the mean square of ∂U/∂w is the mean curvature along that weight.
            squares = self.cost_grad(self.w, self.grad).square_()
            self.mean_squares.lerp_(squares, max(1 / steps, 0.02 if self.exact else 0.005))
            torch.rsqrt(self.mean_squares + self.prior_precision, out=self.scale)
        acceptance = yield from self.move(batch)
        if acceptance is not None and not self.config.step_size:
            gain = max(2 / steps**0.5, 0.05) if self._progress < 0.9 else 1 / steps**0.5
            self.step_size *= (min(gain, 0.7) * (acceptance - _TARGET_ACCEPTANCE[self.config.sampler])).exp()
        if acceptance is None and self._progress < _SCALES_UNTIL:
            # Scaled like this, a chain would take an age to come down from afar. So it starts with RMSprop's steps.
            rate = 0.02 * (1 - self._progress / _SCALES_UNTIL)
            self.w.addcmul_(self.cost_grad(self.w, self.grad).mul_(self.scale), self.prior_std, value=-rate)

    def draw(self, batch: Batch) -> Phases:
        yield from self.move(batch)
        self.samples.offer(self._sample)

    def stages(self) -> Sequence[Stage]:
        steps = {"burn-in": self.burn_in, "sampling": self.draw}
        return [Stage(steps[name], name, self.batch_size, tallies=self.tallies, capturable=False) for name in steps]

    def work(self) -> float:
        return self.w.numel() * (self.batch_size or self.rows)

    def _backprop(self, x: Tensor, target: Tensor, weight: Tensor | None) -> None:
        chains = self.config.chains
        activities = self._trial_nets.forward(x.expand(chains, *x.shape))
        losses, grad = self.loss(activities.output, target.expand(chains, *target.shape))
        self._trial_nets.backward(activities, mean_loss(losses, grad, weight, self._trial_error, count=1))

    @cached_property
    def _quick_backprop(self) -> Callable[..., None]:
        return replayed(self, self._backprop)

    def _pieces(self, batch: Batch) -> list[Batch]:
        return list(batch[0].pieces(self._rows_at_a_time))

    # Answers.

    def _sample(self) -> Tensor:
        return torch.cat([self.w, 1 / self.beta], 1)

    def draws(self) -> Tensor:
        """The samples [draws, chains, count + 1]. Until there are any, where the chains stand."""
        return self.samples.entries() if self.samples.offered else self._sample()[None]

    def posterior(self) -> Posterior:
        samples = self.draws().flatten(0, 1)
        return Posterior(samples[:, :-1], samples.new_full([len(samples)], 1 / len(samples)), samples[:, -1].mean())

    def sampled_outputs(self, x: Tensor) -> Tensor:
        """[draws, chains, rows × units]. These show whether chains have mixed, which the weights cannot.

        Chains that give the same answers may have their hidden units in another order.
        """
        z = torch.cat([z for _, z in self.nets.outputs(self.posterior().weights, x)])
        if len(self.coding.classes) > 2:
            z = z.log_softmax(-1)
        return z.reshape(*self.draws().shape[:2], -1)

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(splits, final)
        for name, split in splits.items():
            results[name] |= diagnostics.metrics(self.sampled_outputs(split.spread(32).x))
        return results

    def remarks(self) -> Sequence[str]:
        return diagnostics.remarks(self.sampled_outputs(self.data["train"].spread(32).x)) if self.data else ()

    def chain_states(self) -> Tensor:
        return self.w

    def export(self) -> dict[str, Tensor]:
        """Every sample kept, as [draws, chains, ...], for encoded inputs and targets."""
        draws = self.draws()
        named = unpack(self.posterior().weights, self.nets.layout)
        noise = {} if self.coding.classes else {"noise_variance": draws[..., -1]}
        return {key: value.unflatten(0, draws.shape[:2]) for key, value in named.items()} | noise

    def views(self) -> Sequence[Showing]:
        return bayes_views.of_mcmc(self)
