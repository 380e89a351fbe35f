"""The likelihood and the answers of a sigmoid belief net, however it infers its causes.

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
from reverie.engine.models.belief.belief_net_views import belief_net_views
from reverie.engine.models.belief.directed import GenerativeNet
from reverie.engine.models.belief.settings import DirectedSettings
from reverie.engine.models.density.columns import log_jacobians
from reverie.engine.models.rbm.units import Binary, units_for
from reverie.engine.optim.optimizer import Optimizer

S = TypeVar("S", bound=DirectedSettings)
Proposal = Callable[[int], tuple[list[Tensor], Tensor]]
"""Draws this many explanations of each row: the states of every level, and log q(h | x)."""

_MOST_EXACT = 1 << 15
"""Up to this many configurations × features are summed outright."""
_VALUES_AT_ONCE = 1 << 19
QUICK_SAMPLES = 5
"""These are behind the curves. The final estimate takes more, and so is a little higher."""


class BeliefNet(Model[S]):
    """In its methods, x and `known` are a level [R, 1, rows, features], unless they come from the user."""

    stackable = True
    generative_class = GenerativeNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.hidden = self.config.hidden
        self.generative = self.generative_class(self, units_for(self.coding), self.hidden)
        self.optimizer = Optimizer(self.generative.parameters)
        # Dreamt documents are as long as the mean one.
        self.mean_row = self.keep("mean_row", self.zeros(self.replicas, 1, 1, self.coding.features))
        self.is_exact = self.coding.features << min(sum(self.hidden), 64) <= _MOST_EXACT

    def start(self, train: Batch) -> None:
        net = self.generative
        config = self.config
        total = train.x.sum(0)
        if any(len(row) != len(total) for row in (*config.weights, config.visible_bias or total)):
            raise InputError(
                f"model.visible_bias and each row of model.weights need {len(total)} entries for this data."
            )
        self.mean_row.copy_(total / len(train))
        net.randomize()
        net.biases[0].copy_(net.visible.units.bias_for(total, len(train)))
        typed = ((config.weights, net.weights[0]), (config.visible_bias, net.biases[0]), (config.prior_bias, net.prior))
        for values, tensor in typed:
            if values:
                tensor.copy_(tensor.new_tensor(values))

    @abstractmethod
    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal: ...

    @abstractmethod
    def explain(self, x: Tensor) -> list[Tensor]:
        """The probability that each hidden unit is on, by level."""

    @abstractmethod
    def inferred_posterior(self, x: Tensor) -> tuple[str, Tensor]:
        """The name of its way of inferring, and the probability that this gives to [configurations, rows]."""

    def level(self, rows: Tensor) -> Tensor:
        return self.replicate(rows[None])

    def configurations(self, x: Tensor) -> list[Tensor]:
        """x, and then every state of the hidden levels along the sample axis."""
        units = sum(self.hidden)
        states = Binary(units).numbered(torch.arange(2**units, device=self.device)).to(self.dtype)
        return [x, *self.replicate(states[:, None]).split(list(self.hidden), -1)]

    def explanations(self, x: Tensor, known: Tensor | None, samples: int) -> Iterator[tuple[Tensor, Tensor]]:
        """A few explanations at a time: the log of their weights, which sum to p(x), and their input to x."""
        net = self.generative
        rows = max(x.shape[2], self._piece(samples)) if self.config.shared_draws else x.shape[2]
        at_once = max(1, _VALUES_AT_ONCE // (rows * max(x.shape[3], *self.hidden)))
        if self.is_exact:
            for hidden in zip(*(level.split(at_once, 1) for level in self.configurations(x)[1:]), strict=True):
                inputs = net.inputs([x, *hidden])
                yield net.log_joint([x, *hidden], inputs, known), inputs[0]
            return
        draw = self.proposal(x, known)
        for done in range(0, samples, at_once):
            states, log_q = draw(min(at_once, samples - done))
            inputs = net.inputs(states)
            yield net.log_joint(states, inputs, known) - log_q - math.log(samples), inputs[0]

    def log_likelihood(self, batch: Batch, samples: int) -> Figures:
        rows = batch.map(self.level)
        log_weights = torch.cat([each for each, _ in self.explanations(rows.x, rows.known, samples)], 1)
        return {"log_likelihood": log_weights.logsumexp(1) + self.log_jacobian(batch.known)}

    def log_jacobian(self, known: Tensor | None) -> Tensor | float:
        """What converts each row's density to the user's units. A missing value has none to convert."""
        if known is None:
            return self.coding.log_jacobian
        return known.to(self.dtype) @ known.new_tensor(log_jacobians(self.coding), dtype=self.dtype)

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        samples = self.config.importance_samples if final else QUICK_SAMPLES
        results = {}
        for name, split in splits.items():
            if name == "train" or not final:
                split = split.spread(1000 if final else 300)
            results[name] = yield from average(
                partial(self.log_likelihood, samples=samples), split, self._piece(samples)
            )
        return results

    def remarks(self) -> Sequence[str]:
        if self.is_exact:
            return ["The log-likelihood is exact."]
        samples = self.config.importance_samples
        return [f"The log-likelihood is estimated from {samples:,} importance samples a row, and errs low."]

    @property
    def score_kind(self) -> Literal["exact", "an estimate"]:
        return "exact" if self.is_exact else "an estimate"

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        samples = self.config.importance_samples
        scores = self._by_pieces(x, known, lambda rows: self.log_likelihood(rows, samples)["log_likelihood"][0])
        return scores - self.coding.log_jacobian

    def encode(self, x: Tensor) -> Tensor:
        """The probabilities of the first hidden layer, which holds the direct causes of the data."""
        with self._drawing_for(x.shape[0]):
            return self.explain(self.level(x))[0][0, 0]

    def decode(self, codes: Tensor) -> Tensor:
        return self.generative.visible.mean(self.generative.input(0, self.level(codes)), self.mean_row)[0, 0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {f"layer {n}": level[0, 0] for n, level in enumerate(self.explain(self.level(x)), 1)}

    def sample(self, count: int) -> Tensor:
        """One pass from the top down gives an unbiased sample, with no need of a Markov chain."""
        z, _ = self.generative.dream(count)
        return self.generative.visible.draw(z, self.mean_row, self.random)[0, 0]

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        mean = self._by_pieces(x, known, self._posterior_mean)
        return mean if known is None else torch.where(known, x, mean)

    def views(self) -> Sequence[Showing]:
        return belief_net_views(self)

    def _posterior_mean(self, batch: Batch) -> Tensor:
        """The mean of the data given what is known, kept as a running mean over the explanations."""
        rows = batch.map(self.level)
        mean = torch.zeros_like(rows.x)
        log_total = torch.full_like(rows.x[..., :1], -math.inf)
        for log_weights, z in self.explanations(rows.x, rows.known, self.config.importance_samples):
            log_weights = torch.cat([log_total, log_weights[..., None]], 1)
            log_total = log_weights.logsumexp(1, keepdim=True)
            shares = log_weights.softmax(1)
            mean = shares[:, :1] * mean + (shares[:, 1:] * self.generative.visible.mean(z, rows.x)).sum(1, keepdim=True)
        return mean[0, 0]

    def _by_pieces(self, x: Tensor, known: Tensor | None, answer: Callable[[Batch], Tensor]) -> Tensor:
        answers = []
        for rows in Batch(x, known=known).pieces(self._piece(self.config.importance_samples)):
            with self._drawing_for(len(rows)):
                answers.append(answer(rows))
        return torch.cat(answers)

    def _piece(self, samples: int) -> int:
        """The rows to explain at a time."""
        return max(8, min(512, 16 * _VALUES_AT_ONCE // (samples * self.coding.features)))

    def _drawing_for(self, rows: int) -> AbstractContextManager[None]:
        return self.random.shared_by(rows, axis=2) if self.config.shared_draws else nullcontext()
