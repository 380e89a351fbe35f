"""A likelihood is measured on complete rows: a filled-in value is likelier than a real one, and would flatter it."""

import dataclasses

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Split
from reverie.engine.models.batch import Batch


def complete_rows(split: Batch, remarks: list[str]) -> Batch:
    """What the user should know of the choice is added to the `remarks`."""
    if split.known is None:
        return split
    complete = split.known.all(1)
    if not complete.any():
        remarks.append(Caveat("Every row has missing values, so the metrics are with those filled in."))
        return split
    remarks.append("The metrics leave out rows with missing values.")
    return dataclasses.replace(split[complete], known=None)


def complete_row_numbers(split: Split) -> Array | slice:
    complete = np.zeros(0, int) if split.known is None else np.flatnonzero(split.known.all(1))
    return complete if len(complete) else slice(None)
