"""A sigmoid belief net that learns from Gibbs samples of its posterior (Neal 1992).

Causes that are independent in the prior compete once their effects are seen, so they are drawn one at a time:

    p(h_j = 1 | the rest) = σ(z_j + log p(children | h_j = 1) - log p(children | h_j = 0)),

where z_j is the input from above. Each training row keeps its own chain from one epoch to the next.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from reverie.engine.backend import sbn_gibbs
from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.models.base import Phases, Setup, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.belief_net import BeliefNet, Proposal
from reverie.engine.models.belief.directed import row_shares
from reverie.engine.models.belief.settings import SigmoidBeliefNetSettings

_FIRST_STRENGTH = 0.1
_SHOWN_CHAINS = 500


class SigmoidBeliefNet(BeliefNet[SigmoidBeliefNetSettings]):
    schema = SigmoidBeliefNetSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.chains = self.keep("chains", self.zeros(self.replicas, self.rows, sum(self.hidden), dtype=torch.bool))
        self.estimate = self.keep("log_likelihood", self.zeros(self.replicas))

    def start(self, train: Batch) -> None:
        super().start(train)
        assert self.net.prior is not None
        if not self.config.prior_bias:
            self.net.prior.fill_(-1.0)
        self.chains.copy_(torch.cat(self.net.descend(self.net.draw_top(self.rows))[1], -1)[:, 0])

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                rows=lambda: dataclasses.replace(self.data["train"], y=torch.arange(self.rows, device=self.device)),
                tallies={"log_likelihood": self.estimate},
                objective="log_likelihood",
                maximize=True,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        """The target of each row is its own number, which finds its chain."""
        net, known = self.net, None if batch.known is None else batch.known[:, None]
        chains = batch.target[..., None].expand(-1, -1, self.chains.shape[2])
        levels = self.chains.gather(1, chains)[:, None].split(list(self.hidden), -1)
        states = [batch.x[:, None], *(level.to(self.dtype).contiguous() for level in levels)]
        for _ in range(self.config.sweeps):
            probabilities = torch.cat(self.sweep(states, known), -1)
        on = torch.cat(states[1:], -1).bool()
        self.chains.scatter_(1, chains, on[:, 0])
        yield "sample the posterior"
        inputs, shares = net.inputs(states), row_shares(batch.x, batch.weight)
        # The last sweep was a proposal whose probability is known, so it gives one importance sample of p(x).
        log_weights = net.log_joint(states, inputs, known) - probabilities.where(on, 1 - probabilities).log_().sum(-1)
        self.estimate += ((log_weights + self.log_jacobian(known)) * shares[..., 0]).sum((1, 2))
        net.learn(states, inputs, shares, known)
        self.optimizer.step()
        yield "update"

    def sweep(self, states: Sequence[Tensor], known: Tensor | None, strength: float = 1.0) -> list[Tensor]:
        """Redraw every hidden unit in place, and return the chances that they were drawn with.

        A `strength` below 1 weakens the evidence of the children, which lets a chain leave a poor explanation.
        """
        net, inputs, probabilities = self.net, self.net.inputs(states), []
        for layer, (children, level) in enumerate(pairwise(states)):
            mask = None if layer else known
            other = (
                None if layer or net.visible.logistic else partial(net.visible.log_probability, children, known=mask)
            )
            # Drawing the level below has not changed what this level gives it, nor what this level gets from above.
            family = sbn_gibbs.Family(level, inputs[layer + 1], net.weights[layer], children, inputs[layer], mask)
            probabilities.append(sbn_gibbs.redraw(family, self.random.uniform(*level.shape), strength, other))
        return probabilities

    def anneal(self, x: Tensor, known: Tensor | None) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """Anneal a new chain from the prior for half of the sweeps, then yield its states and chances after each."""
        states, sweeps = [x, *self.net.descend(self.net.draw_top(x.shape[2]))[1]], self.config.inference_sweeps
        for done in range(sweeps):
            probabilities = self.sweep(states, known, _FIRST_STRENGTH ** max(0.0, 1 - done / (sweeps // 2)))
            if done >= sweeps // 2:
                yield states, probabilities

    def explain(self, x: Tensor, known: Tensor | None = None) -> list[Tensor]:
        seen = [probabilities for _, probabilities in self.anneal(x, known)]
        return [torch.stack(level).mean(0) for level in zip(*seen, strict=True)]

    def proposal(self, x: Tensor, known: Tensor | None) -> Proposal:
        """Independent units with the chances that a chain found, softened so that any state can be drawn."""
        inputs = [probabilities.logit(0.25 / (1 + sum(self.hidden))) for probabilities in self.explain(x, known)]

        def draw(samples: int) -> tuple[list[Tensor], Tensor]:
            hidden = [self.random.bernoulli(z.sigmoid().expand(-1, samples, -1, -1)) for z in inputs]
            return [x, *hidden], log_probability_of(torch.cat(hidden, -1), torch.cat(inputs, -1))

        return draw

    def guesses(self, x: Tensor, known: Tensor | None) -> tuple[str, Tensor]:
        rows, places = x.shape[2], 2 ** torch.arange(sum(self.hidden), device=self.device)
        *_, (states, _) = self.anneal(x.repeat(1, 1, _SHOWN_CHAINS, 1), known)
        numbers = (torch.cat(states[1:], -1)[0, 0].long() * places).sum(-1).view(_SHOWN_CHAINS, rows)
        return "Gibbs", torch.nn.functional.one_hot(numbers, 2 ** len(places)).to(self.dtype).mean(0).T
