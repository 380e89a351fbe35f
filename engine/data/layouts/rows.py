"""Independent rows: tables, arrays and pictures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat, about
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.choose import fit_encoders, fit_picture
from reverie.engine.data.encode.rows import RowEncoding, case_hashes
from reverie.engine.data.encode.target import TargetEncoder
from reverie.engine.data.encode.whitening import Whitening
from reverie.engine.data.hashing import first_occurrences
from reverie.engine.data.infer.array_schema import ArraySchema
from reverie.engine.data.infer.outlier_rows import find_outlier_rows, overwrite_outliers
from reverie.engine.data.infer.schema import ALL_COLUMNS, ParsedRows, Schema, labelled
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.sources import Loaded, Sources, load
from reverie.engine.data.split.duplicates import Repeats, find_repeats
from reverie.engine.data.split.holdout import Holdout, Partition, choose_holdout, held_out
from reverie.engine.data.split.leakage import leakage_caveats
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs

if TYPE_CHECKING:
    from reverie.engine.data.infer.table_schema import TableSchema

_MOST_WORD_COUNTS = 50_000_000
"""Rows times words, for text that the user did not ask for."""


def prepare(
    settings: DataSettings,
    needs: Needs,
    dtype: str,
    sources: Sources,
    stored: RowEncoding | None,
    loaded: Loaded | None = None,
    texts: Sequence[str] = (),
) -> Dataset:
    """If columns of free text prove to help, it begins again on what it has `loaded`, with those `texts` as inputs."""
    loaded = loaded or load(settings, sources)
    earlier = cast(RowEncoding, sources.origin.encoding) if sources.origin else None
    if known := stored or earlier:
        schema = known.schema if stored else replace(known.schema, outliers=[])
        rows = schema.read(loaded.rows())
        repeats = _repeats(rows, needs)
        holdout = stored.holdout if stored else _holdout_after(known.holdout, settings, repeats, rows, needs)
    else:
        schema, rows, repeats, holdout = _infer(loaded, settings, needs, texts)
    groups = holdout.groups(repeats.hashes, rows)
    _reweight(rows, settings.reweight)
    separate_rows = {name: schema.read(data) for name, data in loaded.separate().items()}
    fingerprints = loaded.fingerprints()
    if not stored and settings.outliers == "omit":
        schema.outliers = find_outlier_rows(rows, schema, with_target=needs.target != "unused")
    if earlier:
        rows.notes += _new_columns(rows, schema)

    outliers = [row for row in schema.outliers if 0 <= row < rows.count]  # A stored run's data is not verified yet.
    overwrite_outliers(rows, outliers)
    classes = rows.target.codes if isinstance(rows.target, Labels) else None
    usable = _usable(rows, needs, "row", outliers)
    own_test, ids = "test" in separate_rows, holdout.ids(rows)
    partition = Partition(usable, repeats, settings, own_test, holdout, groups, classes, sources.seen_earlier, ids)
    if needs.supervised and not (known or texts) and (texts := _helpful_texts(rows, partition)):
        words = _affordable_words(settings, rows.count, len(texts))
        return prepare(replace(settings, vocabulary=words), needs, dtype, sources, None, loaded, texts)
    del loaded  # The raw cells can take more memory than their features.
    rows.table = None

    if stored:
        encoding, whole = stored, stored.encode(rows)
    elif earlier:
        encoding, whole = _carry_over(replace(earlier, schema=schema, holdout=holdout), rows)
    else:
        if needs.target != "unused" and not schema.picture:
            partition.notes += _leakage(rows, partition)
        encoding, whole = _fit(schema, rows, partition.train, partition.usable, holdout, settings, needs, dtype)
    notes = [*whole.notes, *partition.notes]
    separate = {
        name: _separate(name, encoding, given, fingerprints[name], needs, notes)
        for name, given in separate_rows.items()
    }
    return partition.dataset(whole, encoding, list(fingerprints.values()), notes, separate)


def prepare_whole(data: Arrays, settings: DataSettings, needs: Needs, dtype: str) -> Dataset:
    """Every row as the training split, for a model that is neither tested nor stored, so that none need be hashed."""
    schema, rows = ArraySchema.fit(data, settings, needs)
    encoding, whole = _fit(schema, rows, np.arange(rows.count), rows.count, Holdout(), settings, needs, dtype)
    return Dataset(replace(whole, notes=()), None, None, encoding, rows.count, fingerprint="", notes=whole.notes)


def _infer(
    loaded: Loaded, settings: DataSettings, needs: Needs, texts: Sequence[str]
) -> tuple[Schema, ParsedRows, Repeats, Holdout]:
    data = loaded.rows()
    schema: Schema
    if isinstance(data, Arrays):
        schema, rows = ArraySchema.fit(data, settings, needs)
    else:
        from reverie.engine.data.infer.table_schema import TableSchema

        schema, rows = TableSchema.fit(data, settings, needs, loaded.target, texts)
    repeats = _repeats(rows, needs)
    holdout = choose_holdout(settings, repeats, rows, with_target=needs.target != "unused")
    if holdout.split == "group" and holdout.column and not settings.group:
        # The group may lose its role as an input.
        return _infer(loaded, replace(settings, group=holdout.column), needs, texts)
    return schema, rows, repeats, holdout


def _holdout_after(
    earlier: Holdout, settings: DataSettings, repeats: Repeats, rows: ParsedRows, needs: Needs
) -> Holdout:
    """A column that grouped the earlier run's rows groups these too, even if no id repeats among them."""
    if settings.split in ("auto", "group") and not settings.group and earlier.ids(rows) is not None:
        settings = replace(settings, group=earlier.column)
    return choose_holdout(settings, repeats, rows, with_target=needs.target != "unused")


def text_settings(encoding: Encoding, settings: DataSettings, rows: int) -> dict[str, Any]:
    """Those that make a refit use the same free text as this encoding does, without trying it again."""
    if not isinstance(encoding, RowEncoding) or isinstance(encoding.schema, ArraySchema):
        return {}
    from reverie.engine.data.infer.roles import FREE_TEXT, HELPFUL_TEXT  # It loads Polars.

    columns = cast("TableSchema", encoding.schema).columns
    roles = {column.name: column.role for column in columns if column.reason in (FREE_TEXT, HELPFUL_TEXT)}
    texts = sum(column.reason == HELPFUL_TEXT for column in columns)
    words = _affordable_words(settings, rows, texts) if texts else settings.vocabulary
    return {"data.roles": {**settings.roles, **roles}, "data.vocabulary": words} if roles else {}


def _affordable_words(settings: DataSettings, rows: int, texts: int) -> int:
    return min(settings.vocabulary, _MOST_WORD_COUNTS // (rows * texts) + 1)


def _helpful_texts(rows: ParsedRows, partition: Partition) -> list[str]:
    if rows.table is None:
        return []
    from reverie.engine.data.encode.text_probe import helpful_texts  # It loads Polars.

    return helpful_texts(rows, partition)


def _repeats(rows: ParsedRows, needs: Needs) -> Repeats:
    return find_repeats(list(rows.inputs.values()), rows.target if needs.supervised else None)


def _reweight(rows: ParsedRows, identity: float) -> None:
    """Near-copies in an alignment share the weight of one sequence."""
    if rows.alignment is None or not identity:
        return
    counts = rows.alignment.near_copies(identity).counts
    if counts.max() > 1:
        rows.weight = 1 / counts
        rows.notes.append(
            f"Sequences that are over {100 * identity:g}% identical share one weight, "
            f"so the {rows.count:,} count as {rows.weight.sum():,.0f} (data.reweight)."
        )


def _usable(rows: ParsedRows, needs: Needs, noun: str, outliers: list[int]) -> Array:
    """The rows that can be learnt from or measured on. `noun` is what messages call one."""
    keep = np.ones(rows.count, bool)
    if needs.supervised:
        if rows.target is None or not (keep := labelled(rows.target)).any():
            raise InputError(f"No {noun} has a value for the target.")
        if not keep.all():
            rows.notes.append(f"Left out {noun}s with no target: {np.count_nonzero(~keep):,}.")
    if rows.weight is not None:
        if rows.weight.shape != keep.shape or not (rows.weight[keep] >= 0).all():
            raise InputError(f"data.weight needs a number, 0 or more, for every {noun}.")
        if weightless := np.count_nonzero(rows.weight[keep] == 0):
            rows.notes.append(f"Left out {noun}s of weight 0: {weightless:,}.")
        keep &= rows.weight != 0
        if not keep.any():
            raise InputError(f"Every {noun} has the weight 0.")
    keep[outliers] = False
    return np.flatnonzero(keep)


def _leakage(rows: ParsedRows, partition: Partition) -> list[str]:
    if rows.target is None:
        return []
    cases = partition.train[labelled(rows.target)[partition.train]]
    if partition.groups is not None:
        cases = cases[first_occurrences(partition.groups[cases])[0]]
    return leakage_caveats(rows.inputs, rows.target, cases)


def _fit(
    schema: Schema,
    rows: ParsedRows,
    train: Array,
    usable: int,
    holdout: Holdout,
    settings: DataSettings,
    needs: Needs,
    dtype: str,
) -> tuple[RowEncoding, Split]:
    """An encoding that is fitted on the training rows alone, and every row in that encoding."""
    fitted = fit_picture(rows.inputs[ALL_COLUMNS], train, schema.picture, settings, needs) if schema.picture else None
    inputs, encoders, notes = fitted or fit_encoders(rows.inputs, train, settings, needs, schema.levels())
    target = None if rows.target is None else TargetEncoder.fit(schema.targets, rows.target, train)
    if target and needs.target != "unused":
        _check_target(target, needs, usable)
        notes.append(target.summary())
    encoding = RowEncoding(schema, inputs, encoders, target, dtype, holdout)
    decorrelates = inputs == "real" and settings.normalize in ("pca", "whiten")  # This is done in place.
    whole = encoding.encode(rows, may_share=not decorrelates)
    if decorrelates:
        floor = 1e-4 if schema.picture else 1e-8  # Pictures have corners that hardly ever vary.
        encoding = replace(encoding, whitening=Whitening.fit(whole.x, train, settings.normalize == "whiten", floor))
        whole = encoding.whiten(whole)
    return encoding, replace(whole, notes=(*whole.notes, *notes))


def _carry_over(encoding: RowEncoding, rows: ParsedRows) -> tuple[RowEncoding, Split]:
    """An earlier run's encoding with room for new classes, and every row in that encoding."""
    rows.notes += encoding.check(rows)
    if encoding.target:
        target, notes = encoding.target.widened(rows.target)
        encoding = replace(encoding, target=target)
        rows.notes += notes
    return encoding, encoding.encode(rows)


def _new_columns(rows: ParsedRows, schema: Schema) -> list[str]:
    if rows.table is None:
        return []
    known = {rows.table.find(name) for name in schema.roles()}
    new = [name for name in rows.table.cells if name not in known]
    return [Caveat(f"Columns that the earlier run did not have are left out: {listed(new, 10)}.")] if new else []


def _check_target(target: TargetEncoder, needs: Needs, rows: int) -> None:
    name = target.names[0]
    if needs.target == "classes" and not target.classes:
        raise InputError(f"This model predicts classes, but the target {name!r} holds real values.")
    if len(target.classes) == 1 and needs.target != "optional":
        raise InputError(f"The target {name!r} is always {target.classes[0]!r}: there is nothing to learn.")
    if len(target.classes) > max(50, 0.8 * rows):
        raise InputError(
            f"The target {name!r} has {len(target.classes):,} different labels in {rows:,} rows, "
            "so it names the rows and not their classes."
        )


def _separate(
    name: str, encoding: RowEncoding, rows: ParsedRows, source: str, needs: Needs, notes: list[str]
) -> tuple[Split, Array]:
    """The rows of separate test or validation data that can be measured, and their hashes."""
    usable = _usable(rows, needs, f"{name} row", [])
    hashes = case_hashes(rows, needs)
    rows.notes += about(f"{name.title()} data", encoding.check(rows))
    whole = encoding.encode(rows)
    notes += whole.notes
    if encoding.classes and whole.y is not None and needs.supervised:
        usable = usable[whole.y[usable] >= 0]
    split = held_out(whole, usable, source)
    if split is None:
        raise InputError(f"No {name} row has a label that was seen in training.")
    return split, hashes[usable]
