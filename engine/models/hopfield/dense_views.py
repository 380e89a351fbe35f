"""What a dense associative memory shows, and how it follows one turn of recall."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import after, formula
from reverie.engine.models.diagrams import data_layer, label_of, unit_layer, with_step_views
from reverie.engine.models.rehearsal import Rehearsal, step_views
from reverie.engine.models.showing import TILES, histogram, rows_view
from reverie.engine.views import Bars, Derivation, Diagram, Edges, Formula, View

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.dense import DenseHopfield

_NEAREST = 6
_CAPTIONS = "One probe, the patterns that match it best, and their blend.", "How one unit gets its new state."
_TEXTS = {
    "": "The next turn of one probe. The patterns that match it best show their shares of the attention.",
    "attention": "Each pattern gets a share of the attention, by how well it matches.",
    "update": "Some of the units move to the blend of the patterns.",
}


def dense_views(model: DenseHopfield) -> list[Showing]:
    def pictures(s: Tensor) -> View:
        return rows_view(model.to_rows(s[:TILES]), model.coding)

    def attention() -> View:
        shares, numbers = _nearest(model, model.settling[:1])
        return Bars(_names(numbers), to_array(shares), value_label="share of the attention")

    views = [
        Showing("attention", attention, "weights", "The patterns that pull hardest on the first probe."),
        Showing("matches", lambda: histogram({"match": model.matches(model.settling)}), "weights"),
        Showing("settling", lambda: pictures(model.settling), caption="Each probe as it rolls downhill."),
        Showing("probe", lambda: pictures(model.probes), caption="Where each recall began."),
        Showing("targets", lambda: pictures(model.targets), caption="The patterns that the probes were made from."),
    ]
    return with_step_views(views, *step_views(partial(_follow, model), captions=_CAPTIONS), [model.units])


def _nearest(model: DenseHopfield, s: Tensor) -> tuple[Tensor, Tensor]:
    """The attention to the patterns that best match one state, and their numbers."""
    m = model.matches(s)
    numbers = m[0].topk(min(_NEAREST, m.shape[1])).indices
    return model.attention(s)[0, numbers], numbers


def _names(numbers: Tensor) -> tuple[str, ...]:
    return tuple(f"#{number + 1}" for number in numbers.tolist())


def _follow(model: DenseHopfield, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    group = twin.groups[int(twin.turns) % len(twin.groups)]
    pick = rehearsal.pick([(1, len(group))], len(twin.settling))
    unit = int(group[pick.target])
    before = twin.settling[pick.case, None].clone()
    walk = rehearsal.run()
    now = twin.settling[pick.case, None]
    m = twin.matches(before)
    blend = twin.attention(before) @ twin.patterns
    shares, numbers = _nearest(twin, before)
    names = _names(numbers)

    state = data_layer("state", "s", (now if walk.phase == "update" else before)[0], twin.coding)
    layers = (
        replace(state, marked=unit),
        unit_layer("patterns", "a", shares, names),
        replace(data_layer("blend", "s", blend[0], twin.coding), marked=unit),
    )
    nearest = twin.patterns[numbers]
    edges = (Edges(0, 1, to_array(nearest.T), "forward", "match"), Edges(1, 2, to_array(nearest), "forward", "blend"))
    title = f"probe {pick.case + 1} of {pick.cases}"

    name, best = label_of(state, "s", unit), float(m[0, numbers[0]])
    distance = float((before - nearest[0]).square().sum())
    own = float(shares[0] * nearest[0, unit])
    pull = float(blend[0, unit])
    lines = (
        formula("m", f"1 − |s − ξ|² / 2N, for {names[0]}", "1 − {} / {}", distance, 2 * twin.units, value=best),
        Formula("a", "F′(m) / Σ F′(m)", "", float(shares[0])),
        formula("z", "a ξ + the others'", "{} + {}", own, round(pull - own, 6), value=pull),
        *after(
            walk,
            "update",
            Formula(name, "the sign of z" if twin.is_binary else "z", "", float(now[0, unit])),
            Formula("E", "−F⁻¹(Σ F(m))", "", float(twin.energy(now))),
        ),
    )
    diagram = Diagram(layers, edges, walk, _TEXTS[walk.phase], title, "pattern", pick=pick)
    return diagram, Derivation(f"The turn of {name}", lines, title, pick)
