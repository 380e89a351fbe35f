"""Says what a Hopfield net has settled into: a memory, or which kind of spurious minimum."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

_NOT_MEMORIES = {
    "distorted": "a distorted memory (such as {})",
    "inverse": "the inverse of a memory (such as {})",
    "mixture": "a mixture of three memories (such as {})",
    "spin glass": "a spin-glass state, like no memory",
    "unsettled": "no minimum at all",
}
_NEAR = 0.9
_CANDIDATES = 6


class Minimum(NamedTuple):
    kind: str
    name: str


def identify(states: Tensor, unhappy: Tensor, patterns: Tensor, names: Sequence[str]) -> list[Minimum]:
    patterns = patterns.cpu()
    rows = zip(states.cpu(), unhappy.any(1).tolist(), strict=True)
    return [_identify(state, is_moving, patterns, names) for state, is_moving in rows]


def _identify(state: Tensor, is_moving: bool, patterns: Tensor, names: Sequence[str]) -> Minimum:
    overlaps = patterns @ state / len(state)
    nearest = int(overlaps.argmax())
    if torch.equal(state, patterns[nearest]):
        return Minimum("memory", names[nearest])
    if is_moving:
        return Minimum("unsettled", "moving")
    if len(patterns) >= 3:
        # A mixture takes the majority vote of three patterns, any of which may be inverted.
        closest = sorted(overlaps.abs().topk(min(_CANDIDATES, len(patterns))).indices.tolist())
        triples = torch.tensor(list(combinations(closest, 3)))
        signs = torch.where(overlaps[triples] < 0, -1, 1)
        mixtures = (patterns[triples] * signs[..., None]).sum(1).sign()
        fit, best = (mixtures @ state / len(state)).max(0)
        if fit >= _NEAR and fit > overlaps.abs().max():
            terms = (("-" if overlaps[k] < 0 else "+") + names[k] for k in triples[best].tolist())
            return Minimum("mixture", "".join(terms).lstrip("+"))
    if overlaps.max() >= _NEAR:
        return Minimum("distorted", f"near {names[nearest]}")
    if overlaps.min() <= -_NEAR:
        return Minimum("inverse", f"inverse {names[int(overlaps.argmin())]}")
    return Minimum("spin glass", "spin glass")


def census(minima: Sequence[Minimum]) -> str:
    """How many are of each kind that is not a memory, with an example. It is empty if all are memories."""
    counts = []
    for kind, meaning in _NOT_MEMORIES.items():
        if names := [minimum.name for minimum in minima if minimum.kind == kind]:
            counts.append(f"{len(names):,} in {meaning.format(names[0])}")
    return "; ".join(counts)
