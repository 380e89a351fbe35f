"""The restricted Boltzmann machine as a model: what it measures, and the answers that it gives.

Its equations are in restricted.py and units.py, and its learning rule in contrastive.py.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Split
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work, average, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.rbm import partition
from reverie.engine.models.rbm.contrastive import Contrastive
from reverie.engine.models.rbm.partition import Normaliser
from reverie.engine.models.rbm.pseudo import pseudo_likelihood
from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.scale import Scale
from reverie.engine.models.rbm.settings import RBMSettings
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Spin, units_for
from reverie.engine.models.rbm.views import Gallery

_HIDDEN = {"binary": Binary, "spin": Spin, "linear": Gaussian}
_TRACKED_VALUES = 1 << 17
"""Enumerating this many values takes about a millisecond, so the exact likelihood can be tracked in training."""
_VALIDATED_ROWS, _MONITORED_ROWS, _PROBES = 1024, 32, 3
_ANNEALING = 11
"""The random stream of AIS, so that every command finds the same estimate for the same weights."""
_SETTLING, _AVERAGED = 30, 70
"""Gibbs steps that `recall` discards, and then averages over."""
_PIECE_VALUES = 1 << 20
_SHARED_WORK = 4e6


class RBM(Model[RBMSettings]):
    schema = RBMSettings
    stackable = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        visible = Spin(self.coding.features) if config.spins(self.coding) else units_for(self.coding)
        self.machine = Restricted(
            self, "", visible, _HIDDEN[config.hidden_units](config.hidden), centred=config.centred
        )
        self.scale = Scale(self, self.machine, config.least_noise)
        self.learner = Contrastive(self, self.machine, config.method, rungs=config.rungs)
        self.lengths = None
        """Of some training documents, for the chains to take."""
        if isinstance(visible, Counts):
            self.lengths = self.keep("lengths", self.zeros(self.replicas, self.batch_size, 1))
        self._sparsity = (self.live("model.sparsity"), self.live("model.sparsity_cost")) if config.sparsity else None
        self._exact = partition.enumerable(self.machine) and not config.always_anneal
        self._tracked = self._exact and self.lengths is None and partition.enumerable(self.machine, _TRACKED_VALUES)
        self._scheduled_steps = 0
        self.schedulers.append(self._schedule)
        self._normalisers: dict[object, Normaliser] = {}
        self._remarks: list[str] = []
        self._capturable = visible.capturable and not config.cd_schedule
        self.half_step = ""
        """For views alone: the last phase that changed a layer."""

    # Learning.

    def start(self, train: Batch) -> None:
        self.scale.start(train.x)
        v = self.scale.to_units(train.x[None])[0]
        self.machine.start(v, 0.1 if self._tracked else 0.01, self.config.first_bias)
        self.learner.start(v)
        if self.lengths is not None:
            self.lengths.copy_(train.spread(self.batch_size).x.sum(1, keepdim=True))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                tallies={"swap_rate": self.learner.swaps} if self.config.method == "pt" else {},
                monitor=self._monitor,
                objective="log_likelihood" if self._tracked else "pseudo_likelihood",
                maximize=True,
                capturable=self._capturable,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        for phase in self._step(batch):
            self.half_step = phase if phase in self.learner.halves else self.half_step
            yield phase

    def _step(self, batch: Batch) -> Phases:
        batch = Batch(self.scale.to_units(batch.x), None, batch.weight, batch.known)
        for phase in self.learner.step(batch, self._scheduled_steps or self.config.cd_steps, self._sparsity):
            if phase == "update" and self.scale.learned and self.learner.positive:
                self.scale.learn(*self.learner.positive, batch.weight)
            yield phase

    def _schedule(self, progress: float) -> None:
        if schedule := self.config.cd_schedule:
            self._scheduled_steps = schedule[min(int(progress * len(schedule)), len(schedule) - 1)]

    def work(self) -> float:
        rows = {"exact": 2**self.config.hidden, "pt": self.config.rungs * self.batch_size}
        count = rows.get(self.config.method, self.batch_size)
        work = float(self.machine.weights.numel() * count * min(1, count / 32))
        # With few rows or weights, a second thread spends longer fetching what the first has changed than it saves.
        return work if work > _SHARED_WORK else work / 4

    # Measuring.

    def measure(self, batch: Batch) -> Figures:
        machine, v = self.machine, self.units(batch.x)
        z = machine.hidden_input(v)
        redrawn = machine.down(machine.hidden.mean(z.clone()), like=v)
        figures = {}
        if not self._tracked:
            found = pseudo_likelihood(machine, v, z, redrawn, _PROBES)
            figures["pseudo_likelihood"] = found + self.scale.log_jacobian() + self.coding.log_jacobian
        return figures | {"squared_error": self.scale.from_units(redrawn).sub_(batch.x).square_().sum(-1)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        self._remarks = []
        parts = {name: self._complete(part) for name, part in parts.items()}
        results = {}
        for name, part in parts.items():
            held_out = final and name != "train"
            results[name] = yield from average(self.measure, part if held_out else part.spread(_VALIDATED_ROWS), 128)
        if self._tracked or (final and self.score_kind != "unnormalised"):
            lengths = self._distinct_lengths(*(part.x for part in parts.values()))
            normaliser = yield from self._normaliser(lengths)
            for name, part in parts.items():
                found = yield from average(lambda batch: self._likelihood(batch.x, normaliser, lengths), part)
                results[name] = found | results[name]
            if normaliser.margin is not None:
                margins = found["log_likelihood_upper"] - found["log_likelihood"]
                self._describe(normaliser.temperatures, float(margins.max()))
        return results

    def remarks(self) -> Sequence[str]:
        return list(dict.fromkeys(self._remarks))

    @cached_property
    def _monitored(self) -> Batch:
        """These are measured every few steps, so they are few."""
        rows = self._complete(self.data["train"].spread(_VALIDATED_ROWS))
        return rows if self._tracked else rows.spread(_MONITORED_ROWS)

    def _monitor(self) -> Figures:
        rows = self._monitored
        figures = self.measure(rows)
        if self._tracked:
            figures = self._likelihood(rows.x, finish(partition.enumerate_states(self.machine)), None) | figures
        weight = torch.ones_like(rows.x[:, 0]) if rows.weight is None else rows.weight
        return {name: (values * weight).sum(-1) / weight.sum() for name, values in figures.items()}

    def _likelihood(self, x: Tensor, normaliser: Normaliser, lengths: Tensor | None) -> Figures:
        """log p = -F(v) - log Z, in the user's units."""
        place = slice(None) if lengths is None else torch.searchsorted(lengths, x.sum(1).double())
        value = self._log_weight(x) + self.coding.log_jacobian - normaliser.value[:, place]
        if normaliser.margin is None:
            return {"log_likelihood": value}
        margin = normaliser.margin[:, place]
        return {"log_likelihood": value, "log_likelihood_lower": value - margin, "log_likelihood_upper": value + margin}

    def _log_weight(self, x: Tensor) -> Tensor:
        return self.scale.log_jacobian() - self.machine.free_energy(self.units(x)).double()

    def _normaliser(self, lengths: Tensor | None) -> Work[Normaliser]:
        config, machine = self.config, self.machine
        # Kernels change the weights unseen by torch, so their sums are what tells that an estimate is stale.
        key = (*(float(value.sum(dtype=torch.float64)) for value in machine.parameters.values.values()),)
        key += () if lengths is None else tuple(lengths.tolist())
        if key not in self._normalisers:
            with self.random.aside(_ANNEALING):
                found = yield from (
                    partition.enumerate_states(machine, lengths)
                    if self._exact
                    else partition.anneal(machine, config.ais_chains, config.ais_temperatures, lengths)
                )
            self._normalisers = {key: found}
        return self._normalisers[key]

    def _distinct_lengths(self, *rows: Tensor) -> Tensor | None:
        return None if self.lengths is None else torch.cat([x.sum(1) for x in rows]).double().unique()

    def measured_rows(self, part: Split) -> Array | slice:
        whole = np.zeros(0, int) if part.known is None else np.flatnonzero(part.known.all(1))
        return whole if len(whole) else slice(None)

    def _complete(self, part: Batch) -> Batch:
        """The rows with no gaps: a filled-in value is more likely than a real one, and would flatter the model."""
        if part.known is None:
            return part
        whole = part.known.all(1)
        if not whole.any():
            self._remarks.append(Caveat("Every row has missing values, so the figures are with those filled in."))
            return part
        self._remarks.append("The figures leave out rows with missing values.")
        return dataclasses.replace(part[whole], known=None)

    def _describe(self, temperatures: int, margin: float) -> None:
        self._remarks.append(
            f"log_likelihood is estimated by annealed importance sampling ({self.config.ais_chains:,} chains, "
            f"{temperatures:,} temperatures); its 95% interval is ±{margin:.2g} nats."
        )
        if margin > 1:
            self._remarks.append(
                Caveat(
                    "The chains disagree, so log_likelihood may be too high. "
                    "Raise model.ais_temperatures or model.ais_chains."
                )
            )

    # Answers.

    def units(self, x: Tensor) -> Tensor:
        """Coded rows [rows, features] as states of the visible layer [R, rows, units]."""
        return self.scale.to_units(self.replicate(x))

    def encode(self, x: Tensor) -> Tensor:
        return self.machine.up(self.units(x))[0]

    def decode(self, codes: Tensor) -> Tensor:
        like = None if self.lengths is None else self.lengths.mean(1, keepdim=True)
        return self.scale.from_units(self.machine.down(self.replicate(codes), like=like))[0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {"hidden": self.encode(x)}

    def chain_states(self) -> Tensor:
        return self.starts(self.batch_size)[0][0]

    @property
    def score_kind(self) -> Literal["exact", "an estimate", "unnormalised"]:
        if self._exact:
            return "exact"
        return "an estimate" if self.config.ais_chains else "unnormalised"

    def score(self, x: Tensor) -> Tensor:
        if self.score_kind == "unnormalised":
            return self._log_weight(x)[0]
        lengths = self._distinct_lengths(x)
        found = self._likelihood(x, finish(self._normaliser(lengths)), lengths)
        return found["log_likelihood"][0] - self.coding.log_jacobian

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Each gap gets its mean given the known values. With no gaps, bits are redrawn from the hidden units."""
        if known is None:
            return self.decode(self.encode(x)) if self.coding.inputs == "bits" else x
        units = sum(self.machine.weights.shape[1:])
        chains = min(32, max(2, 512 // units))  # They may find different modes.
        # Words are not drawn row by row, so each document is taken alone.
        rows = max(1, _PIECE_VALUES // (chains * units)) if self.lengths is None else 1
        filled = torch.cat([self._expected(piece, chains) for piece in Batch(x, known=known).pieces(rows)])
        return torch.where(known, x, filled if self.lengths is None else filled.round())

    def _expected(self, rows: Batch, chains: int) -> Tensor:
        """The mean of each value given the known ones, over this many Gibbs chains for each row."""
        assert rows.known is not None
        machine = self.machine
        like = self.units(rows.x.repeat(chains, 1))
        held = rows.known.repeat(chains, 1)
        total = torch.zeros_like(like)
        with self.random.shared_by(len(rows), axis=1):
            _, h = machine.fill(like, held, _SETTLING)
            for _ in range(_AVERAGED):
                mean = machine.down(machine.draw_hidden(h), like=like)
                h = machine.up(torch.where(held, like, machine.draw_visible(mean)))
                total += mean
        return self.scale.from_units(total / _AVERAGED)[0].reshape(chains, len(rows), -1).mean(0)

    def starts(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Hidden means from which to run this many chains, and the lengths of their documents, if any.

        A small hidden layer is drawn exactly. Otherwise they are where the negative chains stand.
        """
        machine, chains = self.machine, self.learner.chains
        turn = torch.arange(count, device=self.device) % chains.shape[1]
        if self.lengths is not None:
            return chains[:, turn], self.lengths[:, turn]
        if self.config.method != "exact" and 2.0 ** min(machine.hidden.bits, 30) * len(machine.visible) > 1 << 22:
            return chains[:, turn], None
        h, _, log_probabilities = partition.hidden_states(
            machine, torch.arange(1 << len(machine.hidden), device=self.device)
        )
        edges = log_probabilities.double().softmax(-1).cumsum(-1)[:, :-1].contiguous()
        return h[0, torch.searchsorted(edges, self.random.uniform(self.replicas, count).double())], None

    def sample(
        self,
        count: int,
        steps: int = 500,
        thin: int | None = None,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        """Each sample ends a chain of its own. With `thin`, one chain (for each different start) gives them in turn."""
        if min(steps, 1 if thin is None else thin) < 1:
            raise InputError("The Gibbs steps before and between samples must each be at least 1.")
        if not 0 < temperature < float("inf"):
            raise InputError(f"The temperature must be a number above 0; got {temperature}.")
        machine, heat = self.machine, None if temperature == 1 else max(temperature, 1e-12)
        places = torch.arange(count, device=self.device)
        chain = places if thin is None else torch.zeros_like(places)
        if thin is not None and start is not None:
            chain = (start if known is None else torch.cat([start, known], 1)).unique(dim=0, return_inverse=True)[1]
        order, sizes = chain.argsort(stable=True), chain.bincount()
        firsts = sizes.cumsum(0) - sizes
        samples = self.zeros(count, self.coding.features)
        piece = max(1, _PIECE_VALUES // sum(machine.weights.shape[1:]))
        for first, size in zip(firsts.split(piece), sizes.split(piece), strict=True):
            held = None if known is None else known[order[first]]
            if start is None:
                h, like = self.starts(len(first))
            else:
                like = self.units(start[order[first]])
                h = machine.up(like, heat) if held is None else machine.fill(like, held, _SETTLING)[1]
            for turn in range(int(size.max())):
                v, h = machine.gibbs(h, thin if turn and thin else steps, like=like, known=held, temperature=heat)
                samples[order[first[size > turn] + turn]] = self.scale.from_units(v)[0, size > turn]
        return samples if known is None or start is None else torch.where(known, start, samples)

    def export(self) -> dict[str, Tensor]:
        return self.scale.export()

    def views(self) -> Sequence[Showing]:
        return Gallery(self).showings()
