"""The training rows whose codes lie nearest to those of some queries, for any run that can encode."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, get_args

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import MOST_PICTURES, Dataset
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError, unknown
from reverie.engine.models.abilities import Encodes, HasWordVectors
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.models.belief.retrieval import Distance, Library, suitable_distance
from reverie.engine.results.answers import Answer, by_pieces, require_ability

if TYPE_CHECKING:
    from reverie.engine.models.words.embeddings import WordEmbeddings


def similar(model: Model[Any], data: Any, count: int, distance: str, own_data: Callable[[], Dataset]) -> Answer:
    """For each row of `data`, the places of its neighbours in the run's own data, counted from 0, nearest first."""
    choices = ("auto", *get_args(Distance))
    if count < 1:
        raise InputError(f"The number of neighbours must be at least 1; got {count}.")
    if distance not in choices:
        raise unknown("distance", distance, choices)
    if isinstance(model, HasWordVectors):
        from reverie.engine.results.words import similar_words  # It loads Polars.

        return similar_words(cast("WordEmbeddings", model), data, count, distance)
    encoder = require_ability(model, "encode", Encodes)
    encoding, queries = model.coding, model.coding.apply(data)
    dataset = own_data()
    train = dataset.train
    count = min(count, len(train))
    require_memory(len(queries) * count * 64, f"{count:,} neighbours of {len(queries):,} rows")
    asked, codes = (
        torch.from_numpy(by_pieces(model, split, lambda batch: encoder.encode(batch.x))).flatten(1).to(model.device)
        for split in (queries, train)
    )
    suited = suitable_distance(codes, encoding)
    if distance == "hamming" and suited != "hamming":
        raise InputError(f"The codes of this {model.config.kind} run are not bits. Use --distance {suited}.")
    library = Library(codes, suited if distance == "auto" else cast(Distance, distance))
    distances, found = map(to_array, library.nearest(asked, count))
    order = np.lexsort((found, distances))  # Rows at the same distance come in the order of the file.
    distances, found = np.take_along_axis(distances, order, 1), np.take_along_axis(found, order, 1)
    places = found if train.index is None else train.index[found]

    by_rank = {"row": places, "distance": distances} | _identities(model.settings.data.source, dataset, places)
    if encoding.classes and train.y is not None and train.y.ndim == 1:
        by_rank["label"] = np.array([*encoding.classes, None], object)[train.y[found]]  # No label is -1.
    columns = {f"{name}_{rank + 1}": values[:, rank] for rank in range(count) for name, values in by_rank.items()}
    pictures = None
    if encoding.picture:
        shown = slice(MOST_PICTURES // (count + 1) + 1)  # One too many is enough for a sheet to be refused.
        pictures = _strips(encoding.pictures(np.concatenate([queries.x[shown, None], train.x[found[shown]]], 1)))
    note = f"Rows are counted from 0 in the run's data. The distance between codes is {library.distance}."
    return Answer(places, columns, queries.keys, pictures, (*queries.notes, note))


def _identities(source: str, dataset: Dataset, places: Array) -> dict[str, Array]:
    """The neighbours' own id and date columns, or their files, which only a fresh reading keeps."""
    if not {"ignored", "date"} & set(dataset.encoding.columns.values()) and not Path(source).is_dir():
        return {}
    keys = dataset.encoding.apply(source).keys
    return {f"neighbour_{name}": np.asarray(column)[places] for name, column in keys.items()}


def _strips(rows: Array) -> Array:
    """One wide picture for each query: itself, and then its neighbours."""
    return rows.swapaxes(1, 2).reshape(len(rows), rows.shape[2], -1, *rows.shape[4:])
