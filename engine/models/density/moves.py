"""Ways out of a poor optimum of EM: merge two components, or split one (Ueda, Nakano, Ghahramani and Hinton 2000).

Each move edits the responsibilities r [components, rows], from which an M step makes the new mixture.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from reverie.engine.models.density.categories import MixedRows

_MERGES = 8


def merges(r: Tensor) -> Iterator[Tensor]:
    """Of the pairs that share the most rows. Then the smallest component joins the one that it shares most with."""
    count = len(r)
    if count == 1:
        return
    units = torch.nn.functional.normalize(r, dim=1)
    overlaps = (units @ units.T).fill_diagonal_(-1)
    pairs = torch.triu_indices(count, count, 1, device=r.device)
    chosen = pairs.T[overlaps[*pairs].argsort(descending=True, stable=True)[:_MERGES]].tolist()
    smallest = int(r.sum(1).argmin())
    last = sorted([smallest, int(overlaps[smallest].argmax())])
    for one, other in chosen if last in chosen else [*chosen, last]:
        yield torch.cat([r[:one], r[None, one] + r[other], r[one + 1 : other], r[other + 1 :]])


def splits(r: Tensor, rows: MixedRows) -> Iterator[Tensor]:
    """Of each component, in each of a few ways."""
    for k, own in enumerate(r):
        for side in _cuts(own / own.sum().clamp(min=1e-30), rows):
            yield torch.cat([r[:k], torch.stack([own * side, own * ~side]), r[k + 1 :]])


def _cuts(share: Tensor, rows: MixedRows) -> Iterator[Tensor]:
    """Each is a mask that divides a component, which gives each row this share of its weight."""

    def axes(d: Tensor) -> tuple[Tensor, Tensor]:
        variances, directions = torch.linalg.eigh((d.T * share) @ d)
        return variances, d @ directions

    variances, d = axes(rows.numbers.x - share @ rows.numbers.x)
    yield d[:, -1] > 0  # Across its longest axis.
    yield d[:, 0] > 0  # Across its shortest, as between long clusters that lie side by side.

    z = d / variances.clamp(min=1e-6 * variances[-1] + 1e-30).sqrt()
    squares = z.square().sum(1)
    yield axes(z * squares.sqrt()[:, None])[1][:, 0] > 0  # Where the kurtosis is least, as between two like clusters.
    skew = (share * squares) @ z
    yield z @ skew > skew.norm()  # The tail on its skewed side, where a small cluster may lie.
    if rows.levels.shape[1]:
        yield axes(rows.levels - share @ rows.levels)[1][:, -1] > 0  # By the categories that go together.
