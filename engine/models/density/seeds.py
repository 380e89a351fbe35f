"""Where clustering starts, and Lloyd's iteration."""

import math

import torch
from torch import Tensor

from reverie.engine.backend.distances import Clusters, Grouping, Points
from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch

_POOL = 20_000
_LLOYD_STEPS = 10


class Seeds:
    """Draws first centres from a sample of the rows, by their weights."""

    def __init__(self, train: Batch, random: Random, most: int) -> None:
        size = max(_POOL, 10 * most)
        self.rows = train if len(train) <= size else train[random.permutation(len(train))[0, :size]]
        self._random, self._points = random, Points(self.rows.x)
        self._weight = weights_of(self.rows).double()

    def draw(self, count: int, method: str) -> Tensor:
        """In order along the first feature, so that restarts which agree also number their clusters alike."""
        x = self.rows.x
        centres = x[self._at_random(count) if method == "random" else self._spread_out(count)].double()
        if method == "k-means":
            grouping = Grouping(x, self.rows.weight)
            for _ in range(_LLOYD_STEPS):
                centres = means_of(x, centres, grouping.about(centres))
        return centres[centres[:, 0].argsort(stable=True)]

    def _at_random(self, count: int) -> Tensor:
        return (self._random.uniform(len(self._weight)).log() / self._weight).topk(count).indices

    def _spread_out(self, count: int) -> Tensor:
        """k-means++: a row's chance is its squared distance from the centres so far. Of a few draws, take the best."""
        chosen, least = [], None
        for _ in range(count):
            probabilities, draws = (
                (self._weight, 1) if least is None else (self._weight * least, 2 + int(math.log(count)))
            )
            rows = by_weight(self._random, probabilities, draws)
            squares = torch.cat([block for _, block in self._points.blocks(self.rows.x[rows])]).clamp_(min=0)
            squares = squares if least is None else squares.minimum(least)
            best = (squares @ self._weight).argmin()
            least = squares[best]
            chosen.append(rows[best])
        return torch.stack(chosen)


def weights_of(rows: Batch) -> Tensor:
    return rows.x.new_ones(len(rows)) if rows.weight is None else rows.weight


def by_weight(random: Random, weights: Tensor, count: int) -> Tensor:
    """This many row numbers, drawn with replacement."""
    totals = weights.double().cumsum(0)
    return torch.searchsorted(totals[:-1], random.uniform(count).double() * totals[-1])


def spread_at(temperature: float) -> float:
    """The factor on Gaussian noise that scales its variance by `temperature`."""
    if not 0 <= temperature < 1e6:
        raise InputError(f"The temperature must be at least 0 and below a million; got {temperature:g}.")
    return math.sqrt(temperature)


def assign(x: Tensor, centres: Tensor, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Each row's squared distance from its nearest centre, and that centre's number."""
    distances, numbers = Points(centres).nearest(x, 1, known)
    return distances[:, 0].double().square_(), numbers[:, 0]


def means_of(x: Tensor, centres: Tensor, found: Clusters) -> Tensor:
    """The mean of each centre's rows. One that has none moves to a row that is served worst."""
    sums, weights = found.sums.split_with_sizes((x.shape[1], 1), 1)
    means = sums / weights
    if not weights.all():
        empty = weights[:, 0] == 0
        means[empty] = x[assign(x, centres)[0].topk(int(empty.sum())).indices].double()
    return means
