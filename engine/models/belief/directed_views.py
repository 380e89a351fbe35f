"""Follows a step of a directed net: wake and sleep, or a sample of the posterior, and the delta rule for one weight."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.models.belief.directed import DirectedNet, GenerativeNet
from reverie.engine.models.derivations import Change, after, changes, formula, mean_over
from reverie.engine.models.diagrams import busiest_input, case_title, data_layer, label_of, unit_layer
from reverie.engine.models.rehearsal import Call, Rehearsal, recorded
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.pictures.diagrams import short
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer, Pick, Walk

if TYPE_CHECKING:
    from typing import Any

    from reverie.engine.models.belief.sigmoid_belief_net import SigmoidBeliefNet
    from reverie.engine.models.belief.wake_sleep import WakeSleep

WAKE = "Wake: R (recognition) draws causes, and G (generation) learns from them."
SLEEP = "Sleep: G (generation) dreams, and R (recognition) learns from the dream."


class Learner(NamedTuple):
    """A net of the twin that learns by the delta rule."""

    net: DirectedNet
    optimizer: Optimizer
    phase: str
    """In which its states are drawn."""
    update: str
    """The phase in which its weights change."""
    text: str
    is_paired: bool = True
    """The net that runs the other way draws the states."""


@dataclass(frozen=True)
class Learning:
    """What a rehearsal found of one net: for each layer of weights, its last `delta_rule` and its change."""

    learner: Learner
    calls: Sequence[Call]
    changes: Sequence[Change]
    walk: Walk
    model: Model[Any]

    @property
    def is_generative(self) -> bool:
        return isinstance(self.learner.net, GenerativeNet)

    def views(self, pick: Pick) -> tuple[Diagram, Derivation]:
        """The pick's source is the lower unit and its target the upper one, whichever way the weight points."""
        layers = self._layers(pick.case)
        is_update = self.walk.phase == self.learner.update != self.learner.phase
        own, other = self._oriented("R", "G")
        edges = []
        for n, change in enumerate(self.changes):
            values = to_array(change.moves if is_update else change.before)
            ends, picked = self._oriented(n, n + 1), self._oriented(pick.source, pick.target)
            name = f"{own} learns" if self.learner.is_paired else ""
            edges.append(Edges(*ends, values, "forward", name, picked if n == pick.layer else None))
            if self.learner.is_paired:
                edges.append(Edges(*ends, None, "backward", f"{other} draws"))
        text = "Each weight moves so that p comes nearer to the state." if is_update else self.learner.text
        label = "Δw" if is_update else "weight"
        diagram = Diagram(tuple(layers), tuple(edges), self.walk, text, case_title(pick), label, pick=pick)
        return diagram, self._rule(layers, pick)

    def states(self) -> list[Tensor]:
        """Of every level from the data up, as [R, samples, rows, units]."""
        pairs = [self._oriented(*call.args[1:3]) for call in self.calls]
        return [pairs[0][0], *(upper for _, upper in pairs)]

    def _oriented(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        return (upper, lower) if self.is_generative else (lower, upper)

    def _layers(self, row: int) -> list[Layer]:
        x, *hidden = (level[0, 0, row] for level in self.states())
        layers = [data_layer("data" if self.is_generative else "dream", "x", x, self.model.coding)]
        for n, h in enumerate(hidden, 1):
            names = getattr(self.model.config, "names", ())[sum(map(len, hidden[: n - 1])) :][: len(h)]
            layers.append(unit_layer(f"causes {n}" if len(hidden) > 1 else "causes", "h", h, names))
        for n, call in enumerate(self.calls):
            _, level = self._oriented(n, n + 1)
            predicted = call.args[3][0, 0, row, : len(layers[level].labels)]
            layers[level] = replace(layers[level], notes=tuple(f"p {short(p)}" for p in predicted.tolist()))
        return layers

    def _rule(self, layers: list[Layer], pick: Pick) -> Derivation:
        _, sending, receiving, predicted, _ = self.calls[pick.layer].args
        lower = label_of(layers[pick.layer], "h" if pick.layer else "x", pick.source)
        source, target = self._oriented(lower, label_of(layers[pick.layer + 1], "h", pick.target))
        j, i = self._oriented(pick.source, pick.target)
        s_j, s_i, p = (
            float(each[0, 0, pick.case, unit]) for each, unit in ((sending, j), (receiving, i), (predicted, i))
        )
        change = self.changes[pick.layer]
        samples = max(sending.shape[1], receiving.shape[1])
        is_plain = samples == 1 and getattr(self.model.config, "method", "") != "reweighted"
        how = mean_over(pick.cases, "∂E/∂w") if is_plain else "weighted mean of all samples"
        drawn = [
            Formula("p", f"prediction of {target}", "", p),
            formula("∂E/∂w", f"{source} × (p − {target})", "{} × ({} − {})", s_j, p, s_i, value=s_j * (p - s_i)),
            Formula("g", how, "", float(change.grad[j, i])),
        ]
        lines = after(self.walk, self.learner.phase, *drawn) + after(
            self.walk, self.learner.update, *change.lines((j, i))
        )
        title = f"The {'generative' if self.is_generative else 'recognition'} weight from {source} to {target}"
        return Derivation(title, tuple(lines), case_title(pick), pick)


def rehearse(rehearsal: Rehearsal, learners: Sequence[Learner]) -> Learning:
    """What the net whose phase came last has learned. Before the step, that is the first net."""
    with ExitStack() as stack:
        calls = [stack.enter_context(recorded(each.net, "delta_rule")) for each in learners]
        made = [stack.enter_context(changes(each.optimizer)) for each in learners]
        walk = rehearsal.run()
    shown = max((n for n, each in enumerate(learners) if walk.phase and walk.has_done(each.phase)), default=0)
    depth = len(learners[shown].net.weights)
    weights = [made[shown][f"layer{n + 1}.weights"] for n in range(depth)]
    return Learning(learners[shown], calls[shown][-depth:], weights, walk, rehearsal.twin)


def pick_in(rehearsal: Rehearsal, net: GenerativeNet, case: int = 0) -> Pick:
    source = busiest_input(rehearsal.twin) if len(net.weights) == 1 else 0
    return rehearsal.pick([weights.mT.shape for weights in net.weights], source=source, case=case)


def follow_wake_sleep(model: WakeSleep, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    wake = Learner(twin.generative, twin.optimizer, "wake", "wake", WAKE)
    sleep = Learner(twin.recognition, twin.recognition_optimizer, "sleep", "sleep", SLEEP)
    found = rehearse(rehearsal, [wake, sleep] if twin.wakes else [sleep])
    units_on = torch.cat([level[0, 0] for level in found.states()], -1).sum(-1)
    fullest = int(units_on.argmax())  # In sparse data, most rows show nothing.
    return found.views(pick_in(rehearsal, twin.generative, 0 if twin.coding.picture else fullest))


def follow_posterior(model: SigmoidBeliefNet, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    """Unless the user chooses a case, it is the one in which two causes compete most."""
    twin = rehearsal.rewind(model)
    net = twin.generative
    text = "Each cause is drawn in turn, given the data and the other causes."
    found = rehearse(rehearsal, [Learner(net, twin.optimizer, "sample the posterior", "update", text, is_paired=False)])
    if model.hidden[0] < 2:
        return found.views(pick_in(rehearsal, net))
    rehearsal.rewind(model)
    first = pick_in(rehearsal, net)
    cause = first.target if first.layer == 0 else 0
    overlaps = net.weights[0][0] @ net.weights[0][0, cause]
    overlaps[cause] = -torch.inf
    rival = int(overlaps.argmax())
    known = None if rehearsal.batch.known is None else rehearsal.batch.known[:, None]
    alone, together = (_conditional(net, found.states(), known, cause, rival, state) for state in (0, 1))
    pick = pick_in(rehearsal, net, int((alone - together).argmax()))
    diagram, rule = found.views(pick)
    if found.walk.phase == "update":
        return diagram, rule
    name, other = (label_of(diagram.layers[1], "h", unit) for unit in (cause, rival))
    without, given = float(alone[pick.case]), float(together[pick.case])
    verdict = ": explained away" if without - given > 0.25 else ""
    return replace(
        diagram, text=f"p({name}) is {without:.2f} with {other} off, and {given:.2f} with it on{verdict}."
    ), rule


def _conditional(
    net: GenerativeNet, states: list[Tensor], known: Tensor | None, cause: int, rival: int, state: int
) -> Tensor:
    """For each row, p(the cause is on | the data, the rival in this state, and the rest as they were drawn)."""
    x, h, *above = states
    h = h.repeat(1, 2, 1, 1)  # Along the samples, the cause is off and then on.
    h[..., rival] = state
    h[:, 0, :, cause] = 0
    h[:, 1, :, cause] = 1
    tried = [x, h, *(level.repeat(1, 2, 1, 1) for level in above)]
    return net.log_joint(tried, net.inputs(tried), known)[0].softmax(0)[1]
