"""Draws samples that do not depend on where their chains began, or finds that it cannot.

Gibbs steps alone may never leave a mode. So chains are annealed from noise, and then resampled by their importance
weights, which gives each mode its true share.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat
from reverie.engine.models.base import Model, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.mcmc.annealing import anneal, until_agreed
from reverie.engine.models.mcmc.path import Path
from reverie.engine.models.sampling import check_sampling

_FEWEST_CHAINS = 250
"""However few samples are wanted, they are chosen among this many chains."""
_ANNEALED_VALUES, _PIECE_VALUES = 1 << 18, 1 << 20
_VARIANCE = 0.5
"""Of the log weights, at which annealing has enough temperatures."""
_LEAST_EFFECTIVE = 0.15
"""Weights are used in full while their effective sample size is this share of the chains."""
_FEWEST_STEPS, _MOST_STEPS = 50, 2000
_STEPS_AT_ONCE = 50
_MOST_WEIGHTS = 250_000
"""A machine with more weights than this gets fewer steps, in proportion."""
_MOST_MEMORY = 0.03
"""The correlation with its past that a chain may keep."""
_TRIAL_VALUES = 1 << 13


@dataclass(frozen=True)
class Start:
    states: Callable[[Tensor], Tensor]
    """The first states of the chains that give the samples with these numbers."""
    steps: int | None = None
    """The Gibbs steps that should follow. None unless the states are known to follow the model."""
    is_doubtful: bool = False
    """They were meant to follow it, and do not."""


class Sampler(ABC):
    """A machine says how its chains start and run. States are [1, chains, units], and rows are encoded."""

    persistent_steps: int
    """Taken from the chains that training left."""

    def __init__(self, model: Model[Any], units: int, weights: int) -> None:
        self.model = model
        self.units = units
        self.most_steps = max(4 * _FEWEST_STEPS, min(_MOST_STEPS, _MOST_STEPS * _MOST_WEIGHTS // weights))

    @abstractmethod
    def path(self) -> Path | None:
        """None for a machine that cannot be annealed."""

    def exact(self, temperature: float) -> Callable[[int], Tensor] | None:
        """What draws so many states exactly, for a machine that is small enough."""
        return None

    @abstractmethod
    def persistent(self, count: int) -> Tensor:
        """Where training left its chains."""

    @abstractmethod
    def noise(self, count: int) -> Tensor:
        """States that owe nothing to the weights."""

    @abstractmethod
    def at(self, rows: Batch, temperature: float) -> Tensor:
        """States at these rows."""

    @abstractmethod
    def run(self, state: Tensor, steps: int, temperature: float, rows: Batch | None) -> tuple[Tensor, Tensor]:
        """The states and their rows after some Gibbs steps, which hold whatever is known of the first `rows`."""

    def sample(
        self,
        count: int,
        steps: int | None = None,
        thin: int | None = None,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Work[tuple[Tensor, list[str]]]:
        """Rows, and any caveat. Each ends a chain of its own or, with `thin`, one for each start gives them in turn."""
        temperature = check_sampling(1 if steps is None else steps, temperature, thin)
        rows = None if start is None else Batch(start, known=known)
        chain_of = _chain_of_each_sample(count, thin, rows, self.model.device)
        by_chain = chain_of.argsort(stable=True)
        sizes = chain_of.bincount()  # The samples that each chain gives.
        firsts = sizes.cumsum(0) - sizes
        origin = yield from self._start(len(sizes), temperature, rows)

        caveats: list[str] = []
        if steps is None and self.model.config.sample_from == "chains":
            steps = self.persistent_steps
        elif steps is None and not thin:
            steps = origin.steps
        if steps is None or origin.is_doubtful:
            most = steps or self.most_steps
            needed = yield from self._steps_to_forget(origin, by_chain[firsts], temperature, rows, most)
            steps = steps or needed or most
            if needed is None:
                caveats.append(_not_forgotten(steps))

        samples = self.model.zeros(count, self.model.coding.features)
        piece = max(1, _PIECE_VALUES // self.units)
        for first, size in zip(firsts.split(piece), sizes.split(piece), strict=True):
            state = origin.states(by_chain[first])
            held = None if rows is None else rows[by_chain[first]]
            for turn in range(int(size.max())):
                state, drawn = yield from self._advance(state, thin if turn and thin else steps, temperature, held)
                wanted = size > turn
                samples[by_chain[first[wanted] + turn]] = drawn[wanted]
        return samples if known is None or start is None else torch.where(known, start, samples), caveats

    def _advance(
        self, state: Tensor, steps: int, temperature: float, rows: Batch | None
    ) -> Work[tuple[Tensor, Tensor]]:
        for done in range(0, steps, _STEPS_AT_ONCE):
            state, drawn = self.run(state, min(_STEPS_AT_ONCE, steps - done), temperature, rows)
            yield "evaluating"
        return state, drawn

    def _start(self, chains: int, temperature: float, rows: Batch | None) -> Work[Start]:
        if rows is not None:
            return Start(lambda numbers: self.at(rows[numbers], temperature))
        exact, path = self.exact(temperature), self.path()
        if exact:
            return Start(lambda numbers: exact(len(numbers)), _FEWEST_STEPS)
        if self.model.config.sample_from == "chains" or path is None:
            return Start(lambda numbers: self.persistent(len(numbers)))
        state, log_weights, temperatures = yield from self._anneal(path, chains)
        is_doubtful = _effective_share(log_weights) < _LEAST_EFFECTIVE
        while _effective_share(log_weights) < _LEAST_EFFECTIVE:  # A few chains would otherwise give every sample.
            log_weights *= 0.8
        chosen = _resample(log_weights, chains, path)
        steps = max(_FEWEST_STEPS, temperatures // 10)  # They part the chains that are copies of one.
        follows_model = temperature == 1 and not is_doubtful
        return Start(lambda numbers: state[:, chosen[numbers]], steps if follows_model else None, is_doubtful)

    def _anneal(self, path: Path, chains: int) -> Work[tuple[Tensor, Tensor, int]]:
        """States and their log weights. The first few chains find how many temperatures are needed."""
        first = yield from until_agreed(
            lambda count: anneal(path, _FEWEST_CHAINS, count), 4 * _FEWEST_STEPS, self.most_steps, _VARIANCE
        )
        pieces = [first]
        piece = max(_FEWEST_CHAINS, _ANNEALED_VALUES // self.units)
        for done in range(_FEWEST_CHAINS, chains, piece):
            pieces.append((yield from anneal(path, min(piece, chains - done), first.temperatures)))
        log_weights = torch.cat([annealed.log_weights[0] for annealed in pieces]).nan_to_num(0, 0, 0)
        return torch.cat([annealed.state for annealed in pieces], 1), log_weights, first.temperatures

    def _steps_to_forget(
        self, origin: Start, numbers: Tensor, temperature: float, rows: Batch | None, most: int
    ) -> Work[int | None]:
        """Found on trial chains, each beside a stranger that starts from noise. None if `most` are too few.

        A chain has forgotten once it is no nearer than its stranger to where it stood halfway through its run.
        """
        pairs = max(64, _TRIAL_VALUES // self.model.coding.features)
        numbers = numbers[torch.arange(pairs, device=numbers.device) * len(numbers) // pairs]
        held = None if rows is None else rows[numbers]
        steps = max(1, min(_FEWEST_STEPS, most // 2))
        chains, before = yield from self._advance(origin.states(numbers), steps, temperature, held)
        strangers, _ = yield from self._advance(self.noise(pairs), steps, temperature, held)
        while steps < most:
            more = steps if 3 * steps <= most else most - steps
            steps += more
            chains, own = yield from self._advance(chains, more, temperature, held)
            strangers, other = yield from self._advance(strangers, more, temperature, held)
            if (own - before).square().sum() >= (1 - _MOST_MEMORY) * (other - before).square().sum():
                return steps
            before = own
        return None


def _chain_of_each_sample(count: int, thin: int | None, rows: Batch | None, device: torch.device) -> Tensor:
    if thin is None:
        return torch.arange(count, device=device)
    if rows is None:
        return torch.zeros(count, dtype=torch.int64, device=device)
    starts = rows.x if rows.known is None else torch.cat([rows.x, rows.known], 1)
    chain_of: Tensor = starts.unique(dim=0, return_inverse=True)[1]
    return chain_of


def _not_forgotten(steps: int) -> Caveat:
    return Caveat(
        f"After {steps:,} Gibbs steps the chains have not forgotten their start, so the samples may not follow the "
        "model. Give more --steps, or train with more train.weight_decay."
    )


def _effective_share(log_weights: Tensor) -> float:
    return 1 / float(log_weights.softmax(0).square().sum()) / len(log_weights)


def _resample(log_weights: Tensor, count: int, path: Path) -> Tensor:
    """Systematic resampling, which makes the fewest copies. The order is shuffled, as copies would be neighbours."""
    points = (torch.arange(count, device=log_weights.device) + path.random.uniform(1).double()) / count
    chosen = torch.searchsorted(log_weights.softmax(0).cumsum(0)[:-1], points)
    return chosen[path.random.permutation(count)[0]]
