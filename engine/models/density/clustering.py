"""What k-means and the mixture of Gaussians share: restarts that run side by side, of which the best leads."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cuda.reads import once_read, one_wait
from reverie.engine.models.base import Figures, Phases, S, Setup, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import POINTS, PlaneModel, restored_columns

_HORIZON = 200
"""A restart is given up once it would need more iterations than this, at its present rate, to catch the leader."""


class Standing(NamedTuple):
    """What the host knows of the fits."""

    leader: int
    moving: list[int]
    versions: tuple[int, ...]
    """Of the tensors that it was read from. torch counts the changes to each."""


class Clustering(PlaneModel[S]):
    """An epoch is one iteration of every restart that is still moving. Answers come from the leader."""

    def __init__(self, setup: Setup, fits: int, clusters: int) -> None:
        super().__init__(setup)
        self.merits = self.keep("merits", self.zeros(fits, dtype=torch.float64))
        """Of each fit at its last E step. Higher is better."""
        self.moving = self.keep("moving", self.zeros(fits, dtype=torch.bool))
        self.shown = slice(None, None, math.ceil(self.rows / POINTS))
        shown = len(range(self.rows)[self.shown])
        self.colours = self.keep("colours", self.zeros(fits, shown, dtype=torch.int32), within=(-1, clusters))
        """The cluster that each fit's last E step gave each of the rows that are drawn."""
        self._standing = Standing(0, [], ())

    @abstractmethod
    def iterate(self, fit: int, rows: Batch) -> tuple[Tensor | float, Callable[[], object]]:
        """Take one fit's E step. Returns its merit, and the M step to follow."""

    @abstractmethod
    def monitor(self) -> Figures: ...

    @property
    @abstractmethod
    def means(self) -> Tensor:
        """The leader's."""

    @property
    @abstractmethod
    def weights(self) -> Tensor:
        """The share of the rows in each of the leader's clusters."""

    @property
    def leader(self) -> int:
        return self.standing.leader

    @property
    def standing(self) -> Standing:
        """It is read again only after a change, as each read waits for a GPU."""
        if self._standing.versions != (self.merits._version, self.moving._version):
            with one_wait():
                self._read_standing()
        return self._standing

    def _read_standing(self) -> None:
        versions = self.merits._version, self.moving._version

        def note(values: list[float]) -> None:
            leader, *moving = values
            self._standing = Standing(int(leader), [fit for fit, moves in enumerate(moving) if moves], versions)

        once_read(torch.cat([self.merits.argmax()[None], self.moving]), note)

    def start(self, train: Batch) -> None:
        self.merits.fill_(-torch.inf)
        self.moving.fill_(True)
        self.colours.fill_(-1)

    def em_stage(self, objective: str, *, maximize: bool) -> Stage:
        return Stage(
            self.learn,
            "EM",
            monitor=self.monitor,
            objective=objective,
            maximize=maximize,
            done=lambda: not self.standing.moving,
            converges=True,
            capturable=False,
        )

    def learn(self, batch: Batch) -> Phases:
        rows = batch[0]
        before = self.merits.clone()
        m_steps = []
        for fit in self.standing.moving or [self.leader]:
            self.merits[fit], m_step = self.iterate(fit, rows)
            m_steps.append(m_step)
        yield "E step"
        with one_wait():
            for m_step in m_steps:
                m_step()
            if tolerance := self.settings.train.tolerance:
                gains = self.merits - before
                self.moving &= (gains >= tolerance) & (gains * _HORIZON >= self.merits.max() - self.merits)
            self._read_standing()
        yield "M step"

    def show_clusters(self, fit: int, r: Tensor) -> None:
        """Note an E step's clusters [rows] or responsibilities [components, rows], for the view."""
        self.colours[fit] = r[self.shown] if r.dim() == 1 else r[:, self.shown].max(0).indices

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.means.to(codes.dtype)

    def remarks(self) -> Sequence[str]:
        if self.settings.train.tolerance and self.moving[self.leader]:
            return ["The fit was still improving when the run ended. Resume it with more epochs."]
        return []

    def export(self) -> dict[str, Tensor]:
        """In the scaled inputs and, where every column is a number, the means in the user's units too."""
        exported = {"weights": self.weights, "means": self.means}
        values = list(restored_columns(self.coding, to_array(self.means)).values())
        if all(column.dtype.kind in "iuf" for column in values):
            exported["unscaled_means"] = torch.from_numpy(np.column_stack(values).astype(np.float64))
        return exported
