"""Follows a step of a Boltzmann machine: the clamped phase, the free phase, and the rule for one weight."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import after, changes, contrast, unit_name
from reverie.engine.models.diagrams import FEW_UNITS, data_layer, pair_of, unit_layer
from reverie.engine.models.rehearsal import Rehearsal, recorded
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer, Pick

if TYPE_CHECKING:
    from typing import Any

    from reverie.engine.models.boltzmann.boltzmann import Boltzmann
    from reverie.engine.models.boltzmann.sampler import BoltzmannSampler

_TEXTS = {
    "": "Each unit shows its mean while the visible ones are held at the data.",
    "clamped phase": "The visible units are held at the data. Each line shows a pair's mean product.",
    "free phase": "No unit is held. Each line shows a pair's mean product in the fantasies.",
    "update": "A pair gains weight if its product is higher at the data than in fantasies.",
}


def follow(model: Boltzmann, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    partners = twin.joined[0].nonzero()[:, 0].tolist() or [1]
    pick = pair_of(rehearsal.pick([(twin.units, twin.units)], cases=1, target=partners[len(partners) // 2]))
    with recorded(twin, "grad") as grads, changes(twin.optimizer) as made:
        walk = rehearsal.run()
    clamped, free = grads[0].args
    change, place = made["weights"], (pick.source, pick.target)

    shown = {"clamped phase": clamped.pairs, "free phase": free.pairs, "update": change.moves}
    values = shown.get(walk.phase, change.before).where(twin.joined > 0, torch.nan)
    layers, edges = _net(twin, "⟨s⟩", (free if walk.phase == "free phase" else clamped).units, values, pick)
    label = {"": "weight", "update": "Δw"}.get(walk.phase, "⟨s s⟩")
    diagram = Diagram(layers, edges, walk, _TEXTS.get(walk.phase, ""), edge_label=label, pick=pick)

    means = float(clamped.pairs[place]), float(free.pairs[place])
    names = "⟨ss⟩clamped", "⟨ss⟩free"
    updates = (
        contrast(names, *means, change, place)
        if twin.joined[place]
        else [Formula("Δw", "they are not joined", "", 0.0)]
    )
    lines = [
        *after(walk, "clamped phase", Formula(names[0], "mean with v held at the data", "", means[0])),
        *after(walk, "free phase", Formula(names[1], "mean with nothing held", "", means[1])),
        *after(walk, "update", *updates),
    ]
    first, second = (_names(twin)[unit] for unit in place)
    return diagram, Derivation(f"The weight between {first} and {second}", tuple(lines), pick=pick)


def one_chain(model: BoltzmannSampler[Any], rehearsal: Rehearsal) -> Diagram:
    """For a machine that only samples."""
    pick = pair_of(rehearsal.pick([(model.units, model.units)], len(model.chains)))
    weights = model.net.weights
    layers, edges = _net(model, "state", model.chains[pick.case], weights.where(weights != 0, torch.nan), pick)
    text = "Each unit in turn comes on with a probability set by its neighbours."
    return Diagram(layers, edges, text=text, title=f"chain {pick.case + 1} of {pick.cases}", pick=pick)


def _names(model: BoltzmannSampler[Any]) -> list[str]:
    return [
        unit_name(letter, n)
        for letter, count in (("v", model.visible), ("h", model.config.hidden))
        for n in range(count)
    ]


def _net(
    model: BoltzmannSampler[Any], name: str, states: Tensor, pairs: Tensor, pick: Pick
) -> tuple[tuple[Layer, ...], tuple[Edges, ...]]:
    """A ring of a few units. With many, only the edges between the visible and the hidden ones are drawn."""
    low, high = sorted((pick.source, pick.target))
    n = model.visible
    if model.units <= FEW_UNITS:
        return (unit_layer(name, "s", states, _names(model)),), (Edges(0, 0, to_array(pairs), picked=(low, high)),)
    visible = data_layer(f"visible {name}", "v", states[:n], model.coding)
    if model.config.hidden:
        edges = Edges(0, 1, to_array(pairs[:n, n:]), picked=(low, high - n) if low < n <= high else None)
        return (visible, unit_layer(f"hidden {name}", "h", states[n:])), (edges,)
    of_unit = to_array(pairs[pick.target].nan_to_num(0))
    partners = Layer(
        f"with {unit_name('v', pick.target)}", of_unit, picture=visible.picture, marked=pick.source, are_weights=True
    )
    return (replace(visible, marked=pick.target), partners), ()
