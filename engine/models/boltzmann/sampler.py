"""A Boltzmann machine with given weights: its chains, its likelihood and its answers."""

import math
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import ClassVar, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError
from reverie.engine.models.base import EVALUATION, Figures, Model, Phases, Setup, Showing, Stage, Work, average, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann.chains import BoltzmannChains
from reverie.engine.models.boltzmann.net import BoltzmannNet, log_mean_exp
from reverie.engine.models.boltzmann.path import BoltzmannPath, RowPath
from reverie.engine.models.boltzmann.potts import PottsNet
from reverie.engine.models.boltzmann.settings import MOST_ENUMERATED, BoltzmannSamplerSettings, can_list
from reverie.engine.models.boltzmann.step_views import one_chain
from reverie.engine.models.boltzmann.views import MOST_JOINT, boltzmann_views
from reverie.engine.models.boltzmann.wiring import wire
from reverie.engine.models.diagrams import FEW_UNITS
from reverie.engine.models.mcmc.annealing import MOST_TEMPERATURES, LogPartition, anneal, estimate_log_partition
from reverie.engine.models.mcmc.base import Base, Clusters
from reverie.engine.models.mcmc.final import bracket, stored_log_partition, summarise_samples
from reverie.engine.models.mcmc.tempering import Ladder
from reverie.engine.optim.parameters import Parameters

S = TypeVar("S", bound=BoltzmannSamplerSettings)
_MOST_HIDDEN = 12
"""Up to this many hidden units are summed over exactly for each row."""
_MANY_UNITS = 1000
"""A machine with more is annealed over fewer temperatures, so that it takes no longer."""
_BURN_IN = 20
_MEAN_FIELD_STEPS = 3


class BoltzmannSampler(Model[S]):
    """Left to itself it learns nothing, and samples from the weights that were typed."""

    schema: ClassVar[type[BoltzmannSamplerSettings]] = BoltzmannSamplerSettings
    net_class = BoltzmannNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.visible = self.coding.features
        self.units = self.visible + self.config.hidden
        self.groups = self.config.softmax_groups(self.coding)
        self.is_enumerable = can_list(self.units, self.groups, MOST_ENUMERATED)
        self.learned = Parameters(self, "", {"weights": (self.units, self.units), "bias": (self.units,)})
        self.net = self._net(self.learned["weights"][0], self.learned["bias"][0])
        self.chains = self.keep("chains", self.zeros(self.config.chains, self.units))
        self.clusters = Clusters(self, self.config.clusters) if self.config.clusters else None
        self.ladder = None
        if self.config.rungs > 1:
            self.ladder = Ladder(
                lambda name, *shape: self.keep(name, self.zeros(1, *shape)),
                self.config.rungs,
                self.config.chains,
                self.units,
                self.config.clusters + 1,
            )
        self.tallies = {"swap_rate": self.ladder.swaps} if self.ladder else {}
        self.mean = self.keep("mean", self.zeros(self.units))  # Each unit's recent mean in the clamped phase.
        # How often the chains have been in each configuration: of all the units if they are few, or else of v.
        self._counted = self.units if self.units <= MOST_JOINT else self.visible
        counted = self.net.subnet(0, self._counted).count if self.is_enumerable else 1
        self.visits = self.keep("visits", self.zeros(counted, dtype=torch.float64))
        self._remarks: list[str] = []

    def _net(self, weights: Tensor, bias: Tensor) -> BoltzmannNet:
        off = -1.0 if self.config.states == "plus-minus" else 0.0
        if not self.groups:
            return self.net_class(weights, bias, off)
        net_class: type = PottsNet if self.net_class is BoltzmannNet else self.net_class
        if not issubclass(net_class, PottsNet):
            raise InputError("For categories, net_class must extend PottsNet. Otherwise set model.free_bits=true.")
        if off:
            raise InputError("Categories have softmax units, which are 0 or 1. Set model.states=zero-one.")
        return net_class(weights, bias, off, self.groups)

    def start(self, train: Batch) -> None:
        counts = train.x.sum(0) if train.weight is None else train.weight @ train.x
        p = pad((counts + 1) / (len(train) + 2), (0, self.config.hidden), value=0.5)
        self.mean.copy_(self.net.from_bits(p))
        wire(self.net.weights, self.net.bias, self.config.weights, self.visible)
        self.chains.copy_(self.net.draw_unjoined(self.net.inputs_for(p).repeat(len(self.chains), 1), self.random))
        if self.ladder:
            self.ladder.states.copy_(self.chains)
        if self.clusters:
            self.clusters.fit(train)
            self.clusters.means.copy_(self.net.from_bits(self.clusters.means))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(self.step, tallies=self.tallies, monitor=self._chain_metrics, objective="distance", capturable=False)
        ]

    def step(self, batch: Batch) -> Phases:
        self.run_free(1.0)
        yield "free phase"

    def run_free(self, fading: float) -> Tensor:
        """Move the persistent chains on, and count where they arrive."""
        s = self._temper(self.ladder) if self.ladder else self.net.gibbs(self.chains, self.random, self.config.sweeps)
        if self.is_enumerable:
            arrivals = torch.bincount(self.net.index(s[:, : self._counted]), minlength=len(self.visits))
            self.visits.mul_(fading).add_(arrivals)
        return s

    def _temper(self, ladder: Ladder) -> Tensor:
        path = self.path(self.random)
        for _ in range(self.config.sweeps):
            ladder.step(path, 1 / self.config.sweeps)
        return self.chains.copy_(ladder.states[0, 0])

    def path(self, random: Random) -> BoltzmannPath:
        """From unjoined units that have their means in the clamped phase, over all the rows or in one cluster."""
        net = self.net
        p = net.to_bits(self.mean)[None].clamp(1e-3, 1 - 1e-3)
        if self.clusters:
            v = self.clusters.means[0]
            hidden = net.given(v)
            p_hidden = p[:, self.visible :].expand(len(v), -1)
            for _ in range(_MEAN_FIELD_STEPS):
                p_hidden = hidden.energy_gaps(net.from_bits(p_hidden)).sigmoid_()
            p = torch.cat([p, torch.cat([net.to_bits(v), p_hidden.clamp(0.01, 0.99)], 1)])
        biases = net.inputs_for(p[None])
        base = Base(biases, net.unjoined_log_sums(biases).sum(2), self.clusters.shares if self.clusters else None)
        return BoltzmannPath(net, base, random, self.visible)

    def clamp(self, x: Tensor, known: Tensor | None, sweeps: int) -> Tensor:
        """Draw states in which the visible units are held at `x`, wherever that is known."""
        v = self.net.from_bits(x)
        hidden = self.net.given(v)
        h = hidden.draw_unjoined(hidden.inputs(self.mean[self.visible :].expand(len(v), -1)), self.random)
        if known is None:
            return torch.cat([v, hidden.gibbs(h, self.random, sweeps)], 1)
        return self.net.gibbs(torch.cat([v, h], 1), self.random, sweeps, clamped=self.clamped_units(known))

    def clamped_units(self, known: Tensor) -> Tensor:
        return pad(known, (0, self.config.hidden))

    # Probabilities.

    def configurations(self) -> tuple[Tensor, Tensor]:
        """Every v, and every h."""
        return self.net.subnet(0, self.visible).configurations(), self.net.subnet(self.visible).configurations()

    def goodness(self) -> Tensor:
        """-E(v, h) for every v and every h."""
        return self.net.goodness(self.net.subnet(0, self.visible).configurations())

    def completions(self, x: Tensor, known: Tensor, log_sums: Tensor) -> Tensor:
        """`log_sums` [every v] for each row, with -∞ wherever v disagrees with what is known of the row."""
        agreements = ((2 * x - 1) * known) @ (2 * self.net.to_bits(self.configurations()[0]) - 1).T
        return torch.where(agreements == known.sum(1, keepdim=True), log_sums, -math.inf)

    @property
    def score_kind(self) -> Literal["exact", "an estimate", "unnormalised"]:
        if self.is_enumerable:
            return "exact"
        return "an estimate" if self.config.ais_chains else "unnormalised"

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        is_averaged = self.config.shared_draws and not self._sums_exactly(known)  # Rows share their errors too.
        chains = min(32, max(1, 512 // self.units)) if is_averaged else 1
        with self._draws_for(x):
            log_sums = self._log_sums(x.repeat(chains, 1), None if known is None else known.repeat(chains, 1))
        unnormalised = log_mean_exp(log_sums.view(chains, -1))
        if self.score_kind == "unnormalised":
            return unnormalised
        return unnormalised - finish(self._log_partition()).value[0].to(self.dtype)

    def _draws_for(self, x: Tensor) -> AbstractContextManager[None]:
        return self.random.shared_by(len(x), axis=0) if self.config.shared_draws else nullcontext()

    def _sums_exactly(self, known: Tensor | None) -> bool:
        return self.is_enumerable or (known is None and self.config.hidden <= _MOST_HIDDEN)

    def _log_sums(self, x: Tensor, known: Tensor | None) -> Tensor:
        """log Σ exp(-E) over the hidden units, and over any visible ones that are not known."""
        net = self.net
        v = net.from_bits(x)
        if known is None and self._sums_exactly(known):
            return net.log_sum(v)
        if known is None:  # With v clamped, h is nearly decided, so a short anneal is enough.
            hidden = net.given(v)
            base = hidden.inputs(self.mean[self.visible :].expand(len(v), -1))
            log_sums = self._anneal_each(RowPath(hidden, base, self.random), 50 if hidden.weights.any() else 1)
            return log_sums - net.subnet(0, self.visible).energy(v)
        if self.is_enumerable:
            log_sums = self.goodness().logsumexp(1)
            rows = max(1, 2**22 // len(log_sums))
            pieces = zip(x.split(rows), known.split(rows), strict=True)
            return torch.cat([self.completions(*piece, log_sums).logsumexp(1) for piece in pieces])
        complete = known.all(1)
        if complete.any() and self.config.shared_draws:  # They get the score that they would have alone.
            log_sums = torch.empty_like(x[:, 0])
            log_sums[complete] = self._log_sums(x[complete], None)
            if not complete.all():
                log_sums[~complete] = self._log_sums(x[~complete], known[~complete])
            return log_sums
        fixed = pad(v.where(known, math.nan), (0, self.config.hidden), value=math.nan)
        base = torch.addmm(net.bias, fixed.where(~fixed.isnan(), self.mean), net.weights)
        return self._anneal_each(RowPath(net, base, self.random, fixed), 100)

    def _anneal_each(self, path: RowPath, temperatures: int) -> Tensor:
        return finish(anneal(path, len(path.fixed), temperatures)).log_weights[0].to(self.dtype)

    def _log_partition(self) -> Work[LogPartition]:
        if self.is_enumerable:
            return LogPartition(self.net.log_partition().view(1, 1))
        path = self.path(Random(self.random.seeds, self.device, self.dtype, EVALUATION))
        temperatures = self.config.ais_temperatures
        if not temperatures and self.units > _MANY_UNITS:
            temperatures = max(200, MOST_TEMPERATURES * _MANY_UNITS**2 // self.units**2)
        estimate = estimate_log_partition(path, self.config.ais_chains, temperatures)
        return (yield from stored_log_partition(self, estimate))

    def measure(self, batch: Batch) -> Figures:
        if self.is_enumerable:
            return {"log_likelihood": self.score(batch.x, batch.known)}
        # This is Σ_i log p(v_i | all other units), with h drawn given v. It needs no Z.
        s = self.clamp(batch.x, batch.known, 3)
        return {"pseudo_likelihood": self.net.log_probabilities(s, self.net.inputs(s))[:, : self.visible].sum(1)}

    def likelihoods(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        self._remarks = []
        log_z = None
        if final and splits and self.score_kind == "an estimate":
            forward = yield from self._log_partition()
            held_out = list(splits.values())[-1]
            log_z = yield from bracket(self, forward, self.path(self.random), held_out, self._to_units)
        results = {}
        for name, split in splits.items():
            results[name] = yield from average(self.measure, split, 512)
            if log_z:
                means = yield from average(lambda rows: {"log_sum": self._log_sums(rows.x, rows.known)}, split, 256)
                found = {key: value[0] for key, value in log_z.likelihoods(means["log_sum"].view(1, 1)).items()}
                results[name] = found | results[name]
                self._remarks = log_z.remarks(found)
        if final:
            self._remarks += yield from summarise_samples(BoltzmannChains(self), splits, results)
        return results

    def _to_units(self, x: Tensor) -> Tensor:
        return self.net.from_bits(x)[None]

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """With nothing learned, the training rows mean nothing, and the sampler is measured in their place."""
        results = yield from self.likelihoods({name: splits[name] for name in splits if name != "train"}, final)
        return {name: self._chain_metrics() if name == "train" else results[name] for name in splits}

    def _chain_metrics(self) -> Figures:
        metrics = {"energy": self.net.energy(self.chains).mean()}
        if self.is_enumerable:
            p = self.goodness().flatten().softmax(0).view(len(self.visits), -1).sum(1)
            metrics["distance"] = (p - self.visits / self.visits.sum().clamp(min=1)).abs().sum() / 2
        return metrics

    def remarks(self) -> Sequence[str]:
        return self._remarks

    # Answers.

    def sample(
        self,
        count: int,
        steps: int | None = None,
        thin: int | None = None,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        samples, self.sample_notes = finish(BoltzmannChains(self).sample(count, steps, thin, temperature, start, known))
        return samples

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Each missing value gets its likeliest state. Complete rows roll downhill to the nearest minimum."""
        if known is not None:
            return self.net.likeliest(self._posterior_means(x, known))[:, : self.visible].where(~known, x)
        s = self.net.from_bits(torch.cat([x, self.encode(x)], 1) if self.config.hidden else x.clone())
        with self._draws_for(x):
            return self.net.to_bits(self.net.settle(s, self.random)[:, : self.visible])

    def encode(self, x: Tensor) -> Tensor:
        """p(h_j = 1 | v)"""
        if not self.config.hidden:
            raise InputError("This machine has no hidden units, so it has no codes.")
        if self.config.hidden > _MOST_HIDDEN:
            return self._posterior_means(x, None)[:, self.visible :]
        p = self.net.goodness(self.net.from_bits(x)).softmax(1)
        return p @ self.net.to_bits(self.net.subnet(self.visible).configurations())

    def _posterior_means(self, x: Tensor, known: Tensor | None) -> Tensor:
        clamped = self.clamped_units(torch.ones_like(x, dtype=torch.bool) if known is None else known)
        with self._draws_for(x):
            s = self.clamp(x, known, _BURN_IN)
            total = torch.zeros_like(s)
            for _ in range(2 * _BURN_IN):
                total += self.net.probabilities(self.net.inputs(self.net.gibbs(s, self.random, clamped=clamped)))
        return total / (2 * _BURN_IN)

    def chain_states(self) -> Tensor:
        return self.net.to_bits(self.chains)

    def views(self) -> Sequence[Showing]:
        network = Showing("network", partial(one_chain, self), caption="The net, with one of its chains.", follows=True)
        return [network, *boltzmann_views(self)] if self.units <= FEW_UNITS else [*boltzmann_views(self), network]
