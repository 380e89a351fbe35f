"""Follows a step of contrastive divergence: one case's chain, and the rule for one weight.

A layer at a time is v(0), h(0), v(1) and so on. The brackets tell it from a unit such as v₁, in ASCII too.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from reverie.engine.backend.outer import mean
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import Descent, after, changes, contrast, formula, mean_over
from reverie.engine.models.diagrams import blank, busiest_input, case_title, data_layer, label_of, unit_layer
from reverie.engine.models.rbm.exact import ExactGradient
from reverie.engine.models.rbm.rbm import ContrastiveDivergence, States
from reverie.engine.models.rbm.units import Binary, Softmax, Units
from reverie.engine.models.rehearsal import Rehearsal, recorded, wrapped
from reverie.engine.pictures.diagrams import short
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer, Pick, Walk


@dataclass(frozen=True)
class Link:
    """A layer's state in the chain, the phase that sets it, and what is said of that."""

    layer: Layer
    phase: str
    text: str


@dataclass(frozen=True)
class Chain:
    """What a rehearsal found. Its links are v(0), h(0), v(1), h(1) and so on."""

    links: list[Link]
    data: States
    model: States
    change: Descent
    walk: Walk
    pick: Pick
    starts_at_data: bool
    is_exact: bool

    @property
    def known(self) -> int:
        """How many links the step has reached."""
        return sum(self.walk.has_done(link.phase) for link in self.links)

    def views(self) -> tuple[Diagram, Derivation]:
        return self.network(), self.rule()

    def network(self) -> Diagram:
        """The two layers as they now stand. Before the step, they stand at the data."""
        latest = self.known - 1 if self.walk.phase else 1
        v, h = self.links[latest - latest % 2].layer, self.links[latest - 1 + latest % 2].layer
        edges = self._edges(0, 1)
        if self.walk.phase == "update":
            edges = replace(edges, values=to_array(self.change.moves))
        elif self.walk.phase:
            edges = replace(edges, flow="forward" if latest % 2 else "backward")
        return self._diagram([v, h], [edges], "Δw" if self.walk.phase == "update" else "weight")

    def unrolled(self) -> Diagram:
        """The chain's start beside the step that it has reached."""
        last = max(self.known + self.known % 2, 4)
        places = [0, 1, last - 2, last - 1]
        layers = [self.links[n].layer if n < self.known else blank(self.links[n].layer) for n in places]
        down = self._edges(2, 1)
        if last > 4 or not self.starts_at_data:
            down = Edges(1, 2, None, name="…" if self.starts_at_data else "")
        edges = [
            replace(self._edges(0, 1), flow="forward"),
            replace(down, flow="backward" if down.values is not None else "none", picked=None),
            replace(self._edges(2, 3), flow="forward"),
        ]
        if self.walk.phase not in ("", "update"):
            edges = [replace(each, lit=end == self.known - 1) for each, end in zip(edges, places[1:], strict=True)]
        return self._diagram(layers, edges, "weight")

    def rule(self) -> Derivation:
        walk, pick = self.walk, self.pick
        i, j, row = pick.source, pick.target, pick.case
        visible, hidden = label_of(self.links[0].layer, "v", i), label_of(self.links[1].layer, "h", j)
        means = []
        lines = []
        for side, states, link in (("data", self.data, self.links[1]), ("model", self.model, self.links[-1])):
            v, h = states.v[0, :, i], states.h[0, :, j]
            means.append(float(mean((v * h)[None, :, None], None if states.weight is None else states.weight[:1])))
            if side == "model" and self.is_exact:
                lines += after(walk, link.phase, Formula("⟨vh⟩model", "summed over every state", "", means[-1]))
                continue
            step = 0 if side == "data" else len(self.links) // 2 - 1
            is_moved = side == "data" and float(h[row]) != float(link.layer.values[j])
            how = "this case, h moved for sparsity" if is_moved else "this case"
            one = formula(
                f"v({step}) h({step})", how, "{} × {}", float(v[row]), float(h[row]), value=float(v[row] * h[row])
            )
            lines += after(walk, link.phase, one, Formula(f"⟨vh⟩{side}", mean_over(len(v), "that"), "", means[-1]))
        lines += after(walk, "update", *contrast(("⟨vh⟩data", "⟨vh⟩model"), means[0], means[1], self.change, (i, j)))
        return Derivation(f"The weight between {visible} and {hidden}", tuple(lines), case_title(pick), pick)

    def _edges(self, visible: int, hidden: int) -> Edges:
        return Edges(visible, hidden, to_array(self.change.before), picked=(self.pick.source, self.pick.target))

    def _diagram(self, layers: list[Layer], edges: list[Edges], label: str) -> Diagram:
        texts = {link.phase: link.text for link in self.links} | {
            "": "A case of the next update.",
            "update": "Pairs that are on together at the data gain weight, and in the model lose it.",
        }
        text = texts.get(self.walk.phase, "")
        method = f"CD-{len(self.links) // 2 - 1}" if self.starts_at_data else ""
        title = " · ".join(filter(None, (method, case_title(self.pick))))
        return Diagram(tuple(layers), tuple(edges), self.walk, text, title, label, pick=self.pick)


def rehearse(rehearsal: Rehearsal, learner: ContrastiveDivergence, encoding: Encoding | None) -> Chain:
    """`learner` is the rewound twin's. The `encoding` is that of its visible layer, if that layer is the data."""
    rbm = learner.rbm
    source = busiest_input(rehearsal.twin) if encoding else 0
    pick = rehearsal.pick([rbm.weights.shape], source=source)
    halves: list[tuple[Tensor, Tensor, Tensor]] = []

    def half_steps(original: Callable[..., Iterator[Any]], *args: Any, **options: Any) -> Iterator[Any]:
        halves.clear()  # Any earlier chain filled in missing values.
        for half in original(*args, **options):
            halves.append(half)
            yield half

    with (
        wrapped(rbm, "half_steps", half_steps),
        recorded(learner, "negative_phase") as negative,
        recorded(rbm, "grad") as grads,
        changes(learner.optimizer.optimizer) as made,
    ):
        walk = rehearsal.run()
    start: States = negative[0].args[0]
    data, model = grads[0].args
    is_exact = isinstance(learner, ExactGradient)
    if halves and not learner.persistent and data.v.shape == model.v.shape:
        # Unless the user chooses a case, it is the one that raises this weight most.
        positive, negative_term = (each.v[0, :, pick.source] * each.h[0, :, pick.target] for each in (data, model))
        pick = rehearsal.pick([rbm.weights.shape], source=source, case=int((positive - negative_term).argmax()))

    def visible(name: str, v: Tensor) -> Layer:
        return data_layer(name, "v", v, encoding) if encoding else unit_layer(name, "v", v)

    row = pick.case
    shown = "probability of being on" if _has_probabilities(rbm.hidden) else "mean"
    up = f"The data drives the hidden units. Each shows its {shown}."
    links = [
        Link(visible("v(0) data", start.v[0, row]), "v(0)→h(0)", up),
        Link(unit_layer("h(0)", "h", start.h[0, row]), "v(0)→h(0)", up),
    ]
    is_gibbs = any("down" in phase for phase in walk.phases)
    if not is_gibbs:  # Tempering and exact sums give only where they end.
        v, h = (mean(each, model.weight)[0, 0] if is_exact else each[0, row] for each in model[:2])
        text = "The model's own means, summed over every state." if is_exact else "The coldest of the tempered chains."
        links += [Link(visible("v model", v), "model", text), Link(unit_layer("h model", "h", h), "model", text)]
        done = walk.done and (3 if walk.phase == "update" else min(walk.done, 2))
        walk = Walk(("v(0)→h(0)", "model", "update"), done)
        return Chain(links, data, model, made["weights"], walk, pick, starts_at_data=False, is_exact=is_exact)

    for step, ((v, drawn, mean_v), (_, h, _)) in enumerate(zip(halves[::2], halves[1::2], strict=True), 1):
        is_resumed = learner.persistent and step == 1
        down = f"{'chain' if is_resumed else f'h({step - 1})'}→v({step})"
        if not is_resumed and drawn.eq(drawn.round()).all():  # A real number would not fit under its unit.
            notes = tuple(f"drew {short(state)}" for state in drawn[0, row, : len(links[-1].layer.labels)].tolist())
            if walk.has_done(walk.phases[2 * step - 1]):
                links[-1] = replace(links[-1], layer=replace(links[-1].layer, notes=notes))
        layer = visible(f"v({step}) {'fantasy' if learner.persistent else 'reconstruction'}", v[0, row])
        if not learner.mean_field:
            symbol = "p" if _has_probabilities(rbm.visible) else "μ"
            means = mean_v[0, row, : len(layer.labels)].tolist()
            layer = replace(layer, notes=tuple(f"{symbol} {short(each)}" for each in means))
        text = "Hidden states are drawn, and the same weights reconstruct the visible units."
        links.append(Link(layer, down, "A persistent chain goes on from where it last stood." if is_resumed else text))
        text = "The hidden units answer the model's own picture, as they did the data."
        links.append(Link(unit_layer(f"h({step})", "h", h[0, row]), f"v({step})→h({step})", text))
    walk = replace(walk, phases=(*(link.phase for link in links[1:]), "update"))
    return Chain(links, data, model, made["weights"], walk, pick, not learner.persistent, is_exact=False)


def _has_probabilities(units: Units) -> bool:
    """Whether the mean of each unit is its probability of being on. That of a spin or a count is not."""
    return all(type(part) in (Binary, Softmax) for part, _ in units.pieces())
