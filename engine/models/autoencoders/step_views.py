"""Follows a step of an autoencoder, whose encoder and decoder are drawn as one net."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from torch import Tensor

from reverie.engine.models.dense_diagrams import Backpropagation, hidden_layers, traced
from reverie.engine.models.derivations import Change, changes, formula
from reverie.engine.models.diagrams import busiest_input, data_layer
from reverie.engine.models.rehearsal import Rehearsal, wrapped
from reverie.engine.views import Derivation, Diagram, Formula

if TYPE_CHECKING:
    from reverie.engine.models.autoencoders.autoencoder import Autoencoder


@dataclass(frozen=True)
class _Contracted(Change):
    """The contractive penalty is added to the cases' mean gradient, and then the optimiser makes its `descent`."""

    descent: Change

    def lines(self, place: tuple[int, int]) -> list[Formula]:
        g, penalised = float(self.grad[place]), float(self.descent.grad[place])
        penalty = formula("g", "g + contraction", "{} + {}", g, penalised - g, value=penalised)
        return [penalty, *self.descent.lines(place)]


def follow(model: Autoencoder, rehearsal: Rehearsal, names: Sequence[str] = ()) -> tuple[Diagram, Derivation]:
    """The `names` are those of the layers of weights."""
    twin, batch = rehearsal.rewind(model), rehearsal.batch
    shapes = [weights.shape for net in (twin.encoder, twin.decoder) for weights in net.weights]
    pick = rehearsal.pick(shapes, target=busiest_input(model))
    unpenalised: list[Tensor] = []

    def contract(original: Callable[..., None], *args: Any) -> None:
        unpenalised.append(twin.encoder.weight_gradients[0][0].clone())
        original(*args)

    with (
        wrapped(twin, "contract", contract),
        traced(twin.encoder, pick.case) as encoded,
        traced(twin.decoder, pick.case) as decoded,
        changes(twin.optimizers[0]) as encoder_changes,
        changes(twin.optimizers[1]) as decoder_changes,
    ):
        walk = rehearsal.run()
    depth = len(encoded)
    halves = encoder_changes, decoder_changes
    made: list[Change] = [half[f"layer{n + 1}.weights"] for half in halves for n in range(depth)]
    if unpenalised:
        first = made[0]
        made[0] = _Contracted(first.before, first.after, unpenalised[0], first.rule, first)
    encoded[-1] = replace(encoded[-1], y=decoded[0].x, neuron=twin.config.code)
    decoded[-1] = replace(decoded[-1], y=twin.output(decoded[-1].y.clone()), neuron=twin.config.output)
    trace = [*encoded, *decoded]
    inner = [f"h{n}" for n in range(1, depth)]
    layers = [
        data_layer("data", "x", trace[0].x, twin.coding),
        *hidden_layers(trace, [*inner, "code", *inner[::-1]]),
        data_layer("redrawn", "y", trace[-1].y, twin.coding),
    ]
    target = twin.present(batch.x)[0, pick.case]
    forward = {"encode": depth + 1, "decode": len(layers)}
    row_weight = 1.0 if batch.weight is None else float(batch.weight[0, pick.case])
    found = Backpropagation(trace, layers, target, made, walk, pick, forward, pick.cases, row_weight, names)
    return found.views()
