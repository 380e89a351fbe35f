"""Views of a net with so few causes that every explanation of a row can be listed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.views import Bars, Table

if TYPE_CHECKING:
    from reverie.engine.models.belief.belief_net import BeliefNet

_MOST_CAUSES, _MOST_ROWS = 3, 8


@dataclass(frozen=True)
class Explanations:
    rows: list[str]
    """What is on in each, the most ambiguous row first."""
    causes: list[str]
    """What is on in each configuration."""
    probabilities: dict[str, Tensor]
    """[configurations, rows], for each way of working them out."""


def views(model: BeliefNet[Any]) -> list[Showing]:
    if sum(model.hidden) > _MOST_CAUSES or model.coding.inputs != "bits" or model.coding.picture:
        return []
    return [
        Showing(
            "posterior",
            lambda: _bars(explanations(model)),
            caption="The most ambiguous row's explanations: true chances, and the net's.",
        ),
        Showing(
            "explanations",
            lambda: _table(explanations(model)),
            caption="The commonest rows. 'If independent' multiplies each cause's own posterior chance.",
        ),
    ]


def explanations(model: BeliefNet[Any]) -> Explanations:
    rows, counts = model.data["train"].spread(1000).x.unique(dim=0, return_counts=True)
    common = counts.argsort(descending=True, stable=True)[:_MOST_ROWS]
    x, _ = model.levelled(Batch(rows[common]))
    states = model.configurations(x)
    exact = model.net.log_joint(states, model.net.inputs(states))[0].softmax(0)
    on = torch.cat(states[1:], -1)[0]  # [configurations, 1, causes]
    each = (on * exact[..., None]).sum(0)
    independent = torch.lerp(1 - each, each, on).prod(-1)
    order = ((exact - independent).abs().sum(0) * counts[common]).argsort(descending=True, stable=True)
    method, guessed = model.guesses(x, None)
    probabilities = {"true": exact, "if independent": independent, method: guessed}
    features = model.coding.feature_names or [f"x{number + 1}" for number in range(model.coding.features)]
    causes = model.config.names or [f"h{number + 1}" for number in range(on.shape[-1])]

    def listed(names: Any, bits: Tensor) -> list[str]:
        return [" + ".join(n for n, bit in zip(names, row, strict=True) if bit) or "nothing" for row in bits.tolist()]

    return Explanations(
        listed(features, rows[common][order]),
        listed(causes, on[:, 0]),
        {k: v[:, order] for k, v in probabilities.items()},
    )


def _bars(found: Explanations) -> Bars:
    ways = [way for way in found.probabilities if way != "if independent"]
    labels = tuple(f"{way}: {causes}" for way in ways for causes in found.causes)
    return Bars(labels, to_array(torch.cat([found.probabilities[way][:, 0] for way in ways])))


def _table(found: Explanations) -> Table:
    probabilities = torch.stack(list(found.probabilities.values()), -1).transpose(0, 1).tolist()
    lines = (
        ("" if place else row, causes, *(f"{probability:.3f}" for probability in by_way))
        for row, of_row in zip(found.rows, probabilities, strict=True)
        for place, (causes, by_way) in enumerate(zip(found.causes, of_row, strict=True))
    )
    return Table(("seen", "causes", *found.probabilities), tuple(lines))
