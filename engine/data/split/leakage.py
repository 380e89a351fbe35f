"""Target leakage: an input that alone gives the target away, as one that is filled in afterwards does."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.infer.schema import ALL_COLUMNS
from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import listed

_SAMPLE = 5000
_WIDEST_ARRAY = 256
_TOLERANCE = 0.02
"""The errors that a leaking column may make, for each one that the commonest class makes."""


def leakage_caveats(inputs: Mapping[str, Any], target: Labels | Array, rows: Array) -> list[str]:
    """`rows` are distinct cases to judge by."""
    if len(rows) > _SAMPLE:
        rows = np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, replace=False))
    columns = list(_columns(inputs, rows))
    if len(rows) < 30 or (len(inputs) == 1 and len(columns) == 1):  # A lone input is there to give the target.
        return []
    if isinstance(target, Labels):
        classes = np.unique(target.codes[rows], return_inverse=True)[1]
        found = [name for name, cells, is_number in columns if _gives_classes(cells, classes, is_number)]
    else:
        outputs = target[rows].T
        found = [
            name for name, cells, is_number in columns if is_number and any(_is_copy(cells, each) for each in outputs)
        ]
    if not found:
        return []
    subject = f"The column {found[0]} alone" if len(found) == 1 else f"Each of the columns {listed(found, 5)} alone"
    fix = "leave it out" if ALL_COLUMNS in inputs else "leave it out with --set data.roles.COLUMN=ignored"
    return [Caveat(f"{subject} gives the target away (leakage). If it is not known before the target is, {fix}.")]


def _columns(inputs: Mapping[str, Any], rows: Array) -> Iterator[tuple[str, Array, bool]]:
    """Each column's name, its cells as numbers, and whether their order means anything."""
    for name, values in inputs.items():
        if isinstance(values, Labels):
            yield repr(name), values.codes[rows], False
        elif isinstance(values, np.ndarray) and values.dtype.kind == "M":
            yield repr(name), np.isnat(values[rows, 0]), False
        elif isinstance(values, np.ndarray) and values.dtype.kind != "U" and values.shape[1] <= _WIDEST_ARRAY:
            for number, cells in enumerate(values[rows].T.astype(np.float64), 1):
                yield (str(number) if name == ALL_COLUMNS else repr(name)), cells, True


def _gives_classes(cells: Array, classes: Array, is_number: bool) -> bool:
    """By its values, by whether it is empty, or by a range of numbers for each class."""
    count = int(classes.max()) + 1
    trivial_errors = len(classes) - np.bincount(classes).max()
    if trivial_errors < 10:
        return False
    _, levels, sizes = np.unique(cells, return_inverse=True, return_counts=True)
    # A rare value fixes the class of its few rows by luck, so all the rare ones count as one.
    pooled = np.where(sizes[levels] >= 5, (sizes >= 5).cumsum()[levels], 0)
    table = np.bincount(pooled * count + classes, minlength=(pooled.max() + 1) * count).reshape(-1, count)
    if len(classes) - table.max(1).sum() <= _TOLERANCE * trivial_errors:
        return True
    if not is_number:
        return False
    lowest = np.full(count, len(sizes))
    highest = np.zeros(count, np.int64)
    np.minimum.at(lowest, classes, levels)
    np.maximum.at(highest, classes, levels)
    order = lowest.argsort()
    return bool((highest[order][:-1] < lowest[order][1:]).all())


def _is_copy(cells: Array, target: Array) -> bool:
    """Whether it is the target on another scale, linear or logarithmic, but for rounding."""
    known = ~np.isnan(cells + target)
    cells, target = cells[known], target[known]
    if known.mean() < 0.5 or not np.ptp(cells) or not np.ptp(target):
        return False
    pairs = [(cells, target)]
    if cells.min() > 0:
        pairs.append((np.log(cells), target))
    if target.min() > 0:
        pairs.append((cells, np.log(target)))
    if not any(abs(_correlation(*pair)) > 0.9995 for pair in pairs):
        return False
    # The ranks must agree too, or one huge row in both would be enough.
    ranks = [np.sort(each).searchsorted(each) for each in (cells * np.sign(_correlation(cells, target)), target)]
    return _correlation(*ranks) > 0.99


def _correlation(first: Array, second: Array) -> float:
    with np.errstate(all="ignore"):
        return float(np.corrcoef(first, second)[0, 1])
