"""Turns tensors into views."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.models.batch import to_array
from reverie.engine.views import Bins, Histogram, Matrix, Tiles

TILES = 64
"""The most pictures that a view holds."""
_BINS = 120
_BINNED = 20_000


def histogram(layers: Mapping[str, Tensor]) -> Histogram:
    """Bins centred on zero for each tensor, from an even sample of a large one."""
    binned = []
    for name, tensor in layers.items():
        values = tensor.flatten()
        values = values[:: values.numel() // _BINNED | 1].float().nan_to_num(0, 0, 0)
        # A few large weights would squeeze the rest into one bin, so they join the end bins.
        edge = min(float(values.abs().max()), 5 * float(values.square().mean().sqrt())) or 1.0
        counts = torch.histc(values.clamp(-edge, edge), _BINS, -edge, edge)
        binned.append(Bins(name, to_array(counts), -edge, edge))
    return Histogram(tuple(binned))


def rows_view(x: Tensor, encoding: Encoding, labels: tuple[str, ...] = ()) -> Tiles | Matrix:
    """Encoded rows [count, features]: pictures if they are pictures, otherwise a heat map."""
    if encoding.picture:
        return Tiles(encoding.pictures(to_array(x[:TILES]).reshape(-1, encoding.features)), labels=labels[:TILES])
    return Matrix(
        to_array(x[:TILES]),
        labels[:TILES],
        encoding.feature_names,
        x_label="input",
        y_label="case",
        value_label="encoded value",
    )


def filters_view(weights: Tensor, encoding: Encoding) -> Tiles | Matrix:
    """The weights [features, units] into each unit, laid out as the input is."""
    filters = weights[:, :TILES].T
    if not encoding.picture:
        return weights_view(filters, columns=encoding.feature_names)
    filters = filters / filters.abs().amax(1, keepdim=True).clamp(min=1e-12)
    return Tiles(to_array(filters).reshape(-1, *encoding.picture), signed=True)


def weights_view(weights: Tensor, rows: tuple[str, ...] = (), columns: tuple[str, ...] = ()) -> Matrix:
    """A Hinton diagram of the weights [units, inputs]."""
    return Matrix(to_array(weights), rows, columns, "hinton", x_label="from", y_label="to unit", value_label="weight")


def units_view(activities: Tensor) -> Tiles:
    """Activities in [0, 1], as [count, units], with each row folded into a square."""
    rows = activities[:TILES]
    width = math.ceil(math.sqrt(rows.shape[1]))
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[1] % width))
    return Tiles(to_array(padded).reshape(len(rows), -1, width))
