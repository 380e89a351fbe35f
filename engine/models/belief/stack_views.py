"""Follows a stack through its stages: one RBM learning on top of frozen ones, and then the net that they become."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from reverie.engine.models.autoencoders import step_views as autoencoder_views
from reverie.engine.models.batch import to_array
from reverie.engine.models.belief import directed_views
from reverie.engine.models.belief.directed_views import SLEEP, WAKE, Learner
from reverie.engine.models.belief.stack import RBMStack
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.dense_diagrams import Backpropagation, hidden_layers, traced
from reverie.engine.models.derivations import changes, unit_name
from reverie.engine.models.diagrams import data_layer, unit_layer, with_layers_below
from reverie.engine.models.rbm import step_views as rbm_views
from reverie.engine.models.rbm.rbm import ContrastiveDivergence
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.models.supervised.backprop_views import output_layer
from reverie.engine.models.supervised.outputs import Output
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.views import Derivation, Diagram, Edges, Layer

if TYPE_CHECKING:
    from reverie.engine.models.belief.dbn import DeepBeliefNet
    from reverie.engine.models.belief.deep_autoencoder import DeepAutoencoder


def follow_autoencoder(model: DeepAutoencoder, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    if not model.is_unrolled:
        return follow_pretraining(model.stack, rehearsal.rewind(model).stack.learners, rehearsal)
    names = [unit_name("W", n) for n in range(len(model.stack.rbms))]
    diagram, rule = autoencoder_views.follow(model, rehearsal, [*names, *(f"{name}ᵀ" for name in reversed(names))])
    if not diagram.walk.phase:
        diagram = replace(diagram, text="Unrolled: the RBMs' weights began the encoder, and transposed the decoder.")
    return diagram, rule


def follow_dbn(model: DeepBeliefNet, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    twin = rehearsal.rewind(model)
    if model.is_classifying:
        first = partial(data_layer, "input", "x", encoding=twin.coding)
        if model.is_readout_only:
            first = partial(unit_layer, "the RBM's features", "x")
        return follow_classifier(rehearsal, twin.classifiers[0], twin.optimizers[0], twin.output, first)
    if not model.is_untied:
        return follow_pretraining(model.stack, twin.stack.learners, rehearsal)
    if model.stage == len(model.stack.rbms):
        return follow_pretraining(model.stack, [*twin.stack.learners, twin.top_learner], rehearsal)
    wake = Learner(twin.generative, twin.up_down_optimizers[0], "up", "update", WAKE)
    sleep = Learner(twin.recognition, twin.up_down_optimizers[1], "down", "update", SLEEP)
    diagram, rule = directed_views.rehearse(rehearsal, [wake, sleep]).views(
        directed_views.pick_in(rehearsal, twin.generative)
    )
    if diagram.walk.phase == "top RBM":
        diagram = replace(diagram, text="The top RBM learns from these features, and hands back a fantasy of them.")
    return diagram, rule


def follow_pretraining(
    stack: RBMStack, learners: Sequence[ContrastiveDivergence], rehearsal: Rehearsal
) -> tuple[Diagram, Derivation]:
    """The `stack` is the model's own, which has the rows of this level at hand. The `learners` are the twin's."""
    model = stack.model
    level = model.stage
    chain = rbm_views.rehearse(rehearsal, learners[level], None if level else model.coding)
    diagram, rule = chain.views()
    diagram = replace(diagram, edges=(replace(diagram.edges[0], name=unit_name("W", level)),))
    if not level:
        return diagram, rule
    # The batch holds only what the frozen RBMs made of a case, and that finds the case.
    row = int((stack.rows(level).x == rehearsal.batch.x[0, chain.pick.case]).sum(1).argmax())
    x = model.data["train"].x[None, row, None]
    frozen = [unit_layer(f"layer {n}", "h", h[0, 0]) for n, h in enumerate(stack.up(x)[: level - 1], 1)]
    below = [replace(layer, lit=False) for layer in (data_layer("data", "x", x[0, 0], model.coding), *frozen)]
    edges = [
        Edges(n, n + 1, to_array(rbm.weights[0]), "forward", f"{unit_name('W', n)} frozen", lit=False)
        for n, rbm in enumerate(stack.rbms[:level])
    ]
    return with_layers_below(diagram, below, edges), rule


def follow_classifier(
    rehearsal: Rehearsal, net: DenseNet, optimizer: Optimizer, output: Output, input_layer: Callable[[Tensor], Layer]
) -> tuple[Diagram, Derivation]:
    """The `net` and its `optimizer` are the rewound twin's."""
    twin, batch = rehearsal.twin, rehearsal.batch
    pick = rehearsal.pick([weights.shape for weights in net.weights])
    with traced(net, pick.case) as trace, changes(optimizer) as made:
        walk = rehearsal.run()
    trace[-1] = trace[-1].through(output.neuron)
    target = output.desired(batch.target[0, pick.case, None], twin.dtype)[0]
    layers = [input_layer(trace[0].x), *hidden_layers(trace), output_layer(trace[-1].y, target, twin.coding)]
    weights = [made[f"layer{n + 1}.weights"] for n in range(len(trace))]
    row_weight = 1.0 if batch.weight is None else float(batch.weight[0, pick.case])
    forward = {"forward": len(layers)}
    return Backpropagation(trace, layers, target, weights, walk, pick, forward, pick.cases, row_weight).views()
