"""Facts about the columns of the training rows."""

import math

import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.data.encode.discrete import CategoryEncoder
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.layouts.rows import RowEncoding
from reverie.engine.models.batch import Batch

_SAMPLE = 4096


def resolution(train: Batch) -> Tensor:
    """The step to which each column seems to have been rounded; 0 for one that never changes.

    It is the least gap between the column's values, in an even sample that includes its ends.
    """
    sample, (low, high) = train[:: len(train) // _SAMPLE + 1], train.x.aminmax(dim=0)
    values = sample.x if sample.known is None else torch.where(sample.known, sample.x, low)
    gaps = torch.cat([values, low[None], high[None]]).T.sort(1).values.double().diff(dim=1)
    return gaps.masked_fill_(gaps == 0, torch.inf).amin(1).nan_to_num_(posinf=0)


def log_jacobians(encoding: Encoding) -> list[float]:
    """Each feature's part of `coding.log_jacobian`."""
    assert isinstance(encoding, RowEncoding)
    parts = []
    for field in encoding.encoders:
        if isinstance(field, NumberEncoder):
            parts += [-math.log(scale) for scale in field.scale] + [0.0] * len(field.flagged)
        else:
            parts += [field.log_jacobian() / field.width] * field.width
    return parts


def flags(encoding: Encoding) -> list[int]:
    """The features that only say whether a value was missing."""
    assert isinstance(encoding, RowEncoding)
    found: list[int] = []
    stop = 0
    for field in encoding.encoders:
        stop += field.width
        count = (
            len(field.flagged)
            if isinstance(field, NumberEncoder)
            else isinstance(field, CategoryEncoder) and field.flagged
        )
        found += range(stop - count, stop)
    return found
