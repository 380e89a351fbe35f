"""Many sequences, as x [cases, steps, inputs], each with a target at its end or at every step.

For a target at the end, `y` is as in any `Split`. For one at every step, it has a steps axis after the first.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.novelty import novelty_notes
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.target import TargetEncoder
from reverie.engine.data.hashing import fingerprint, row_hashes
from reverie.engine.data.infer.array_schema import holds_classes, parse_target
from reverie.engine.data.infer.letter_case import case_notes, choose_case
from reverie.engine.data.infer.outliers import outlier_cells
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.memory import require_memory
from reverie.engine.data.origin import Origin
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.missing import blank_inputs, blank_target
from reverie.engine.data.read.sources import Loaded, read
from reverie.engine.data.split.duplicates import find_repeats
from reverie.engine.data.split.holdout import Holdout, Partition, choose_holdout
from reverie.engine.data.wording import listed, spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Case, DataSettings, Needs
from reverie.engine.stored import stored


@stored("numbers target each_step steps missing dtype holdout case outliers")
@dataclass
class CaseEncoding(Encoding):
    layout = "cases"

    numbers: NumberEncoder
    target: TargetEncoder
    each_step: bool
    steps: int
    missing: list[str]
    dtype: str
    holdout: Holdout = Holdout()  # noqa: RUF009
    outliers: str = "keep"
    """`data.outliers`, for the run's own data."""
    case: Case = "merge"

    def __post_init__(self) -> None:
        self.inputs = "real"
        self.features = self.numbers.width
        self.columns = {}
        self.target_names = tuple(self.target.names)
        self.target_scale = self.target.scales()
        self.width = self.target.width
        """The output units."""
        if not self.each_step:  # Only then is a case a row with one answer, as reports and predictions assume.
            self.classes = tuple(native(self.target.classes))
            self.outputs = self.width

    def apply(self, source: Any) -> Split:
        """Sequences may be of another length than in training."""
        data = read(source)
        if not isinstance(data, Arrays) or data.x.shape[-1:] != (self.features,) or data.x.ndim not in (2, 3):
            raise InputError(f"The model takes arrays of [cases, steps, {self.features}], and {data.name} is not one.")
        values = _inputs(data, self.missing)
        require_memory(values.size * 24, f"Encoding {len(values):,} sequences")
        x, is_padding = self._encoded(values)
        if not self.each_step and is_padding[:, -1].any():
            # Shorter sequences are padded with NaN. The padding moves to the front, so that all end together.
            padding = is_padding[:, ::-1].argmin(1)
            x = x[np.arange(len(x))[:, None], np.arange(x.shape[1]) - padding[:, None]]
        steps = values[~is_padding] if is_padding.any() else values.reshape(-1, self.features)
        notes = tuple(novelty_notes(list(self.numbers.check(steps)), len(steps)))
        if data.y is None or len(data.y) != len(x):
            return Split(x, keys=data.keys, notes=notes)
        targets = _targets(data, self.each_step, bool(self.target.classes), self.missing, self.case)
        y = self.target.encode(targets, self.dtype)
        return Split(x, y.reshape(len(x), -1, *y.shape[1:]) if self.each_step else y, keys=data.keys, notes=notes)

    def _encoded(self, values: Array) -> tuple[Array, Array]:
        """x, and which steps are padding, as [cases, steps]. A block at a time stays in the processor's cache."""
        steps = values.reshape(-1, self.features)
        x, is_padding = np.empty(steps.shape, self.dtype), np.zeros(len(steps), bool)

        def encode(block: slice) -> None:
            x[block], missing = self.numbers.encode(steps[block])
            if missing is not None:
                is_padding[block] = missing.all(1)

        in_threads(encode, blocks(len(steps), self.features), x.size)
        return x.reshape(values.shape), is_padding.reshape(values.shape[:2])

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        data = read(source)
        assert isinstance(data, Arrays)
        return row_hashes([_inputs(data, self.missing)])

    def restore_inputs(self, x: Array) -> Array:
        return self.numbers.decode(x.reshape(-1, self.features)).reshape(x.shape)

    def restore_target(self, y: Array) -> Array:
        if self.target.classes:
            return self.target.decode(y)
        return self.target.decode(y.reshape(-1, self.width)).reshape(y.shape if self.each_step else (len(y), -1))


def from_loaded(
    loaded: Loaded, settings: DataSettings, dtype: str, stored: CaseEncoding | None, origin: Origin | None
) -> Dataset:
    earlier = cast(CaseEncoding, origin.encoding) if origin else None
    data = loaded.data
    assert isinstance(data, Arrays) and data.y is not None
    if settings.target not in ("", "y") or set(settings.roles) - {"y"}:
        raise InputError(f"{data.name} has no named columns: its target is y, and only data.roles.y applies.")
    missing = list(settings.missing)
    x, y = _inputs(data, missing), blank_target(data.y, missing)
    cases, steps, features = x.shape
    each_step = y.ndim > 1 and y.shape[1] == steps > 1
    one_output = y[0].size == (steps if each_step else 1)
    classify = one_output and holds_classes(y.ravel(), settings.roles.get("y"), missing)
    if earlier:
        classify = bool(earlier.target.classes)
        if (features, each_step) != (earlier.features, earlier.each_step):
            raise InputError(f"The sequences in {data.name} have other inputs or targets than the earlier run's.")
    repeats = find_repeats([x])

    notes: list[str] = []
    outliers = stored.outliers if stored else settings.outliers
    if outliers == "omit":
        x = _without_outliers(x, "x", data.name, notes)
        if not classify and y.dtype.kind in "iuf" and not np.isinf(y).any():
            has_outputs_axis = y.ndim > (2 if each_step else 1)
            y = _without_outliers(y if has_outputs_axis else y[..., None], "y", data.name, notes).reshape(y.shape)
        data = replace(data, x=x, y=y)

    spellings = np.unique(y).tolist() if y.dtype.kind == "U" else []
    case = stored.case if stored else choose_case(spellings, settings.case)
    targets = _targets(data, each_step, classify, missing, case)
    present = targets.codes >= 0 if isinstance(targets, Labels) else ~np.isnan(targets)
    usable = np.flatnonzero(present.reshape(cases, -1).any(1))
    if not len(usable):
        raise InputError(f"No sequence in {data.name} has a target.")
    if len(usable) < cases:
        notes.insert(0, f"Left out sequences with no target: {cases - len(usable):,}.")
    classes = targets.codes if isinstance(targets, Labels) and not each_step else None
    holdout = stored.holdout if stored else choose_holdout(settings, repeats)
    groups = holdout.groups(repeats.hashes)
    seen_earlier = origin.seen if origin else None
    partition = Partition(usable, repeats, settings, loaded.test is not None, holdout, groups, classes, seen_earlier)
    notes += partition.notes
    if isinstance(targets, Labels):
        notes += case_notes("y", targets)

    encoding = stored
    if encoding is None and earlier:
        target, added = earlier.target.widened(targets)
        encoding = replace(earlier, target=target, steps=steps, holdout=holdout, outliers=outliers)
        notes += added
    elif encoding is None:
        train_steps = (partition.train[:, None] * steps + np.arange(steps)).ravel()
        numbers = NumberEncoder.fit([], x.reshape(-1, features), train_steps, "standard", indicators=False)
        target = TargetEncoder.fit(["y"], targets, train_steps if each_step else partition.train)
        encoding = CaseEncoding(numbers, target, each_step, steps, missing, dtype, holdout, outliers, case)
    when = "at every step" if each_step else "at the end"
    summary = [f"{len(usable):,} sequences of {steps:,} steps, each with a target {when}.", encoding.target.summary()]
    fingerprints = loaded.fingerprints()
    separate = {}
    for name, given in loaded.separate().items():
        split = replace(encoding.apply(given), keys={}, identity=fingerprint([fingerprints[name]]))
        if split.y is None:
            raise InputError(f"The {name} data, {given.name}, has no y.")
        separate[name] = split, encoding.row_hashes(given, Needs())
    return partition.dataset(encoding.apply(data), encoding, list(fingerprints.values()), summary + notes, separate)


def _without_outliers(values: Array, name: str, source: str, notes: list[str]) -> Array:
    """An array whose last axis is its columns, with NaN for each outlier. A note names them."""
    rows, columns = outlier_cells(values.reshape(-1, values.shape[-1])).T
    if not len(rows):
        return values
    cells = np.unravel_index(rows * values.shape[-1] + columns, values.shape)
    named = listed([f"{spell(values[tuple(cell)])} at {name}{cell.tolist()}" for cell in np.transpose(cells)], 5)
    notes.append(Caveat(f"In {source}, outliers are taken as missing: {named}. To keep them, set data.outliers=keep."))
    blanked = values.astype(np.float64)
    blanked[cells] = np.nan
    return blanked


def _inputs(data: Arrays, missing: list[str]) -> Array:
    if data.x.dtype.kind == "U" or np.isinf(data.x).any():
        raise InputError(f"The sequences in {data.name} must be finite numbers, with NaN for a missing value.")
    x = blank_inputs(data.x, missing)
    return x.reshape(-1, *x.shape[-2:])


def _targets(data: Arrays, each_step: bool, classify: bool, missing: list[str], case: Case) -> Labels | Array:
    """One row for each case, or for each step of each case."""
    assert data.y is not None
    y = blank_target(data.y, missing)
    rows = len(data) * data.x.shape[1] if each_step else len(data)
    if (each_step and y.shape[1:2] != data.x.shape[1:2]) or (classify and y.size != rows):
        raise InputError(f"In {data.name}, y has the shape {y.shape}, which does not fit x, of {data.x.shape}.")
    return parse_target(y.reshape(rows, -1), classify, case, data.name)
