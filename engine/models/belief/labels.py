"""Which training rows a deep belief net may see the targets of."""

from dataclasses import replace

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.batch import Batch

_STREAM = 6
_LEAST_LABELLED = 0.2
"""Scarce labelled rows are repeated until they are this share of what the top RBM sees."""


def has_target(split: Batch) -> Tensor:
    if split.y is None:
        return torch.zeros(len(split), dtype=torch.bool, device=split.x.device)
    return split.y.isfinite().all(1) if split.y.is_floating_point() else split.y >= 0


def labelled_rows(train: Batch, most: int, seed: int) -> Tensor:
    """The numbers of the rows that have a target: all, or the `most` drawn at random, evenly from the classes."""
    rows = has_target(train).nonzero()[:, 0]
    if not 0 < most < len(rows):
        return rows
    rows = rows[Random([seed], rows.device, torch.float32, _STREAM).permutation(len(rows))[0]]
    if not train.target.is_floating_point():
        classes, by_class = train.target[rows].sort(stable=True)
        place_in_class = torch.arange(len(rows), device=rows.device) - torch.searchsorted(classes, classes)
        rows = rows[by_class[place_in_class.argsort(stable=True)]]
    return rows[:most].sort().values


def hide_labels(train: Batch, labelled: Tensor) -> Batch:
    """Every row, with a class of -1 unless it is `labelled`."""
    if len(labelled) in (0, len(train)) or train.target.is_floating_point():
        return train
    labels = torch.full_like(train.target, -1).index_put_((labelled,), train.target[labelled])
    again = labelled.repeat(int(_LEAST_LABELLED * len(train) / len(labelled)))
    return replace(train, y=labels)[torch.cat([torch.arange(len(train), device=labelled.device), again])]


def repeat_labelled(train: Batch, labelled: Tensor) -> Batch:
    """The `labelled` rows alone, repeated so that an epoch keeps its length."""
    return train if len(labelled) == len(train) else train[labelled.repeat(len(train) // len(labelled))]
