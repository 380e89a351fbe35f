"""Follows a step of a Hopfield net: a pattern being stored, or a unit taking its turn."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import formula, new_weight
from reverie.engine.models.diagrams import FEW_UNITS, case_title, data_layer, label_of, pair_of
from reverie.engine.models.hopfield.rules import Hebb
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.pictures.diagrams import middle_of, short
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.hopfield import Hopfield


def follow(model: Hopfield, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    is_recall = twin.stages()[twin.stage].name == "recall"
    return _recall(twin, rehearsal) if is_recall else _storage(twin, rehearsal)


def _storage(twin: Hopfield, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """A round of refining learns from all the patterns, so the user chooses which is drawn."""
    is_refining = twin.stage > 0
    patterns = twin.patterns if is_refining else rehearsal.batch.x[0]
    middle = middle_of(twin.coding.picture) if twin.coding.picture else 0
    pick = pair_of(rehearsal.pick([(twin.units, twin.units)], len(patterns), source=middle + 1, target=middle))
    i, j = pick.source, pick.target
    spins = patterns[pick.case]
    net, s = twin.as_shown(spins)
    before = net.weights.clone()
    walk = rehearsal.run()
    weights = twin.as_shown(spins)[0].weights
    change = float(weights[i, j] - before[i, j])

    state = data_layer("pattern", "s", s, twin.coding)
    first, second = label_of(state, "s", i), label_of(state, "s", j)
    rule = Formula("Δw", f"a round of {twin.rule.refining}" if is_refining else twin.rule.title, "", change)
    text = f"The weights change by {twin.rule.title}."
    if type(twin.rule) is Hebb:
        text = "Units that agree in the pattern gain weight, and those that differ lose it."
        rule = formula(
            "Δw", f"{first} × {second} / N", "{} × {} / {}", float(s[i]), float(s[j]), twin.units, value=change
        )
        if net.off == 0:
            symbols = f"4 (2 {first} − 1) (2 {second} − 1) / N"
            rule = formula(
                "Δw", symbols, "4 × {} × {} / {}", float(spins[i]), float(spins[j]), twin.units, value=change
            )
    lines = (rule, new_weight(float(before[i, j]), change, float(weights[i, j])))
    shown = weights if walk.phase else before
    layers: tuple[Layer, ...] = (state,)
    edges: tuple[Edges, ...] = (Edges(0, 0, to_array(shown), picked=(i, j)),)
    if twin.units > FEW_UNITS:
        moves = _weights_into(f"Δw into {second}", (weights - before)[:, j], state, i)
        layers = (replace(state, marked=j), moves, _weights_into(f"weights into {second}", shown[:, j], state, i))
        edges = (Edges(0, 1, None, name="→"), Edges(1, 2, None, name="→"))
    diagram = Diagram(layers, edges, walk, text, case_title(pick), pick=pick)
    return diagram, Derivation(f"The weight between {first} and {second}", lines, case_title(pick), pick)


def _recall(twin: Hopfield, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """The unit is the one whose turn it is. When all take theirs at once, the user chooses one."""
    pick = rehearsal.pick([(1, twin.units)], len(twin.settling))
    net, before = twin.as_shown(twin.settling[pick.case, None].clone())
    sweep, turn = divmod(int(twin.turns), twin.turns_a_sweep)
    walk = rehearsal.run()
    _, now = twin.as_shown(twin.settling[pick.case, None])
    unit = pick.target if twin.synchronous else int(twin.order[turn])
    bias, z = float(net.bias[unit]), float(net.inputs(before)[0, unit])
    old, new = float(before[0, unit]), float(now[0, unit])

    state = replace(data_layer("state", "s", (now if walk.phase else before)[0], twin.coding), marked=unit)
    name = label_of(state, "s", unit)
    how = "drawn at this temperature" if twin.temperature(sweep) else "on if z > 0, off if z < 0"
    lines = [formula("z", "b + Σ s w", "{} + {}", bias, z - bias, value=z), Formula(name, how, "", new)]
    if not twin.synchronous:
        lines.append(formula("ΔE", "−(new − old) × z", "−({} − {}) × {}", new, old, z, value=-(new - old) * z + 0.0))
    lines.append(Formula("E", "−Σ s b − Σ s s w", "", float(net.energy(now))))
    outcome = f"{'stays' if new == old else 'turns'} {'on' if new == 1 else 'off'}"
    text = f"{name} has an input of {short(z, signed=True)}, and {outcome}."
    if twin.units > FEW_UNITS:
        taking = Layer("unit", to_array(now[0, unit, None]), (name,), notes=(f"z {short(z, signed=True)}",), marked=0)
        layers: tuple[Layer, ...] = (state, _weights_into(f"weights into {name}", net.weights[:, unit], state), taking)
        edges = (Edges(0, 1, None, name="×"), Edges(1, 2, None, name="Σ"))
    else:
        numbers = torch.arange(twin.units, device=twin.device)
        touches = (numbers[:, None] == unit) | (numbers == unit)
        layers = (state,)
        own, others = (to_array(net.weights.where(mask, torch.nan)) for mask in (touches, ~touches))
        edges = (Edges(0, 0, others, lit=False), Edges(0, 0, own))
    title = f"probe {pick.case + 1} of {pick.cases}"
    return Diagram(layers, edges, walk, text, title, pick=pick), Derivation(
        f"The turn of {name}", tuple(lines), title, pick
    )


def _weights_into(name: str, weights: Tensor, like: Layer, marked: int | None = None) -> Layer:
    """Laid out as the units that they come from."""
    return Layer(name, to_array(weights), picture=like.picture, marked=marked, are_weights=True)
