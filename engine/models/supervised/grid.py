"""Full Bayesian learning by brute force: the posterior probability of every setting of the weights on a grid."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.supervised.bayes import NOISE_RATE, NOISE_SHAPE, Bayesian, Posterior
from reverie.engine.models.supervised.settings import GridSettings
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Curve, Matrix

MOST_POINTS = 5_000_000
_MOST_WORK = 2e10
"""Points times cases."""
_STEP_WORK = 1 << 25
_SHARES = 8192
"""Predictions round each point's probability to a whole number of these shares."""


class BayesGrid(Bayesian[GridSettings]):
    schema = GridSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        # Above hidden units the output's bias stays at 0, which leaves the lecture's six weights.
        self.free = self.nets.count - (self.output.units if config.hidden else 0)
        if self.free > 64 or config.values**self.free > min(MOST_POINTS, _MOST_WORK / self.rows):
            raise InputError(
                f"A grid over {self.free:,} weights has {config.values}^{self.free} points, and with {self.rows:,} "
                f"cases the limit is {int(min(MOST_POINTS, _MOST_WORK / self.rows)):,}. Use fewer model.values, "
                "model.hidden or input columns, or sample the posterior with bayes-mcmc."
            )
        self.points: int = config.values**self.free
        self.values = torch.linspace(-config.reach, config.reach, config.values, dtype=self.dtype, device=self.device)
        self.errors = self.keep("errors", self.zeros(self.points, dtype=torch.float64))
        """Each point's error, summed over the cases seen so far."""
        self.seen = self.keep("seen", self.zeros(1, dtype=torch.int64), within=(0, self.rows + 1))
        self.cases = self.keep("cases", self.zeros(1, dtype=torch.float64))
        """The cases seen, and their total weight."""
        self.order = self.keep("order", self.zeros(self.rows, dtype=torch.int64), within=(0, self.rows))
        self._at_a_time = max(1, min(self.rows // 50, _STEP_WORK // self.points))
        self._rounded: tuple[int, Posterior] | None = None

    def start(self, train: Batch) -> None:
        self.order.copy_(self.random.permutation(self.rows)[0])

    def stages(self) -> Sequence[Stage]:
        steps = -(-self.rows // self._at_a_time)
        return [Stage(self.observe, steps_per_epoch=steps, epochs=1, monitor=self._monitor, capturable=False)]

    def work(self) -> float:
        return self.points * self.free * self._at_a_time

    @cached_property
    def grid(self) -> Tensor:
        """Every point's weights: [points, count]."""
        free = torch.cartesian_prod(*[self.values] * self.free).view(self.points, -1)
        return torch.nn.functional.pad(free, (0, self.nets.count - self.free))

    @cached_property
    def log_prior(self) -> Tensor:
        return -(self.grid / self.prior).square_().sum(1).double() / 2

    def observe(self, batch: Batch) -> Phases:
        """Multiply each point's probability by the likelihood that it gives the next few cases."""
        seen = int(self.seen)
        cases = batch[0][self.order[seen : seen + self._at_a_time]]
        errors = torch.empty_like(self.errors)
        for some, z in self.nets.outputs(self.grid, cases.x):
            losses = self.output.loss(z, cases.target.expand(len(z), *cases.target.shape))[0]
            errors[some] = (losses if cases.weight is None else losses * cases.weight).sum(1, dtype=torch.float64)
            yield "likelihood"
        self.errors += errors
        self.seen += len(cases)
        self.cases += len(cases) if cases.weight is None else cases.weight.sum()

    def log_likelihood(self) -> Tensor:
        """log p(D | w), up to a constant. A noise level that is not known is integrated out."""
        if self.infers_noise:
            return -self._noise_shape() * (NOISE_RATE + self.errors).log()
        return -self.errors / (self.known_noise or 1)

    def probabilities(self) -> Tensor:
        """p(w | D) = p(w) p(D | w) / p(D)"""
        return (self.log_prior + self.log_likelihood()).softmax(0)

    def posterior(self) -> Posterior:
        """Most points have no probability to speak of, and rounding spares them a forward pass."""
        if self._rounded is None or self._rounded[0] != int(self.seen):
            p = self.probabilities()
            marks = (torch.arange(_SHARES, device=self.device) + 0.5).double() / _SHARES
            points, counts = torch.searchsorted(p.cumsum(0), marks).unique_consecutive(return_counts=True)
            noise = p.new_tensor(self.known_noise)
            if self.infers_noise:
                noise = (NOISE_RATE + p @ self.errors) / (self._noise_shape() - 1).clamp(min=0.5)
            self._rounded = int(self.seen), Posterior(self.grid[points], counts / _SHARES, noise)
        return self._rounded[1]

    def _noise_shape(self) -> Tensor:
        return NOISE_SHAPE + self.cases * self.coding.outputs / 2

    def _monitor(self) -> Figures:
        """The loss is over a fixed few training cases, seen or not. Entropy, in nats, is the doubt that remains."""
        loss = self.measure(self.data["train"].spread(64))["loss"].mean()
        return {"loss": loss, "entropy": torch.special.entr(self.probabilities()).sum()}

    def export(self) -> dict[str, Tensor]:
        """The posterior has an axis for each weight, in order of layer, and then for each bias."""
        return {"values": self.values, "posterior": self.probabilities().view([len(self.values)] * self.free)}

    def shown_cases(self) -> Batch:
        return self.data["train"][self.order[: max(int(self.seen), 1)][:400]]

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        return [Showing("posterior", self._marginals, "weights", "The probability of each value of each weight.")]

    def views(self) -> Sequence[Showing]:
        offered = list(super().views())
        if self.config.compare and self.coding.features == 1:
            gallery = PredictionViews(self, self.predict, self.shown_cases)
            caption = "The likeliest weights (ML), the most probable (MAP), and the mean over them all (Bayes)."
            offered.insert(0, Showing("three-ways", lambda: self._three_ways(gallery), caption=caption))
        return offered

    def _marginals(self) -> Matrix:
        p = self.probabilities()
        rows = [p.view(len(self.values) ** weight, len(self.values), -1).sum((0, 2)) for weight in range(self.free)]
        biases = sum(self.config.hidden) or self.output.units
        names = [*(f"w{n + 1}" for n in range(self.free - biases)), *(f"b{n + 1}" for n in range(biases))]
        return Matrix(to_array(torch.stack(rows)), tuple(names), tuple(f"{v:.3g}" for v in self.values.tolist()))

    def _three_ways(self, gallery: PredictionViews) -> Curve:
        def at(point: Tensor, x: Tensor) -> Prediction:
            return Prediction(self.output.answer(self.nets.layers(self.grid[point][None])(x[None])[0]))

        likeliest, most_probable = self.log_likelihood().argmax(), self.probabilities().argmax()
        return gallery.fit(
            {"Bayes": self.predict, "MAP": lambda x: at(most_probable, x), "ML": lambda x: at(likeliest, x)}
        )
