"""Which columns of a table matter: how much the error rises when one column's values are shuffled among the rows.

That is permutation importance (Breiman 2001). It says what the model relies on, and not what causes the target.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE
from reverie.engine.models.batch import Batch

_MOST_COLUMNS = 1000
_MOST_ROWS = 2000
_LEAST_ROWS = 50


@dataclass(frozen=True)
class Importance:
    metric: str
    rises: dict[str, float]
    """By column, from the largest."""


def has_importance(encoding: Encoding) -> bool:
    return 1 < len(encoding.column_features) <= _MOST_COLUMNS


def importance(predict: Callable[[Tensor], Prediction], encoding: Encoding, split: Batch, answers: int) -> Importance:
    """About this many rows are answered in all. Those of a small split are used several times over."""
    rng = np.random.default_rng(0)
    count = min(max(answers // len(encoding.column_features), _LEAST_ROWS), _MOST_ROWS)
    order = np.resize(rng.permutation(len(split)), count)
    rows, donors = (split[torch.from_numpy(each).to(split.x.device)] for each in (order, rng.permutation(order)))

    def error(x: Tensor) -> float:
        y = torch.cat([predict(piece).value for piece in x.split(PIECE)]).double()
        if encoding.classes:
            errors = (y - torch.nn.functional.one_hot(rows.target, len(encoding.classes))).square().sum(1)
        else:
            errors = ((y - rows.target) * y.new_tensor(encoding.target_scale)).square().mean(1)
        mean = errors.mean() if rows.weight is None else (errors * rows.weight).sum() / rows.weight.sum()
        return float(mean if encoding.classes else mean.sqrt())

    x = rows.x.clone()
    unshuffled = error(x)
    rises = {}
    for column, features in encoding.column_features.items():
        x[:, features] = donors.x[:, features]
        rises[column] = error(x) - unshuffled
        x[:, features] = rows.x[:, features]
    ranked = sorted(rises, key=rises.__getitem__, reverse=True)
    return Importance("Brier score" if encoding.classes else "RMSE", {column: rises[column] for column in ranked})
