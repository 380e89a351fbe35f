"""A sigmoid belief net that learns from Gibbs samples of its posterior (Neal 1992; lecture 13).

Causes that are independent in the prior explain each other away once their effects are seen, so they are drawn one at
a time. With z_j the input from above,

    p(h_j = 1 | the rest) = σ(z_j + log p(children | h_j = 1) - log p(children | h_j = 0)).

Given a sample, the weights learn by the delta rule of directed.py. Each training row keeps a chain of its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.backend.sbn_gibbs import LogisticChildren, redraw_parents
from reverie.engine.models.base import Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.belief_net import BeliefNet, Proposal
from reverie.engine.models.belief.directed import row_shares
from reverie.engine.models.belief.directed_views import follow_posterior
from reverie.engine.models.belief.settings import SigmoidBeliefNetSettings
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rehearsal import step_views

_FIRST_BETA = 0.1
_SHOWN_CHAINS = 500


class SigmoidBeliefNet(BeliefNet[SigmoidBeliefNetSettings]):
    schema = SigmoidBeliefNetSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.chains = self.keep("chains", self.zeros(self.replicas, self.rows, sum(self.hidden), dtype=torch.bool))
        self.estimate = self.keep("log_likelihood", self.zeros(self.replicas))

    def start(self, train: Batch) -> None:
        super().start(train)
        if not self.config.prior_bias:
            self.generative.prior.fill_(-1.0)
        self.chains.copy_(torch.cat(self.generative.dream(self.rows)[1], -1)[:, 0])

    def evidence(self, level: int, children: Tensor, known: Tensor | None) -> Callable[[Tensor], Tensor]:
        """log p(children), as a function of their total input."""
        if level > 0:
            return LogisticChildren(children, None)
        if self.generative.visible.is_logistic:
            return LogisticChildren(children, known)
        return partial(self.generative.visible.log_probability, children, known=known)

    def sweep(self, states: Sequence[Tensor], known: Tensor | None, beta: float = 1.0) -> list[Tensor]:
        """Redraw every hidden unit in place, and return the probabilities that they were drawn with.

        A `beta` below 1 weakens the evidence, which lets a chain leave a poor explanation.
        """
        # Drawing the level below changes neither what a level gives it, nor what that level gets from above.
        z = self.generative.inputs(states)
        probabilities = []
        for n, weights in enumerate(self.generative.weights):
            evidence = self.evidence(n, states[n], known)
            probabilities.append(redraw_parents(states[n + 1], z[n + 1], weights, z[n], evidence, beta, self.random))
        return probabilities

    def learn(self, batch: Batch) -> Phases:
        """The target of each row is its own number, which finds its chain."""
        net = self.generative
        known = None if batch.known is None else batch.known[:, None]
        chains = batch.target[..., None].expand(-1, -1, self.chains.shape[2])
        hidden = self.chains.gather(1, chains)[:, None].split(list(self.hidden), -1)
        states = [batch.x[:, None], *(level.to(self.dtype).contiguous() for level in hidden)]
        for _ in range(self.config.sweeps):
            p = torch.cat(self.sweep(states, known), -1)
        is_on = torch.cat(states[1:], -1).bool()
        self.chains.scatter_(1, chains, is_on[:, 0])
        yield "sample the posterior"
        inputs = net.inputs(states)
        shares = row_shares(batch.x, batch.weight)
        # The last sweep was a proposal whose probability is known, so it gives one importance sample of p(x).
        log_weights = net.log_joint(states, inputs, known) - p.where(is_on, 1 - p).log_().sum(-1)
        self.estimate += ((log_weights + self.log_jacobian(known)) * shares[..., 0]).sum((1, 2))
        net.learn(states, inputs, shares, known)
        self.optimizer.step()
        yield "update"

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                rows=lambda: replace(self.data["train"], y=torch.arange(self.rows, device=self.device)),
                tallies={"log_likelihood": self.estimate},
                objective="log_likelihood",
                maximize=True,
            )
        ]

    def anneal(self, x: Tensor, known: Tensor | None) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Anneal a new chain from the prior for half of the sweeps, then yield its states and probabilities."""
        states = [x, *self.generative.dream(x.shape[2])[1]]
        half = self.config.inference_sweeps // 2
        for done in range(half):
            self.sweep(states, known, _FIRST_BETA ** (1 - done / half))
        for _ in range(half, self.config.inference_sweeps):
            yield states, self.sweep(states, known)

    def explain(self, x: Tensor, known: Tensor | None = None) -> list[Tensor]:
        seen = [probabilities for _, probabilities in self.anneal(x, known)]
        return [torch.stack(level).mean(0) for level in zip(*seen, strict=True)]

    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal:
        """Independent units with the probabilities that a chain found, softened so that any state can be drawn."""
        inputs = [p.logit(0.25 / (1 + sum(self.hidden))) for p in self.explain(x, known)]

        def draw(samples: int) -> tuple[list[Tensor], Tensor]:
            hidden = [self.random.bernoulli(z.sigmoid().expand(-1, samples, -1, -1)) for z in inputs]
            return [x, *hidden], log_probability_of(torch.cat(hidden, -1), torch.cat(inputs, -1))

        return draw

    def inferred_posterior(self, x: Tensor) -> tuple[str, Tensor]:
        *_, (states, _) = self.anneal(x.repeat(1, 1, _SHOWN_CHAINS, 1), None)
        h = torch.cat(states[1:], -1)[0].view(_SHOWN_CHAINS, x.shape[2], -1)
        every_h = torch.cat(self.configurations(x)[1:], -1)[0, :, None]
        return "Gibbs", (h == every_h).all(-1).to(self.dtype).mean(1)

    def views(self) -> Sequence[Showing]:
        sizes = (self.coding.features, *self.hidden)
        return with_step_views(super().views(), *step_views(partial(follow_posterior, self)), sizes)
