"""The views that each kind of net offers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from reverie.engine.backend.convolutions import convolve
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.diagrams import FEW_UNITS, with_step_views
from reverie.engine.models.rehearsal import Rehearsal, step_views
from reverie.engine.models.showing import TILES, histogram, rows_view
from reverie.engine.models.supervised import backprop_views, cnn_views, layer_views, perceptron_views, weight_space
from reverie.engine.models.supervised.surface import error_surface
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.parameters import is_bias
from reverie.engine.views import Bars, Curve, Derivation, Diagram, Line, Scatter, Tiles, View

if TYPE_CHECKING:
    from reverie.engine.models.supervised.boosting import Boosting
    from reverie.engine.models.supervised.cnn import CNN
    from reverie.engine.models.supervised.experts import MixtureOfExperts
    from reverie.engine.models.supervised.mlp import MLP
    from reverie.engine.models.supervised.perceptron import Perceptron

_MOST_FOLLOWED_ROWS = 20_000
"""A full-batch step on more is too slow to take twice unasked."""


def of_perceptron(model: Perceptron) -> list[Showing]:
    shared = PredictionViews.of(model)
    filters = shared.of_weights(lambda: [model.w[:, : model.coding.features].T])
    offered = shared.around(*filters, Showing("weights", lambda: histogram({"weights": model.w}), "weights"))
    if model.coding.features == 2:
        arrow = ", and the arrow is the weight vector" if model.w.shape == (1, 3) else ""
        caption = f"What the plain weights decide. ◆ is the case in hand{arrow}."
        plain = Showing("regions", partial(perceptron_views.regions, model, shared), caption=caption, follows=True)
        caption = "What the run answers with: until the data is separated, the mean of all the weights so far."
        averaged = [replace(offered[0], name="averaged", caption=caption)] if model.config.average else []
        offered = [plain, *offered[1:], *averaged]
    if len(model.w) == 1:
        caption = "Each training case's total input. It fires for those above 0."
        offered.append(Showing("totals", partial(weight_space.totals_by_class, model), caption=caption))
    if model.w.shape == (1, 2):
        offered += weight_space.views(model)
    captions = "The plain weights, with the case in hand.", "How that case changes one weight."
    followed = step_views(partial(perceptron_views.follow, model), captions=captions)
    return with_step_views(offered, *followed, model.w.shape, place=1)


def of_mlp(model: MLP[Any]) -> list[Showing]:
    shared = PredictionViews.of(model)
    # The weights of later layers say little to the eye, so they come last.
    filters, *later_layers = shared.of_weights(lambda: [weights[0] for weights in model.net.weights])
    own = [filters, *_weights_and_gradients(model)]
    if model.path:
        caption = "The path that the weights have taken. The stronger the colour, the lower the error."
        own.append(Showing("surface", lambda: error_surface({"": model}, model.data["train"]), caption=caption))
    # A linear neuron's two weights have an error surface that can be drawn whole.
    is_bowl = model.sizes == (2, 1) and not model.coding.classes
    offered = _leading(["surface"] if is_bowl else [], [*shared.around(*own), *later_layers])

    def follow(rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
        plane = shared.plane if model.coding.features == 2 else None
        return backprop_views.follow(rehearsal, rehearsal.rewind(model), plane)

    def regions(rehearsal: Rehearsal) -> Scatter:
        if not rehearsal.step.phase:
            return shared.regions()
        case = rehearsal.batch.x[0, rehearsal.pick([(1, 1)], min(rehearsal.batch.x.shape[1], model.piece)).case, None]
        return replace(shared.regions(), paths=(shared.plane.path(case, "this case", dots=True),))

    if not model.train.uses_batches and model.rows > _MOST_FOLLOWED_ROWS:
        return [*offered, *step_views(follow)]
    if model.coding.features == 2 and max(model.sizes) <= FEW_UNITS:  # While a step is walked, its case is marked.
        offered = [replace(each, build=regions, follows=True) if each.name == "regions" else each for each in offered]
    caption = "The batch's loss as one weight alone is varied. Backpropagation gives the slope of the straight line."
    offered.append(Showing("slope", partial(layer_views.slope, model), caption=caption, follows=True))
    return with_step_views(offered, *step_views(follow), model.sizes, place=1)


def of_cnn(model: CNN) -> list[Showing]:
    def filters() -> Tiles:
        return Tiles(to_array(_scaled(model.filters[0][0][:TILES]).permute(0, 2, 3, 1).squeeze(3)), signed=True)

    def feature_maps(layer: int) -> Tiles:
        pictures = model.examples.x[: -(-TILES // model.config.channels[layer])]
        z = convolve(model.forward(pictures[None]).maps[layer].x, *model.filters[layer], model.config.border)
        return Tiles(to_array(_scaled(z.flatten(0, 1)[:TILES])), signed=True)

    own = []
    for layer in range(len(model.filters)):
        caption = f"Where each detector of layer {layer + 1} responds, for one picture after another."
        own.append(Showing(f"maps{layer + 1}", partial(feature_maps, layer), caption=caption))
    own.insert(1, Showing("filters", filters, caption="The first layer's kernels. Each slides over the picture."))
    caption = "One kernel at one place, and the sum that it gives the feature map there."
    own.append(Showing("kernel", partial(cnn_views.sliding_kernel, model), caption=caption, follows=True))
    for name, shift, caption in (
        ("pooling", 0, "One kernel's feature map, and what its pools pass on."),
        ("moved", cnn_views.MOVE, f"The same, with the picture moved {cnn_views.MOVE} pixels to the left."),
    ):
        own.append(Showing(name, partial(cnn_views.pooling, model, shift), caption=caption, follows=True))
    followed = step_views(partial(cnn_views.follow, model))
    return [*PredictionViews.of(model).around(*own, *_weights_and_gradients(model)), *followed]


def of_experts(model: MixtureOfExperts) -> list[Showing]:
    shared = PredictionViews.of(model)
    names = tuple(f"expert {number + 1}" for number in range(model.config.experts))

    def alone(expert: int, x: Tensor) -> Prediction:
        return Prediction(model.expert_answers(model.forward(model.replicate(x)).output[0])[:, expert])

    def territory() -> View:
        if model.coding.features > 1:
            cases = model.shown_cases().x
            return shared.plane.scatter(cases, model.encode(cases).argmax(1), names, model.encode(shared.plane.grid))
        # Each expert's curve is drawn only where it is in charge.
        curves = shared.fit({name: partial(alone, expert) for expert, name in enumerate(names)})
        *whole, dots = curves.lines
        in_charge = to_array(model.encode(shared.line).argmax(1))
        lines = (Line(line.name, line.x[in_charge == i], line.y[in_charge == i]) for i, line in enumerate(whole))
        return Curve((*lines, dots), curves.x_label, y_label=curves.y_label)

    def shares() -> Bars:
        return Bars(names, to_array(model.encode(model.shown_cases().x).mean(0)), value_label="share of cases")

    offered = shared.around(
        Showing("territory", territory, caption="Where the gate trusts each expert."),
        Showing("shares", shares, caption="Each expert's share of the training cases."),
        *_weights_and_gradients(model),
    )
    return _leading(["territory"] if model.coding.features <= 2 else [], offered)


def of_boosting(model: Boosting) -> list[Showing]:
    shared = PredictionViews.of(model)

    def hardest() -> View:
        count = min(max(model.rows // 10, 1), 200)
        cases = model.data["train"][model.case_weights.argsort(descending=True)[:count]]
        if model.coding.features != 2:
            return rows_view(cases.x, model.coding)
        return shared.regions(cases, lambda x: Prediction(model.output.answer(model.learner(x[None])[0])))

    def vote_weights() -> Bars:
        members = tuple(str(n + 1) for n in range(len(model.alphas)))
        return Bars(members[-20:], to_array(model.alphas[-20:]), value_label="weight in the vote")

    return shared.around(
        Showing("hardest", hardest, caption="The cases that now count most, and in a plane, the newest member."),
        Showing("weights", lambda: histogram({"newest member": model.learner.parameters.flat}), "weights"),
        Showing("says", vote_weights, "weights", "The newest members' weights in the vote."),
    )


def _weights_and_gradients(model: MLP[Any]) -> list[Showing]:
    params = model.params
    labels = {key: key.removesuffix(".weights").replace(".", " ") for key in params.values if not is_bias(key)}

    def gradient_sizes() -> Bars:
        sizes = layer_views.gradient_sizes(model, model.data["train"].spread(64))
        return Bars(tuple(labels.values()), to_array(sizes), log=True, value_label="RMS gradient")

    return [
        Showing("weights", lambda: histogram({label: params[key][0] for key, label in labels.items()}), "weights"),
        Showing("gradients", gradient_sizes, "weights", "The typical size of the gradient in each layer."),
    ]


def _leading(names: Sequence[str], offered: list[Showing]) -> list[Showing]:
    """Move the views with these names to the front."""
    return sorted(offered, key=lambda showing: showing.name not in names)


def _scaled(tiles: Tensor) -> Tensor:
    return tiles / tiles.abs().amax(tuple(range(1, tiles.dim())), keepdim=True).clamp(min=1e-12)
