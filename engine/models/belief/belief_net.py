"""What sigmoid belief nets share, however they infer their causes: the likelihood, the abilities and the views.

p(x) = Σ_h p(x, h) ≈ (1/K) Σ_k p(x, h_k) / q(h_k | x),    with each h_k drawn from a proposal q.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Literal, TypeVar

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Model, Setup, Showing, Work, average
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief import posterior
from reverie.engine.models.belief.directed import Generative
from reverie.engine.models.belief.settings import DirectedSettings
from reverie.engine.models.density.columns import log_jacobians
from reverie.engine.models.rbm.units import Binary, units_for
from reverie.engine.models.showing import filters_view, histogram, rows_view, units_view
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.views import View

S = TypeVar("S", bound=DirectedSettings)
Proposal = Callable[[int], tuple[list[Tensor], Tensor]]
"""Draws this many explanations of each row: the states of every level, and log q(h | x)."""

_EXACT = 1 << 15
"""The most configurations × features that are summed outright."""
_VALUES = 1 << 19
"""In one tensor, while weighing explanations."""
QUICK_SAMPLES = 5
"""Behind the curves. The final estimate takes more, and so is a little higher."""
_QUICK_ROWS, _TRAINING_ROWS = 300, 1000


class BeliefNet(Model[S]):
    stackable = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.hidden, features = self.config.hidden, self.coding.features
        self.net = Generative(self, units_for(self.coding), self.hidden)
        self.optimizer = Optimizer(self.net.parameters)
        self.typical = self.keep("mean_row", self.zeros(self.replicas, 1, 1, features))
        """Dreamt documents are as long as the mean one."""
        self.exact = features << min(sum(self.hidden), 64) <= _EXACT

    def start(self, train: Batch) -> None:
        net, config = self.net, self.config
        total = train.x.sum(0)
        self.typical.copy_(total / len(train))
        net.randomize(0.1)
        net.biases[0].copy_(net.visible.units.bias_for(total, len(train)))
        if any(len(row) != len(total) for row in (*config.weights, config.visible_bias or total)):
            raise InputError(
                f"model.visible_bias and each row of model.weights need {len(total)} entries for this data."
            )
        typed = ((config.weights, net.weights[0]), (config.visible_bias, net.biases[0]), (config.prior_bias, net.prior))
        for values, tensor in typed:
            if values and tensor is not None:
                tensor.copy_(tensor.new_tensor(values))

    # Inference. Rows are [R, 1, rows, features].

    @abstractmethod
    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal: ...

    @abstractmethod
    def explain(self, x: Tensor) -> list[Tensor]:
        """The chance that each hidden unit is on, by level."""

    @abstractmethod
    def guesses(self, x: Tensor, known: Tensor | None) -> tuple[str, Tensor]:
        """The name of its way of inferring, and the chance [configurations, rows] that this gives each one."""

    def configurations(self, x: Tensor) -> list[Tensor]:
        """x, and then every state of the hidden levels along the sample axis."""
        units = sum(self.hidden)
        states = Binary(units).numbered(torch.arange(2**units, device=self.device)).to(self.dtype)
        return [x, *self.replicate(states[:, None]).split(list(self.hidden), -1)]

    def weigh(self, x: Tensor, known: Tensor | None, samples: int) -> Iterator[tuple[Tensor, Tensor]]:
        """A few explanations at a time: their log-weights, which sum to p(x), and the input that each gives x."""
        rows = max(x.shape[2], self.piece(samples)) if self.config.shared_draws else x.shape[2]
        at_once = max(1, _VALUES // (rows * max(x.shape[3], *self.hidden)))
        if self.exact:
            _, *hidden = self.configurations(x)
            pieces = zip(*(level.split(at_once, 1) for level in hidden), strict=True)
            drawn: Iterator[tuple[list[Tensor], Tensor]] = (([x, *piece], x.new_zeros(())) for piece in pieces)
        else:
            draw = self.proposal(x, known)
            drawn = (draw(min(at_once, samples - done)) for done in range(0, samples, at_once))
        for states, log_q in drawn:
            inputs = self.net.inputs(states)
            yield (
                self.net.log_joint(states, inputs, known) - log_q - (0 if self.exact else math.log(samples)),
                inputs[0],
            )

    def log_likelihood(self, batch: Batch, samples: int) -> Figures:
        x, known = self.levelled(batch)
        log_weights = torch.cat([weights for weights, _ in self.weigh(x, known, samples)], 1)
        return {"log_likelihood": log_weights.logsumexp(1) + self.log_jacobian(batch.known)}

    def log_jacobian(self, known: Tensor | None) -> Tensor | float:
        """What converts each row's density to the user's units. A missing value has none to convert."""
        if known is None:
            return self.coding.log_jacobian
        return known.to(self.dtype) @ known.new_tensor(log_jacobians(self.coding), dtype=self.dtype)

    def levelled(self, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """Rows with no replica axis, and their mask, in the shape of a level."""
        level = batch.map(lambda rows: self.replicate(rows[None]))
        return level.x, level.known

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        samples, results = self.config.importance_samples if final else QUICK_SAMPLES, {}
        for name, part in parts.items():
            rows = part.spread(_QUICK_ROWS) if not final else part.spread(_TRAINING_ROWS) if name == "train" else part
            results[name] = yield from average(partial(self.log_likelihood, samples=samples), rows, self.piece(samples))
        return results

    def piece(self, samples: int) -> int:
        """The rows to weigh at a time."""
        return max(8, min(512, 16 * _VALUES // (samples * self.coding.features)))

    def remarks(self) -> Sequence[str]:
        if self.exact:
            return ["The log-likelihood is exact."]
        samples = self.config.importance_samples
        return [f"The log-likelihood is estimated from {samples:,} importance samples a row, and errs low."]

    # Abilities.

    @property
    def score_kind(self) -> Literal["exact", "an estimate"]:
        return "exact" if self.exact else "an estimate"

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        samples = self.config.importance_samples
        scores = self._by_pieces(x, known, lambda rows: self.log_likelihood(rows, samples)["log_likelihood"][0])
        return scores - self.coding.log_jacobian

    def _by_pieces(self, x: Tensor, known: Tensor | None, answer: Callable[[Batch], Tensor]) -> Tensor:
        answers = []
        for rows in Batch(x, known=known).pieces(self.piece(self.config.importance_samples)):
            with self._drawing_for(len(rows)):
                answers.append(answer(rows))
        return torch.cat(answers)

    def _drawing_for(self, rows: int) -> AbstractContextManager[None]:
        return self.random.shared_by(rows, axis=2) if self.config.shared_draws else nullcontext()

    def encode(self, x: Tensor) -> Tensor:
        """The chances of the first hidden layer: the direct causes of the data."""
        with self._drawing_for(len(x)):
            return self.explain(self.replicate(x[None]))[0][0, 0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.net.visible.mean(self.net.input(0, self.replicate(codes[None])), self.typical)[0, 0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {f"layer {n}": level[0, 0] for n, level in enumerate(self.explain(self.replicate(x[None])), 1)}

    def sample(self, count: int) -> Tensor:
        """One pass from the top down gives an unbiased sample: no Markov chain is needed."""
        z, _ = self.net.descend(self.net.draw_top(count))
        return self.net.visible.draw(z, self.typical, self.random)[0, 0]

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The mean of the data over the posterior, given what is known."""
        mean = self._by_pieces(x, known, self._expected)
        return mean if known is None else torch.where(known, x, mean)

    def _expected(self, rows: Batch) -> Tensor:
        level, mask = self.levelled(rows)
        mean, total = torch.zeros_like(level), torch.full_like(level[..., 0], -math.inf)
        for weights, z in self.weigh(level, mask, self.config.importance_samples):
            before, total = total, torch.logaddexp(total, weights.logsumexp(1, keepdim=True))
            added = ((weights - total).exp()[..., None] * self.net.visible.mean(z, level)).sum(1, keepdim=True)
            mean = mean * (before - total).exp()[..., None] + added
        return mean[0, 0]

    # Views.

    def views(self) -> Sequence[Showing]:
        encoding = self.coding
        layers = {
            f"{group.name} {key.removesuffix('.weights')}": values[0]
            for group in self.parameters
            for key, values in group.values.items()
            if key.endswith("weights")
        }
        return [
            Showing("weights", lambda: histogram(layers), "weights"),
            *posterior.views(self),
            Showing("dreams", self._dreams, caption="What the net believes in: one pass down from the top."),
            Showing(
                "causes",
                lambda: filters_view(self.net.weights[0][0].T, encoding),
                caption="What each first-layer cause does to the data.",
            ),
            Showing("data", lambda: rows_view(self.examples.x, encoding), caption="Held-out cases."),
            Showing("hidden", lambda: units_view(self.encode(self.examples.x)), caption="The causes of each case."),
            Showing(
                "reconstruction",
                lambda: rows_view(self.decode(self.encode(self.examples.x)), encoding),
                caption="Each case, redrawn from its causes.",
            ),
        ]

    def _dreams(self) -> View:
        z, _ = self.net.descend(self.net.draw_top(64))
        return rows_view(self.net.visible.mean(z, self.typical)[0, 0], self.coding)
