"""Chooses, among the codings that a model can take, the one that suits the data, and fits its fields."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.dates import DateEncoder
from reverie.engine.data.encode.discrete import BitEncoder, CategoryEncoder, StateEncoder
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.words import WordEncoder
from reverie.engine.data.infer.schema import MOST_LEVELS, MOST_STATES, WHOLE, Texts
from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Inputs, Needs

_TAKES = {"bits": "bits (0 or 1)", "states": "categories or a few whole-number states", "counts": "counts"}


def fit_fields(
    inputs: Mapping[str, Any], rows: Array, picture: Sequence[int], settings: DataSettings, needs: Needs
) -> tuple[Inputs, list[Encoder], list[str]]:
    """The chosen coding, its fields fitted on `rows`, and notes on what was decided."""
    if picture:
        return _fit_picture(inputs[WHOLE], rows, picture, settings, needs)
    levels = {
        name: few_levels(values)
        for name, values in inputs.items()
        if isinstance(values, np.ndarray) and (values.dtype.kind == "U" or set(needs.inputs) & set(_TAKES))
    }
    encoding = _choose(inputs, levels, needs.inputs)
    flags = needs.target != "unused" and encoding in ("real", "unit")
    scaling = settings.normalize if encoding == "real" else encoding
    shared = _shared_levels(levels, encoding)

    def fit(name: str, values: Any) -> Encoder:
        names = [] if name == WHOLE else [name]
        if isinstance(values, Labels):
            return CategoryEncoder.fit(name, values, rows, pairs=encoding in ("real", "unit", "bits"), flags=flags)
        if isinstance(values, Texts):
            return WordEncoder.fit(name, values, rows, encoding, settings.vocabulary)
        if values.dtype.kind == "M":
            return DateEncoder.fit(name, values, rows, unit=encoding == "unit")
        own = levels.get(name) if shared is None else shared
        if own is None and values.dtype.kind == "U":
            raise InputError(f"The sequences must use from 1 to {MOST_LEVELS} different letters.")
        if own is not None and (encoding == "states" or values.dtype.kind == "U"):
            return StateEncoder.fit(names, values, rows, own)
        if own is not None and encoding == "bits":
            return BitEncoder.fit(names, values, rows, own)
        return NumberEncoder.fit(names, values, rows, scaling, flags)

    notes = [f"The inputs are coded as {encoding}."] if len(needs.inputs) > 1 else []
    return encoding, in_threads(lambda name: fit(name, inputs[name]), inputs, len(rows) * len(inputs)), notes


def few_levels(values: Array, most: int = MOST_LEVELS) -> Array | None:
    """The distinct values, if there are at most `most`. It stops as soon as there are more."""
    levels = np.zeros(0, values.dtype)
    for block in blocks(*values.shape):
        seen = values[block]
        if len(levels) == 2 and ((seen == levels[0]) | (seen == levels[1])).all():
            continue
        levels = np.union1d(levels, seen)
        levels = levels[levels != ""] if values.dtype.kind == "U" else levels[~np.isnan(levels)]
        if len(levels) > most:
            return None
    return levels if len(levels) else None


def _shared_levels(levels: Mapping[str, Array | None], encoding: Inputs) -> Array | None:
    """A table of bits has one pair of values, which a column that never changes cannot show by itself."""
    found = [each for each in levels.values() if each is not None and encoding == "bits"]
    union = np.unique(np.concatenate(found)) if found else np.zeros(0)
    return union if len(union) == 2 else None


def _choose(inputs: Mapping[str, Any], levels: Mapping[str, Array | None], offered: Sequence[Inputs]) -> Inputs:
    """The first coding that fits the data naturally; failing that, the first that can hold it at all."""
    misfits: dict[Inputs, str] = {}
    for natural in (True, False):
        for encoding in offered:
            reasons = (_misfit(name, values, levels.get(name), encoding, natural) for name, values in inputs.items())
            misfits[encoding] = next(filter(None, reasons), "")
            if encoding == "states" and natural and "counts" in offered and _sparse(inputs):
                continue
            if not misfits[encoding] and (encoding != "counts" or not natural or _sparse(inputs)):
                return encoding
    takes = " or ".join(_TAKES[encoding] for encoding in offered)
    advice = "Convert the values first" if WHOLE in inputs else "Set its role with data.roles"
    raise InputError(
        f"This model takes {takes}, but {misfits[offered[-1]]}. {advice}, or choose a model for real values."
    )


def _misfit(name: str, values: Any, levels: Array | None, encoding: Inputs, natural: bool) -> str:
    """Why a column does not suit a coding, or nothing."""
    what = "the data" if name == WHOLE else f"column {name!r}"
    if encoding in ("real", "unit"):
        return ""
    if isinstance(values, Texts):
        return f"{what} is text" if encoding == "states" or (natural and encoding == "bits") else ""
    if isinstance(values, Labels) or values.dtype.kind == "U":
        count = len(values.names) if isinstance(values, Labels) else 0 if levels is None else len(levels)
        fits = encoding == "states" or not natural or (encoding == "bits" and count <= 2)
        return "" if fits else f"{what} holds categories"
    if values.dtype.kind == "M":
        return f"{what} holds dates"
    if encoding == "bits" and levels is not None and (len(levels) == 2 or set(levels) in ({-1}, {0}, {1})):
        return ""
    odd = _first_fraction(values if levels is None else levels[:, None])
    low, high = float(np.fmin.reduce(values, None)), float(np.fmax.reduce(values, None))
    small = high - low < MOST_STATES and abs(low) < MOST_STATES
    if odd is None and encoding == "states" and levels is not None and (small or not natural):
        return ""
    if odd is None and encoding == "counts" and low >= 0:
        return ""
    kind = "whole numbers" if odd is None else f"real values such as {odd:g},"
    return f"{what} holds {kind} from {low:g} to {high:g}"


def _first_fraction(values: Array) -> float | None:
    for block in blocks(*values.shape) if values.dtype.kind == "f" else ():
        odd = values[block] > np.floor(values[block])
        if odd.any():
            return float(values[block][odd][0])
    return None


def _sparse(inputs: Mapping[str, Any]) -> bool:
    """Word counts are many columns, mostly zero; a few whole-number measurements are not counts."""
    if any(isinstance(values, Texts) for values in inputs.values()):
        return True
    numbers = [each[:2000] for each in inputs.values() if isinstance(each, np.ndarray) and each.dtype.kind in "iuf"]
    if sum(each.shape[1] for each in numbers) < 10:
        return False
    counts = np.hstack(numbers)
    zeros, ones, twos = ((counts == count).mean() for count in range(3))
    return bool(np.fmin.reduce(counts, None) == 0 and zeros > 0.6 and ones > 1.2 * twos)


def _fit_picture(
    values: Array, rows: Array, picture: Sequence[int], settings: DataSettings, needs: Needs
) -> tuple[Inputs, list[Encoder], list[str]]:
    if math.prod(picture) != values.shape[1] or len(picture) < 2 or tuple(picture[2:]) not in ((), (3,)):
        raise InputError(
            f"data.picture must be [height, width] or [height, width, 3] for rows of {values.shape[1]:,} "
            f"values; got {list(picture)}."
        )
    encoding = needs.pictures or next((each for each in needs.inputs if each in ("real", "unit", "bits")), None)
    if encoding is None:
        return fit_fields({WHOLE: values}, rows, (), settings, needs)
    if encoding != "bits":
        pixels = PixelEncoder.fit([], values, rows, "", settings.seed)
        if encoding == "real" and settings.normalize == "centre":
            pixels.centre(values, rows)
        return encoding, [pixels], []
    levels = few_levels(values, 2)
    if levels is not None and (set(levels) <= {0, 1} or set(levels) <= {-1, 1}):
        return "bits", [BitEncoder.fit([], values, rows, levels)], []
    pixels = PixelEncoder.fit([], values, rows, settings.binarize, settings.seed)
    if pixels.black < -1 or pixels.white > 255 or (pixels.white > 1 and _first_fraction(values) is not None):
        return fit_fields({WHOLE: values}, rows, (), settings, needs)  # Measurements, not shades of grey.
    how = "sampled once" if settings.binarize == "sample" else f"on above {spell((pixels.black + pixels.white) / 2)}"
    return (
        "bits",
        [pixels],
        [f"Grey pixels became bits, each {how} (data.binarize)."] if levels is None else [],
    )
