"""Chooses, among the encodings that a model can take, the one that suits the data, and fits its encoders."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.dates import DateEncoder
from reverie.engine.data.encode.discrete import BitEncoder, CategoryEncoder, StateEncoder, is_missing
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.words import WordEncoder
from reverie.engine.data.infer.schema import ALL_COLUMNS, MOST_CATEGORIES, MOST_STATES, Texts
from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Inputs, Needs

Fitted = tuple[Inputs, list[Encoder], list[str]]
"""The chosen encoding, its encoders, and notes on what was decided."""

_DISCRETE = {"bits": "bits (0 or 1)", "states": "categories or a few whole-number states", "counts": "counts"}
_MOST_LABELS = 2048
_MOST_LABEL_CELLS = 50_000_000
"""Rows times labels."""


def fit_encoders(
    inputs: Mapping[str, Any], rows: Array, settings: DataSettings, needs: Needs, alphabet: Array | None = None
) -> Fitted:
    """The encoding is chosen on all the `inputs`, and its encoders are fitted on the training `rows`."""
    levels = {
        name: _few_levels(values) if alphabet is None else alphabet
        for name, values in inputs.items()
        if isinstance(values, np.ndarray) and (values.dtype.kind == "U" or _DISCRETE.keys() & needs.inputs)
    }
    encoding = _choose(inputs, levels, needs.inputs)
    indicators = needs.target != "unused" and encoding in ("real", "unit")
    if encoding == "bits" and (found := [each for each in levels.values() if each is not None]):
        # A table of bits has one pair of values, which a column that never changes cannot show by itself.
        shared = np.unique(np.concatenate(found))
        levels = dict.fromkeys(levels, shared) if len(shared) == 2 else levels

    def fit(name: str) -> Encoder:
        values, own_levels = inputs[name], levels.get(name)
        names = [] if name == ALL_COLUMNS else [name]
        if isinstance(values, Labels):
            pair_as_bit = encoding in ("real", "unit", "bits")
            most = _affordable_labels(inputs, len(values)) if needs.supervised and indicators else 0
            return CategoryEncoder.fit(
                name, values, rows, pair_as_bit=pair_as_bit, indicators=indicators, most_recurring=most
            )
        if isinstance(values, Texts):
            return WordEncoder.fit(name, values, rows, encoding, settings.vocabulary)
        if values.dtype.kind == "M":
            return DateEncoder.fit(name, values, rows, unit=encoding == "unit")
        if own_levels is None and values.dtype.kind == "U":
            raise InputError(f"The sequences must use from 1 to {MOST_CATEGORIES} different letters.")
        if own_levels is not None and (encoding == "states" or values.dtype.kind == "U"):
            return StateEncoder.fit(names, values, rows, own_levels)
        if own_levels is not None and encoding == "bits":
            return BitEncoder.fit(names, values, rows, own_levels)
        scaling = settings.normalize if encoding == "real" else encoding
        return NumberEncoder.fit(names, values, rows, scaling, indicators)

    notes = [f"The inputs are encoded as {encoding}."] if len(needs.inputs) > 1 else []
    encoders = in_threads(fit, inputs, len(rows) * len(inputs))
    notes += [
        f"Of the labels in {name!r}, the {len(encoder.levels):,} most common are used."
        for (name, values), encoder in zip(inputs.items(), encoders, strict=True)
        if isinstance(encoder, CategoryEncoder) and len(values.names) > max(MOST_CATEGORIES, len(encoder.levels))
    ]
    return encoding, encoders, notes


def _affordable_labels(inputs: Mapping[str, Any], rows: int) -> int:
    """For each column of many labels, such as postcodes, each of which may say something of a target."""
    columns = sum(isinstance(values, Labels) and len(values.names) > MOST_CATEGORIES for values in inputs.values())
    return min(_MOST_LABELS, _MOST_LABEL_CELLS // rows) // max(columns, 1)


def fit_picture(
    values: Array, rows: Array, picture: Sequence[int], settings: DataSettings, needs: Needs
) -> Fitted | None:
    """As `fit_encoders`. None if the rows cannot be encoded as pictures for this model."""
    if math.prod(picture) != values.shape[1] or len(picture) < 2 or tuple(picture[2:]) not in ((), (3,)):
        raise InputError(
            f"data.picture must be [height, width] or [height, width, 3] for rows of {values.shape[1]:,} "
            f"values; got {list(picture)}."
        )
    encoding = needs.pictures or next((each for each in needs.inputs if each in ("real", "unit", "bits")), None)
    if encoding is None:
        return None
    if encoding != "bits":
        pixels = PixelEncoder.fit(values, rows, "", settings.seed)
        if encoding == "real" and settings.normalize == "centre":
            pixels.centre(values, rows)
        return encoding, [pixels], []
    levels = _few_levels(values, 2)
    if levels is not None and (set(levels) <= {0, 1} or set(levels) <= {-1, 1}):
        return "bits", [BitEncoder.fit([], values, rows, levels)], []
    pixels = PixelEncoder.fit(values, rows, settings.binarize, settings.seed)
    if pixels.black < -1 or pixels.white > 255 or (pixels.white > 1 and _first_fraction(values) is not None):
        return None  # They are measurements, and not shades of grey.
    how = "sampled once" if settings.binarize == "sample" else f"on above {spell((pixels.black + pixels.white) / 2)}"
    notes = [f"Grey pixels became bits, each {how} (data.binarize)."] if levels is None else []
    return "bits", [pixels], notes


def _choose(inputs: Mapping[str, Any], levels: Mapping[str, Array | None], offered: Sequence[Inputs]) -> Inputs:
    """The first encoding that fits the data naturally; failing that, the first that can hold it at all."""

    def misfit(encoding: Inputs, natural: bool) -> str:
        reasons = (_misfit(name, values, levels.get(name), encoding, natural) for name, values in inputs.items())
        return next(filter(None, reasons), "") if encoding in _DISCRETE else ""

    unnatural = "states" if "counts" in offered and _look_like_word_counts(inputs) else "counts"
    for encoding in offered:
        if encoding != unnatural and not misfit(encoding, natural=True):
            return encoding
    for encoding in offered:
        if not misfit(encoding, natural=False):
            return encoding
    takes = " or ".join(_DISCRETE[encoding] for encoding in offered)
    reason = misfit(offered[-1], natural=False)
    advice = "Convert the values first" if ALL_COLUMNS in inputs else "Set its role with data.roles"
    raise InputError(f"This model takes {takes}, but {reason}. {advice}, or choose a model for real values.")


def _misfit(name: str, values: Any, levels: Array | None, encoding: Inputs, natural: bool) -> str:
    """Why a column does not suit a discrete encoding, or nothing if it does."""
    what = "the data" if name == ALL_COLUMNS else f"column {name!r}"
    if isinstance(values, Texts):
        return f"{what} is text" if encoding == "states" or (natural and encoding == "bits") else ""
    if isinstance(values, Labels) or values.dtype.kind == "U":
        categories = values.names if isinstance(values, Labels) else levels
        is_pair = categories is None or len(categories) <= 2
        fits = encoding == "states" or not natural or (encoding == "bits" and is_pair)
        return "" if fits else f"{what} holds categories"
    if values.dtype.kind == "M":
        return f"{what} holds dates"
    if encoding == "bits" and levels is not None and (len(levels) == 2 or set(levels) in ({-1}, {0}, {1})):
        return ""
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    if (fraction := _first_fraction(values if levels is None else levels[:, None])) is not None:
        return f"{what} holds real values such as {fraction:g}, from {low:g} to {high:g}"
    small = high - low < MOST_STATES and abs(low) < MOST_STATES
    are_states = encoding == "states" and levels is not None and (small or not natural)
    are_counts = encoding == "counts" and low >= 0
    return "" if are_states or are_counts else f"{what} holds whole numbers from {low:g} to {high:g}"


def _few_levels(values: Array, most: int = MOST_CATEGORIES) -> Array | None:
    """The distinct values, if there are at most `most`. It stops as soon as there are more."""
    levels = np.zeros(0, values.dtype)
    for block in blocks(*values.shape):
        seen = values[block]
        if len(levels) == 2 and ((seen == levels[0]) | (seen == levels[1])).all():
            continue
        levels = np.union1d(levels, seen)
        levels = levels[~is_missing(levels)]
        if len(levels) > most:
            return None
    return levels if len(levels) else None


def _first_fraction(values: Array) -> float | None:
    if values.dtype.kind == "f":
        for block in blocks(*values.shape):
            fractions = values[block][values[block] > np.floor(values[block])]
            if len(fractions):
                return float(fractions[0])
    return None


def _look_like_word_counts(inputs: Mapping[str, Any]) -> bool:
    """Word counts are many columns, mostly zero; a few whole-number measurements are not counts."""
    if any(isinstance(values, Texts) for values in inputs.values()):
        return True
    numbers = [each[:2000] for each in inputs.values() if isinstance(each, np.ndarray) and each.dtype.kind in "iuf"]
    if sum(each.shape[1] for each in numbers) < 10:
        return False
    counts = np.hstack(numbers)
    zeros, ones, twos = ((counts == count).mean() for count in range(3))
    return bool(np.fmin.reduce(counts, None) == 0 and zeros > 0.6 and ones > 1.2 * twos)
