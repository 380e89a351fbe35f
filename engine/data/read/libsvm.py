"""The sparse rows of libsvm and SVMlight: a label, then index:value for each feature that is not 0."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_file

from reverie.engine.data.read.arrays import checked
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.text import read_text
from reverie.engine.errors import InputError


def read_libsvm(path: Path, hints: Hints) -> Arrays:
    """A file does not say how many features there are, nor whether they count from 0. New data is as in training."""
    lines = io.BytesIO(read_text(path).replace("\r", "\n").encode())
    try:
        # Only as several labels may a row have none.
        x, labels = load_svmlight_file(lines, zero_based=True, multilabel=True)
    except (ValueError, OverflowError) as error:
        raise InputError(f"Cannot read {path.name} as libsvm: {str(error).rstrip('.')}.") from None
    if any(len(own) > 1 for own in labels):
        raise InputError(f"{path.name} has several labels in a row. Save it as .npz, with a column of y for each.")
    y = np.array([own[0] if own else np.nan for own in labels]) if any(labels) else None
    first = hints.first_index
    if first is None:
        first = 0 if 0 in x.indices else 1
    width = hints.width or x.shape[1] - first
    known = x[:, first : first + width]
    known.resize(len(labels), width)
    unseen = x.count_nonzero() - known.count_nonzero()
    notes = (f"Left out the values of features that the training data did not have: {unseen:,}.",) if unseen else ()
    return replace(checked(known, y, path.name), notes=notes, first_index=first)
