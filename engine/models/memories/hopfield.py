"""The Hopfield net: a rule stores patterns as minima of the energy, and corrupted ones roll down to them.

It computes with units of ±1. The same net with units of 0 and 1 is a change of variables, made for showing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat
from reverie.engine.models.base import COUNT, Figures, Model, Phases, Setup, Showing, Stage, Work, average, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.memories.minima import Minimum, census, identify
from reverie.engine.models.memories.network import Network
from reverie.engine.models.memories.rules import RULES, Unlearning, log_risk
from reverie.engine.models.memories.settings import HopfieldSettings
from reverie.engine.models.memories.trials import MOST_LOAD, corrupt, distinct, overlap, recalled, repeated
from reverie.engine.models.showing import filters_view, histogram, rows_view
from reverie.engine.views import Matrix, Table, View

_PROBES = 32
_ROUNDS = 20
"""Of refining, in an epoch. Measuring after each would cost more than the round."""
_WARM_SWEEPS = 20
"""Of a recall that cannot come to rest, being synchronous or warm."""


class Hopfield(Model[HopfieldSettings]):
    schema = HopfieldSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        units = self.units = self.coding.features
        self.rule = RULES[self.config.rule](units, self.config, lambda name, shape: self.keep(name, self.zeros(*shape)))
        self.patterns, self.targets, self.probes, self.settling, self.inputs = (
            self.keep(name, self.zeros(0, units), grows=True)
            for name in ("patterns", "targets", "probes", "settling", "inputs")
        )
        """`inputs` are those of the units that are `settling`, kept up to date during recall."""
        self.origins = self.keep(
            "origins",
            self.zeros(0, 2, dtype=torch.int64),
            grows=True,
            within=(-1, (math.inf, len(self.coding.classes))),
        )
        """Each pattern's row in the data, and its class or -1."""
        self.order = self.keep("order", self.zeros(units, dtype=torch.int64), within=(0, units))
        self.given = self.keep("given", self.zeros(dtype=torch.int64), within=COUNT)
        self.turns = self.keep("turns", self.zeros(dtype=torch.int64), within=COUNT)
        self._turns_a_sweep = units if self.config.updates == "asynchronous" else 1
        self._fixed: Network | None = None

    def start(self, train: Batch) -> None:
        bits = to_array(train.x)
        self.given.fill_(len(distinct(bits)))
        rows = torch.from_numpy(distinct(bits, self.config.patterns)).to(self.device)
        classes = train.target[rows] if self.coding.classes else torch.full_like(rows, -1)
        patterns = train.x[rows] * 2 - 1
        count = self.config.probes or min(len(repeated(patterns, 8)), _PROBES)
        targets = Batch(patterns.repeat(-(-count // len(patterns)), 1)).spread(count).x
        probes = corrupt(targets, self.config.noise, self.random)
        for kept, value in (
            (self.origins, torch.stack([rows, classes], 1)),
            (self.patterns, patterns),
            (self.targets, targets),
            (self.probes, probes),
            (self.settling, probes),
            (self.inputs, 0 * probes),
        ):
            _refill(kept, value)

    def stages(self) -> Sequence[Stage]:
        rule = self.rule
        storage = Stage(
            self.learn,
            "storage",
            batch_size=1,
            epochs=1,
            rows=lambda: Batch(self.patterns),
            monitor=self._watch_storage,
            objective="energy",
            capturable=False,
            pace=max(0.05, (self.config.patterns or self.rows) / 200),
        )
        refining = Stage(
            self.refine,
            rule.refining,
            steps_per_epoch=_ROUNDS,
            epochs=-(-rule.most_rounds(self.config.patterns or self.rows) // _ROUNDS),
            monitor=lambda: self._watch_storage() | {"log_risk": log_risk(self.net, self._watched)},
            objective="log_risk",
            done=lambda: rule.done(self.patterns),
            capturable=False,
        )
        recall = Stage(
            self.update,
            "recall",
            steps_per_epoch=self._turns_a_sweep,
            monitor=self._watch_recall,
            objective="energy",
            done=lambda: not self._temperature(self._sweep) and not self.net.unhappy(self.settling, self.inputs).any(),
            capturable=False,
            pace=max(0.03, self._turns_a_sweep / 400),
        )
        return [storage, refining, recall] if rule.refining else [storage, recall]

    def work(self) -> float:
        return self.units**2 * _PROBES

    @property
    def net(self) -> Network:
        if self.stage < (2 if self.rule.refining else 1):
            return self.rule.network()
        self._fixed = self._fixed or self.rule.network()  # Recall changes no weight.
        return self._fixed

    def learn(self, batch: Batch) -> Phases:
        self.rule.store(batch.x[0, 0])
        yield "pattern stored"

    def refine(self, batch: Batch) -> Phases:
        self.rule.refine(self.patterns, self.random)
        yield self.rule.refining

    def update(self, batch: Batch) -> Phases:
        """One unit of every probe takes the state that its energy gap favours; or all do, if synchronous."""
        sweep, turn = divmod(int(self.turns), self._turns_a_sweep)
        net, temperature = self.net, self._temperature(sweep)
        self.turns.fill_(sweep * self._turns_a_sweep + turn + 1)
        if self.config.updates == "synchronous":
            net.update_together(self.settling, self.random, temperature)
            self.inputs.copy_(net.inputs(self.settling))
            yield "all units"
            return
        if not turn:
            self.order.copy_(self.random.permutation(self.units)[0])
            self.inputs.copy_(net.inputs(self.settling))
        unit = self.order[turn : turn + 1]
        net.update(self.settling, unit, self.random, temperature, inputs=self.inputs)
        yield f"unit {int(unit)}"

    @property
    def _sweep(self) -> int:
        return int(self.turns) // self._turns_a_sweep

    def _temperature(self, sweep: int) -> float:
        return self.config.temperature * (max(0.0, 1 - sweep / self.config.anneal) if self.config.anneal else 1)

    def _settle(self, s: Tensor, held: Tensor | None = None) -> Tensor:
        """The whole of a recall, in place."""
        net, config = self.net, self.config
        for sweep in range(config.anneal if config.temperature else 0):
            self._sweep_once(net, s, self._temperature(sweep), held)
        temperature = self._temperature(config.anneal)
        if config.updates == "asynchronous" and not temperature:
            return net.settle(s, self.random, held)
        for _ in range(_WARM_SWEEPS):
            self._sweep_once(net, s, temperature, held)
        return s

    def _sweep_once(self, net: Network, s: Tensor, temperature: float, held: Tensor | None) -> None:
        if self.config.updates == "synchronous":
            net.update_together(s, self.random, temperature, held)
        else:
            net.update(s, self.random.permutation(self.units)[0], self.random, temperature, held)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        with self.random.shared_by(len(x), axis=0):
            s = self._settle(*_cue(x, known))
        return self.net.to_bits(s).where(s != 0, x)  # An unknown unit with no input at all is still undecided.

    def settle(self, x: Tensor, known: Tensor | None) -> Iterator[Tensor]:
        net, (s, held) = self.net, _cue(x, known)
        for _ in range(_WARM_SWEEPS):
            before = s.clone()
            for units in self.random.permutation(self.units)[0].chunk(24):
                net.update(s, units, self.random, held=held)
                yield net.to_bits(s)
            if torch.equal(before, s):
                return

    def store(self, x: Tensor) -> None:
        new = (x > 0.5).to(self.dtype) * 2 - 1
        rows = torch.arange(len(new), device=self.device) + self.origins[:, 0].max() + 1
        _refill(self.origins, torch.cat([self.origins, torch.stack([rows, torch.full_like(rows, -1)], 1)]))
        _refill(self.patterns, torch.cat([self.patterns, new]))
        self.given += len(new)
        finish(self.rule.learn(self.patterns, self.random, first=len(self.patterns) - len(new)))
        self._fixed = None
        self.inputs.copy_(self.net.inputs(self.settling))

    def comment(self, x: Tensor) -> Sequence[str]:
        """What the user should know of these recalled rows."""
        minima = self._identify(x * 2 - 1)
        astray = [row + 1 for row, minimum in enumerate(minima) if minimum.kind != "memory"]
        if not astray:
            return ["Every row settled into a stored pattern."]
        rows = ", ".join(map(str, astray[:10])) + (", ..." if len(astray) > 10 else "")
        return [f"{len(astray):,} of {len(x):,} rows ({rows}) did not reach a stored pattern: {census(minima)}."]

    # Figures.

    def _as_shown(self, s: Tensor) -> tuple[Network, Tensor]:
        """The net and some states, in the user's choice of unit values."""
        net = self.net
        return (net.as_zero_one(), net.to_bits(s)) if self.config.states == "zero-one" else (net, s)

    def _energy(self, s: Tensor) -> Tensor:
        net, s = self._as_shown(s)
        return net.energy(s)

    def _stable(self, patterns: Tensor) -> Tensor:
        """Whether each is a minimum that holds every unit, which a net with no weights does not."""
        return (patterns * self.net.inputs(patterns) > 0).all(1).to(self.dtype)

    @property
    def _watched(self) -> Tensor:
        return Batch(self.patterns).spread(_PROBES).x

    def _watch_storage(self) -> Figures:
        stable = self._stable(self._watched)
        return {"energy": self._energy(self.settling).mean(), "stable": stable.mean()}

    def _watch_recall(self) -> Figures:
        as_kept = self.config.states == "plus-minus"
        energy = self.net.energy(self.settling, self.inputs) if as_kept else self._energy(self.settling)
        return {"energy": energy.mean(), "overlap": overlap(self.settling, self.targets).mean()}

    def measure(self, batch: Batch) -> Figures:
        """Whether each row is a minimum, and whether it comes back once corrupted."""
        patterns = batch.x * 2 - 1
        s = self._settle(corrupt(patterns, self.config.noise, self.random))
        return {
            "recalled": recalled(s, patterns),
            "overlap": overlap(s, patterns),
            "stable": self._stable(patterns),
            "energy": self._energy(s),
        }

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results, data = {}, self.settings.data
        for name, part in parts.items():
            if name == "test" and "train" in parts and not (data.test or data.test_source):
                continue  # A named set brings its own test part, which nobody asked a memory to know.
            bits = (self.patterns + 1) / 2 if name == "train" else part.x
            results[name] = yield from average(self.measure, Batch(repeated(bits)), 128)
        return results

    def remarks(self) -> Sequence[str]:
        count, given, rule = len(self.patterns), int(self.given), self.rule
        stable = int(self._stable(self.patterns).sum())
        remarks: list[str] = []
        if count < given:
            beyond = f"Capacity exceeded: no rule can store {given:,} patterns in {self.units:,} units. "
            remarks.append(
                Caveat(
                    f"{beyond if given > MOST_LOAD * self.units else ''}Only {count:,} of the {given:,} were stored, "
                    "evenly spaced; model.patterns sets how many."
                )
            )
        remarks.append(
            f"Stored {count:,} pattern{'s' * (count != 1)} in {self.units:,} units by {rule.title}: "
            f"{count / self.units:.3f} a unit, where its capacity for random patterns is about {rule.capacity:g}."
        )
        if isinstance(rule, Unlearning):
            remarks.append(f"The best dose was {int(rule.dose):,} dreams.")
        if stable < count:
            remedy = "" if self.config.rule == "gardner" else ", or try model.rule=gardner"
            remarks.append(
                Caveat(
                    f"Capacity exceeded: {count - stable:,} of the {count:,} patterns are not minima, so they cannot "
                    f"be recalled exactly. Patterns that are alike use it up sooner. Store fewer{remedy}."
                )
            )
        if astray := census(self._identify(self.settling)):
            remarks.append(f"Of the {len(self.settling)} probes shown, some ended in no memory: {astray}.")
        return remarks

    def export(self) -> dict[str, Tensor]:
        net, patterns = self._as_shown(self.patterns)
        return {"weights": net.weights, "bias": net.bias, "patterns": patterns}

    # Views.

    def _names(self) -> tuple[str, ...]:
        """Each pattern's label, with its row if that is needed to tell it from another."""
        origins = self.origins.tolist()
        labels = [str(self.coding.classes[label]) if label >= 0 else "" for _, label in origins]
        if all(labels) and len(set(labels)) == len(labels):
            return tuple(labels)
        return tuple(f"{label} #{row + 1}".strip() for label, (row, _) in zip(labels, origins, strict=True))

    def _identify(self, s: Tensor) -> list[Minimum]:
        return identify(self.net, s, self.patterns, self._names())

    def _pictures(self, s: Tensor, labels: tuple[str, ...] = ()) -> View:
        return rows_view((s + 1) / 2, self.coding, labels)

    def _settling_view(self) -> View:
        found = self._identify(self.settling) if self.turns else []
        return self._pictures(self.settling, tuple("" if each.kind == "unsettled" else each.name for each in found))

    def _gaps_view(self) -> View:
        net, s = self._as_shown(self.settling)
        if self.coding.picture:
            return filters_view(net.gaps(s).T, self.coding)
        return Matrix(to_array(net.gaps(s)), columns=self.coding.feature_names)

    def _units_view(self) -> Table:
        net, s = self._as_shown(self.settling[:1])
        order = (self.order if self.turns else torch.arange(self.units)).roll(-int(self.turns))[:64].tolist()
        values, gaps, unhappy = s[0].tolist(), net.gaps(s)[0].tolist(), net.unhappy(s)[0].tolist()
        names = self.coding.feature_names or range(self.units)
        rows = ((str(names[i]), f"{values[i]:g}", f"{gaps[i]:+.3f}", "flip" if unhappy[i] else "stay") for i in order)
        return Table(("unit", "state", "energy gap", "wants to"), tuple(rows))

    def _minima_view(self) -> Table:
        found, energies = self._identify(self.settling), self._energy(self.settling).tolist()
        rows = ((str(n + 1), f"{energies[n]:.2f}", each.kind, each.name) for n, each in enumerate(found))
        return Table(("probe", "energy", "kind", "where it is"), tuple(rows))

    def _overlaps_view(self) -> Matrix:
        patterns, names = self.patterns[:64], self._names()[:64]
        return Matrix(to_array(patterns @ patterns.T / self.units), names, names)

    def views(self) -> Sequence[Showing]:
        def layers() -> dict[str, Tensor]:
            return {name: value for name, value in self.export().items() if name != "patterns"}

        return [
            Showing("weights", lambda: histogram(layers()), "weights"),
            Showing("overlaps", self._overlaps_view, "weights", "How alike the stored patterns are."),
            Showing("settling", self._settling_view, caption="Each probe as it rolls downhill."),
            Showing("stored", lambda: self._pictures(self.patterns, self._names()), caption="The patterns to recall."),
            Showing("probe", lambda: self._pictures(self.probes), caption="Where each recall began."),
            Showing("gaps", self._gaps_view, caption="Each unit's energy gap: positive turns it on, negative off."),
            Showing("units", self._units_view, caption="The first probe's units, in the order of their turns."),
            Showing("minima", self._minima_view, caption="The minimum that each probe has found."),
        ]


def _cue(x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Starting states, and the units to hold. An unknown unit pulls neither way until its first update."""
    if known is None:
        return x * 2 - 1, None
    return (x * 2 - 1) * known, known & ~known.all(1, keepdim=True)


def _refill(kept: Tensor, value: Tensor) -> None:
    kept.resize_(value.shape).copy_(value)
