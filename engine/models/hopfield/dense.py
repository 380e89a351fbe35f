"""Dense associative memory (Krotov and Hopfield 2016; Ramsauer and others 2021). It keeps its patterns ξ as they are.

    The match           m_k = 1 − |s − ξ_k|² / 2N                For units of ±1 this is the overlap, s·ξ_k / N.
    The energy          E(s) = −F⁻¹(Σ_k c_k F(m_k))              F(m) = exp(β m), or max(0, m)ⁿ
    The attention       a_k = c_k F′(m_k) / Σ c F′(m)            The data has c_k copies of pattern k.
    The update rule     s ← Σ_k a_k ξ_k                          A binary unit takes the sign of that.

F(m) = m² would give Hebb's rule. A steeper F silences the patterns that match less well, so far more of them fit.
F is convex, so an update of any of the units never raises the energy.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat
from reverie.engine.models.base import COUNT, Figures, Model, Phases, Setup, Showing, Stage, Work, average
from reverie.engine.models.batch import Batch, extend, to_array
from reverie.engine.models.hopfield.dense_views import dense_views
from reverie.engine.models.hopfield.memory import PROBES, corrupt, distinct_rows, is_asked_for, repeated
from reverie.engine.models.hopfield.settings import DenseHopfieldSettings
from reverie.engine.models.hopfield.sharpness import to_states
from reverie.engine.models.mcmc.complete import complete_rows

_TURNS = 16
"""On screen, a sweep updates the units in this many groups."""
_MOST_UPDATES = 50
_STILL, _SAME = 1e-4, 0.01
"""Changes in a real unit that count as none, and as no error."""
_MEASURED, _PIECE = 1000, 128
_SHARP = 1e4
"""A steeper energy would magnify the rounding of float32, so matches are then found in float64."""


class Energy(ABC):
    """Each works in logarithms, as F may be very steep. Matches are [rows, patterns], and log c is [patterns]."""

    @abstractmethod
    def energy(self, m: Tensor, log_c: Tensor) -> Tensor: ...

    @abstractmethod
    def attention(self, m: Tensor, log_c: Tensor) -> Tensor: ...


class SoftmaxEnergy(Energy):
    def __init__(self, beta: float) -> None:
        self.beta = beta

    def energy(self, m: Tensor, log_c: Tensor) -> Tensor:
        return -(self.beta * m + log_c).logsumexp(1) / self.beta

    def attention(self, m: Tensor, log_c: Tensor) -> Tensor:
        return (self.beta * m + log_c).softmax(1)


class PolynomialEnergy(Energy):
    def __init__(self, degree: int) -> None:
        self.degree = degree

    def energy(self, m: Tensor, log_c: Tensor) -> Tensor:
        return -((self.degree * self._log(m) + log_c).logsumexp(1) / self.degree).exp()

    def attention(self, m: Tensor, log_c: Tensor) -> Tensor:
        return ((self.degree - 1) * self._log(m) + log_c).softmax(1)

    def _log(self, m: Tensor) -> Tensor:
        return m.clamp(min=1e-30).log()


class DenseHopfield(Model[DenseHopfieldSettings]):
    schema = DenseHopfieldSettings
    cleans = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        self.units = self.coding.features
        self.function = SoftmaxEnergy(config.beta) if config.energy == "softmax" else PolynomialEnergy(config.degree)
        steepness = config.beta if config.energy == "softmax" else config.degree
        self.match_dtype = torch.float64 if steepness > _SHARP else self.dtype
        self.log_copies = self.keep("log_copies", self.zeros(0), grows=True)
        # A probe is a corrupted target, and is `settling` during recall.
        self.patterns, self.targets, self.probes, self.settling = (
            self.keep(name, self.zeros(0, self.units), grows=True)
            for name in ("patterns", "targets", "probes", "settling")
        )
        self.turns = self.keep("turns", self.zeros(dtype=torch.int64), within=COUNT)
        self.order = self.keep("order", self.zeros(self.units, dtype=torch.int64), within=(0, self.units))

    def start(self, train: Batch) -> None:
        x = complete_rows(train, []).x  # A filled-in value would be remembered as if it were true.
        rows, copies = distinct_rows(to_array(x), self.config.patterns)
        extend(self.patterns, to_states(x[torch.from_numpy(rows).to(self.device)], self.coding))
        extend(self.log_copies, x.new_tensor(copies).log())
        extend(self.targets, Batch(repeated(self.patterns, 8)).spread(PROBES).x)
        extend(self.probes, self.corrupt(self.targets))
        extend(self.settling, self.probes)
        self.order.copy_(self.random.permutation(self.units)[0])

    # The equations. States are [rows, units].

    def matches(self, s: Tensor, known: Tensor | None = None) -> Tensor:
        """m, as [rows, patterns], over the units that are `known`."""
        s, patterns = s.to(self.match_dtype), self.patterns.to(self.match_dtype)
        if known is None:
            lengths = torch.linalg.vector_norm(patterns, dim=1).square()
        else:
            s = s * known
            lengths = known.to(s.dtype) @ patterns.square().T
        distances: Tensor = s.square().sum(1, keepdim=True) - 2 * s @ patterns.T + lengths
        return 1 - distances / (2 * self.units)

    def energy(self, s: Tensor) -> Tensor:
        return self.function.energy(self.matches(s), self.log_copies).to(s.dtype)

    def attention(self, s: Tensor, known: Tensor | None = None) -> Tensor:
        return self.function.attention(self.matches(s, known), self.log_copies).to(s.dtype)

    def update(self, s: Tensor, known: Tensor | None = None) -> Tensor:
        """The new state of every unit. A binary one that is pulled neither way stays as it is."""
        pull = self.attention(s, known) @ self.patterns
        return torch.where(pull.abs() < 1e-6, s, pull.sign()) if self.is_binary else pull

    def relax(self, s: Tensor) -> Tensor:
        """Update all the units at once, until each row is still."""
        s = s.clone()
        moving = torch.arange(len(s), device=s.device)
        for _ in range(_MOST_UPDATES):
            before = s[moving]
            s[moving] = self.update(before)
            moving = moving[(s[moving] - before).abs().amax(1) > _STILL]
            if not len(moving):
                break
        return s

    # Storing is all the learning that there is, so the one stage recalls some probes.

    def store(self, x: Tensor) -> None:
        extend(self.patterns, to_states(x.round() if self.is_binary else x, self.coding))
        extend(self.log_copies, self.zeros(len(x)))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.take_turn,
                "recall",
                steps_per_epoch=len(self.groups),
                monitor=self.monitor,
                objective="recalled",
                maximize=True,
                capturable=False,
            )
        ]

    def take_turn(self, batch: Batch) -> Phases:
        units = self.groups[int(self.turns) % len(self.groups)]
        new = self.update(self.settling)
        yield "attention"
        self.settling[:, units] = new[:, units]
        self.turns += 1
        yield "update"

    @property
    def groups(self) -> Sequence[Tensor]:
        return self.order.chunk(_TURNS)

    @cached_property
    def is_binary(self) -> bool:
        return self.coding.inputs != "real" and bool((self.patterns.abs() == 1).all())

    def corrupt(self, patterns: Tensor) -> Tensor:
        if self.is_binary:
            return corrupt(patterns, self.config.noise, self.random)
        return patterns + 2 * math.sqrt(self.config.noise) * self.random.normal(*patterns.shape)

    def to_rows(self, s: Tensor) -> Tensor:
        return s if self.coding.inputs == "real" else ((s + 1) / 2).clamp(0, 1)

    # Metrics.

    def monitor(self) -> Figures:
        return {"energy": self.energy(self.settling).mean(), "recalled": _same(self.settling, self.targets).mean()}

    def measure(self, batch: Batch) -> Figures:
        """Whether each row is a minimum, and whether it comes back exactly once corrupted."""
        patterns = to_states(batch.x, self.coding)
        return {
            "recalled": _same(self.relax(self.corrupt(patterns)), patterns),
            "stable": _same(self.relax(patterns), patterns),
        }

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items() if final else ():
            if is_asked_for(name, splits, self.settings):
                rows = self.to_rows(self._measured) if name == "train" else split.spread(_MEASURED).x
                results[name] = yield from average(self.measure, Batch(repeated(rows)), _PIECE)
        return results

    def remarks(self) -> Sequence[str]:
        count, config = len(self.patterns), self.config
        key, value = ("beta", config.beta) if config.energy == "softmax" else ("degree", config.degree)
        remarks: list[str] = [
            f"Stored {count:,} {'pattern' if count == 1 else 'patterns'} in {self.units:,} "
            f"{'binary' if self.is_binary else 'real'} units, by a {config.energy} energy with model.{key}={value:g}. "
            "recalled is the share that come back exactly."
        ]
        if self.data and (known := self.data["train"].known) is not None:
            whole = int(known.all(1).sum())
            if not whole:
                remarks.append(Caveat("Every row has missing values, so the patterns are with those filled in."))
            elif whole < len(known):
                remarks.append(Caveat(f"{len(known) - whole:,} rows have missing values, and are not stored."))
        measured = self._measured
        if unstable := sum(int((1 - _same(self.relax(s), s)).sum()) for s in measured.split(_PIECE)):
            text = f"{unstable:,} of the {len(measured):,} patterns tried are not minima: they blend with others."
            remarks.append(Caveat(f"{text} Raise model.{key}."))
        return remarks

    @property
    def _measured(self) -> Tensor:
        return Batch(self.patterns).spread(_MEASURED).x

    # Answers.

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Missing values come from the patterns that match the rest. A complete row is cleaned as a whole."""
        s = to_states(x, self.coding)
        pieces = []
        for rows in Batch(s, known=known).pieces(_PIECE):
            found = self.to_rows(self.relax(self.update(rows.x, rows.known)))
            if rows.known is not None:
                found = torch.where(rows.known & ~rows.known.all(1, keepdim=True), self.to_rows(rows.x), found)
            pieces.append(found)
        return torch.cat(pieces)

    def settle(self, x: Tensor, known: Tensor | None) -> Iterator[Tensor]:
        end, x = self.recall(x, known), x.clone()
        for units in self.groups:
            x[:, units] = end[:, units]
            yield x.clone()

    def comment(self, x: Tensor) -> Sequence[str]:
        astray = 0
        for s in to_states(x, self.coding).split(_PIECE):
            astray += int((1 - _same(s, self.patterns[self.matches(s).argmax(1)])).sum())
        if not astray:
            return ["Every row settled into a stored pattern."]
        return [f"{astray:,} of {len(x):,} rows are not a stored pattern: known values are held, and others may blend."]

    def export(self) -> dict[str, Tensor]:
        return {"patterns": self.patterns, "copies": self.log_copies.exp().round()}

    def work(self) -> float:
        return 2.0 * PROBES * self.units * (self.config.patterns or self.rows)

    def views(self) -> Sequence[Showing]:
        return dense_views(self)


def _same(s: Tensor, patterns: Tensor) -> Tensor:
    return ((s - patterns).abs().amax(1) < _SAME).to(s.dtype)
