"""What k-means and the mixture of Gaussians share: restarts that run side by side, and the views of the best."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Figures, Model, Phases, S, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import POINTS, Plane
from reverie.engine.models.showing import TILES, rows_view
from reverie.engine.views import Bars, Line, Table, View

Update = Callable[[], object]
_HORIZON = 200
"""A restart is given up once it would need more iterations than this, at its present rate, to catch the leader."""


class Clustering(Model[S]):
    """An epoch is one iteration of every restart that is still moving. Answers come from the leader."""

    def __init__(self, setup: Setup, fits: int, clusters: int) -> None:
        super().__init__(setup)
        self.merits = self.keep("merits", self.zeros(fits, dtype=torch.float64))
        """Of each fit at its last E step. Higher is better."""
        self.moving = self.keep("moving", self.zeros(fits, dtype=torch.bool))
        self._shown = slice(None, None, -(-self.rows // POINTS))
        shown = len(range(self.rows)[self._shown])
        self.colours = self.keep("colours", self.zeros(fits, shown, dtype=torch.int32), within=(-1, clusters))
        """The cluster that each fit's last E step gave each of the rows that are drawn."""

    @abstractmethod
    def expect(self, fit: int, rows: Batch) -> tuple[Tensor | float, Update]:
        """One fit's E step. Returns its merit, and the M step to follow."""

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
        return int(self.merits.argmax())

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
            done=lambda: not self.moving.any(),
            converges=True,
            capturable=False,
        )

    def learn(self, batch: Batch) -> Phases:
        rows, before, updates = batch[0], self.merits.clone(), []
        for fit in self.moving.nonzero()[:, 0].tolist() or [self.leader]:
            self.merits[fit], update = self.expect(fit, rows)
            updates.append(update)
        yield "E step"
        for update in updates:
            update()
        if tolerance := self.settings.train.tolerance:
            gains = self.merits - before
            self.moving &= (gains >= tolerance) & (gains * _HORIZON >= self.merits.max() - self.merits)
        yield "M step"

    def remarks(self) -> Sequence[str]:
        if self.settings.train.tolerance and self.moving[self.leader]:
            return ["The fit was still improving when the run ended. Resume it with more epochs."]
        return []

    def export(self) -> dict[str, Tensor]:
        """In the scaled inputs and, where every column is a number, the means in the user's units too."""
        exported = {"weights": self.weights, "means": self.means}
        restored = self.coding.restore_inputs(to_array(self.means))
        values = list(restored.values()) if isinstance(restored, Mapping) else [restored.reshape(len(restored), -1)]
        if all(column.dtype.kind in "iuf" for column in values):
            exported["unscaled_means"] = torch.from_numpy(np.column_stack(values).astype(np.float64))
        return exported

    # Views.

    @cached_property
    def plane(self) -> Plane:
        return Plane(self.data["train"].x, self.coding)

    def field(self) -> Tensor | None:
        return None

    def outlines(self) -> list[Line]:
        return []

    def colour(self, fit: int, shares: Tensor) -> None:
        """Note an E step's clusters [rows] or responsibilities [components, rows], for the view."""
        self.colours[fit] = shares[self._shown] if shares.dim() == 1 else shares[:, self._shown].max(0).indices

    def views(self) -> Sequence[Showing]:
        offered = [
            Showing("clusters", self._clusters, caption="The E step colours the rows; the M step moves the clusters."),
            Showing("means", self._means, caption="The middle of each cluster."),
        ]
        sizes = Showing("sizes", self._sizes, "weights", "Each cluster's share of rows.")
        return [sizes, *(reversed(offered) if self.coding.picture else offered)]

    def _clusters(self) -> View:
        x, plane = self.data["train"].x[self._shown], self.plane
        paths = [*self.outlines(), plane.path(self.means.to(x), dots=True)]
        return plane.scatter(x, self.colours[self.leader], field=self.field() if plane.whole else None, paths=paths)

    def _sizes(self) -> View:
        weights = self.weights[:TILES]
        return Bars(tuple(map(str, range(len(weights)))), to_array(weights))

    def _means(self) -> View:
        means, shares = self.means[:TILES], tuple(f"{share:.0%}" for share in self.weights[:TILES].tolist())
        if self.coding.picture:
            return rows_view(means, self.coding, shares)
        restored = self.coding.restore_inputs(to_array(means))
        if not isinstance(restored, Mapping):
            restored = {f"x{n}": column for n, column in enumerate(restored.reshape(len(means), -1).T, 1)}
        names = list(restored)[:TILES]
        rows = zip(map(str, range(len(means))), shares, *(_cells(restored[name]) for name in names), strict=True)
        return Table(("cluster", "share", *names), tuple(rows))


def _cells(column: Array) -> list[str]:
    """Numbers share one count of decimals, which gives their spread about four figures."""
    if column.dtype.kind != "f":
        return [str(value) for value in column.tolist()]
    decimals = 3 - int(np.floor(np.log10(np.nan_to_num(np.ptp(column) or abs(column[0]), nan=1) or 1)))
    return [f"{value:z.{max(decimals, 0)}f}" if abs(decimals) < 10 else f"{value:.4g}" for value in column.tolist()]
