"""Facts about the columns of the training rows."""

import math

import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.data.encode.discrete import CategoryEncoder
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.rows import RowEncoding
from reverie.engine.models.batch import Batch

_SAMPLE = 4096


def resolution(train: Batch) -> Tensor:
    """The step to which each column seems to have been rounded; 0 for one that never changes.

    It is the least difference between the column's values, in an even sample that includes its ends.
    """
    sample = train[:: len(train) // _SAMPLE + 1]
    low, high = train.x.aminmax(dim=0)
    values = sample.x if sample.known is None else torch.where(sample.known, sample.x, low)
    steps = torch.cat([values, low[None], high[None]]).T.sort(1).values.double().diff(dim=1)
    return steps.masked_fill_(steps == 0, torch.inf).amin(1).nan_to_num_(posinf=0)


def log_jacobians(encoding: Encoding) -> list[float]:
    """Each feature's term of `encoding.log_jacobian`."""
    assert isinstance(encoding, RowEncoding)
    terms = []
    for encoder in encoding.encoders:
        if isinstance(encoder, NumberEncoder):
            terms += [-math.log(scale) for scale in encoder.scale] + [0.0] * len(encoder.flagged)
        else:
            terms += [encoder.log_jacobian() / encoder.width] * encoder.width
    return terms


def missing_flags(encoding: Encoding) -> list[int]:
    """The features that only say whether a value was missing."""
    assert isinstance(encoding, RowEncoding)
    flags: list[int] = []
    stop = 0
    for encoder in encoding.encoders:
        stop += encoder.width
        if isinstance(encoder, NumberEncoder):
            flags += range(stop - len(encoder.flagged), stop)
        elif isinstance(encoder, CategoryEncoder) and encoder.flagged:
            flags.append(stop - 1)
    return flags
