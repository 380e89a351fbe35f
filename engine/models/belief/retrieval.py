"""Finds the rows whose codes are nearest, and measures and shows how well that works."""

from collections.abc import Mapping
from typing import Any, Literal, cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

from reverie.engine.backend.distances import Points
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.abilities import Encodes
from reverie.engine.models.base import Model, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import as_text, restored_columns
from reverie.engine.models.showing import rows_view
from reverie.engine.views import Table, View

Distance = Literal["hamming", "cosine", "euclidean"]
_PIECE = 512
_QUERIES = 10_000
_SHOWN = 8


def suitable_distance(codes: Tensor, encoding: Encoding) -> Distance:
    """Bits are compared by how many differ. The length of a document's code says little of its topic."""
    if bool(((codes == 0) | (codes == 1)).all()):
        return "hamming"
    return "cosine" if encoding.inputs == "counts" and codes.shape[1] > 2 else "euclidean"


class Library:
    """Codes [rows, size] to search among."""

    def __init__(self, codes: Tensor, distance: Distance) -> None:
        self.distance = distance
        self._points = Points(self._scaled(codes))

    def nearest(self, codes: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The distances to the nearest rows and their numbers, each [queries, count] and nearest first."""
        distances, rows = self._points.nearest(self._scaled(codes), count)
        if self.distance == "hamming":
            return distances.square().round().long(), rows
        return distances.square() / 2 if self.distance == "cosine" else distances, rows

    def _scaled(self, codes: Tensor) -> Tensor:
        return normalize(codes) if self.distance == "cosine" else codes


def precisions(model: Model[Any], splits: Mapping[str, Batch]) -> Work[dict[str, Tensor]]:
    """For each held-out split: the share of a row's ten nearest labelled training rows that are of its class."""
    encode = cast(Encodes, model).encode
    labelled = {name: (split.target >= 0).nonzero()[:, 0] for name, split in splits.items() if split.y is not None}
    train = splits["train"]
    known = labelled.pop("train", None)
    if known is None or not len(known) or not labelled:
        return {}
    pieces = []
    for rows in known.split(_PIECE):
        pieces.append(encode(train.x[rows]))
        yield "evaluating"
    codes = torch.cat(pieces)
    classes = train.target[known]
    found = {}
    library = Library(codes, suitable_distance(codes, model.coding))
    for name, queries in labelled.items():
        if not len(queries):
            continue
        shares = []
        for rows in queries[:: 1 + len(queries) // _QUERIES].split(_PIECE):
            nearest = library.nearest(encode(splits[name].x[rows]), 10)[1]
            shares.append((classes[nearest] == splits[name].target[rows, None]).double().mean(1))
            yield "evaluating"
        found[name] = torch.cat(shares).mean()
    return found


def neighbours_view(model: Model[Any]) -> View:
    encoding = model.coding
    encode = cast(Encodes, model).encode
    queries = model.examples.spread(_SHOWN)
    rows = model.data["train"].spread(1000)
    codes = encode(rows.x)
    library = Library(codes, suitable_distance(codes, encoding))
    distances, nearest = library.nearest(encode(queries.x), _SHOWN - 1 if encoding.picture else 3)
    x = torch.cat([queries.x[:, None], rows.x[nearest]], 1).flatten(0, 1)
    form = "{}" if library.distance == "hamming" else "{:.2g}"
    labels = tuple(label for row in distances.tolist() for label in ("query", *map(form.format, row)))
    if encoding.picture:
        return rows_view(x, encoding, labels)
    columns = {"distance": labels}
    if encoding.classes and queries.y is not None:
        classes = torch.cat([queries.y[:, None], rows.target[nearest]], 1).flatten().tolist()
        columns["class"] = tuple(str(encoding.classes[number]) if number >= 0 else "" for number in classes)
    columns |= _described(x, encoding)
    return Table(tuple(columns), tuple(zip(*columns.values(), strict=True)))


def _described(x: Tensor, encoding: Encoding) -> dict[str, tuple[str, ...]]:
    """Rows in a few words each: a document by its commonest, and anything else by its first columns."""
    if encoding.inputs == "counts":
        names = encoding.feature_names or [f"#{number}" for number in range(encoding.features)]
        counts, words = (each.tolist() for each in x.topk(min(8, encoding.features)))
        rows = (zip(*row, strict=True) for row in zip(counts, words, strict=True))
        return {"words": tuple(" ".join(names[word] for count, word in row if count) for row in rows)}
    columns = list(restored_columns(encoding, to_array(x)).items())
    return {name: as_text(column) for name, column in columns[:6]}
