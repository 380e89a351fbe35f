"""The training rows whose codes lie nearest to those of some queries, for any run that can encode."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import MOST_PICTURES, Dataset
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError, unknown
from reverie.engine.models.abilities import Encodes
from reverie.engine.models.batch import to_array
from reverie.engine.models.belief.retrieval import Distance, Library, suitable_distance
from reverie.engine.results.answers import Answer, able, by_pieces

if TYPE_CHECKING:
    from reverie.engine.run import Run


def similar(run: Run, data: Any, count: int = 10, distance: str = "auto") -> Answer:
    """For each row of `data`, the places of its neighbours in the run's own data, counted from 0, nearest first."""
    model, choices = run.model, ("auto", *get_args(Distance))
    encoder = able(model, "encode", Encodes)
    if count < 1:
        raise InputError(f"The number of neighbours must be at least 1; got {count}.")
    if distance not in choices:
        raise unknown("distance", distance, choices)
    encoding, queries = model.coding, model.coding.apply(data)
    dataset = run.attach_data()
    train, count = dataset.train, min(count, len(dataset.train))
    require_memory(len(queries) * count * 64, f"{count:,} neighbours of {len(queries):,} rows")
    asked, codes = (
        torch.from_numpy(by_pieces(model, part, lambda batch: encoder.encode(batch.x))).flatten(1).to(model.device)
        for part in (queries, train)
    )
    suited = suitable_distance(codes, encoding)
    if distance == "hamming" != suited:
        raise InputError(f"The codes of this {model.config.kind} run are not bits. Use --distance {suited}.")
    library = Library(codes, suited if distance == "auto" else cast(Distance, distance))
    gaps, found = map(to_array, library.nearest(asked, count))
    order = np.lexsort((found, gaps))  # Rows at the same distance come in the order of the file.
    gaps, found = np.take_along_axis(gaps, order, 1), np.take_along_axis(found, order, 1)
    places = found if train.index is None else train.index[found]

    facts = {"row": places, "distance": gaps} | _identities(run, dataset, places)
    if encoding.classes and train.y is not None and train.y.ndim == 1:
        facts["label"] = np.array([*encoding.classes, None], object)[train.y[found]]  # No label is -1.
    columns = {f"{name}_{rank + 1}": values[:, rank] for rank in range(count) for name, values in facts.items()}
    pictures = None
    if encoding.picture:
        shown = slice(MOST_PICTURES // (count + 1) + 1)  # One too many is enough for a sheet to be refused.
        pictures = _strips(encoding.pictures(np.concatenate([queries.x[shown, None], train.x[found[shown]]], 1)))
    note = f"Rows are counted from 0 in the run's data. The distance between codes is {library.distance}."
    return Answer(places, columns, queries.keys, pictures, (*queries.notes, note))


def _identities(run: Run, dataset: Dataset, places: Array) -> dict[str, Array]:
    """The neighbours' own id and date columns, or their files, which only a fresh reading keeps."""
    source = run.settings.data.source
    if not {"ignored", "date"} & set(dataset.encoding.columns.values()) and not Path(source).is_dir():
        return {}
    keys = dataset.encoding.apply(source).keys
    return {f"neighbour_{name}": np.asarray(column)[places] for name, column in keys.items()}


def _strips(rows: Array) -> Array:
    """One wide picture for each query: itself, and then its neighbours."""
    return rows.swapaxes(1, 2).reshape(len(rows), rows.shape[2], -1, *rows.shape[4:])
