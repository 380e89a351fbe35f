"""The numbers behind a view, as named columns of one length."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from reverie.engine import views
from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import point_groups


def columns_of(view: views.View) -> dict[str, Array]:
    match view:
        case views.Curve():
            names = ["line", view.x_label or "x", "value"]
            if any(line.lower is not None for line in view.lines):
                names += ["lower", "upper"]
            return _stacked(names, [(line.name, line.x, line.y, line.lower, line.upper) for line in view.lines])
        case views.Histogram():
            edges = [np.linspace(bins.low, bins.high, len(bins.counts) + 1) for bins in view.layers]
            layers = [(b.name, e[:-1], e[1:], b.counts) for b, e in zip(view.layers, edges, strict=True)]
            return _stacked(["layer", "from", "to", "count"], layers)
        case views.Tiles():
            pixels = view.images.reshape(len(view.images), int(np.prod(view.images.shape[1:])))
            return _grid("label", view.labels, (), "pixel", pixels)
        case views.Matrix():
            return _grid("row", view.rows, view.columns, "column", np.atleast_2d(view.values))
        case views.Scatter():
            x, y = np.reshape(view.points, (-1, 2)).T
            groups = [view.names[g] if 0 <= g < len(view.names) else str(g) for g in point_groups(view)]
            labels = {"label": np.array(view.labels, str)} if view.labels else {}
            return {**labels, "x": x, "y": y} | ({} if view.groups is None else {"group": np.array(groups, str)})
        case views.Bars():
            return _grid("label", view.labels, ("value",), "", np.reshape(view.values, (-1, 1)))
        case views.Table():
            return _grid("", (), view.header, "column", np.array(view.rows, str).reshape(-1, len(view.header)))
        case views.Diagram():
            units = [(layer.name, "", _unit_names(layer), layer.values, layer.grads) for layer in view.layers]
            joins = [_edge_rows(view, each) for each in view.edges if each.values is not None]
            return _stacked(["layer", "from", "unit", "value", "grad"], [*units, *joins])
        case views.Derivation():
            lines = [([line.name], line.symbols, line.numbers, line.value) for line in view.lines]
            return _stacked(["name", "formula", "numbers", "value"], lines)
        case views.Text():
            return {"text": np.array(view.text.splitlines(), str)}


def _unit_names(layer: views.Layer) -> Array:
    return np.array(layer.labels or range(1, len(layer.values) + 1), str)


def _edge_rows(diagram: views.Diagram, edges: views.Edges) -> tuple[str, Array, Array, Array, None]:
    source, target = diagram.layers[edges.source], diagram.layers[edges.target]
    values = np.asarray(edges.values)
    sources, targets = np.nonzero(~np.isnan(values))
    name = f"{diagram.edge_label}: {source.name} to {target.name}"
    return name, _unit_names(source)[sources], _unit_names(target)[targets], values[sources, targets], None


def _stacked(names: Sequence[str], blocks: Sequence[Sequence[Any]]) -> dict[str, Array]:
    """Blocks of rows, one below another. A single value fills its block's column, and None is missing."""
    filled = [np.broadcast_arrays(*(np.nan if each is None else each for each in block)) for block in blocks]
    filled = filled or [(np.zeros(0),) * len(names)]
    return {name: np.concatenate([block[index] for block in filled]) for index, name in enumerate(names)}


def _grid(heading: str, rows: Sequence[str], columns: Sequence[str], stem: str, values: Array) -> dict[str, Array]:
    """The rows' labels under `heading`, then the values. A column with no name of its own is numbered."""
    table = {heading: np.array(rows, str)} if rows and len(rows) == len(values) else {}
    for index, column in enumerate(values.T):
        name = columns[index] if index < len(columns) else ""
        table[name if name and name not in table else f"{name or stem}_{index}"] = column
    return table
