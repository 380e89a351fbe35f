"""What the hidden Markov model shows: the steps by their states, its parameters, and a sequence of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.plane import as_text
from reverie.engine.views import Curve, Line, Matrix, Scatter, Table

if TYPE_CHECKING:
    from reverie.engine.models.hmm.model import HMMModel

_STEPS = 200
_MOST_COLUMNS = 8


def hmm_views(model: HMMModel) -> list[Showing]:
    return [
        Showing("states", lambda: _states(model), "states", "The first steps, coloured by their likeliest states."),
        Showing(
            "posterior", lambda: _posterior(model), "states", "Each state's probability, given the whole sequence."
        ),
        Showing("samples", lambda: _samples(model), "states", "A sequence that the model has made up."),
        Showing("emissions", lambda: _emissions(model), "weights", "What each state emits, and how long it lasts."),
        Showing("transitions", lambda: _transitions(model), "weights", "The probability of each move."),
    ]


def _names(model: HMMModel) -> tuple[str, ...]:
    return tuple(f"state {state}" for state in range(model.config.states))


def _over_time(model: HMMModel, first_feature: Tensor, states: Array | None, names: Sequence[str]) -> Scatter:
    """A symbol's height is its own number, if it is one, and otherwise its place in the alphabet."""
    encoding, x = model.coding, to_array(first_feature).astype(np.float64)
    label = encoding.feature_names[0]
    is_known = ~np.isnan(x)
    heights = encoding.restore_inputs(np.outer(np.nan_to_num(x), np.eye(encoding.features)[0]))[label]
    if heights.dtype.kind not in "iuf":
        heights = x
        label += f" ({', '.join(f'{index}: {level}' for index, level in enumerate(encoding.symbols[0].levels[:6]))})"
    points = np.column_stack([np.arange(len(x)), heights])[is_known]
    low, high = (float(points[:, 1].min()), float(points[:, 1].max())) if len(points) else (0.0, 1.0)
    margin = 0.05 * (high - low) or 0.5
    groups = None if states is None else states[is_known]
    return Scatter(
        points, (0, len(x), low - margin, high + margin), groups, tuple(names), x_label="step", y_label=label
    )


def _states(model: HMMModel) -> Scatter:
    steps = model.train_steps
    states = to_array(model.colours[model.leader, :_STEPS])
    shown = slice(len(states))
    if model.coding.numbers:
        values = steps.numbers[shown, 0]
        is_known = torch.ones_like(values, dtype=torch.bool) if steps.known is None else steps.known[shown, 0]
    else:
        values = steps.symbols[0][shown].to(model.dtype)
        is_known = values < len(model.coding.symbols[0].levels)
    return _over_time(model, values.where(is_known, torch.nan), states, _names(model))


def _posterior(model: HMMModel) -> Curve:
    gamma = to_array(model.e_step(model.best, model.train_steps).gamma[:, :_STEPS])
    lines = (Line(name, np.arange(len(row)), row) for name, row in zip(_names(model), gamma, strict=True))
    return Curve(tuple(lines), x_label="step", y_label="probability")


def _samples(model: HMMModel) -> Scatter:
    return _over_time(model, model.sample(_STEPS)[:, 0], None, ())


def _transitions(model: HMMModel) -> Table | Matrix:
    names, values = _names(model), to_array(model.best.transitions)
    if len(names) > _MOST_COLUMNS:
        return Matrix(values, names, names, x_label="to", y_label="from", value_label="probability")
    rows = ((name, *(f"{value:.3f}" for value in row)) for name, row in zip(names, values, strict=True))
    return Table(("from", *(f"to {state}" for state in range(len(names)))), tuple(rows))


def _emissions(model: HMMModel) -> Table:
    exported = {name: to_array(tensor) for name, tensor in model.export().items()}
    columns = {
        "share": [f"{share:.2f}" for share in model.weights.tolist()],
        "lasts": [f"{1 / (1 - stay):,.1f}" if stay < 1 else "for ever" for stay in exported["transitions"].diagonal()],
    }
    emitted: dict[str, Sequence[str]] = {}
    for feature, numbers in enumerate(model.coding.numbers):
        emitted[f"mean {numbers.column}"] = as_text(exported["means"][:, feature])
        emitted[f"std {numbers.column}"] = as_text(np.sqrt(exported["covariances"][:, feature, feature]))
    for symbols, table in zip(model.coding.symbols, model.symbol_tables(model.best), strict=True):
        for level, probabilities in zip(symbols.levels, table.T.tolist(), strict=True):
            name = f"p({level})" if len(model.coding.symbols) == 1 else f"p({symbols.column}={level})"
            emitted[name] = [f"{probability:.2f}" for probability in probabilities]
    shown = {"": _names(model), **columns, **dict(list(emitted.items())[:_MOST_COLUMNS])}
    return Table(tuple(shown), tuple(zip(*shown.values(), strict=True)))
