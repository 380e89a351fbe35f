"""The views of a committee: its vote, and a step of backpropagation in its first member."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.dense_diagrams import Backpropagation, first_source, hidden_layers, traced
from reverie.engine.models.derivations import Change, changes, formula
from reverie.engine.models.diagrams import unit_layer
from reverie.engine.models.rehearsal import Rehearsal, step_views, wrapped
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised.backprop_views import output_layer, search
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Bars, Derivation, Diagram, Formula, View, Walk

if TYPE_CHECKING:
    from collections.abc import Callable

    from reverie.engine.models.supervised.committee import Committee, Members

_CAPTIONS = (
    "The committee's first member, with one case of the batch on it. Its inputs are the ramps times their gates.",
    "ε rate, α momentum, λ this member's weight decay, σ² twice its recent loss. Training uses these numbers.",
)


def of_committee(model: Committee) -> list[Showing]:
    def vote() -> Bars:
        labels = tuple(f"decay {decay:.2g}" for decay in model.members.decay.flatten().tolist())
        return Bars(labels, to_array(model.vote), value_label="share of the vote")

    def weights() -> View:
        return histogram({key.removesuffix(".weights"): w for key, w in model.export().items() if "weights" in key})

    offered = PredictionViews.of(model).around(
        Showing("vote", vote, "weights", "A weighted mean of these nets gives the answer."),
        Showing("weights", weights, "weights"),
    )
    return [*offered, *step_views(partial(_follow, model), captions=_CAPTIONS)]


def _follow(model: Committee, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """The first layer is shown as (g × r) W, so that its weights are those that the rule changes."""
    twin = rehearsal.rewind(model)
    members, batch = twin.members, twin.for_members(rehearsal.batch)
    rows = batch.x.shape[1]
    choose = partial(rehearsal.pick, [weights.shape for weights in members.net.weights], min(rows, members.piece))
    case = choose().case
    x, first = batch.x[0, case] * members.openings()[0, :, 0], members.first[0].clone()
    with traced(members.net, case, owner=members) as trace:
        walk, made = search(rehearsal, members, batch) if members.full_batch else _descend(rehearsal, members)
    trace[0] = replace(trace[0], x=x, weights=first)
    trace[-1] = trace[-1].through(members.output.neuron)
    pick = choose(source=first_source(trace[choose().layer]))
    target = members.output.desired(batch.target[0, case, None], members.dtype)[0]
    layers = [unit_layer("gated ramps", "x", x), *hidden_layers(trace), output_layer(trace[-1].y, target, twin.coding)]
    row_weights = members.row_weights(batch)
    row_weight = 1.0 if row_weights is None else float(row_weights[0, case])
    return Backpropagation(trace, layers, target, made, walk, pick, {"forward": len(layers)}, rows, row_weight).views()


@dataclass(frozen=True)
class _Penalised(Change):
    """A member adds its own penalty to the gradient, and then the optimiser makes its `descent`."""

    strength: float
    descent: Change

    def lines(self, place: tuple[int, int]) -> list[Formula]:
        g, w, penalised = (float(each[place]) for each in (self.grad, self.before, self.descent.grad))
        penalty = formula("g", "g + λσ² w", "{} + {} × {}", g, self.strength, w, value=penalised)
        return [penalty, *self.descent.lines(place)]


def _descend(rehearsal: Rehearsal, members: Members) -> tuple[Walk, list[Change]]:
    plain = {}

    def penalise(original: Callable[[], None]) -> None:
        plain.update({key: grad[0].clone() for key, grad in members.params.grad.items()})
        original()

    with changes(members.optimizer) as made, wrapped(members, "penalise", penalise):
        walk = rehearsal.run()
    strength = float(members.strength()[0])
    weights = {key: change for key, change in made.items() if key.endswith(".weights")}
    return walk, [_Penalised(c.before, c.after, plain[key], c.rule, strength, c) for key, c in weights.items()]
