"""What a sigmoid belief net shows. With very few causes, it lists every explanation of a row."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view, units_view
from reverie.engine.views import Bars, Table, View

if TYPE_CHECKING:
    from reverie.engine.models.belief.belief_net import BeliefNet
    from reverie.engine.models.belief.dbn_base import DBNBase

_MOST_CAUSES = 3
_MOST_ROWS = 8
_METHODS = {
    "true": "The true probability of each explanation of the commonest row with a unit on.",
    "independent": "The product of each cause's own probability, for that row.",
    "inferred": "What the net's own inference gives, for that row.",
}


def belief_net_views(model: BeliefNet[Any]) -> list[Showing]:
    encoding = model.coding
    net = model.generative

    def weights() -> View:
        layers = {name.split(".weights")[0]: w for name, w in model.export().items() if name.endswith("weights")}
        return histogram({name.replace(".", " "): w for name, w in layers.items()})

    def dreams() -> View:
        return rows_view(net.visible.mean(net.dream(TILES)[0], model.mean_row)[0, 0], encoding)

    views = [Showing("weights", weights, "weights")]
    parts = []
    if sum(model.hidden) <= _MOST_CAUSES and encoding.inputs == "bits" and not encoding.picture:
        caption = "The most ambiguous row's explanations: their true probabilities, and the net's."
        views.append(Showing("posterior", lambda: _bars(model), caption=caption))
        caption = "The commonest rows. 'If independent' multiplies each cause's own posterior probability."
        views.append(Showing("explanations", lambda: _table(model), caption=caption))
        for place, (name, caption) in enumerate(_METHODS.items()):
            parts.append(Showing(f"{name}-posterior", partial(_one_method, model, place), caption=caption))
    caption = "What each first-layer cause does to the data."
    return [
        *views,
        Showing("dreams", dreams, caption="What the net believes in: one pass down from the top."),
        Showing("causes", lambda: filters_view(net.weights[0][0].T, encoding), caption=caption),
        *case_views(model, "causes"),
        *parts,
    ]


def case_views(model: BeliefNet[Any] | DBNBase, code: str) -> list[Showing]:
    def redrawn() -> View:
        return rows_view(model.decode(model.encode(model.examples.x)), model.coding)

    return [
        Showing("data", lambda: rows_view(model.examples.x, model.coding), caption="Held-out cases."),
        Showing("hidden", lambda: units_view(model.encode(model.examples.x)), caption=f"The {code} of each case."),
        Showing("reconstruction", redrawn, caption=f"Each case, redrawn from its {code}."),
    ]


def posteriors(model: BeliefNet[Any], *, by_ambiguity: bool = True) -> tuple[list[str], list[str], dict[str, Tensor]]:
    """The commonest rows; the explanations; and p [explanations, rows] by each method.

    The most ambiguous row comes first, or else the commonest that has a unit on.
    """
    rows, counts = model.data["train"].spread(1000).x.unique(dim=0, return_counts=True)
    common = counts.argsort(descending=True, stable=True)[:_MOST_ROWS]
    states = model.configurations(model.level(rows[common]))
    exact = model.generative.log_joint(states, model.generative.inputs(states))[0].softmax(0)
    h = torch.cat(states[1:], -1)[0]  # [explanations, 1, causes]
    marginals = (h * exact[..., None]).sum(0)
    independent = torch.lerp(1 - marginals, marginals, h).prod(-1)
    interest = (exact - independent).abs().sum(0) if by_ambiguity else rows[common].amax(1)
    order = (interest * counts[common]).argsort(descending=True, stable=True)
    method, inferred = model.inferred_posterior(states[0])
    return (
        _named(rows[common][order], model.coding.feature_names, "x"),
        _named(h[:, 0], model.config.names, "h"),
        {"true": exact[:, order], "if independent": independent[:, order], method: inferred[:, order]},
    )


def _named(bits: Tensor, names: Sequence[str], letter: str) -> list[str]:
    names = names or [f"{letter}{number + 1}" for number in range(bits.shape[1])]
    return [" + ".join(names[i] for i, bit in enumerate(row) if bit) or "nothing" for row in bits.tolist()]


def _bars(model: BeliefNet[Any]) -> Bars:
    _, explanations, methods = posteriors(model)
    del methods["if independent"]
    labels = tuple(f"{method}: {causes}" for method in methods for causes in explanations)
    return Bars(labels, to_array(torch.cat([p[:, 0] for p in methods.values()])), value_label="probability")


def _one_method(model: BeliefNet[Any], place: int) -> Bars:
    rows, explanations, methods = posteriors(model, by_ambiguity=False)
    p = list(methods.values())[place][:, 0]
    return Bars(tuple(explanations), to_array(p), value_label=f"probability, given {rows[0]}", high=1)


def _table(model: BeliefNet[Any]) -> Table:
    rows, explanations, methods = posteriors(model)
    lines = (
        (row if j == 0 else "", causes, *(f"{p[j, i]:.3f}" for p in methods.values()))
        for i, row in enumerate(rows)
        for j, causes in enumerate(explanations)
    )
    return Table(("seen", "causes", *methods), tuple(lines))
