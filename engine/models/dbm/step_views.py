"""Follows a step of a deep Boltzmann machine: one case at its mean field, one chain, and the rule for one weight."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING

from reverie.engine.backend.outer import mean
from reverie.engine.models.batch import to_array
from reverie.engine.models.belief.stack_views import follow_classifier, follow_pretraining
from reverie.engine.models.derivations import after, changes, contrast, formula, mean_over, unit_name
from reverie.engine.models.diagrams import busiest_input, case_title, data_layer, label_of, unit_layer
from reverie.engine.models.rehearsal import Rehearsal, recorded
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer

if TYPE_CHECKING:
    from reverie.engine.models.dbm.dbm import Layers
    from reverie.engine.models.dbm.model import DBMModel

_TEXTS = {
    "": "A case of the next update. The hidden units show their means.",
    "mean field": "The data is held. Each layer takes its mean, given the layers below and above, until they agree.",
    "chains": "Nothing is held. A persistent chain goes on from where it last stood.",
    "update": "Pairs that are on together at the data gain weight, and in the chains lose it.",
}


def follow(model: DBMModel, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    if not model.is_joined:
        return follow_pretraining(model.stack, twin.stack.learners, rehearsal)
    if twin.classifier and model.is_classifying:
        return follow_classifier(
            rehearsal, twin.classifier, twin.optimizer, twin.output, lambda x: unit_layer("v and μ₂", "x", x)
        )
    return _joint(twin, rehearsal)


def _letter(layer: int) -> str:
    """Neighbouring layers have different letters, so that a weight's two ends can be told apart."""
    if layer == 0:
        return "v"
    return "h" if layer % 2 else "u"


def _joint(twin: DBMModel, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    pick = rehearsal.pick([rbm.weights.shape for rbm in twin.dbm.rbms], source=busiest_input(twin))
    with ExitStack() as stack:
        grads = stack.enter_context(recorded(twin.dbm, "grads"))
        made = [stack.enter_context(changes(each.optimizer)) for each in twin.joint_optimizers]
        walk = rehearsal.run()
    data, chains, weight = grads[0].args
    n, i, j = pick.layer, pick.source, pick.target

    def drawn(s: Layers, name: str) -> list[Layer]:
        hidden = [unit_layer(f"layer {k}", _letter(k), h[0, pick.case]) for k, h in enumerate(s[1:], 1)]
        return [data_layer(name, "v", s[0][0, pick.case], twin.coding), *hidden]

    layers = drawn(chains, "fantasy") if walk.phase in ("chains", "update") else drawn(data, "data")
    is_update = walk.phase == "update"
    edges = []
    for k, each in enumerate(made):
        values = each["weights"].moves if is_update else each["weights"].before
        edges.append(Edges(k, k + 1, to_array(values), name=unit_name("W", k), picked=(i, j) if k == n else None))
    label = "Δw" if is_update else "weight"
    diagram = Diagram(tuple(layers), tuple(edges), walk, _TEXTS[walk.phase], case_title(pick), label, pick=pick)

    lower = label_of(layers[n], _letter(n), i)
    upper = label_of(layers[n + 1], _letter(n + 1), j)
    means = []
    lines = []
    for side, s, phase, one in (("data", data, "mean field", "this case"), ("model", chains, "chains", "this chain")):
        below, above = s[n][0, :, i], s[n + 1][0, :, j]
        if weight is not None and side == "model":
            weight = weight.mean(1, keepdim=True).expand(1, len(below))
        means.append(float(mean((below * above)[None, :, None], weight)))
        a, b = float(below[pick.case]), float(above[pick.case])
        pair = formula(f"{lower} {upper}", one, "{} × {}", a, b, value=a * b)
        lines += after(walk, phase, pair, Formula(f"⟨ss⟩{side}", mean_over(len(below), "that"), "", means[-1]))
    lines += after(walk, "update", *contrast(("⟨ss⟩data", "⟨ss⟩model"), means[0], means[1], made[n]["weights"], (i, j)))
    return diagram, Derivation(f"The weight between {lower} and {upper}", tuple(lines), case_title(pick), pick)
