"""Many sequences, as x [cases, steps, inputs], each with a target at its end or at every step.

A part's `y` is as in any `Split` for a target at the end. For one at every step it has a steps axis after the first.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.novelty import novelty_notes
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.target import TargetEncoder
from reverie.engine.data.hashing import fingerprint, row_hashes
from reverie.engine.data.infer.letter_case import case_notes, choose_case
from reverie.engine.data.infer.outliers import outlier_cells
from reverie.engine.data.infer.target import are_classes
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.missing import blank_inputs, blank_target
from reverie.engine.data.read.sources import Loaded, read
from reverie.engine.data.seen import SeenRows
from reverie.engine.data.split.duplicates import find_repeats
from reverie.engine.data.split.holdout import Holdout, choose_holdout, group_rows, new_test_rows, split_rows
from reverie.engine.data.wording import listed, spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Case, DataSettings, Needs
from reverie.engine.stored import stored


@stored("numbers target each_step steps missing dtype holdout wild case")
@dataclass
class CaseEncoding(Encoding):
    layout = "cases"

    numbers: NumberEncoder
    target: TargetEncoder
    each_step: bool
    steps: int
    missing: list[str]
    dtype: str
    holdout: Holdout
    wild: str = "keep"
    """`data.wild`, for the run's own data."""
    case: Case = "merge"

    def __post_init__(self) -> None:
        self.inputs, self.features, self.columns = "real", self.numbers.width, {}
        self.target_names = tuple(self.target.names)
        self.width = len(self.target.classes or self.target.mean)
        """The output units."""
        if not self.each_step:  # Only then is a case a row with one answer, as reports and predictions assume.
            self.classes, self.outputs = tuple(native(self.target.classes)), self.width
        self.target_scale = np.array(self.target.scale or [1.0] * self.width)

    def apply(self, source: Any) -> Split:
        """Sequences may be of another length than in training."""
        data = read(source)
        if not isinstance(data, Arrays) or data.x.shape[-1:] != (self.features,) or data.x.ndim not in (2, 3):
            raise InputError(f"The model takes arrays of [cases, steps, {self.features}], and {data.name} is not one.")
        x = _inputs(data, self.missing)
        require_memory(x.size * 32, f"Coding {len(x):,} sequences")
        coded = self.numbers.encode(x.reshape(-1, self.features))[0].reshape(x.shape).astype(self.dtype)
        if not self.each_step and np.isnan(x[:, -1]).all(1).any():
            # Shorter sequences are padded with NaN. The padding moves to the front, so that all end together.
            padding = np.isnan(x[:, ::-1]).min(2).argmin(1)
            coded = coded[np.arange(len(x))[:, None], np.arange(x.shape[1]) - padding[:, None]]
        steps = x.reshape(-1, self.features)
        padded = np.isnan(steps).all(1)
        notes = tuple(novelty_notes(list(self.numbers.check(steps[~padded])), int(np.count_nonzero(~padded))))
        if data.y is None or len(data.y) != len(x):
            return Split(coded, keys=data.keys, notes=notes)
        found = _targets(data, self.each_step, bool(self.target.classes), self.missing, self.case)
        y = self.target.encode(found, self.dtype)
        return Split(coded, y.reshape(len(x), -1, *y.shape[1:]) if self.each_step else y, keys=data.keys, notes=notes)

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        data = read(source)
        assert isinstance(data, Arrays)
        return row_hashes([_inputs(data, self.missing)])

    def restore_inputs(self, x: Array) -> Array:
        return self.numbers.decode(x.reshape(-1, self.features)).reshape(x.shape)

    def restore_target(self, y: Array) -> Array:
        if self.target.classes:
            labels: Array = np.array(native(self.target.classes))[y.astype(np.int64)]
            return labels
        return self.target.decode(y.reshape(-1, self.width)).reshape(y.shape if self.each_step else (len(y), -1))


ENCODING = CaseEncoding


def from_loaded(loaded: Loaded, settings: DataSettings, dtype: str, stored: CaseEncoding | None) -> Dataset:
    data, missing, role = loaded.data, list(settings.missing), settings.roles.get("y")
    assert isinstance(data, Arrays) and data.y is not None
    if settings.target not in ("", "y") or set(settings.roles) - {"y"}:
        raise InputError(f"{data.name} has no named columns: its target is y, and only data.roles.y applies.")
    x, y = _inputs(data, missing), blank_target(data.y, missing)
    each_step = y.ndim > 1 and y.shape[1] == x.shape[1] > 1
    classify = y[0].size == (x.shape[1] if each_step else 1) and role != "number"
    if classify and y.dtype.kind in "iuf" and role != "category":
        classify = are_classes(y.ravel().astype(np.float64), numbered=y.dtype.kind != "f")
    repeats = find_repeats([x])
    wild = stored.wild if stored else settings.wild
    wild_notes: list[str] = []
    if wild == "omit":
        x, wild_notes = _without_wild(x, "x", data.name)
        if not classify and y.dtype.kind in "iuf" and not np.isinf(y).any():
            y, more = _without_wild(y if y.ndim > (2 if each_step else 1) else y[..., None], "y", data.name)
            y, wild_notes = y.reshape(data.y.shape), wild_notes + more
        data = replace(data, x=x, y=y)
    spellings = np.unique(y).tolist() if y.dtype.kind == "U" else []
    case = stored.case if stored else choose_case(spellings, settings.case)
    targets = _targets(data, each_step, classify, missing, case)
    present = targets.codes >= 0 if isinstance(targets, Labels) else ~np.isnan(targets)
    usable = np.flatnonzero(present.reshape(len(x), -1).any(1))
    if not len(usable):
        raise InputError(f"No sequence in {data.name} has a target.")
    strata = targets.codes[usable] if isinstance(targets, Labels) and not each_step else None
    holdout = stored.holdout if stored else choose_holdout(settings, repeats)
    groups = group_rows(holdout, repeats.hashes)
    rows, split_notes = split_rows(holdout, groups, usable, settings, loaded.test is not None, strata)
    seen = SeenRows.of(repeats.hashes, repeats.chance, rows[0], rows[1])

    if stored:
        encoding = stored
    else:
        trained = (rows[0][:, None] * x.shape[1] + np.arange(x.shape[1])).ravel()
        numbers = NumberEncoder.fit([], x.reshape(-1, x.shape[2]), trained, "standard", flags=False)
        target = TargetEncoder.fit(["y"], targets, trained if each_step else rows[0])
        encoding = CaseEncoding(numbers, target, each_step, x.shape[1], missing, dtype, holdout, wild, case)
    whole = encoding.apply(data)
    assert whole.y is not None
    hashes = loaded.fingerprints()
    train, validation, test = (
        Split(whole.x[each], whole.y[each], index=each, identity=fingerprint([hashes[0], each])) if len(each) else None
        for each in rows
    )
    if loaded.test is not None:
        test = replace(encoding.apply(loaded.test), keys={}, identity=fingerprint([hashes[1]]))
        if test.y is None:
            raise InputError(f"The test data, {loaded.test.name}, has no y.")
        test, overlap = new_test_rows(test, encoding.row_hashes(loaded.test, Needs()), seen, settings)
        split_notes += overlap
    assert train is not None
    when = "at every step" if each_step else "at the end"
    notes = [
        f"{len(usable):,} sequences of {x.shape[1]:,} steps, each with a target {when}.",
        encoding.target.summary(),
    ]
    notes += [f"Left out sequences with no target: {len(x) - len(usable):,}."] * (len(usable) < len(x))
    notes += [*wild_notes, *split_notes]
    if isinstance(targets, Labels):
        notes += case_notes("y", targets)
    return Dataset(
        train, validation, test, encoding, len(usable), fingerprint(hashes), tuple(notes), holdout.split, seen
    )


def _without_wild(values: Array, name: str, source: str) -> tuple[Array, list[str]]:
    """An array whose last axis is its columns, with NaN for each wild value, and a note that names them."""
    rows, columns = outlier_cells(values.reshape(-1, values.shape[-1])).T
    if not len(rows):
        return values, []
    cells = np.unravel_index(rows * values.shape[-1] + columns, values.shape)
    named = [f"{spell(values[tuple(cell)])} at {name}{cell.tolist()}" for cell in np.transpose(cells)]
    blanked = values.astype(np.float64)
    blanked[cells] = np.nan
    told = f"In {source}, far from every other value and taken as missing: {listed(named, 5)}."
    return blanked, [Caveat(f"{told} If that is real, add --set data.wild=keep.")]


def _inputs(data: Arrays, missing: list[str]) -> Array:
    if data.x.dtype.kind == "U" or np.isinf(data.x).any():
        raise InputError(f"The sequences in {data.name} must be finite numbers, with NaN for a gap.")
    x = blank_inputs(data.x, missing)
    return x.reshape(-1, *x.shape[-2:])


def _targets(data: Arrays, each_step: bool, classify: bool, missing: list[str], case: Case) -> Labels | Array:
    """One row for each case, or for each step of each case."""
    assert data.y is not None
    y, rows = blank_target(data.y, missing), len(data) * (data.x.shape[1] if each_step else 1)
    if (each_step and y.shape[1:2] != data.x.shape[1:2]) or (classify and y.size != rows):
        raise InputError(f"In {data.name}, y has the shape {y.shape}, which does not fit x, of {data.x.shape}.")
    if classify:
        return Labels.of(y.ravel(), case)
    if y.dtype.kind == "U" or np.isinf(y).any():
        raise InputError(f"In {data.name}, the targets are neither single labels nor finite numbers.")
    return y.reshape(rows, -1).astype(np.float64)
