"""Full Bayesian learning by brute force (lecture 10): the posterior at every setting of the weights on a grid.

p(w | D) = p(w) p(D | w) / Σ p(w) p(D | w), with the prior and the likelihood of `bayes.py`.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.supervised import bayes_views
from reverie.engine.models.supervised.bayes import NOISE_RATE, NOISE_SHAPE, BayesianNet, Posterior
from reverie.engine.models.supervised.settings import GridSettings

_MOST_POINTS = 5_000_000
_MOST_WORK = 2e10
"""Points times cases."""
_STEP_WORK = 1 << 25
_QUANTILES = 8192
"""Predictions round each point's probability to a multiple of one over this."""


class BayesGrid(BayesianNet[GridSettings]):
    schema = GridSettings

    # Parameters.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        # Above hidden units the output's bias stays at 0, which leaves the lecture's six weights.
        self.free = self.nets.count - (self.output.units if config.hidden else 0)
        limit = int(min(_MOST_POINTS, _MOST_WORK / self.rows))
        if self.free > 64 or config.values**self.free > limit:
            raise InputError(
                f"A grid over {self.free:,} weights has {config.values}^{self.free} points, and with {self.rows:,} "
                f"cases the limit is {limit:,}. Use fewer model.values, model.hidden or input columns, or sample the "
                "posterior with bayes-mcmc."
            )
        self.points: int = config.values**self.free
        self.values = torch.linspace(-config.reach, config.reach, config.values, dtype=self.dtype, device=self.device)
        self.errors = self.keep("errors", self.zeros(self.points, dtype=torch.float64))
        """E at each point, over the cases seen so far."""
        self.seen = self.keep("seen", self.zeros(1, dtype=torch.int64), within=(0, self.rows + 1))
        self.seen_weight = self.keep("cases", self.zeros(1, dtype=torch.float64))
        self.order = self.keep("order", self.zeros(self.rows, dtype=torch.int64), within=(0, self.rows))
        self._cases_per_step = max(1, min(self.rows // 50, _STEP_WORK // self.points))
        self._rounded: tuple[int, Posterior] | None = None

    def start(self, train: Batch) -> None:
        self.order.copy_(self.random.permutation(self.rows)[0])

    @cached_property
    def grid(self) -> Tensor:
        """Every point's weights: [points, count]."""
        free = torch.cartesian_prod(*[self.values] * self.free).view(self.points, -1)
        return torch.nn.functional.pad(free, (0, self.nets.count - self.free))

    # Equations. Each gives a value for every point, and the logarithms leave out a constant.

    def log_prior(self) -> Tensor:
        return -(self.grid / self.prior_std).square().sum(1).double() / 2

    def log_likelihood(self) -> Tensor:
        """−β E. A β that is not known is integrated out."""
        if self.infers_noise:
            return -self._noise_shape() * (NOISE_RATE + self.errors).log()
        return -self.errors / (self.known_noise or 1)

    def probabilities(self) -> Tensor:
        """p(w | D)"""
        return (self.log_prior() + self.log_likelihood()).softmax(0)

    def _noise_shape(self) -> Tensor:
        return NOISE_SHAPE + self.seen_weight * self.coding.outputs / 2

    # The step.

    def observe(self, batch: Batch) -> Phases:
        """Multiply each point's probability by the likelihood that it gives the next few cases."""
        seen = int(self.seen)
        cases = batch[0][self.order[seen : seen + self._cases_per_step]]
        errors = torch.empty_like(self.errors)
        for some, z in self.nets.outputs(self.grid, cases.x):
            losses, _ = self.loss(z, cases.target.expand(len(z), *cases.target.shape))
            errors[some] = (losses if cases.weight is None else losses * cases.weight).sum(1, dtype=torch.float64)
            yield "likelihood"
        self.errors += errors
        self.seen += len(cases)
        self.seen_weight += len(cases) if cases.weight is None else cases.weight.sum()

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            """The loss is over a fixed few training cases, seen or not. Entropy, in nats, is the doubt that remains."""
            loss = self.measure(self.data["train"].spread(64))["loss"].mean()
            return {"loss": loss, "entropy": torch.special.entr(self.probabilities()).sum()}

        steps = -(-self.rows // self._cases_per_step)
        return [Stage(self.observe, steps_per_epoch=steps, epochs=1, monitor=monitor, capturable=False)]

    def work(self) -> float:
        return self.points * self.free * self._cases_per_step

    # Answers.

    def posterior(self) -> Posterior:
        """Most points have no probability to speak of, and rounding spares them a forward pass."""
        if self._rounded is None or self._rounded[0] != int(self.seen):
            p = self.probabilities()
            if p.isnan().any():
                raise InputError("No point of the grid has any probability. Raise model.prior or model.noise.")
            quantiles = (torch.arange(_QUANTILES, device=self.device) + 0.5).double() / _QUANTILES
            points, counts = torch.searchsorted(p.cumsum(0), quantiles).unique_consecutive(return_counts=True)
            noise = p.new_tensor(self.known_noise)
            if self.infers_noise:
                noise = (NOISE_RATE + p @ self.errors) / (self._noise_shape() - 1).clamp(min=0.5)
            self._rounded = int(self.seen), Posterior(self.grid[points], counts / _QUANTILES, noise)
        return self._rounded[1]

    def export(self) -> dict[str, Tensor]:
        """The posterior has an axis for each weight, in order of layer, and then for each bias."""
        return {"values": self.values, "posterior": self.probabilities().view([len(self.values)] * self.free)}

    def shown_cases(self) -> Batch:
        return self.data["train"][self.order[: max(int(self.seen), 1)][:400]]

    def views(self) -> Sequence[Showing]:
        return bayes_views.of_grid(self)
