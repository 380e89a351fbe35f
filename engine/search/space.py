"""The trials that a sweep asks for. Nothing here loads torch."""

import itertools
import math
import random
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.settings import Settings, parse_value

MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Range:
    """Drawn evenly between the ends, or evenly in the logarithm. A setting that is a count gets whole numbers."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if not self.low < self.high or (self.log and self.low <= 0):
            raise InputError(f"A range must rise, and a log range start above 0; got {self.low} to {self.high}.")

    def draw(self, rng: random.Random, whole: bool) -> float:
        high = self.high + 1 if whole else self.high
        value = self.low * (high / self.low) ** rng.random() if self.log else rng.uniform(self.low, high)
        return int(value) if whole else min(max(float(f"{value:.4g}"), self.low), self.high)


@dataclass(frozen=True)
class Trial:
    choice: Mapping[str, Any]
    """The swept settings. Trials that share them are repeats, and are ranked by their mean."""
    repeat: Mapping[str, int]
    """The seed, fold and bag."""
    settings: Settings


@dataclass(frozen=True)
class Space:
    grid: Mapping[str, Sequence[Any] | Range] = field(default_factory=dict)
    draws: int = 0
    """Random search: this many choices in place of the whole grid."""
    seeds: int = 1
    folds: int = 0
    bags: int = 0

    def trials(self, base: Settings) -> list[Trial]:
        """Every trial, each with its settings checked."""
        repeats = self._repeats(base)
        if not self.grid and len(repeats) == 1:
            raise InputError("There is nothing to sweep. Give --grid KEY=a,b,c, or --seeds, --folds or --bags.")
        return [
            Trial(choice, repeat, base.replace({**choice, **repeat}))
            for choice in self._choices(base, len(repeats))
            for repeat in repeats
        ]

    def _repeats(self, base: Settings) -> list[dict[str, int]]:
        if self.seeds < 1 or self.folds == 1 or min(self.folds, self.bags, self.draws) < 0:
            raise InputError("--seeds must be at least 1, --folds at least 2, and --bags and --random positive.")
        _require_few(self.seeds * (self.folds or 1) * (self.bags or 1))
        first = base.run.seed
        seeds = [{"run.seed": first + n} for n in range(self.seeds)] if self.seeds > 1 else [{}]
        folds = [{"data.folds": self.folds, "data.fold": n} for n in range(self.folds)] or [{}]
        bags = [{"data.bag": n + 1} for n in range(self.bags)] or [{}]
        repeats = [seed | fold | bag for fold, bag, seed in itertools.product(folds, bags, seeds)]
        if clashes := self.grid.keys() & repeats[0].keys():
            raise InputError(f"{min(clashes)} is in the grid, so --seeds, --folds or --bags cannot also set it.")
        return repeats

    def _choices(self, base: Settings, repeats: int) -> list[dict[str, Any]]:
        axes: dict[str, list[Any] | Range] = {}
        for key, values in self.grid.items():
            ends = [values.low, values.high] if isinstance(values, Range) else values
            if isinstance(ends, str) or not len(ends):
                raise InputError(f"The grid needs a list of values for {key}.")
            _require_few(0 if self.draws else len(ends))
            checked = [base.checked(key, value) for value in ends]
            distinct = [value for place, value in enumerate(checked) if value not in checked[:place]]
            axes[key] = values if isinstance(values, Range) else distinct
        lists = [values for values in axes.values() if isinstance(values, list)]
        size = math.prod(map(len, lists)) if len(lists) == len(axes) else math.inf
        if not self.draws and size == math.inf:
            raise InputError("A range needs --random N, the number of choices to draw.")
        _require_few(int(min(size, self.draws or size)) * repeats)
        if not self.draws or self.draws >= size:
            return [dict(zip(axes, values, strict=True)) for values in itertools.product(*lists)]
        drawn: dict[str, dict[str, Any]] = {}
        for choice in itertools.islice(_draws(axes, base), 100 * self.draws):
            drawn[repr(choice)] = choice
            if len(drawn) == self.draws:
                break
        return list(drawn.values())


def parse_grid(assignments: Iterable[str]) -> dict[str, Sequence[Any] | Range]:
    """`KEY=a,b,c` with the inside of a TOML array, or `KEY=LOW..HIGH` with an optional `:log`."""
    grid: dict[str, Sequence[Any] | Range] = {}
    for assignment in assignments:
        key, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals or key in grid:
            raise InputError(f"Expected KEY=a,b,c once for each key; got {assignment!r}.")
        ends = re.fullmatch(r"(.+?)\.\.(.+?)(:log)?", text)
        low, high = (parse_value(ends[1]), parse_value(ends[2])) if ends else (None, None)
        if ends and isinstance(low, int | float) and isinstance(high, int | float):
            grid[key] = Range(low, high, bool(ends[3]))
            continue
        try:
            grid[key] = tomllib.loads(f"values = [{text}]")["values"]
        except tomllib.TOMLDecodeError:  # Bare words, split at the commas outside brackets.
            grid[key] = [parse_value(word) for word in re.split(r",(?![^\[]*\])", text) if word.strip()]
    return grid


def _draws(axes: Mapping[str, list[Any] | Range], base: Settings) -> Iterator[dict[str, Any]]:
    """From the run's seed, so that asking for more draws keeps the first ones."""
    rng = random.Random(base.run.seed)
    while True:
        choice = {}
        for key, axis in axes.items():
            if isinstance(axis, Range):
                whole = not isinstance(base.checked(key, axis.low), float)
                choice[key] = base.checked(key, axis.draw(rng, whole))
            else:
                choice[key] = rng.choice(axis)
        yield choice


def _require_few(trials: int) -> None:
    if trials > MOST_TRIALS:
        raise InputError(
            f"This sweep has {trials:,} trials, and the limit is {MOST_TRIALS:,}. Thin the grid, or use --random N."
        )
