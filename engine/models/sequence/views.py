"""Views of a sequence model's insides. Those of its answers belong to its task."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.sequence.task import Sequences
from reverie.engine.models.showing import histogram
from reverie.engine.views import Bars, Curve, Line, Matrix, Scatter, Tiles, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.bptt import RecurrentNet
    from reverie.engine.models.sequence.lstm import LSTM
    from reverie.engine.models.sequence.model import SequenceModel
    from reverie.engine.models.sequence.ridge import RidgeModel
    from reverie.engine.models.sequence.rnn import RNN
    from reverie.engine.models.sequence.taps import Autoregressive, DelayNet

_GAINS = {"these weights": 1.0, "halved": 0.5, "tripled": 3.0}
_GRID = 47


def weights(model: SequenceModel[Any]) -> Showing:
    def build() -> View:
        named = model.export().items()
        return histogram({key.removesuffix(".weights"): each for key, each in named if key.endswith("weights")})

    return Showing("weights", build, "weights")


def hidden(model: SequenceModel[Any]) -> Showing:
    def build() -> View:
        h = to_array(_example_features(model)[-200:, :64].T)
        return Matrix(h, x_label="step", y_label="unit", value_label="activity")

    return Showing("hidden", build, caption="Each row is a hidden unit, with time running to the right.")


def reservoir(model: SequenceModel[Any]) -> Showing:
    def build() -> View:
        h = to_array(_example_features(model)[-100:, : min(5, model.state_size)])
        lines = tuple(Line(f"unit {n + 1}", np.arange(len(h)), unit) for n, unit in enumerate(h.T))
        return Curve(lines, "step", y_label="activity")

    caption = "A few of the reservoir's units. Each echoes the input in its own way, and the readout mixes them."
    return Showing("reservoir", build, caption=caption)


def _example_features(model: SequenceModel[Any]) -> Tensor:
    x = model.task.example().x
    return model.features(x, model.forward(x, model.initial_state(x)))[:, 0]


def gradients(model: RecurrentNet[Any]) -> Showing:
    def build() -> View:
        example = model.task.example(8)
        lines = []
        for name, gain in _GAINS.items():
            scaled = copy.copy(model)
            scaled.w = gain * model.w
            norms = to_array(_state_grads(scaled, example).double().flatten(1).norm(dim=1).flip(0))
            relative = np.nan_to_num(norms / max(norms[0], 1e-30), nan=1e12).clip(1e-12, 1e12)
            lines.append(Line(name, np.arange(len(norms)), relative))
        return Curve(tuple(lines), "steps back", log=True, y_label="relative gradient")

    caption = "The gradient at each earlier state, over that at the last, for these recurrent weights and scaled ones."
    return Showing("gradients", build, caption=caption)


def _state_grads(model: RecurrentNet[Any], batch: Sequences) -> Tensor:
    """The gradient of the last step's loss at each step's state."""
    classes = None if batch.classes is None else batch.classes[-1:]
    batch = Sequences(batch.x[-200:], batch.targets[-1:], batch.weights[-1:], classes)
    with torch.enable_grad():
        states = [model.initial_state(batch.x).requires_grad_()]
        for x in batch.x.split(1):
            states.append(model.forward(x, states[-1])[0])
        z = model.output(model.features(x, states[-1][None]))
    _, grad = batch.loss(z.detach())
    return torch.stack(torch.autograd.grad(z, states[1:], grad, materialize_grads=True))


def attractors(model: RNN) -> Showing:
    def build() -> View:
        side = torch.linspace(*model.limits, _GRID, dtype=model.dtype, device=model.device)
        grid = torch.cartesian_prod(side, side).flip(1)
        drift = model.forward(side.new_zeros(min(model.context, 50), len(grid), model.task.inputs), grid)
        z = model.output(drift[-1:])[0]
        field = z.softmax(-1) if model.task.has_classes else z[:, 0].sigmoid()
        sparse = torch.arange(len(grid), device=model.device).view(_GRID, _GRID)[2::7, 2::7]
        edge = torch.cat([sparse[[0, -1]].flatten(), sparse[1:-1, [0, -1]].flatten()])
        answers = z[edge].argmax(-1)
        # A gap ends each path, so that those which lead to one answer can be one line.
        paths = torch.cat([grid[None], drift, torch.full_like(drift[:1], torch.nan)])[:, edge].transpose(0, 1)
        lines = [Line("", *to_array(paths[answers == answer].flatten(0, 1)).T) for answer in range(z.shape[1])]
        ends = to_array(drift[-1, edge])
        return Scatter(
            to_array(grid[edge]),
            (*model.limits, *model.limits),
            to_array(answers),
            tuple(map(str, model.coding.classes)),
            to_array(field.unflatten(0, (_GRID, _GRID))),
            (*lines, Line("ends", ends[:, 0], ends[:, 1], dots=True)),
            x_label="unit 1",
            y_label="unit 2",
            field_label="" if model.task.has_classes else "output",
        )

    caption = "Where states drift when the input falls silent, over the output that each leads to. ◆ is where they end."
    return Showing("attractors", build, caption=caption)


def gates(model: LSTM) -> Showing:
    def build() -> View:
        h, shown = _cells_through_time(model, model.task.example(8).x[-200:])
        busiest = int((h.flatten(0, 1).std(0, correction=0) * model.v.norm(dim=1)).argmax())
        steps = np.arange(1, len(h) + 1)
        lines = tuple(Line(name, steps, to_array(each[:, busiest])) for name, each in shown.items())
        return Curve(lines, "step", y_label="activity")

    caption = "The cell that counts most: it takes a value in while write is high, and holds it while keep is."
    return Showing("gates", build, caption=caption)


def cells(model: LSTM) -> Showing:
    def build() -> View:
        _, shown = _cells_through_time(model, model.task.example().x[-48:])
        return Tiles(to_array(torch.stack(list(shown.values()))[..., :24].mT), signed=True, labels=tuple(shown))

    caption = "Every cell's gates and contents. Each row is a cell, with time running to the right."
    return Showing("cells", build, caption=caption)


def _cells_through_time(model: LSTM, x: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """h for every sequence, and the gates and cells of the first, each as [steps, cells]."""
    start = model.initial_state(x)
    h, cell = torch.cat([start[None], model.forward(x, start)]).chunk(2, -1)
    write, keep, _, read = model.gates(x[:, 0], h[:-1, 0])
    return h[1:], {"write": write, "keep": keep, "read": read, "cell": cell[1:, 0].tanh()}


def ridges(model: RidgeModel[Any]) -> Showing:
    def build() -> View:
        errors = to_array(model.errors)
        powers = np.log10(np.maximum(model.ridges, 1e-20))
        tried = np.isfinite(errors)
        marks = ((float(powers[errors.argmin()]), "kept"),) if tried.any() else ()
        line = Line("", powers[tried][::-1], errors[tried][::-1])
        return Curve((line,), "log10 ridge", log=True, marks=marks, y_label="held-out error")

    caption = "Held-out error by ridge penalty: too much underfits, and too little fits the noise."
    return Showing("ridges", build, caption=caption)


def tap_weights(model: Autoregressive) -> Showing:
    def build() -> View:
        v = to_array(model.v[:, 0].view(model.config.taps, -1).flip(0).T)
        delays = tuple(f"t-{delay + 1}" for delay in range(model.config.taps))
        if len(v) == 1:
            return Bars(delays, v[0], value_label="weight")
        return Matrix(v, model.coding.feature_names, delays, x_label="tap", y_label="input", value_label="weight")

    return Showing("taps", build, caption="The weight on each past step, latest first.")


def tap_filters(model: DelayNet) -> Showing:
    def build() -> View:
        return Matrix(to_array(model.net.weights[0][0, :, :64].T), x_label="tap", y_label="unit", value_label="weight")

    caption = "Each row is the weights into a hidden unit, from the oldest tap to the latest."
    return Showing("taps", build, caption=caption)
