"""The first centres of a clustering, and weighted draws of rows."""

import math

import torch
from torch import Tensor

from reverie.engine.backend.clusters import ClusteredRows, Totals
from reverie.engine.backend.cuda.reads import once_read
from reverie.engine.backend.distances import Points
from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch

_SAMPLE = 20_000
_LLOYD_STEPS = 10


class Seeds:
    """Draws first centres from a sample of the rows, by their weights."""

    def __init__(self, train: Batch, random: Random, most: int) -> None:
        size = max(_SAMPLE, 10 * most)
        self.rows = train if len(train) <= size else train[random.permutation(len(train))[0, :size]]
        self._random = random
        self._points = Points(self.rows.x)
        self._weight = weights_of(self.rows).double()

    def draw(self, count: int, method: str) -> Tensor:
        """In order along the first feature, so that restarts which agree also number their clusters alike."""
        x = self.rows.x
        centres = x[self._at_random(count) if method == "random" else self._kmeans_plus_plus(count)].double()
        if method == "k-means":
            rows = ClusteredRows(x, self.rows.weight, fits=1)
            for _ in range(_LLOYD_STEPS):
                totals = rows.totals(rows.nearest(centres), centres)
                move_centres(centres, totals.sums / totals.weights, totals, x)
        return centres[centres[:, 0].argsort(stable=True)]

    def _at_random(self, count: int) -> Tensor:
        return (self._random.uniform(len(self._weight)).log() / self._weight).topk(count).indices

    def _kmeans_plus_plus(self, count: int) -> Tensor:
        """A row's probability follows its squared distance from the centres so far. Of a few draws, take the best."""
        chosen = [draw_by_weight(self._random, self._weight, 1)[0]]
        least = self._squared_distances(chosen[0][None])[0]
        while len(chosen) < count:
            rows = draw_by_weight(self._random, self._weight * least, 2 + int(math.log(count)))
            squares = self._squared_distances(rows).minimum(least)
            best = (squares @ self._weight).argmin()
            least = squares[best]
            chosen.append(rows[best])
        return torch.stack(chosen)

    def _squared_distances(self, rows: Tensor) -> Tensor:
        return torch.cat([squares for _, squares in self._points.squared_distances(self.rows.x[rows])]).clamp_(min=0)


def move_centres(centres: Tensor, means: Tensor, totals: Totals, x: Tensor) -> None:
    """A cluster with no rows has no mean, so it takes one of the rows that lie furthest from the old centres."""

    def move(weights: list[float]) -> None:
        if empty := [cluster for cluster, weight in enumerate(weights) if not weight]:
            means[empty] = x[assign(x, centres)[0].topk(len(empty)).indices].double()
        centres.copy_(means)

    once_read(totals.weights, move)


def assign(x: Tensor, centres: Tensor, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each row's squared distance from its nearest centre, and that centre's index."""
    distances, indices = Points(centres).nearest(x, 1, known)
    return distances[:, 0].double().square_(), indices[:, 0]


def weights_of(rows: Batch) -> Tensor:
    return rows.x.new_ones(len(rows)) if rows.weight is None else rows.weight


def draw_by_weight(random: Random, weights: Tensor, count: int) -> Tensor:
    """This many indices, drawn with replacement."""
    totals = weights.double().cumsum(0)
    return torch.searchsorted(totals[:-1], random.uniform(count).double() * totals[-1])


def noise_std(temperature: float) -> float:
    """The factor on Gaussian noise that scales its variance by `temperature`."""
    if not 0 <= temperature < 1e6:
        raise InputError(f"The temperature must be at least 0 and below a million; got {temperature:g}.")
    return math.sqrt(temperature)
