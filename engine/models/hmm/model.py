"""What surrounds the EM of hmm.py: the restarts, and the answers of the best."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.observations import ObservationEncoding
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.density.clustering import Clustering
from reverie.engine.models.density.columns import resolution
from reverie.engine.models.density.mixture import Components
from reverie.engine.models.hmm.settings import HMMSettings
from reverie.engine.models.hmm.starts import first_guess
from reverie.engine.models.hmm.steps import Steps
from reverie.engine.models.hmm.views import hmm_views

_LEAST_VARIANCE = 1e-6
"""As a share of the column's."""
_BLOCKS = 30
_LONGEST_BLOCK = 100
"""Steps that count as one row in an interval or a comparison, since neighbours' scores go together."""


class Fit(Components):
    """π and A, beside each state's emissions. `weights` is the share of the training steps in each state."""

    def __init__(self, model: "HMMModel", name: str, states: int) -> None:
        encoding = model.coding
        symbols = sum(len(encoder.levels) for encoder in encoding.symbols)
        super().__init__(model, name, states, model.config.covariance, len(encoding.numbers), symbols)
        self.initial = model.keep(f"{name}.initial", model.zeros(states, dtype=torch.float64))
        self.transitions = model.keep(f"{name}.transitions", model.zeros(states, states, dtype=torch.float64))

    def reorder(self, order: Tensor) -> None:
        for tensor in (*self.tensors, self.initial):
            tensor.copy_(tensor[order])
        self.transitions.copy_(self.transitions[order][:, order])


class Inferred(NamedTuple):
    log_p: Tensor  # [steps]: log p(x_t | the steps before it), in the user's units
    gamma: Tensor  # [states, steps]
    xi: Tensor  # [states, states]


class HMMModel(Clustering[HMMSettings]):
    """A fit's merit is its mean log-likelihood."""

    coding: ObservationEncoding

    def __init__(self, setup: Setup) -> None:
        config = setup.settings[0].model
        assert isinstance(config, HMMSettings)
        if config.states > setup.rows:
            raise InputError(f"model.states is {config.states:,}, and there are only {setup.rows:,} steps to train on.")
        super().__init__(setup, config.restarts, config.states)
        self.shown = slice(self.colours.shape[1])
        self.fits = [Fit(self, f"fit{number}", config.states) for number in range(config.restarts)]
        self.one_state = Fit(self, "one_state", 1)
        """The baseline, which has no memory."""
        self.floor = self.keep("floor", self.zeros(self.one_state.means.shape[1], dtype=torch.float64))
        """The least variance of each number."""

    @abstractmethod
    def e_step(self, fit: Fit, steps: Steps) -> Inferred: ...

    @abstractmethod
    def m_step(self, fit: Fit, steps: Steps, found: Inferred) -> None: ...

    @abstractmethod
    def fit_emissions(self, fit: Fit, steps: Steps, gamma: Tensor) -> None: ...

    def symbol_tables(self, fit: Fit) -> Sequence[Tensor]:
        """B [states, symbols] for each column of symbols."""
        sizes = [len(encoder.levels) for encoder in self.coding.symbols]
        return fit.probabilities.split_with_sizes(sizes, 1)

    @cached_property
    def train_steps(self) -> Steps:
        return Steps(self.data["train"], self.coding)

    @property
    def best(self) -> Fit:
        return self.fits[self.leader]

    @property
    def means(self) -> Tensor:
        return self.best.means

    @property
    def weights(self) -> Tensor:
        return self.best.weights

    def start(self, train: Batch) -> None:
        super().start(train)
        steps = Steps(train, self.coding)
        # Each restart that is under way holds its posterior, and an E step needs a few more of that size.
        require_memory((len(self.fits) + 4) * self.config.states * len(steps) * self.dtype.itemsize, "The hmm model")
        self.floor.fill_(_LEAST_VARIANCE)
        if self.coding.numbers:  # A state may be no narrower than the rounding of the values.
            self.floor.clamp_(min=resolution(Batch(steps.numbers, known=steps.known)).square() / 12)
        guesses = (first_guess(number, self.config.states, steps, self.random) for number in range(len(self.fits)))
        alone = train.x.new_ones(1, len(steps)), self.one_state.transitions + 1
        for fit, (gamma, transitions) in zip([self.one_state, *self.fits], chain([alone], guesses), strict=True):
            fit.start(torch.zeros_like(fit.means), torch.ones_like(self.floor))
            fit.initial.fill_(1 / len(gamma))
            fit.transitions.copy_(transitions)
            self.fit_emissions(fit, steps, gamma)
            self._put_in_order(fit)

    def _put_in_order(self, fit: Fit) -> None:
        """States are numbered by their first mean, or their mean symbol, so that fits which agree number them alike."""
        if self.coding.numbers:
            keys = fit.means[:, 0]
        else:
            table = self.symbol_tables(fit)[0]
            keys = (table * torch.arange(table.shape[1], device=self.device)).sum(1)
        fit.reorder(keys.argsort(stable=True))

    def stages(self) -> Sequence[Stage]:
        return [self.em_stage("log_likelihood", maximize=True)]

    def iterate(self, fit: int, rows: Batch) -> tuple[Tensor, Callable[[], None]]:
        found = self.e_step(self.fits[fit], self.train_steps)
        self.show_clusters(fit, found.gamma)

        def m_step() -> None:
            self.m_step(self.fits[fit], self.train_steps, found)
            self._put_in_order(self.fits[fit])

        return found.log_p.mean(dtype=torch.float64), m_step

    def monitor(self) -> Figures:
        return {"log_likelihood": self.merits.max()}

    def work(self) -> float:
        return self.rows * self.config.states * (self.config.states + self.best.covariances[0].numel())

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            log_p = self.e_step(self.best, Steps(split, self.coding)).log_p
            results[name] = {"log_likelihood": log_p.mean(dtype=torch.float64)}
            yield "evaluating"
        return results

    def _steps_of(self, split: Split) -> Steps:
        return Steps(Batch.of(split, self.device, self.dtype), self.coding)

    def state_probabilities(self, split: Split) -> Tensor:
        steps = self._steps_of(split)
        return steps.in_source_order(self.e_step(self.best, steps).gamma.T)

    def step_codes(self, split: Split) -> Array:
        return to_array(self.state_probabilities(split))

    def step_scores(self, split: Split) -> Tensor:
        steps = self._steps_of(split)
        return steps.in_source_order(self.e_step(self.best, steps).log_p)

    def row_figures(self, split: Split) -> tuple[dict[str, Array], Array]:
        steps = self._steps_of(split)
        blocks = np.arange(len(steps)) // np.clip(len(steps) // _BLOCKS, 1, _LONGEST_BLOCK)
        sizes = np.bincount(blocks)
        fits = {"log_likelihood": self.best, "one_state_log_likelihood": self.one_state}
        totals = {name: np.bincount(blocks, to_array(self.e_step(fit, steps).log_p)) for name, fit in fits.items()}
        return {name: total / sizes for name, total in totals.items()}, sizes

    def sample(self, count: int) -> Tensor:
        """One sequence of this many steps."""
        fit, states = self.best, self.config.states
        require_memory(count * (8 * states + 64 + 16 * fit.probabilities.shape[1]), f"{count:,} steps")
        uniform = self.random.uniform(count).double()
        totals = torch.cat([fit.transitions, fit.initial[None]]).cumsum(1)[:, :-1].contiguous()
        # Where the chain would go at each step from each state, and last from the start.
        moves = to_array(torch.searchsorted(totals, uniform.expand(states + 1, -1).contiguous()))
        walk = accumulate(range(count), lambda state, step: moves.item(state, step), initial=states)
        path = torch.tensor(list(walk)[1:], device=self.device)
        columns = [self.random.categorical(table[path].to(self.dtype))[:, None] for table in self.symbol_tables(fit)]
        if self.coding.numbers:
            noise = self.random.normal(count, len(self.floor))
            columns.insert(0, fit.draw(path, noise, self.floor.new_ones(())))
        return torch.cat([column.to(self.dtype) for column in columns], 1)

    def export(self) -> dict[str, Tensor]:
        """In the user's units."""
        fit = self.best
        exported = {"initial": fit.initial, "transitions": fit.transitions}
        if self.coding.numbers:
            offsets, scales = fit.means.new_tensor([(each.offset[0], each.scale[0]) for each in self.coding.numbers]).T
            covariances = fit.covariances if fit.full else fit.covariances.diag_embed()
            exported |= {"means": offsets + scales * fit.means, "covariances": covariances * scales.outer(scales)}
        return exported | ({"emissions": fit.probabilities} if self.coding.symbols else {})

    def views(self) -> Sequence[Showing]:
        return hmm_views(self)
