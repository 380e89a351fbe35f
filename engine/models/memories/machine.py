"""A Boltzmann machine with given weights: its probabilities, its sampler and its views.

    p(v) = Σ_h exp(-E(v, h)) / Z

A state s is the visible units v followed by the hidden units h.
"""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError
from reverie.engine.models.base import EVALUATION, Figures, Model, Phases, Setup, Showing, Stage, Work, average, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.memories import partition, tables, wiring
from reverie.engine.models.memories.network import OFF, Network
from reverie.engine.models.memories.settings import MOST_ENUMERATED, MachineSettings
from reverie.engine.models.showing import filters_view, histogram, rows_view, units_view
from reverie.engine.optim.parameters import Parameters
from reverie.engine.views import Matrix, View

S = TypeVar("S", bound=MachineSettings)
_CHAINS = 100
_MOST_HIDDEN = 12
"""That are summed over exactly for each row."""
_TEMPERATURES = 1000
_SETTLING = 20
"""Sweeps that bring clamped units to equilibrium when answering."""


class Machine(Model[S]):
    """Left to itself it only samples, from the weights that were typed."""

    schema: ClassVar[type[MachineSettings]] = MachineSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, self.visible = self.config, self.coding.features
        units = self.visible + config.hidden
        self.small = units <= MOST_ENUMERATED
        self.learned = Parameters(self, "", {"weights": (units, units), "bias": (units,)})
        self.net = Network(self.learned["weights"][0], self.learned["bias"][0], OFF[config.states])
        self.chains = self.keep("chains", self.zeros(_CHAINS, units))
        self.mean = self.keep("mean", self.zeros(units))
        """Each unit's recent mean in the clamped phase."""
        counted = units if units <= tables.MOST_JOINT else self.visible if self.small else 0
        self.visits = self.keep("visits", self.zeros(2**counted, dtype=torch.float64))
        """How often the free chains have been in each configuration: of all the units if they are few, or else of v."""
        self._counted = counted
        self._annealed: tuple[Tensor, Tensor] | None = None

    def start(self, train: Batch) -> None:
        net, config = self.net, self.config
        probabilities = torch.cat([(train.x.sum(0) + 1) / (len(train) + 2), self.zeros(config.hidden) + 0.5])
        self.mean.copy_(net.from_bits(probabilities))
        wiring.type_in(net.weights, net.bias, config.weights, self.visible)
        self.chains.copy_(net.from_bits(self.random.bernoulli(probabilities.repeat(_CHAINS, 1))))

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.wander, monitor=self._watch_chains, objective="distance", capturable=False)]

    def wander(self, batch: Batch) -> Phases:
        self._run_free(1.0)
        yield "free phase"

    # Gibbs sampling.

    def _clamp(self, x: Tensor, known: Tensor | None, sweeps: int) -> Tensor:
        """States with the visible units held at `x`, wherever that is known."""
        net, v = self.net, self.net.from_bits(x)
        hidden = net.given(v)
        h = net.from_bits(self.random.bernoulli(self._usual(hidden).mul_(1 - net.off).sigmoid_()))
        if known is None:
            return torch.cat([v, hidden.sweep(h, self.random, sweeps)], 1)
        return net.sweep(torch.cat([v, h], 1), self.random, sweeps, held=self._held(known))

    def _usual(self, hidden: Network) -> Tensor:
        """Each row's inputs to the hidden units, were those at their means."""
        return hidden.bias + self.mean[self.visible :] @ hidden.weights

    def _held(self, known: Tensor) -> Tensor:
        return torch.cat([known, known.new_zeros(len(known), self.config.hidden)], 1)

    def _run_free(self, memory: float) -> Tensor:
        """The chains go on from where they were. Old visits fade by `memory`, as the weights have moved since."""
        s = self.net.sweep(self.chains, self.random, self.config.sweeps)
        if self._counted:
            places = partition.place_of(self.net.to_bits(s[:, : self._counted]))
            self.visits.mul_(memory).add_(torch.bincount(places, minlength=len(self.visits)))
        return s

    # Enumeration.

    def table(self) -> Tensor:
        """-E(v, h) for every v and every h."""
        return partition.goodness(self.net, self._every(slice(self.visible)))

    def _every(self, units: slice) -> Tensor:
        return partition.configurations(self.net.part(units))

    def _completions(self, rows: Batch, log_sums: Tensor) -> Tensor:
        """`log_sums` [configurations of v] for each row, with -∞ wherever v disagrees with what is known of it."""
        assert rows.known is not None
        signs = 2 * self.net.to_bits(self._every(slice(self.visible))) - 1
        agreeing = ((2 * rows.x - 1) * rows.known) @ signs.T
        return torch.where(agreeing == rows.known.sum(1, keepdim=True), log_sums, -math.inf)

    # Probabilities.

    @property
    def score_kind(self) -> Literal["exact", "an estimate"]:
        return "exact" if self.small else "an estimate"

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        is_annealed = not self.small and (known is not None or self.config.hidden > _MOST_HIDDEN)
        chains = min(32, max(1, 512 // len(self.net.weights))) if is_annealed else 1
        with self.random.shared_by(len(x), axis=0):
            sums = finish(self._log_sums(Batch(x, known=known).map(lambda rows: rows.repeat(chains, 1))))
        return partition.log_mean(sums.view(chains, -1)) - finish(self._log_z())

    def _log_sums(self, rows: Batch) -> Work[Tensor]:
        """log Σ exp(-E) over the hidden units, and over any visible ones that are not known."""
        net, v = self.net, self.net.from_bits(rows.x)
        if rows.known is not None and self.small:
            sums = self.table().logsumexp(1)
            pieces = rows.pieces(max(1, 2**22 // len(sums)))
            return torch.cat([self._completions(piece, sums).logsumexp(1) for piece in pieces])
        if rows.known is not None:
            clamped = pad(v.where(rows.known, math.nan), (0, self.config.hidden), value=math.nan)
            base = net.inputs(clamped.where(~clamped.isnan(), self.mean))
            return (yield from partition.annealed(net, base, 100, self.random, clamped)).to(self.dtype)
        if self.small or self.config.hidden <= _MOST_HIDDEN:
            return partition.log_sum(net, v)
        hidden, own = net.given(v), -net.part(slice(self.visible)).energy(v)
        if not hidden.weights.any():
            return own + partition.log_independent(hidden.bias, net.off)
        # With v clamped, h is nearly decided, so a short anneal from each unit's usual input is enough.
        return own + (yield from partition.annealed(hidden, self._usual(hidden), 50, self.random)).to(self.dtype)

    def _log_z(self) -> Work[Tensor]:
        if self.small:
            return partition.log_partition(self.net)
        if self._annealed is None or not torch.equal(self._annealed[0], self.learned.flat):
            base = self.net.to_bits(self.mean).clamp(1e-3, 1 - 1e-3).logit() / (1 - self.net.off)
            random = Random(self.random.seeds, self.device, self.dtype, EVALUATION)
            chains = yield from partition.annealed(self.net, base.repeat(_CHAINS, 1), _TEMPERATURES, random)
            self._annealed = self.learned.flat.clone(), chains
        return partition.log_mean(self._annealed[1]).to(self.dtype)

    def measure(self, batch: Batch) -> Figures:
        if not self.small:
            # Σ_i log p(v_i | all other units), with h drawn given v. It needs no Z.
            s = self._clamp(batch.x, batch.known, 3)
            agreement = (self.net.gaps(s) * (2 * self.net.to_bits(s) - 1))[:, : self.visible]
            return {"pseudo_likelihood": logsigmoid(agreement).sum(1)}
        return {"log_likelihood": self.score(batch.x, batch.known)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """With nothing learned, the training rows mean nothing, and the sampler is measured in their place."""
        results = yield from self._likelihoods({name: parts[name] for name in parts if name != "train"}, final)
        return ({"train": self._watch_chains()} if "train" in parts else {}) | results

    def _likelihoods(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, part in parts.items():
            results[name] = yield from average(self.measure, part, 512)
            if final and not self.small:
                log_z = yield from self._log_z()
                sums = yield from average(lambda rows: {"": finish(self._log_sums(rows))}, part, 256)
                results[name]["log_likelihood"] = sums[""] - log_z
        return results

    def _watch_chains(self) -> Figures:
        figures = {"energy": self.net.energy(self.chains).mean()}
        if self.small:
            p = self.table().flatten().softmax(0).view(len(self.visits), -1).sum(1)
            figures["distance"] = (p - self.visits / self.visits.sum().clamp(min=1)).abs().sum() / 2
        return figures

    def remarks(self) -> Sequence[str]:
        if self.small or self._annealed is None:
            return ()
        weights = self._annealed[1].softmax(0) * _CHAINS
        return [
            f"log_likelihood is an estimate by annealed importance sampling ({_CHAINS} chains, {_TEMPERATURES:,} "
            f"temperatures), with a standard error near {float(weights.std()) / math.sqrt(_CHAINS):.2f} nats."
        ]

    # Answers.

    def sample(
        self,
        count: int,
        steps: int = 200,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """Each sample is the end of a Gibbs chain of its own."""
        if not 0 < temperature < math.inf:
            raise InputError(f"The temperature must be above 0; got {temperature:g}.")
        if steps < 1:
            raise InputError(f"The Gibbs steps before a sample must be at least 1; got {steps}.")
        temperature = min(max(temperature, 1e-12), 1e12)  # So that it divides energies without overflow.
        if start is not None:
            s = self._clamp(start, known, 1)
        elif self.small:  # Begun at equilibrium, a chain has no need to mix.
            totals = self.table().div(temperature).flatten().double().softmax(0).cumsum(0)
            places = torch.searchsorted(totals[:-1], self.random.uniform(count).double())
            v, h = self._every(slice(self.visible)), self._every(slice(self.visible, None))
            s = torch.cat([v[places // len(h)], h[places % len(h)]], 1)
        else:
            s = self.chains[torch.arange(count, device=self.device) % _CHAINS]
        self.net.sweep(s, self.random, steps, temperature, None if known is None else self._held(known))
        return self.net.to_bits(s[:, : self.visible])

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Each gap gets its likelier value. Complete rows roll downhill to the nearest minimum."""
        if known is None:
            s = torch.cat([self.net.from_bits(x), self.net.from_bits(self.encode(x))], 1)
            with self.random.shared_by(len(x), axis=0):
                return self.net.to_bits(self.net.settle(s, self.random)[:, : self.visible])
        return (self._posterior_means(x, known)[:, : self.visible] > 0.5).to(self.dtype).where(~known, x)

    def encode(self, x: Tensor) -> Tensor:
        """p(h_j = 1 | v)"""
        if not self.config.hidden:
            raise InputError("This machine has no hidden units, so it has no codes.")
        if self.config.hidden > _MOST_HIDDEN:
            return self._posterior_means(x, None)[:, self.visible :]
        p = partition.goodness(self.net, self.net.from_bits(x)).softmax(1)
        return p @ self.net.to_bits(self._every(slice(self.visible, None)))

    def _posterior_means(self, x: Tensor, known: Tensor | None) -> Tensor:
        held = self._held(torch.ones_like(x, dtype=torch.bool) if known is None else known)
        with self.random.shared_by(len(x), axis=0):
            s = self._clamp(x, known, _SETTLING)
            total = torch.zeros_like(s)
            for _ in range(2 * _SETTLING):
                total += self.net.gaps(self.net.sweep(s, self.random, held=held)).sigmoid_()
        return total / (2 * _SETTLING)

    def chain_states(self) -> Tensor:
        return self.net.to_bits(self.chains)

    def export(self) -> dict[str, Tensor]:
        return {"weights": self.net.weights, "bias": self.net.bias}

    # Views.

    def _table_view(self) -> View:
        v, h = self._every(slice(self.visible)), self._every(slice(self.visible, None))
        sampled = self.visits / self.visits.sum().clamp(min=1)
        if self._counted > self.visible:
            return tables.joint(v, h, self.table(), sampled)
        train = self.data["train"]
        data = torch.bincount(partition.place_of(train.x), train.weight, len(v)) / len(train)
        return tables.marginal(v, self.table(), data, sampled)

    def views(self) -> Sequence[Showing]:
        net, encoding, visible = self.net, self.coding, self.visible
        names = wiring.unit_names(visible, self.config.hidden)
        shown = torch.arange(len(names))[:: -(-len(names) // 40)].tolist()
        labels = tuple(names[i] for i in shown)
        showings = [
            Showing(
                "connections",
                lambda: Matrix(to_array(net.weights[shown][:, shown]), labels, labels, "hinton"),
                "weights",
                "The weight between each pair of units.",
            ),
            Showing("weights", lambda: histogram(self.export()), "weights"),
            Showing(
                "dreams",
                lambda: rows_view(self.chain_states()[:, :visible], encoding),
                caption="The visible units of the chains that run free.",
            ),
            Showing("data", lambda: rows_view(self.examples.x, encoding), caption="The rows that it was given."),
        ]
        if self.small:
            table = Showing("table", self._table_view, caption="Configurations, their energies and probabilities.")
            showings.insert(3 if encoding.picture else 2, table)
        if self.config.hidden:
            showings += [
                Showing(
                    "filters",
                    lambda: filters_view(net.weights[:visible, visible:], encoding),
                    caption="The weights from the visible units into each hidden unit.",
                ),
                Showing(
                    "hidden",
                    lambda: units_view(self.encode(self.examples.x)),
                    caption="The hidden units that each case turns on.",
                ),
            ]
        return showings
